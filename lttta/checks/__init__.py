"""The check of the set-up before a run. Each part of it passes where it has no evidence."""

import torch
from torch import Tensor

from lttta.checks.normalization import check_normalization
from lttta.checks.outputs import check_outputs
from lttta.checks.training import check_trained
from lttta.core.network import Network

IMAGES = 6


@torch.no_grad()
def check_model(frozen: Network, images: Tensor) -> None:
    """Refuse a model that is set up wrongly, given some images of the stream."""
    images = frozen.scaled(images[:IMAGES])
    # Flat and random images too, so that a batch of one gives enough to go by.
    blank = images.new_zeros(1, *images.shape[1:])
    noise = torch.rand(2, *images.shape[1:], generator=torch.Generator().manual_seed(0))
    probes = torch.cat([blank, blank + 1, frozen.scaled(noise), images])
    check_trained(frozen)
    check_outputs(frozen, probes[:6])
    check_normalization(frozen, probes)
