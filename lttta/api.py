"""Adaptation from plain Python, with no Trainer."""

import copy
import math
import os
import threading
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NoReturn

import torch
from torch import Tensor, nn

from lttta.checks import check_model
from lttta.core.learner import Learner
from lttta.core.precision import checked_precision, default_precision
from lttta.data.reference import FEWEST
from lttta.errors import InputError, python_wording
from lttta.methods import building, presets
from lttta.runs import state
from lttta.sources import Source
from lttta.sources.loading import checked_normalization

LAYOUT = "a tensor shaped (images, 3, height, width)"


class AdaptedModel:
    """Predicts a batch and learns from it, each time it is called. Made by `adapt`.

    Calls from several threads act as if they were made one after another.
    """

    def __init__(
        self,
        source: Source,
        settings: presets.Settings,
        check: bool,
        reference: Tensor | None,
        **options: Any,
    ) -> None:
        self._source, self._options = source, options
        self._settings = settings
        building.build(settings)  # So that a mistake in them shows at once.
        # The images, until they have been measured.
        self._reference: Tensor | Mapping[str, Tensor] | None = reference
        self._to_check = check
        self._lock = threading.RLock()
        # Built from the first batch, whose size and resolution it needs.
        self._learner: Learner | None = None

    def __call__(self, images: Tensor, new_domain: bool = False) -> Tensor:
        """The logits for RGB images, as uint8 or in [0, 1].

        Only a method that resets per domain, such as tent_online, looks at `new_domain`.
        """
        _check_images(images)
        with self._turn():
            learner = self._learner or self._build((images.shape[2], images.shape[3]), len(images))
            learner.require_batch_of(len(images))
            if self._to_check:
                check_model(learner.frozen, images)
                self._to_check = False
            return self._keep(learner).step(images, new_domain).to(images.device, copy=True)

    def reset(self) -> None:
        """Forget the stream."""
        with self._turn():
            if self._learner is not None and self._learner.method.takes_reference:
                self._learner = None  # With whatever a loaded state brought.
            elif self._learner is not None:
                self._learner.reset()
                self._learner.events.clear()
                self._learner.health.forget()

    def health(self) -> dict[str, float]:
        """Signs of health that need no labels, and how often each rare event happened."""
        with self._turn():
            return self._learner.signs() if self._learner else {}

    def status(self) -> str | None:
        """What the method is doing and why, in plain words, if it says."""
        with self._turn():
            return self._learner.status() if self._learner else None

    def state_dict(self) -> dict[str, Any]:
        """A copy of all that the stream has changed. It holds no frozen weights."""
        with self._turn():
            if self._learner is None:
                return {"format": state.FORMAT}
            return copy.deepcopy(state.capture(self._learner))

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Carry on from a `state_dict()`, or from the contents of a run's state.pt."""
        with self._turn():
            saved = state.current(state_dict, "This state")
            if "learner" not in saved:
                self.reset()
                return
            learner = self._learner
            # Only a method that takes a reference has states that bring parts with them.
            if learner is None or learner.method.takes_reference:
                learner = self._build(saved["image_size"], saved["batch_size"], saved)
            state.restore(learner, saved)
            self._keep(learner)

    def __getstate__(self) -> NoReturn:
        # A copy would lose the storage that the weights share, and silently stop adapting.
        raise InputError("Copy or save `state_dict()`, and load it into a new `lttta.adapt(...)`.")

    @contextmanager
    def _turn(self) -> Iterator[None]:
        with self._lock, python_wording(), torch.inference_mode(False), torch.no_grad():
            yield

    def _build(
        self, image_size: tuple[int, int], batch_size: int, saved: Mapping[str, Any] | None = None
    ) -> Learner:
        method, reference = building.build(self._settings), self._reference
        weights_hash = self._source.weights_hash  # Of the model as it was given.
        if saved is not None:
            method, measured = state.brought(saved, method, weights_hash)
            reference = measured if reference is None else reference
        if isinstance(reference, Tensor) and reference.shape[2:] != tuple(image_size):
            raise InputError(
                f"The reference images are {tuple(reference.shape[2:])}, and the stream's are "
                f"{tuple(image_size)}. Resize the reference as you do the stream."
            )
        options = {**self._options, "batch_size": self._options["batch_size"] or batch_size}
        # On a copy, so that a refusal leaves a model with which to try again.
        source = copy.deepcopy(self._source)
        return Learner(source, method, image_size, reference=reference, **options)

    def _keep(self, learner: Learner) -> Learner:
        for note in learner.notes if self._learner is None else ():
            warnings.warn(note, stacklevel=3)
        self._learner = learner
        if self._reference is not None:
            self._reference = learner.reference
        self._source.model = learner.frozen.model  # Frees the spare copy.
        return learner


