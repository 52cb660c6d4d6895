"""The one step that every method takes, in plain PyTorch."""

import copy
import zlib
from collections import Counter
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from lttta.core.assembly import assemble, notes_on
from lttta.core.fit_file import Fitted
from lttta.core.health import Health
from lttta.core.method import Method
from lttta.core.network import Network
from lttta.core.parallel import Processes
from lttta.core.precision import checked_precision
from lttta.core.source import Source, hash_tensors
from lttta.core.statistics import StreamNorm
from lttta.core.transfers import download
from lttta.core.updates import Updater
from lttta.errors import InputError, option


class Learner:
    """A source model, which it takes over, and a method's parts, joined for one stream.

    Parts see it as a `LearnerView`, which describes the members that they use.

    Attributes:
        notes: What the user should know before the first batch.
        first_memory: What the method's parts remembered before the first batch.
        steps: Batches so far.
        frozen_logits: The frozen model's on the latest batch, if the method made them anyway.
    """

    @torch.inference_mode(False)
    def __init__(
        self,
        source: Source,
        method: "Method",
        image_size: tuple[int, int],
        batch_size: int,
        device: torch.device,
        precision: str = "32-true",
        seed: int = 0,
        processes: Processes | None = None,
        compile: bool = False,
        fitting: bool = False,
        reference: Tensor | Mapping[str, Tensor] | None = None,
    ) -> None:
        """With `fitting`, the learner is built without the file that `lttta fit` is to make.

        `reference` holds reference images, or what an earlier learner measured on them.
        """
        self.method, self.seed, self.batch_size = method, seed, batch_size
        self.weights_hash = source.weights_hash
        self.trial = source.trial(image_size)
        self.fingerprint = source.fingerprint(image_size)
        kind = None if fitting else method.fitted_kind
        fitted = Fitted.load(method.fitted, kind, self.weights_hash) if kind else None
        self.fitted_hash = hash_tensors(fitted.tensors) if fitted else None

        precision = checked_precision(precision)
        self.network = Network(source, image_size, device, precision, processes or Processes())
        self.classes = self.network.logits_shape[0]
        self.reference = self._measured(reference)
        assembly = assemble(self.network, method, fitted, self.reference)
        self.frozen, self.weights, self.counts = assembly
        if compile and (method.objective is None or method.objective.compilable):
            self.network.compiled_shape = (batch_size, 3, *image_size)
        # While fitting, the prior's own file is still to be made.
        prior = None if fitting else method.prior
        self._stiffness = prior.stiffness(fitted, self.weights) if prior else None
        self.updater = self._new_updater()
        self.teacher: Network | None = None
        if method.teacher is not None:
            self.teacher = self.network.twin()
            self.weights.bind(self.teacher, method.teacher.follow(self.weights))

        self.signals: dict[str, Tensor | float] = {}
        self.events: dict[str, Any] = Counter()
        self.steps = self.age = 0
        self.updated = self._not_updated = torch.zeros((), dtype=torch.bool, device=device)
        self.frozen_logits: Tensor | None = None
        self.health = Health(method, self.frozen, self.weights)
        for callback in method.callbacks:
            callback.attach(self)
        if method.objective is not None:
            method.objective.prepare(self)
            method.objective.to(device)
        self.first_memory = copy.deepcopy(self._memory())
        self.notes = notes_on(self.network, method, batch_size, compile)
        if reference is not None and self.reference is None:
            self.notes.append(f"{option('model.reference')} has no effect under this method.")

    def _measured(
        self, reference: Tensor | Mapping[str, Tensor] | None
    ) -> Mapping[str, Tensor] | None:
        statistics = self.method.statistics
        if statistics is None or not statistics.takes_reference:
            return None
        if isinstance(reference, Tensor):
            return statistics.measure(self.network, reference)
        return reference

    @torch.inference_mode(False)
    def step(self, images: Tensor, new_domain: bool = False) -> Tensor:
        """Predict a batch, given as uint8 or in [0, 1], and do all that the method does with it."""
        self.require_batch_of(len(images))
        with torch.no_grad(), torch.autocast(self.network.device.type, enabled=False):
            for callback in self.method.callbacks:
                callback.before_step(self, new_domain)
            self.signals, self.updated = {}, self._not_updated
            images = self.network.scaled(images)
            if not len(images):  # None of the batch's files could be read.
                return images.new_empty(0, self.classes)
            with torch.set_grad_enabled(self.updater is not None):
                logits = self._predict_and_learn(images)
            self.steps += 1
            self.age += 1
            for callback in self.method.callbacks:
                callback.after_step(self)
            self.health.observe(images, logits, self.steps)
        return logits

    @torch.inference_mode(False)
    def preview(self, images: Tensor) -> Tensor:
        """What `step` would predict, unless a reset is due. Nothing changes."""
        self.require_batch_of(len(images))
        objective, memory = self.method.objective, copy.deepcopy(self._memory())
        passes, signals, events = self.network.passes.copy(), self.signals, self.events
        self.signals, self.events = {}, events.copy()
        try:
            with (
                torch.set_grad_enabled(self.updater is not None),
                torch.autocast(self.network.device.type, enabled=False),
            ):
                images = self.network.scaled(images)
                logits = self.network(images) if objective is None else objective(self, images)[0]
            return logits.detach()
        finally:
            self._load_memory(memory)
            self.signals, self.events = signals, events
            self.network.passes.clear()
            self.network.passes.update(passes)

    def require_batch_of(self, images: int) -> None:
        if images == 1 and not self.network.takes_one_image:
            raise InputError(
                "This model cannot predict a batch of one image, as when a BatchNorm has no "
                f"running statistics. Choose a {option('data.batch_size')} that leaves no image "
                "alone in a batch."
            )

    def _predict_and_learn(self, images: Tensor) -> Tensor:
        objective, adapters = self.method.objective, self.method.adapters
        if objective is None:
            logits = self.network(images)
            untouched = self.method.statistics is None and adapters is None
            self.frozen_logits = logits if untouched else None
            return logits
        logits, losses, self.frozen_logits = objective(self, images)
        if self.updater is not None:
            if adapters is not None and (regularizer := adapters.loss(self.network)) is not None:
                losses = [sum(losses, regularizer)]
            for loss in losses:
                self._descend(loss)
        return logits.detach()

    def _descend(self, loss: Tensor) -> None:
        assert self.updater is not None
        gradient = self.weights.differentiate(loss)
        loss = loss.detach()
        if self._stiffness is not None:
            distance = self.weights.values - self.weights.start
            pull = self._stiffness * distance
            gradient.add_(pull)
            loss = loss + pull.dot(distance) / 2
        finite = (loss + gradient.dot(gradient)).isfinite()
        self.updater.step_if(finite)
        self.signals["loss"] = loss
        self.updated = self.updated | finite
        self.events["skipped_updates"] = self.events["skipped_updates"] + ~finite

    def readings(self) -> tuple[dict[str, Tensor], dict[str, Any]]:
        """What the signs are made of, as it stands now, and without a wait for the device."""
        return dict(self.health.sums), tree_map_only(Tensor, Tensor.clone, dict(self.events))

    def signs(self, readings: tuple[dict, dict] | None = None) -> dict[str, float]:
        """The signs of health and the counts of events, now or at earlier `readings`."""
        sums, events = download(readings or self.readings())
        return {**self.health.signs(sums), **_happened(events)}

    def status(self) -> str | None:
        return self.method.objective.status() if self.method.objective is not None else None

    def random(self, purpose: str, index: int = 0) -> np.random.Generator:
        return np.random.default_rng([self.seed, self.age, zlib.crc32(purpose.encode()), index])

    @cached_property
    def anchor(self) -> Network:
        anchor = self.frozen.twin()
        anchor.compiled_shape, anchor.winograd = self.network.compiled_shape, self.network.winograd
        if self.method.statistics is not None:
            self.method.statistics.install(anchor.model, anchor.processes)
        return anchor

    @torch.inference_mode(False)
    def reset(self) -> None:
        self.weights.values.copy_(self.weights.start)
        self.updater = self._new_updater()
        self._load_memory(self.first_memory)
        for callback in self.method.callbacks:
            callback.on_reset(self)
        self.age = 0

    def state_dict(self) -> dict[str, Any]:
        """All that the stream has changed, and no frozen weights. Tensors are not copied."""
        return {
            "student": self.weights.split(self.weights.values),
            "optimizer": self.updater.state_dict() if self.updater else {},
            "memory": self._memory(),
            "callbacks": {
                name: each.state_dict() for name, each in self._callbacks_and_health().items()
            },
            "steps": self.steps,
            "age": self.age,
            "events": _happened(self.events),
            "passes": dict(self.network.passes),
        }

    @torch.inference_mode(False)
    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.weights.values.copy_(self.weights.join(state["student"]))
        if self.updater is not None:
            self.updater.load_state_dict(copy.deepcopy(state["optimizer"]))
        self._load_memory(state["memory"])
        for name, follower in self._callbacks_and_health().items():
            follower.load_state_dict(state["callbacks"][name])
        self.steps, self.age = state["steps"], state["age"]
        self.events = Counter(state["events"])
        self.network.passes.clear()
        self.network.passes.update(state["passes"])

    def _new_updater(self) -> Updater | None:
        make = self.method.optimizer
        return Updater(make, self.weights) if make is not None and len(self.weights) else None

    def _callbacks_and_health(self) -> dict[str, Any]:
        return {type(each).__name__: each for each in (*self.method.callbacks, self.health)}

    def _parts_with_memory(self) -> dict[str, torch.nn.Module]:
        """The parts whose own state changes with the stream."""
        parts: dict[str, torch.nn.Module] = {}
        for role, network in (("student", self.network), ("teacher", self.teacher)):
            for name, layer in network.model.named_modules() if network else ():
                if isinstance(layer, StreamNorm) and layer.stateful:
                    parts[f"{role}.{name}"] = layer
        if self.method.objective is not None:
            parts["objective"] = self.method.objective
        return parts

    def _memory(self) -> dict[str, dict[str, Any]]:
        memory = {name: dict(part.state_dict()) for name, part in self._parts_with_memory().items()}
        for name, part in self._parts_with_memory().items():
            for parameter, _ in part.named_parameters():
                del memory[name][parameter]
        return memory

    def _load_memory(self, memory: Mapping[str, Any]) -> None:
        here = tree_map_only(Tensor, lambda tensor: tensor.to(self.network.device), memory)
        for name, part in self._parts_with_memory().items():
            for buffer in (
                set(part.state_dict()) - set(here[name]) - dict(part.named_parameters()).keys()
            ):
                owner, _, attribute = buffer.rpartition(".")
                setattr(part.get_submodule(owner), attribute, None)  # It was filled later.
            part.load_state_dict(copy.deepcopy(here[name]), strict=False)


def _happened(events: Mapping[str, Any]) -> dict[str, int]:
    return {name: int(count) for name, count in download(dict(events)).items() if count}
