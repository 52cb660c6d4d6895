"""Wide 3x3 convolutions with a quarter of the multiplications (Lavin and Gray, 2016).

cuDNN has this algorithm, and torch on a CPU does not. It is F(4x4, 3x3): each 6x6 tile of the input
gives a 4x4 tile of the output. In float32 it differs from the usual sum by a few millionths
of the outputs' spread.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from lttta.core.activations import within_a_checkpoint
from lttta.core.transfers import HOST

# With fewer channels or tiles, the transforms take longer than they save.
FEWEST_CHANNELS, FEWEST_TILES = 128, 64
# About this many tiles are held at once.
PIECE = 512

INPUT = [
    [4, 0, -5, 0, 1, 0],
    [0, -4, -4, 1, 1, 0],
    [0, 4, -4, -1, 1, 0],
    [0, -2, -1, 2, 1, 0],
    [0, 2, -1, -2, 1, 0],
    [0, 4, 0, -5, 0, 1],
]
FILTER = [[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]  # Over 24.
OUTPUT = [[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]]


def pays(model: nn.Module, device: torch.device) -> bool:
    """It was measured with AVX2. Wider vectors speed up the usual sum more than this one."""
    wide = any(_wide(each.weight) for each in model.modules() if isinstance(each, nn.Conv2d))
    return wide and device == HOST and torch.backends.cpu.get_cpu_capability() == "AVX2"


def _wide(weight: Tensor) -> bool:
    return weight.shape[2:] == (3, 3) and min(weight.shape[:2]) >= FEWEST_CHANNELS


def _tiles(images: Tensor) -> int:
    return -(-images.shape[2] // 4) * -(-images.shape[3] // 4)


class Winograd(TorchFunctionMode):
    """Takes over the convolutions that suit it, unless their weight needs a gradient.

    Attributes:
        filters: If it is a dict, each parameter's transform is kept there for the next pass.
    """

    filters: dict[int, Tensor] | None = None

    def __torch_function__(
        self, func: Callable, types: Any, args: tuple = (), kwargs: dict | None = None
    ) -> Any:
        if func is not torch.conv2d or kwargs or not _suits(*args) or within_a_checkpoint():
            return func(*args, **kwargs or {})
        images, weight, bias = args[:3]
        kept = self.filters if self.filters is not None and type(weight) is nn.Parameter else {}
        if id(weight) not in kept:
            kept[id(weight)] = transformed(weight)
        output = _Convolution.apply(images, weight, kept[id(weight)])
        return output if bias is None else output + bias[:, None, None]


def _suits(images: Tensor, weight: Tensor, *others: Any) -> bool:
    return (
        others[1:] == ((1, 1), (1, 1), (1, 1), 1)  # Stride, padding, dilation and groups.
        and _wide(weight)
        and images.ndim == 4
        and min(images.shape[2:]) > 6
        and len(images) * _tiles(images) >= FEWEST_TILES
        and images.dtype == weight.dtype == torch.float32
        and not (weight.requires_grad and torch.is_grad_enabled())
    )


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, images: Tensor, weight: Tensor, filters: Tensor) -> Tensor:
        ctx.save_for_backward(weight)
        return convolve(images, filters)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        (weight,) = ctx.saved_tensors
        return convolve(gradient, transformed(weight.flip(2, 3).transpose(0, 1))), None, None


def transformed(weight: Tensor) -> Tensor:
    """A matrix from inputs to outputs, for each of a tile's 36 places."""
    taps = weight.detach().permute(2, 3, 1, 0).reshape(1, 3, 3, -1)
    return _both_sides(taps.new_tensor(FILTER) / 24, taps).view(36, weight.shape[1], -1)


def convolve(images: Tensor, filters: Tensor) -> Tensor:
    count, channels, height, width = images.shape
    shape = count, filters.shape[2], height, width
    output = torch.empty(shape, dtype=images.dtype, memory_format=torch.channels_last)
    entering, leaving = images.new_tensor(INPUT), images.new_tensor(OUTPUT)
    pieces = min(count, -(-count * _tiles(images) // PIECE))
    for piece, out in zip(images.tensor_split(pieces), output.tensor_split(pieces), strict=True):
        padded = F.pad(piece.movedim(1, -1), (0, 0, 1, 1 + -width % 4, 1, 1 + -height % 4))
        tiles = padded.unfold(1, 6, 4).unfold(2, 6, 4).movedim(3, -1)
        grid = tiles.shape[:3]
        tiles = _both_sides(entering, tiles.reshape(-1, 6, 6, channels))
        products = torch.bmm(tiles.view(-1, 36, channels).transpose(0, 1), filters)
        tiles = _both_sides(leaving, products.view(1, 6, 6, -1)).view(4, 4, *grid, -1)
        whole = tiles.permute(2, 3, 0, 4, 1, 5).flatten(3, 4).flatten(1, 2)
        out.copy_(whole[:, :height, :width].movedim(-1, 1))
    return output


def _both_sides(matrix: Tensor, tiles: Tensor) -> Tensor:
    """M T Mᵀ for tiles shaped (tiles, side, side, any)."""
    (new, old), count = matrix.shape, len(tiles)
    half = torch.bmm(matrix.expand(count, -1, -1), tiles.reshape(count, old, -1))
    return torch.bmm(matrix.expand(count * new, -1, -1), half.view(count * new, old, -1))
