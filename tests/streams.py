"""What the data tests share: a model that costs nothing, and a stream read to its end."""

import torch
from torch import nn

from lttta.core.source import Source
from lttta.data import StreamData


def source(classes=10, **preprocessing):
    model = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(3, classes))
    return Source(model.eval(), "tiny", **preprocessing)


def opened(root, model=None, seed=0, labelled=True, **flags):
    data = StreamData(root=str(root), **flags)
    data.open(model or source(), seed, labelled)
    return data


def joined(data, field):
    parts = [getattr(batch, field) for batch in data.test_dataloader()]
    return torch.cat(parts) if torch.is_tensor(parts[0]) else [x for part in parts for x in part]
