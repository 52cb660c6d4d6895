"""Whether images reach the model on the scale that it was trained on.

The first BatchNorm's running statistics describe the training images. They give those images' mean,
and a lower bound on their deviation. If no pixels in [0, 1] can have the two, a normalization is
missing. That holds whatever the stream, so a dark or noisy one is never taken for a mistake.
"""

import torch
from torch import Tensor
from torch.nn.modules.batchnorm import _BatchNorm

from lttta.checks.probes import Probes
from lttta.checks.refusal import refusal
from lttta.checks.stem import Stem, run_stem
from lttta.core.health import moments_of, shift, source_moments
from lttta.core.network import Network
from lttta.errors import option, worded

Normalization = tuple[list[float], list[float]]
IMAGENET: Normalization = ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
NONE: Normalization = ([0], [1])
# Those that stretch pixels less than ImageNet's, and those for pixels from 0 to 255.
MILDER: list[Normalization] = [NONE, ([0.5], [0.5]), ([0.5], [1])]
STRONGER: list[Normalization] = [(IMAGENET[0], [0.00392]), ([0], [0.00392])]
# How far the bound may pass the greatest possible variance, as augmentation can make it.
SLACK = 0.02
# A normalization fits if its shift is below this, and the given one's is this many times larger.
FITS, FAR_WORSE, FEWEST_IMAGES = 0.25, 3, 8
# The factors by which a normalization inside a model stretches pixels.
STRETCH = (1.5, 20)


def check_normalization(frozen: Network, probes: Probes) -> None:
    norm, stem = frozen.first_norm(), run_stem(frozen, probes.few)
    if stem is None:
        return
    # A model may resize, so only the flat images show what it does to a pixel's value.
    black, white = stem.entering[:2].mean((2, 3), keepdim=True)
    raw = frozen.ends.mean is None and bool(black.abs().max() + (white - 1).abs().max() < 0.01)
    trained_on = _training_pixels(stem, norm, probes.few) if norm is not None else None
    if trained_on is not None:
        _refuse_impossible(*trained_on, raw)
    elif raw:
        _refuse_timm_on_raw_pixels(frozen)
    if frozen.ends.std is not None:
        _refuse_twice(frozen.ends.std, white - black)
    if norm is not None:
        _refuse_too_strong(frozen, norm, probes.stream)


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


def _refuse_impossible(mean: float, deviation: float, raw: bool) -> None:
    """Values in [0, 1] vary most when each is 0 or 1."""
    if deviation**2 <= mean * (1 - mean) + SLACK:
        return

    def unlike_photographs(usual: Normalization) -> float:
        offset, scale = (values[0] for values in usual)
        return abs(offset + mean * scale - 0.45) + abs(deviation * scale - 0.2)

    likely = min([IMAGENET, *MILDER, *STRONGER], key=unlike_photographs)
    raise refusal(
        "The model was trained on images on another scale than it gets here, as its first "
        "BatchNorm's statistics show. Give the normalization that it was trained with, in "
        f"{option('model.mean')} and {option('model.std')}"
        + (f", perhaps {_flags(*likely)}." if raw else ".")
    )


def _refuse_timm_on_raw_pixels(frozen: Network) -> None:
    for config in (getattr(each, "pretrained_cfg", {}) for each in frozen.modules()):
        if "std" in config and (any(config["mean"]) or min(config["std"]) < 1):
            raise refusal(
                "The model holds a timm model whose weights expect normalized images, and nothing "
                f"normalizes them. Give {_flags(list(config['mean']), list(config['std']))}; or, "
                f"if you trained it on pixels in [0, 1], {_flags(*NONE)}."
            )


def _refuse_twice(std: Tensor, gain: Tensor) -> None:
    given, inside = 1 / std.mean(), (gain * std).mean()
    if given > STRETCH[0] and STRETCH[0] < inside < STRETCH[1]:
        raise refusal(f"The model normalizes its images itself. Give {_flags(*NONE)}.")


def _refuse_too_strong(frozen: Network, norm: _BatchNorm, images: Tensor) -> None:
    """Only this rests on the stream, so it looks for one mistake: ImageNet's values, copied.

    Shifts often lower a stream's contrast, but hardly double it and leave all else as it was.
    """
    if frozen.ends.mean is None or frozen.ends.std is None or len(images) < FEWEST_IMAGES:
        return
    if not torch.allclose(frozen.ends.std.flatten().cpu().float(), torch.tensor(IMAGENET[1])):
        return

    def shift_of(images: Tensor) -> float:
        stem = run_stem(frozen, images)
        assert stem is not None and stem.at_norm is not None
        return shift(source_moments(norm), moments_of(stem.at_norm))

    given = shift_of(images)
    for mean, std in MILDER if given > FITS else ():
        other = shift_of((images - mean[0]) / std[0] * frozen.ends.std + frozen.ends.mean)
        if other < FITS and given > FAR_WORSE * other:
            raise refusal(
                "The images fit the model's first BatchNorm far better under another normalization "
                f"than ImageNet's. Unless they have far more contrast than its training images, it "
                f"was trained with {_flags(mean, std)}."
            )


def _flags(mean: list[float], std: list[float]) -> str:
    return worded(" ", ", ").join([option("model.mean", mean), option("model.std", std)])
