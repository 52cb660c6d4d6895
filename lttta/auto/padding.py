"""Keeping passes to a few sizes on a GPU, where cuDNN takes up to seconds to plan each new one."""

import math
from collections.abc import Callable
from contextlib import nullcontext

import numpy as np
import torch
from torch import Tensor

from lttta.auto.bank import Group, StatisticsBank
from lttta.core.parts import LearnerView

PADDED_ON = ("cuda",)


def guided_pass(
    learner: LearnerView,
    bank: StatisticsBank,
    model: Callable[[Tensor], Tensor],
    images: Tensor,
    groups: list[Group],
) -> Tensor:
    """On a GPU, copies fill it up to a multiple of a quarter of a batch, and leave no trace."""
    count = len(images)
    if spare := -count % _step(learner, bank):
        images = torch.cat([images, images[:1].expand(spare, -1, -1, -1)])
        first = np.zeros(spare, int)
        groups = groups + [
            Group(slots[first], [each[first] for each in likeness], view, keep=False)
            for slots, likeness, view, _ in groups[:1]
        ]
    with bank.guiding(*groups) if groups else nullcontext():
        return model(images)[:count]


@torch.no_grad()
def plan_sizes(learner: LearnerView, bank: StatisticsBank) -> None:
    """Have every size planned before the stream, so that no frame waits for it."""
    network, step = learner.frozen, _step(learner, bank)
    for size in range(step, 6 * step + 1, step) if step > 1 else ():
        shape = size, 3, *network.image_size
        network.eagerly(torch.zeros(shape, dtype=network.dtype, device=network.device))


def _step(learner: LearnerView, bank: StatisticsBank) -> int:
    # Copies would count in a batch's own statistics, and in a recolouring's covariance.
    harmless = learner.network.independent and bank.recolouring is None
    pads = harmless and learner.network.device.type in PADDED_ON
    return math.ceil(learner.batch_size / 4) if pads else 1
