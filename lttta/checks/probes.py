"""The images that a model is tried on."""

from typing import NamedTuple

import torch
from torch import Tensor

from lttta.core.network import Network


class Probes(NamedTuple):
    """A black and a white image, two of noise, and some of the stream's, which may be just one."""

    flat: Tensor
    noise: Tensor
    stream: Tensor

    @classmethod
    def around(cls, images: Tensor, frozen: Network) -> "Probes":
        shape = (2, *images.shape[1:])
        flat = torch.arange(2.0).view(2, 1, 1, 1).expand(shape)
        noise = torch.rand(shape, generator=torch.Generator().manual_seed(0))
        return cls(*map(frozen.scaled, (flat, noise, images)))

    @property
    def few(self) -> Tensor:
        """The flat images first. They are few enough for a whole pass to be quick."""
        return torch.cat([self.flat, self.noise, self.stream[:2]])
