"""Whether a model's weights are still those that its constructor drew."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.modules.batchnorm import _BatchNorm

from lttta.checks.refusal import refusal
from lttta.core.network import Network
from lttta.errors import worded

# Fewer numbers than this can look untrained by chance.
FEWEST_NUMBERS = 256


def check_trained(frozen: Network) -> None:
    norms = [layer for layer in frozen.modules() if isinstance(layer, _BatchNorm)]
    variances = [norm.running_var for norm in norms if norm.running_var is not None]
    if variances and all(bool((variance == 1).all()) for variance in variances):
        sign = "its BatchNorm layers have never seen an image"
    elif _ends_as_drawn(frozen):
        sign = f"its classifier, {frozen.head!r}, still has random weights"
    else:
        return
    remedy = worded("Give them with --model.weights FILE.", "Load them before adapting it.")
    raise refusal(f"The model lacks its trained weights: {sign}. {remedy}")


def _ends_as_drawn(frozen: Network) -> bool:
    """The classifier, and as many layers before it as it takes to have enough numbers."""
    numbers = 0
    for layer in map(frozen.model.get_submodule, reversed(frozen.shapes)):
        if isinstance(layer, nn.Linear | nn.Conv2d):
            if not _as_drawn(layer):
                break
            if (numbers := numbers + layer.weight.numel()) >= FEWEST_NUMBERS:
                return True
    return False


def _as_drawn(layer: nn.Linear | nn.Conv2d) -> bool:
    weight = layer.weight.detach().flatten(1).cpu().float()
    # Training moves every bias off zero. A head built from prototypes has rows that are alike.
    unbiased = layer.bias is not None and not layer.bias.any()
    return _uniform_as_drawn(weight) or (unbiased and _independent_rows(weight))


def _uniform_as_drawn(weight: Tensor) -> bool:
    """torch's, He's and Glorot's draws fill a range evenly, up to an edge that training blurs."""
    outputs, inputs = weight.shape
    edge, close = float(weight.abs().max()), 10 / weight.numel()
    even = abs(3 * float(weight.square().mean()) - edge**2) < 1.3 * close**0.5 * edge**2
    bounds = (inputs**-0.5, (6 / inputs) ** 0.5, (6 / (inputs + outputs)) ** 0.5)
    return even and any(-1e-6 <= 1 - edge / bound < close + 1e-6 for bound in bounds)


def _independent_rows(weight: Tensor) -> bool:
    """Random rows of n numbers have a mean squared cosine of 1/n."""
    rows = F.normalize(weight[:256])
    cosines = (rows @ rows.T)[~torch.eye(len(rows), dtype=torch.bool)]
    return float(cosines.square().mean()) * weight.shape[1] < 1 + 15 / len(rows)
