"""The kinds of part that a method is made of, and all that a part sees of the learner."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from lightning.pytorch import Callback
from torch import Tensor, nn

from lttta.core.fit_file import Fitted
from lttta.core.network import Network
from lttta.core.weights import Weights
from lttta.errors import require


class LearnerView(Protocol):
    """A part may write into `weights`, `signals` and `events`. It rebinds no member."""

    @property
    def network(self) -> Network:
        """The model that adapts."""

    @property
    def frozen(self) -> Network:
        """The starting model, without adapters and with its own statistics."""

    @property
    def anchor(self) -> Network:
        """The starting model, without adapters, on the method's statistics."""

    @property
    def teacher(self) -> Network | None:
        """The moving average of `network`, where the method has one."""

    @property
    def weights(self) -> Weights:
        """What trains."""

    @property
    def reference(self) -> Mapping[str, Tensor] | None:
        """What the method's statistics measured on the user's reference images, if any."""

    @property
    def classes(self) -> int:
        """How many choices a decision has, along dimension 1 of the logits. A tag has two."""

    @property
    def batch_size(self) -> int:
        """The usual number of images in a batch."""

    @property
    def age(self) -> int:
        """Batches since the last full reset."""

    @property
    def updated(self) -> Tensor:
        """Whether this step has moved the weights, as one bool on the device."""

    @property
    def signals(self) -> dict[str, Tensor | float]:
        """Numbers about this step, for TensorBoard and for the callbacks."""

    @property
    def events(self) -> dict[str, Any]:
        """A Counter of resets and skipped updates. A count may be a tensor on the device."""

    def random(self, purpose: str, index: int = 0) -> np.random.Generator:
        """A generator that depends only on the seed, the age and its arguments."""

    def reset(self) -> None:
        """Return weights, teacher, optimizer and the method's memory to their start."""


class Adapters(ABC):
    """Adds layers to a model without renaming its parameters."""

    # The kind of `lttta fit` output that holds the new layers' starting values, if they need one.
    fitted_kind: str | None = None

    @abstractmethod
    def inject(self, network: Network) -> None:
        """Add the layers to `network.model`, whose norms are already converted."""

    def loss(self, network: Network) -> Tensor | None:
        """The adapters' own loss for the latest forward pass, the same on every process."""
        return None


class Outcome(NamedTuple):
    """The prediction, and one loss per update. A generator sees each update before the next.

    `frozen` holds the frozen model's logits, if they are at hand, which spares the baseline a pass.
    """

    logits: Tensor
    losses: Iterable[Tensor] = ()
    frozen: Tensor | None = None

    @classmethod
    def joined(cls, parts: Sequence["Outcome"]) -> "Outcome":
        """Of a batch that was predicted in parts, with no losses."""
        if len(parts) == 1:
            return cls(parts[0].logits.contiguous(), (), parts[0].frozen)
        frozen = [part.frozen for part in parts if part.frozen is not None]
        logits = torch.cat([part.logits for part in parts])
        return cls(logits, (), torch.cat(frozen) if len(frozen) == len(parts) else None)


class Objective(nn.Module):
    """Turns a batch into a prediction and losses.

    Whatever is in its `state_dict` is saved with the run, and restored by a reset.
    """

    # What the user is told before the first batch.
    notes: Sequence[str] = ()
    # Whether its passes may be compiled, and whether the teacher, not the student, predicts.
    compilable = True
    teacher_predicts = False
    # Whether it takes logits of one decision an image alone, and no tags or pixels.
    classifies_only = False

    def prepare(self, learner: LearnerView) -> None:
        """Called once before the stream, to create state and to check for missing parts."""

    def forward(self, learner: LearnerView, images: Tensor) -> Outcome:
        raise NotImplementedError

    def status(self) -> str | None:
        """What it is doing and why, in plain words, for the summary and TensorBoard."""
        return None

    def stream_share(self, norm: nn.Module) -> float:
        """The share of the stream's statistics in a norm, for a mix that the export tries."""
        return 1.0

    def lean(self, model: nn.Module, images: Tensor) -> Tensor | None:
        """What it might take out of a fixed model's logits, which the export then tries too."""
        return None


class Prior(ABC):
    """The penalty ½ Σ k (θ − θ₀)², with a stiffness k for each number that trains.

    Args:
        weight: The penalty's weight in the loss.
    """

    # The kind of `lttta fit` output that it needs, if any.
    fitted_kind: str | None = None

    def __init__(self, weight: float) -> None:
        require("prior.weight", weight, 0)
        self.weight = weight

    def starting_values(self, fitted: Fitted) -> Mapping[str, Tensor]:
        """Parameters and buffers that replace the source's before the run starts."""
        return {}

    @abstractmethod
    def stiffness(self, fitted: Fitted | None, weights: Weights) -> Tensor:
        """k, as a vector like `weights.values`."""


class StepCallback(Callback):
    """A Lightning callback with hooks within the step, which run with or without a Trainer."""

    def attach(self, learner: LearnerView) -> None:
        """Called once, before the stream."""

    def before_step(self, learner: LearnerView, new_domain: bool) -> None:
        """Called before each batch."""

    def after_step(self, learner: LearnerView) -> None:
        """Called after each batch's updates."""

    def on_reset(self, learner: LearnerView) -> None:
        """Called on a full reset, to forget the stream."""


class Teacher(StepCallback, ABC):
    """Keeps the weights of `learner.teacher`."""

    @abstractmethod
    def follow(self, weights: Weights) -> Tensor:
        """The vector, like `weights.values`, that the teacher computes with from now on."""


class Restoration(StepCallback):
    """Returns some weights to their start. It leaves the teacher and the optimizer alone."""

    def restore(self, learner: LearnerView, mask: Tensor) -> None:
        """Does nothing in a step with no update."""
        weights, mask = learner.weights, mask & learner.updated
        torch.where(mask, weights.start, weights.values, out=weights.values)
        learner.signals["restored"] = mask.count_nonzero() / len(mask)


class Reset(StepCallback):
    """Starts the method again. `description` goes into the run's protocol."""

    description = "custom"
