"""The one step that every method takes, in plain PyTorch."""

import copy
import zlib
from collections import Counter
from collections.abc import Mapping, Set
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from lttta.core import trainable
from lttta.core.fit_file import COMMAND, Fitted
from lttta.core.network import Network
from lttta.core.parallel import Processes
from lttta.core.precision import checked_precision
from lttta.core.source import Source, hash_tensors
from lttta.core.weights import Weights
from lttta.errors import InputError
from lttta.norms import StreamNorm

if TYPE_CHECKING:
    from lttta.core.method import Method


class Learner:
    """A source model, which it takes over, and a method's parts, joined for one stream.

    Attributes:
        network: The model that adapts.
        frozen: The starting model, without adapters and with its own statistics.
        teacher: The moving average of `network`, where the method has one.
        weights: What trains.
        signals: Numbers that parts report about the latest step, for logs and callbacks.
        events: How often each reset, fallback or skipped update has happened.
        first_memory: What the method's parts remembered before the first batch.
        steps: Batches so far.
        age: Batches since the last full reset.
        updated: Whether the latest step moved the weights.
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
    ) -> None:
        """With `fitting`, the learner is built without the file that `lttta fit` is to make."""
        precision = checked_precision(precision)
        self.method, self.seed, self.precision = method, seed, precision
        self.image_size, self.batch_size = image_size, batch_size
        self.processes = processes or Processes()
        self.weights_hash = source.weights_hash
        self.classes = source.count_classes(image_size)
        kind = None if fitting else method.fitted_kind
        fitted = Fitted.load(method.fitted, kind, self.weights_hash) if kind else None
        self.fitted_hash = hash_tensors(fitted.tensors) if fitted else None

        self.network = Network(source, image_size, device, precision, self.processes)
        self.network.compiled_shape = (batch_size, 3, *image_size) if compile else None
        self._assemble(fitted)
        self._check_parts()
        prior = method.prior
        self._stiffness = prior.stiffness(fitted, self.weights) if prior and fitted else None
        self.optimizer = self._new_optimizer()

        self.teacher: Network | None = None
        self.signals: dict[str, Tensor | float] = {}
        self.events: Counter[str] = Counter()
        self.steps = self.age = 0
        self.updated = False
        for callback in method.callbacks:
            callback.attach(self)
        if method.objective is not None:
            method.objective.prepare(self)
        self.first_memory = copy.deepcopy(self._memory())

    @torch.inference_mode(False)
    def step(self, images: Tensor) -> Tensor:
        """Predict a batch, given as uint8 or in [0, 1], and learn from it."""
        self.signals, self.updated = {}, False
        learning = self.optimizer is not None
        with torch.set_grad_enabled(learning), torch.autocast(images.device.type, enabled=False):
            # A copy, since autograd cannot keep a tensor that was made in inference mode.
            scaled = images.detach().to(self.network.dtype, copy=True)
            self.images = scaled.div_(255) if images.dtype == torch.uint8 else scaled
            objective, adapters = self.method.objective, self.method.adapters
            logits, losses = (
                objective(self, self.images) if objective else (self.network(self.images), ())
            )
            self.logits: Tensor = logits.detach()
            if learning:
                own = adapters.loss(self.network) if adapters else None
                for loss in losses if own is None else [sum(losses, own)]:
                    self._descend(loss)
        self.steps += 1
        self.age += 1
        return self.logits

    def _descend(self, loss: Tensor) -> None:
        assert self.optimizer is not None
        gradient = self.weights.differentiate(loss)
        loss = loss.detach()
        if self._stiffness is not None:
            distance = self.weights.values - self.weights.start
            pull = self._stiffness * distance
            gradient.add_(pull)
            loss = loss + pull.dot(distance) / 2
        if not (loss + gradient.dot(gradient)).isfinite():
            self.events["skipped_updates"] += 1
            return
        self.optimizer.step()
        self.signals["loss"] = loss
        self.updated = True

    def random(self, purpose: str, index: int = 0) -> np.random.Generator:
        """A generator that depends only on the seed, the step and its arguments."""
        return np.random.default_rng([self.seed, self.age, zlib.crc32(purpose.encode()), index])

    @cached_property
    def anchor(self) -> Network:
        """The starting model, without adapters, on the method's statistics."""
        anchor = self.frozen.twin()
        anchor.compiled_shape = self.network.compiled_shape
        if self.method.statistics is not None:
            self.method.statistics.install(anchor.model, self.processes)
        return anchor

    @torch.inference_mode(False)
    def reset(self) -> None:
        """Return weights, teacher, optimizer and the method's memory to their start."""
        self.weights.values.copy_(self.weights.start)
        self.optimizer = self._new_optimizer()
        self._load_memory(self.first_memory)
        for callback in self.method.callbacks:
            callback.on_reset(self)
        self.age = 0

    def state_dict(self) -> dict[str, Any]:
        """All that the stream has changed, and no frozen weights. Tensors are not copied."""
        return {
            "student": self.weights.split(self.weights.values),
            "optimizer": self.optimizer.state_dict()["state"] if self.optimizer else {},
            "memory": self._memory(),
            "callbacks": {type(each).__name__: each.state_dict() for each in self.method.callbacks},
            "steps": self.steps,
            "age": self.age,
            "events": dict(self.events),
            "passes": dict(self.network.passes),
        }

    @torch.inference_mode(False)
    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.weights.values.copy_(self.weights.join(state["student"]))
        if self.optimizer is not None:
            groups = self.optimizer.state_dict()["param_groups"]
            saved = copy.deepcopy(state["optimizer"])
            self.optimizer.load_state_dict({"state": saved, "param_groups": groups})
        self._load_memory(state["memory"])
        for callback in self.method.callbacks:
            callback.load_state_dict(state["callbacks"][type(callback).__name__])
        self.steps, self.age = state["steps"], state["age"]
        self.events = Counter(state["events"])
        self.network.passes.clear()
        self.network.passes.update(state["passes"])

    def _assemble(self, fitted: Fitted | None) -> None:
        method, model = self.method, self.network.model
        if method.prior is not None and fitted is not None:
            self._start_from(method.prior.starting_values(fitted))
        self.frozen = self.network.twin()
        self.frozen.compiled_shape = None
        source = {name: parameter.numel() for name, parameter in model.named_parameters()}
        if method.statistics is not None:
            method.statistics.install(model, self.processes)
        if method.adapters is not None:
            method.adapters.inject(self.network)
            if method.statistics is not None:  # Adapters may bring norms of their own.
                method.statistics.install(model, self.processes)
        self.network.requires_grad_(False).place()
        added = {name: p.numel() for name, p in model.named_parameters() if name not in source}
        if fitted is not None and method.adapters is not None and method.adapters.fitted_kind:
            self._start_from(fitted.groups.get("start", {}), required=set(added))
        names = trainable.choose(model, set(added), method.trainable, method.freeze_top)
        self.weights = Weights(self.network, names)
        self.weights.bind(self.frozen, self.weights.start)
        self.counts = {
            "source": sum(source.values()),
            "added": sum(added.values()),
            "trainable": len(self.weights),
        }

    def _start_from(self, values: Mapping[str, Tensor], required: Set[str] = frozenset()) -> None:
        own = self.network.model.state_dict()
        misfits = [
            name for name in values if name not in own or own[name].shape != values[name].shape
        ]
        if wrong := misfits or sorted(required - set(values)):
            raise InputError(
                f"--model.fitted does not match this method at {wrong[0]}. Run {COMMAND} again."
            )
        self.network.model.load_state_dict(values, strict=False)

    def _check_parts(self) -> None:
        method = self.method
        if len(self.weights) and (method.objective is None or method.optimizer is None):
            raise InputError(
                f"Training {method.trainable} needs both --model.objective and --model.optimizer. "
                "Give them, or start from a preset that trains, such as --method tent."
            )
        converted = any(isinstance(layer, StreamNorm) for layer in self.network.modules())
        if method.statistics is not None and method.objective is None and not converted:
            raise InputError(
                "This model has no BatchNorm, so there are no statistics to adapt. Use a method "
                "that trains, such as --method roid, or --method source."
            )

    def _new_optimizer(self) -> torch.optim.Optimizer | None:
        if self.method.optimizer is None or not len(self.weights):
            return None
        try:
            optimizer = self.weights.optimizer(self.method.optimizer)
        except (ValueError, TypeError) as error:
            raise InputError(f"{error}. Correct the --model.optimizer settings.") from error
        if isinstance(optimizer, torch.optim.LBFGS | torch.optim.SparseAdam):
            raise InputError(
                f"{type(optimizer).__name__} cannot step on one dense gradient. Use another, such "
                "as --model.optimizer torch.optim.Adam."
            )
        return optimizer

    def _stateful(self) -> dict[str, torch.nn.Module]:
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
        memory = {name: dict(part.state_dict()) for name, part in self._stateful().items()}
        for name, part in self._stateful().items():
            for parameter, _ in part.named_parameters():
                del memory[name][parameter]
        return memory

    def _load_memory(self, memory: Mapping[str, Any]) -> None:
        here = tree_map_only(Tensor, lambda tensor: tensor.to(self.network.device), memory)
        for name, part in self._stateful().items():
            part.load_state_dict(copy.deepcopy(here[name]), strict=False)