@python_wording()
@torch.inference_mode(False)
def adapt(
    model: nn.Module,
    method: str = presets.DEFAULT_METHOD,
    *,
    mean: Sequence[float] | None = None,
    std: Sequence[float] | None = None,
    benchmark: str | None = None,
    fitted: str | os.PathLike[str] | None = None,
    reference: Tensor | None = None,
    overrides: Mapping[str, Any] | None = None,
    batch_size: int | None = None,
    precision: str | None = None,
    seed: int = 0,
    compile: bool = False,
    check: bool = True,
) -> AdaptedModel:
    """Wrap a copy of a classifier, on its own device, so that it adapts to what it is shown.

    Args:
        model: Returns logits. It is left as it was.
        method: A preset: see `lttta methods`.
        mean: The model's normalization. A timm model's is read from its own config.
        std: Likewise.
        benchmark: Use that benchmark's hyperparameters, not ones chosen for the model.
        fitted: The folder that `lttta fit` made, for methods that need one.
        reference: Some dozens of images of the kind that the model works on, shaped like a batch.
        overrides: Settings by their names after `--model.`, such as {"optimizer.lr": 1e-4}.
        batch_size: The usual batch size. By default the first batch's.
        precision: "32-true", "bf16-mixed" or "64-true". By default as on the command line.
        seed: Decides the random views and masks.
        compile: Use torch.compile for batches of the usual size.
        check: Check the model's set-up on the first batch.
    """
    model = getattr(model, "_orig_mod", model)  # What torch.compile wrapped.
    if not isinstance(model, nn.Module) or isinstance(model, torch.jit.ScriptModule):
        raise InputError(f"adapt takes a plain torch.nn.Module, not a {type(model).__name__}.")
    if seed < 0 or (batch_size is not None and batch_size < 1):
        raise InputError("seed must be 0 or more, and batch_size 1 or more.")
    if reference is not None:
        reference = _checked_reference(reference)
    profiles = building.profiles_for(model, benchmark)
    settings = {**presets.load(method, profiles)["model"], "fitted": fitted and str(Path(fitted))}
    settings = building.override(settings, overrides or {})
    timm_config = getattr(model, "pretrained_cfg", {})
    mean = timm_config.get("mean") if mean is None else mean
    std = timm_config.get("std") if std is None else std
    mean, std = checked_normalization(mean, std)
    like = next(model.parameters(), torch.zeros(()))
    precision = precision or (
        "64-true" if like.dtype == torch.float64 else default_precision(like.device.type)
    )
    precision = checked_precision(precision)
    source = Source(copy.deepcopy(model).eval(), type(model).__name__, mean, std)
    options = {"batch_size": batch_size, "precision": precision, "seed": seed, "compile": compile}
    return AdaptedModel(source, settings, check, reference, device=like.device, **options)


def confidence_gate(
    model: nn.Module,
    images: Tensor,
    *,
    mean: Sequence[float] | None = None,
    std: Sequence[float] | None = None,
    check: bool = True,
) -> float:
    """A mean teacher's `objective.gate` for this model, from a batch of source images.

    It is CoTTA's rule: the 5% quantile of the model's confidence on them, less 0.05.
    """
    frozen = adapt(model, "source", mean=mean, std=std, check=check)
    confidence = frozen(images).softmax(1).amax(1)
    return max(0.0, float(confidence.quantile(0.05)) - 0.05)


def _checked_reference(images: Tensor) -> Tensor:
    try:
        _check_images(images)
    except InputError as error:
        raise InputError(f"`reference` is not a batch of images. {error}") from error
    if len(images) < FEWEST:
        raise InputError(f"`reference` has {len(images)} images. Give at least {FEWEST}.")
    return images.detach().clone()


def _check_images(images: Tensor) -> None:
    if not isinstance(images, Tensor):
        raise InputError(f"Pass {LAYOUT}, not a {type(images).__name__}.")
    if images.ndim != 4 or images.shape[1] != 3 or not images.numel():
        hint = "images[None]" if images.ndim == 3 else "images.permute(0, 3, 1, 2)"
        raise InputError(f"Pass {LAYOUT}, not {tuple(images.shape)}. Perhaps {hint}?")
    if images.dtype == torch.uint8:
        return
    if not images.is_floating_point():
        raise InputError(f"Pass uint8 images, or floats in [0, 1], not {images.dtype}.")
    low, high = (float(end) for end in images.detach().aminmax())
    if not math.isfinite(low + high):
        raise InputError(
            "The batch holds NaN or infinite pixels, and was not used. Drop those images."
        )
    # Bicubic resizing overshoots a little.
    if low < -0.25 or high > 1.25:
        raise InputError(
            f"Pixels must lie in [0, 1], not [{low:.3g}, {high:.3g}]. Divide by 255, or leave out "
            "your normalization and give adapt() its mean and std."
        )
