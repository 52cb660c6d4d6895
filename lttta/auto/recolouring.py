"""Matching the whole covariance of one layer's channels to the reference's."""

import torch
from torch import Tensor

from lttta.core.parallel import Processes, at_least_float32
from lttta.core.transfers import HostBuffers, download, upload

# This share of the mean variance is added to each channel's, so that faint directions stay faint.
SHRINKAGE = 0.2


class Recolouring(HostBuffers):
    """Follows a norm that gives the reference's means, and moves its output as little as it can.

    The map is the optimal transport between two Gaussians. A patch embedding is linear, so there it
    acts as a filter on each patch, which can undo some blur and noise.

    Attributes:
        view: Whose map is in use: the images', or their views'.
        processes: Set for a pass whose images are to be counted.
        total: The sum of the counted images' covariances.
        counts: How many images that holds, and how many have come since the map was last fitted.
    """

    mean: Tensor
    covariance: Tensor
    total: Tensor
    counts: Tensor
    matrix: Tensor
    on_host = ("counts",)

    def __init__(self, mean: Tensor, covariance: Tensor, views: int) -> None:
        super().__init__()
        self.view = 0
        self.processes: Processes | None = None
        self.register_buffer("mean", mean.clone())
        self.register_buffer("covariance", covariance.clone())
        self.register_buffer("total", covariance.new_zeros(views, *covariance.shape))
        self.register_buffer("counts", torch.zeros(views, 2, dtype=mean.dtype))
        self.register_buffer("matrix", torch.eye(len(mean)).repeat(views, 1, 1).to(mean))

    def forward(self, features: Tensor) -> Tensor:
        with torch.autocast(features.device.type, enabled=False):
            centred = at_least_float32(features).movedim(1, -1) - self.mean
            if self.processes is not None:
                self._count(centred.flatten(1, -2), self.processes)
            mapped = centred @ self.matrix[self.view] + self.mean
        return mapped.movedim(-1, 1).to(features.dtype)

    def fade(self, kept: float) -> None:
        self.total *= kept
        self.counts[:, 0] *= kept

    def _count(self, tokens: Tensor, processes: Processes) -> None:
        rows = tokens.flatten(0, 1).nan_to_num(0, 0, 0)
        own = rows.T @ rows / tokens.shape[1]
        total = self.total[self.view].add_(processes.sum(own) if processes.sharded else own)
        counts = self.counts[self.view].add_(processes.sharded or len(tokens))
        held, new = counts.tolist()
        if new > held / 8:  # A fit costs about as much as a pass.
            counts[1] = 0
            total, target = download((total, self.covariance))
            matrix = _transport(total + target, held + 1, target)
            self.matrix[self.view] = upload(matrix, self.matrix.device)


def _transport(total: Tensor, images: float, target: Tensor) -> Tensor:
    found, root = _shrunk(total) / images, _power(_shrunk(target), 0.5)
    return (root @ _power(root @ found @ root, -0.5) @ root).to(total.dtype)


def _shrunk(covariance: Tensor) -> Tensor:
    covariance = covariance.double()
    return covariance + SHRINKAGE * covariance.diag().mean() * torch.eye(len(covariance))


def _power(matrix: Tensor, exponent: float) -> Tensor:
    values, vectors = torch.linalg.eigh(matrix)
    return vectors * values.clamp(min=1e-30) ** exponent @ vectors.T
