"""What `adapt` returns: a module that stands where the user's model stood."""

import copy
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NoReturn, TypeGuard

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from lttta.api.inputs import Images, Inputs, checked, finite_range
from lttta.api.lazy_learner import LazyLearner
from lttta.core.outputs import replaced
from lttta.errors import InputError, python_wording
from lttta.runs import state


class AdaptedModel(nn.Module):
    """Predicts a batch and adapts to it each time it is called, in eval mode too.

    Calls from several threads act as if they were made one after another.

    Args:
        guessed: Whether the normalization is a stand-in, which serves only to be undone.
    """

    def __init__(self, lazy: LazyLearner, inputs: Inputs, guessed: bool) -> None:
        super().__init__()
        self._lazy, self._inputs, self._guessed = lazy, inputs, guessed
        self._lock = threading.RLock()
        self.training = False

    def forward(self, images: Images | None = None, new_domain: bool = False, **named: Any) -> Any:
        """What the model itself would return, with the adapted logits in it.

        Only a method that resets per domain, such as tent_online, looks at `new_domain`.
        """
        return self._answer(lambda batch: self._lazy.step(batch, new_domain), images, **named)

    def predict(self, images: Images | None = None, **named: Any) -> Any:
        """What a call would return. Nothing changes."""
        return self._answer(self._lazy.preview, images, **named)

    def _answer(
        self,
        run: Callable[[Tensor], Tensor],
        images: Images | None,
        pixel_values: Tensor | None = None,
        labels: Tensor | None = None,
        bgr: bool | None = None,
        **others: Any,
    ) -> Any:
        if images is None and pixel_values is None and len(others) == 1:
            (images,), others = others.values(), {}  # Under the model's own name for them.
        if hasattr(self, "main_input_name") and _is_normalized(images):
            pixel_values = images  # As a transformers model takes them, by position.
        asked = (name for name, value in others.items() if value is not None and value is not False)
        if unknown := [name for name in asked if name != "return_dict"]:
            raise InputError(f"An adapted model takes images alone. Leave out `{unknown[0]}`.")
        with self._turn():
            if pixel_values is not None:
                batch = self._inputs.undo_normalization(checked(pixel_values))
                finite_range(batch)
                batch = batch.flip(1) if self._inputs.source.bgr else batch
            elif self._guessed and not self._inputs.normalized:
                raise InputError(
                    "This model was saved without its image processor. Pass `pixel_values`, or "
                    "give adapt() the model's mean and std."
                )
            else:
                inputs = self._inputs if bgr is None else replace(self._inputs, bgr=bgr)
                batch = inputs(images)  # type: ignore[arg-type]
            logits = run(batch).to(batch.device, copy=True)
            learner = self._lazy.learner or self._lazy.spare
            assert learner is not None
            trial = learner.trial
        output = replaced(trial.output, trial.route, trial.as_returned(logits))
        if labels is not None and hasattr(output, "to_tuple"):  # They never reach the method.
            ignored = getattr(self.config, "semantic_loss_ignore_index", -100)
            loss = F.cross_entropy(logits, labels.long(), ignore_index=ignored)
            return type(output)(loss=loss, **output)
        return output

    def reset(self) -> None:
        """Forget the stream."""
        with self._turn():
            self._lazy.reset()

    def health(self) -> dict[str, float]:
        """Signs of health that need no labels, and how often each rare event happened."""
        with self._turn():
            return self._lazy.learner.signs() if self._lazy.learner else {}

    def status(self) -> str | None:
        """What the method is doing and why, in plain words, if it says."""
        with self._turn():
            return self._lazy.learner.status() if self._lazy.learner else None

    def state_dict(  # type: ignore[override]
        self, destination: dict[str, Any] | None = None, prefix: str = "", keep_vars: bool = False
    ) -> dict[str, Any]:
        """A copy of all that the stream has changed. It holds no frozen weights."""
        with self._turn():
            learner = self._lazy.learner
            saved = copy.deepcopy(state.capture(learner)) if learner else {"format": state.FORMAT}
        if destination is not None:  # Of a module that holds this one.
            destination[f"{prefix}_extra_state"] = saved
        return saved

    def set_extra_state(self, state: Mapping[str, Any]) -> None:
        self.load_state_dict(state)

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:  # type: ignore[override]
        """Carry on from a `state_dict()`, or from the contents of a run's state.pt."""
        with self._turn():
            saved = state.current(state_dict, "This state")
            self._lazy.load(saved) if "learner" in saved else self._lazy.reset()

    @property
    def device(self) -> torch.device:
        return self._lazy.device

    def _apply(self, change: Callable[[Tensor], Tensor], recurse: bool = True) -> "AdaptedModel":
        """Behind `to`, `cuda` and `cpu`. The precision is `adapt`'s to set."""
        with self._turn():
            device = change(torch.zeros(1).to(self.device)).device
            if device != self.device:
                self._lazy.move(device)
        return self

    def named_parameters(self, *_: Any, **__: Any) -> Iterator[tuple[str, nn.Parameter]]:
        """The frozen model's, for code that looks up their device or counts them."""
        for name, parameter in self._lazy.source.model.named_parameters():
            yield name, nn.Parameter(parameter.detach().to(self.device), False)

    def __getattr__(self, name: str) -> Any:
        """The model's plain facts, such as `config`. Its layers and methods would not adapt."""
        if not name.startswith("_") and not callable(
            fact := getattr(self._lazy.source.model, name)
        ):
            return fact
        raise AttributeError(f"An adapted model has no {name!r}. Use your own model's.")

    def __getstate__(self) -> NoReturn:
        # A copy would lose the storage that the weights share, and silently stop adapting.
        raise InputError("Copy or save `state_dict()`, and load it into a new `lttta.adapt(...)`.")

    @contextmanager
    def _turn(self) -> Iterator[None]:
        with self._lock, python_wording(), torch.inference_mode(False), torch.no_grad():
            yield


def _is_normalized(images: Images | None) -> TypeGuard[Tensor]:
    return isinstance(images, Tensor) and images.is_floating_point() and bool(images.min() < -0.25)
