"""A learner for a stream whose size and device are known only once its images come."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from lttta.checks import check_model
from lttta.core.copying import copy_model
from lttta.core.learner import Learner
from lttta.core.precision import default_precision
from lttta.core.source import Source
from lttta.errors import InputError
from lttta.methods import building, presets
from lttta.runs import state


@dataclass
class LazyLearner:
    """Builds its learner from the first batch, and anew for a state or another device.

    Attributes:
        reference: The images, until they have been measured.
        options: The learner's batch size, precision, seed and compile. None takes the default.
        spare: A learner that has only previewed, and so has fixed nothing about the stream.
    """

    source: Source
    settings: presets.Settings
    device: torch.device
    to_check: bool
    reference: Tensor | Mapping[str, Tensor] | None
    options: dict[str, Any]
    learner: Learner | None = None
    spare: Learner | None = None

    def step(self, images: Tensor, new_domain: bool) -> Tensor:
        learner = self.learner or self.build((images.shape[2], images.shape[3]), len(images))
        return self.keep(self._checked(learner, images)).step(images, new_domain)

    def preview(self, images: Tensor) -> Tensor:
        learner = self.learner or self.spare
        learner = learner or self.build((images.shape[2], images.shape[3]), len(images))
        logits = self._checked(learner, images).preview(images)
        self.spare = None if self.learner else learner
        return logits

    def reset(self) -> None:
        if self.learner is not None and self.learner.method.takes_reference:
            self.learner = None  # With whatever a loaded state brought.
        elif self.learner is not None:
            self.learner.reset()
            self.learner.events.clear()
            self.learner.health.forget()

    def load(self, saved: Mapping[str, Any]) -> None:
        learner = self.learner
        # Only a method that takes a reference has states that bring parts with them.
        if learner is None or learner.method.takes_reference:
            learner = self.build(saved["image_size"], saved["batch_size"], saved)
        state.restore(learner, saved)
        self.keep(learner)

    def move(self, device: torch.device) -> None:
        moved = replace(self, device=device, spare=None)
        if self.learner is not None:
            # The model may have started from fitted weights, and then no longer has its print.
            saved: dict[str, Any] = state.capture(self.learner) | {"fingerprint": None}
            learner = moved.build(saved["image_size"], saved["batch_size"], saved)
            state.restore(learner, saved)
            moved.keep(learner)
        vars(self).update(vars(moved))

    def build(
        self, image_size: tuple[int, int], batch_size: int, saved: Mapping[str, Any] | None = None
    ) -> Learner:
        method, reference = building.build(self.settings), self.reference
        weights_hash = self.source.weights_hash  # Of the model as it was given.
        if saved is not None:
            method, measured = state.brought(saved, method, weights_hash)
            reference = measured if reference is None else reference
        if isinstance(reference, Tensor) and reference.shape[2:] != tuple(image_size):
            raise InputError(
                f"The reference images are {tuple(reference.shape[2:])}, and the stream's are "
                f"{tuple(image_size)}. Resize the reference as you do the stream."
            )
        defaults = {"batch_size": batch_size, "precision": default_precision(self.device.type)}
        given = {key: each for key, each in self.options.items() if each is not None}
        options: dict[str, Any] = defaults | given
        # On a copy, so that a refusal leaves a model with which to try again.
        source = replace(self.source, model=copy_model(self.source.model))
        source.weights_hash = weights_hash
        return Learner(
            source, method, image_size, device=self.device, reference=reference, **options
        )

    def keep(self, learner: Learner) -> Learner:
        for note in learner.notes if self.learner is None else ():
            warnings.warn(note, stacklevel=7)
        self.learner, self.spare = learner, None
        if self.reference is not None:
            self.reference = learner.reference
        self.source.model = learner.frozen.model  # Frees the spare copy.
        return learner

    def _checked(self, learner: Learner, images: Tensor) -> Learner:
        learner.require_batch_of(len(images))
        if self.to_check:
            check_model(learner.frozen, images)
            self.to_check = False
        return learner
