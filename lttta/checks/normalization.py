"""Whether images reach the model on the scale that it was trained on.

The first BatchNorm's running statistics describe the training images. They give those images' mean,
and a lower bound on their deviation. If no pixels in [0, 1] can have the two, a normalization is
missing. That holds whatever the stream, so a dark or noisy one is never taken for a mistake.
"""

from contextlib import nullcontext, suppress
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from lttta.checks.refusal import refusal
from lttta.core.health import moments_of, shift
from lttta.core.network import Network
from lttta.errors import option, worded

USUAL = (
    ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),
    ([0.5], [0.5]),
    ([0.485, 0.456, 0.406], [0.00392]),  # Pixels from 0 to 255, less their mean.
    ([0.0], [0.00392]),
)
# How far the bound may pass the greatest possible variance, as augmentation can make it.
SLACK = 0.02
# Plain pixels fit if their shift is below this, and the normalized ones' this many times larger.
FITS, FAR_WORSE = 0.5, 3


class Stem(NamedTuple):
    """What enters the first convolution, what leaves it, and what enters the first norm."""

    convolution: nn.Conv2d
    entering: Tensor
    leaving: Tensor
    at_norm: Tensor | None = None


class _FarEnough(Exception):
    """Spares the rest of a pass."""


def check_normalization(frozen: Network, probes: Tensor) -> None:
    """`probes` are a black and a white image, two of noise, and then the stream's."""
    norm, stem = frozen.first_norm(), _run_stem(frozen, probes)
    if stem is None:
        return
    # A model may resize, so only the flat images show what it does to a pixel's value.
    black, white = stem.entering[:2].mean((2, 3), keepdim=True)
    raw = frozen.mean is None and bool(black.abs().max() + (white - 1).abs().max() < 0.01)
    trained_on = _training_pixels(stem, norm, probes) if norm is not None else None
    timm = [getattr(each, "pretrained_cfg", {}) for each in frozen.modules()]
    stated = [(list(each["mean"]), list(each["std"])) for each in timm if "std" in each]
    stated = [(mean, std) for mean, std in stated if any(mean) or min(std) < 1]

    if trained_on is not None and not _possible(*trained_on):
        mean, std = (stated or [min(USUAL, key=lambda usual: _oddness(*trained_on, *usual))])[0]
        example = f", perhaps {_flags(mean, std)}" if raw else ""
        raise refusal(
            "The model was trained on images on another scale than it gets here, as its first "
            "BatchNorm's statistics show. Give the normalization that it was trained with, in "
            f"{option('model.mean')} and {option('model.std')}{example}."
        )
    if trained_on is None and raw and stated:
        raise refusal(
            "The model holds a timm model whose weights expect normalized images, and nothing "
            f"normalizes them. Give {_flags(*stated[0])}; or, if you trained it on pixels in "
            f"[0, 1], {_flags([0], [1])}."
        )
    twice = frozen.std is not None and _normalized_twice(frozen.std, white - black)
    if twice or norm is not None and _fits_without(frozen, norm, stem, probes):
        raise refusal(
            "The images are normalized for a model that does that itself, or that was trained "
            f"without. Give {_flags([0], [1])}."
        )


def _run_stem(frozen: Network, images: Tensor) -> Stem | None:
    layers = [frozen.model.get_submodule(name) for name in frozen.shapes]
    convolution = next((layer for layer in layers if isinstance(layer, nn.Conv2d)), None)
    if convolution is None or convolution.in_channels != 3:
        return None
    seen: list[Tensor] = []
    norm = frozen.first_norm()

    def at_convolution(layer: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        seen[:] = seen or [each.to(images, copy=True) for each in (inputs[0], output)]
        if norm is None:
            raise _FarEnough

    def at_norm(layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        seen.append(inputs[0].to(images))
        raise _FarEnough

    with (
        convolution.register_forward_hook(at_convolution),
        norm.register_forward_pre_hook(at_norm) if norm else nullcontext(),
        suppress(_FarEnough),
    ):
        frozen.eagerly(images)
    return Stem(convolution, *seen) if len(seen) > 1 else None  # A norm may come first.


def _training_pixels(stem: Stem, norm: _BatchNorm, probes: Tensor) -> tuple[float, float] | None:
    """The training images' mean, and the least deviation that they can have had."""
    assert stem.at_norm is not None
    assert norm.running_mean is not None and norm.running_var is not None
    gain = stem.entering[1] - stem.entering[0]
    if (
        stem.entering.shape != probes.shape
        or (stem.entering[0] + gain * probes - stem.entering).abs().max() > 0.02 * gain.max()
        or stem.convolution.groups > 1
        or not torch.equal(stem.leaving, stem.at_norm)
    ):
        return None  # More than a scale, an offset and a convolution lies before the norm.
    deviation = (norm.running_var + norm.eps).sqrt()
    black, white = stem.leaving[:2].mean((2, 3)) / deviation
    # A filter's mean output moves from black's to white's as the images' mean goes from 0 to 1.
    slope, stored = white - black, norm.running_mean / deviation - black
    mean = float(slope.dot(stored) / slope.dot(slope))
    reach = (stem.convolution.weight * gain.mean((1, 2), keepdim=True)).abs().sum((1, 2, 3))
    answer = (stem.leaving[1] - stem.leaving[0]).abs().amax((1, 2))
    alive = reach > 0.01 * reach.max()
    if not 0.05 < (answer / reach)[alive].max() < 1.05:
        return None  # It sees no brightness, or computes with other weights than it holds.
    return mean, float((norm.running_var.sqrt() / reach)[alive].max())


def _possible(mean: float, deviation: float) -> bool:
    """Values in [0, 1] vary most when each is 0 or 1."""
    return deviation**2 <= mean * (1 - mean) + SLACK


def _oddness(mean: float, deviation: float, offset: list[float], scale: list[float]) -> float:
    """How unlike photographs the training images would be under that normalization."""
    return abs(offset[0] + mean * scale[0] - 0.45) + abs(deviation * scale[0] - 0.2)


def _normalized_twice(std: Tensor, gain: Tensor) -> bool:
    """Whether the model stretches again, as much as a normalization does, what was stretched."""
    return bool(std.max() < 0.7 and 1.5 < (gain * std).mean() < 20)


def _fits_without(frozen: Network, norm: _BatchNorm, stem: Stem, probes: Tensor) -> bool:
    if frozen.mean is None or frozen.std is None or len(probes) < 8:
        return False
    plain = _run_stem(frozen, probes[4:] * frozen.std + frozen.mean)
    assert plain is not None and plain.at_norm is not None and stem.at_norm is not None
    given, without = (shift(norm, moments_of(each)) for each in (stem.at_norm[4:], plain.at_norm))
    return without < FITS and given > FAR_WORSE * without


def _flags(mean: list[float], std: list[float]) -> str:
    return worded(" ", ", ").join([option("model.mean", mean), option("model.std", std)])
