"""Keeping passes to a few sizes on a GPU, where cuDNN takes up to seconds to plan each new one."""

import math
from collections.abc import Callable
from contextlib import nullcontext

import numpy as np
import torch
from torch import Tensor

from lttta.auto.statistics import Group, StatisticsBank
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
    spare = -count % math.ceil(learner.batch_size / 4)
    # Copies would count in a batch's own statistics, and in a recolouring's covariance.
    harmless = learner.network.independent and bank.recolouring is None
    if spare and harmless and images.device.type in PADDED_ON:
        images = torch.cat([images, images[:1].expand(spare, -1, -1, -1)])
        first = np.zeros(spare, int)
        groups = groups + [
            Group(slots[first], [each[first] for each in likeness], view, keep=False)
            for slots, likeness, view, _ in groups[:1]
        ]
    with bank.guiding(*groups) if groups else nullcontext():
        return model(images)[:count]
