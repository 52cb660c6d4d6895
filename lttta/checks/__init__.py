"""The check of the set-up before a run. Each part of it passes where it has no evidence."""

import torch
from torch import Tensor

from lttta.checks.labels import check_labels
from lttta.checks.normalization import check_normalization
from lttta.checks.outputs import check_outputs
from lttta.checks.probes import Probes
from lttta.checks.untrained import check_trained
from lttta.core.network import Network
from lttta.data import StreamData, sampling

IMAGES = 24


def check_stream(frozen: Network, data: StreamData, labelled: bool) -> None:
    """Check the model on a few of an opened stream's images, and then the user's own labels."""
    images, _ = sampling.read(sampling.draw(data.visits, IMAGES), data.image_size)
    check_model(frozen, images)
    if labelled and data.benchmark is None and len(frozen.logits_shape) == 1:
        check_labels(frozen, data)


@torch.no_grad()
def check_model(frozen: Network, images: Tensor) -> None:
    """Refuse a model that is set up wrongly, given some images of the stream."""
    probes = Probes.around(images[:IMAGES], frozen)
    check_trained(frozen)
    check_outputs(frozen, probes.few)
    check_normalization(frozen, probes)
