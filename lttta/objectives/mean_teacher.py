"""The mean teacher of CoTTA (Wang et al., 2022), which PETAL and FEATHER share."""

from contextlib import nullcontext

import torch
from torch import Tensor
from torch.nn import functional as F

from lttta.core.activations import SavingLess
from lttta.core.network import Network
from lttta.core.parts import LearnerView, Objective, Outcome
from lttta.core.preparing import prepared
from lttta.errors import InputError, option, require
from lttta.objectives.losses import cross_entropy, symmetric_cross_entropy
from lttta.views import Views


class MeanTeacher(Objective):
    """The teacher predicts, and the student learns from it.

    Args:
        gate: The teacher averages over views when the starting model's mean confidence on the
            batch is below this. 1 always does, and 0 never.
        views: How many views it averages.
        symmetric: Use the symmetric cross-entropy, as the papers do on ImageNet.
        augmentation: What makes a view. By default CoTTA's.
        gate_each: Hold each tag or pixel against the gate, and not the batch's mean.
        hard: Learn the teacher's class, and not its probabilities.
    """

    teacher_predicts = True

    def __init__(
        self,
        gate: float = 0.92,
        views: int = 32,
        symmetric: bool = False,
        augmentation: Views | None = None,
        gate_each: bool = False,
        hard: bool = False,
    ) -> None:
        super().__init__()
        require("objective.gate", gate, 0, 1)
        require("objective.views", views, 1)
        self.gate, self.gate_each, self.hard = gate, gate_each, hard
        self.views = views
        self.loss = symmetric_cross_entropy if symmetric else cross_entropy
        self.augmentation = augmentation or Views()

    def prepare(self, learner: LearnerView) -> None:
        if learner.teacher is None:
            raise InputError(
                "A mean teacher needs the callback that updates it. Add "
                f"{option('model.teacher', 'EMATeacher')}."
            )
        self.mostly_frozen = not all(each.requires_grad for each in learner.network.parameters())

    def forward(self, learner: LearnerView, images: Tensor) -> Outcome:
        teacher = learner.teacher
        assert teacher is not None
        # The teacher goes first, so that its passes do not add to the student's peak memory.
        with torch.no_grad():
            unsure = self._unsure(learner, images)
            some = unsure if isinstance(unsure, bool) else bool(unsure.any())
            target = self._average(learner, teacher, images) if some else teacher(images)
            if some and isinstance(unsure, Tensor):
                target = torch.where(unsure, target, teacher(images))
        learner.signals["gate_fired"] = (
            float(unsure) if isinstance(unsure, bool) else unsure.float().mean()
        )
        saving = self.mostly_frozen and learner.network.compiled_shape is None
        with SavingLess() if saving else nullcontext():
            logits = learner.network(images)
        loss = F.cross_entropy(logits, target.argmax(1)) if self.hard else self.loss(target, logits)
        return Outcome(target, [loss.mean()])

    def _unsure(self, learner: LearnerView, images: Tensor) -> bool | Tensor:
        if self.gate in (0, 1):
            return self.gate == 1
        confidence = learner.anchor(images).softmax(1).amax(1, keepdim=True)
        return confidence < self.gate if self.gate_each else bool(confidence.mean() < self.gate)

    def _average(self, learner: LearnerView, teacher: Network, images: Tensor) -> Tensor:
        # Processes split the views, not the batch, and so exchange no statistics.
        decisions = images.shape[2:] if teacher.ends.task.dense else teacher.logits_shape[1:]
        total = images.new_zeros(len(images), learner.classes, *decisions)
        fused = images.shape == teacher.compiled_shape
        images = images.contiguous()
        with nullcontext() if fused else prepared(teacher):
            for view in range(self.views)[teacher.processes.share(self.views)]:
                random = learner.random("view", view)
                total += self.augmentation.logits(teacher.alone, images, view, random, fused)
        teacher.passes["forwards"] += self.views
        return teacher.processes.sum(total) / self.views
