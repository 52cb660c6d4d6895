"""Whether a model's weights are still those that its constructor drew."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.modules.batchnorm import _BatchNorm

from lttta.checks.refusal import refusal
from lttta.core.network import Network
from lttta.errors import worded

# Fewer numbers than this can look untrained by chance.
FEWEST_NUMBERS = 32


def check_trained(frozen: Network) -> None:
    norms = [layer for layer in frozen.modules() if isinstance(layer, _BatchNorm)]
    variances = [norm.running_var for norm in norms if norm.running_var is not None]
    if variances and all(bool((variance == 1).all()) for variance in variances):
        sign = "its BatchNorm layers have never seen an image"
    elif frozen.head is not None and _as_drawn(frozen.model.get_submodule(frozen.head)):
        sign = f"its classifier, {frozen.head!r}, still has random weights"
    else:
        return
    remedy = worded("Give them with --model.weights FILE.", "Load them before adapting it.")
    raise refusal(f"The model lacks its trained weights: {sign}. {remedy}")


def _as_drawn(head: nn.Module) -> bool:
    assert isinstance(head, nn.Linear | nn.Conv2d)
    weight = head.weight.detach().flatten(1).cpu().float()
    if weight.numel() < FEWEST_NUMBERS:
        return False
    # Training moves every bias off zero. A head built from prototypes has rows that are alike.
    unbiased = head.bias is not None and not head.bias.any()
    return _uniform_as_torch_draws(weight) or (unbiased and _independent_rows(weight))


def _uniform_as_torch_draws(weight: Tensor) -> bool:
    """torch draws within ±1/√inputs. Training leaves no such sharp edge."""
    edge = float(weight.abs().max()) * weight.shape[1] ** 0.5
    spread = float(weight.square().mean()) * 3 * weight.shape[1]
    close = 10 / weight.numel()
    return 1 - close - 1e-6 < edge <= 1 + 1e-6 and abs(spread - 1) < 1.3 * close**0.5


def _independent_rows(weight: Tensor) -> bool:
    """Random rows of n numbers have a mean squared cosine of 1/n."""
    rows = F.normalize(weight[:256])
    cosines = (rows @ rows.T)[~torch.eye(len(rows), dtype=torch.bool)]
    return float(cosines.square().mean()) * weight.shape[1] < 1 + 15 / len(rows)
