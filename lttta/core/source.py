"""A pretrained classifier, and what must travel with its weights."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from lttta.core.ends import Ends, rounded_up
from lttta.core.outputs import Route, find_logits, follow
from lttta.core.task import Task
from lttta.errors import InputError, option, worded

# What a model raises on an input that does not fit it.
MISFITS = (RuntimeError, AssertionError, ValueError, IndexError)
# A model that takes one of these sizes is taken to need no greater multiple.
SIZES_BY_MULTIPLE = (
    {1: (131, 133)} | {n: (128 + n, 128 + n) for n in (2, 4, 8, 16, 32, 64)} | {14: (126, 154)}
)


@dataclass(frozen=True)
class Trial:
    """What a model made of two blank images: the channels that it took, and its output.

    `multiple` is what a dense model's sides must be multiples of. None if it takes just one size.
    """

    task: Task
    channels: str
    output: Any
    route: Route
    multiple: int | None

    @property
    def logits(self) -> Tensor:
        return follow(self.output, self.route)

    @property
    def classes(self) -> int:
        return self.task.count_classes(self.logits)

    @cached_property
    def _gives_log_probabilities(self) -> bool:
        own = self.logits
        return own.ndim > 1 and own.shape[1] > 1 and bool(own.logsumexp(1).abs().max() < 1e-4)

    def as_returned(self, logits: Tensor) -> Tensor:
        """In the model's own form."""
        logits = self.task.as_returned(logits, self.logits)
        return logits.log_softmax(1) if self._gives_log_probabilities else logits


@dataclass
class Source:
    """A model in eval mode, and all that lies between an image and its logits.

    Attributes:
        mean: With `std`, the normalization of RGB in [0, 1] that the model expects, if any.
        input_size: The side, or height and width, that the model takes; None for the images' own.
        crop: How an image of another shape is fitted: "center" cuts off its ends, "squash" changes
            its aspect, and "border" pads it.
        crop_fraction: The share of each side of the fitted image that is then kept.
        crop_rounds_down: Whether a crop between two pixels starts at the first, not the even one.
        interpolation: How images are resized, by Pillow's name in lower case.
        bgr: Whether the model takes blue first.
        output: The name of the logits among several outputs, where they cannot be told apart.
        class_names: One name per class, where known. Synonyms are separated by commas.
        wnids: One WordNet id per class, where known.
        class_subset: The only classes that may be predicted.
        learn_classes: For a model that is told its classes by name, and has not been told yet.
        weights_note: Which set of weights was taken, if their file held several.
    """

    model: nn.Module
    name: str
    mean: Sequence[float] | None = None
    std: Sequence[float] | None = None
    input_size: int | Sequence[int] | None = None
    crop_fraction: float = 1.0
    interpolation: str = "bilinear"
    class_names: Sequence[str] | None = None
    wnids: Sequence[str] | None = None
    crop: str = "center"
    weights_note: str | None = None
    crop_rounds_down: bool = False
    bgr: bool = False
    output: str | None = None
    class_subset: Sequence[int] | None = None
    task: Task = field(default_factory=Task)
    learn_classes: Callable[["Source", Sequence[str]], None] | None = None

    @cached_property
    def weights_hash(self) -> str:
        return hash_tensors(self.model.state_dict())

    @property
    def size(self) -> tuple[int, int] | None:
        size = self.input_size
        return (size, size) if isinstance(size, int) else (size[0], size[1]) if size else None

    def offer_classes(self, names: Callable[[], Sequence[str]]) -> None:
        """Give it the data's names, if it is waiting for some."""
        if self.learn_classes is not None:
            self.class_names = list(names())
            if len(self.class_names) < 2:
                raise InputError(
                    f"{self.name} needs to be told its classes. Give --model.classes a file of two "
                    "names or more, or put the images in a folder for each class."
                )
            self.learn_classes(self, self.class_names)
            self.learn_classes = None

    def count_classes(self, image_size: tuple[int, int]) -> int:
        return self.trial(image_size).classes

    def ends(self, image_size: tuple[int, int]) -> Ends:
        trial, ruled_out = self.trial(image_size), None
        if self.class_subset is not None:
            ruled_out = ~torch.isin(torch.arange(trial.classes), torch.tensor(self.class_subset))
        return Ends(
            self.mean,
            self.std,
            self.task,
            trial.channels,
            trial.route,
            trial.multiple or 1,
            ruled_out,
        )

    def trial(self, image_size: tuple[int, int]) -> Trial:
        """Run the model on blank images of that height and width, which it must accept."""
        if (size := (image_size[0], image_size[1])) not in self._trials:
            self.offer_classes(list)
            self._trials[size] = self._checked(self._try_channels(size))
        return self._trials[size]

    @cached_property
    def _trials(self) -> dict[tuple[int, int], Trial]:
        return {}

    def _try_channels(self, size: tuple[int, int]) -> Trial:
        errors: list[Exception] = []
        for channels, count in (("bgr" if self.bgr else "rgb", 3), ("grey", 1)):
            try:
                multiple = self._multiple(count) if self.task.dense else 1
                output, route = self._run(count, rounded_up(size, multiple or 1))
                trial = Trial(self.task, channels, output, route, multiple)
            except InputError:
                raise
            except MISFITS as error:
                errors.append(error)
            else:
                if trial.logits.shape[:1] == (2,):
                    return trial
                errors.append(ValueError(f"two images give {list(trial.logits.shape)} logits"))
        raise InputError(
            f"{self.name} cannot take RGB images of {size[0]}x{size[1]}, nor grey ones: "
            f"{errors[0]}. "
            + worded(
                "Give the size that it was trained on with --model.input_size.",
                "Resize them to the size that it was trained on.",
            )
        ) from errors[0]

    def _multiple(self, channels: int) -> int | None:
        for multiple, size in SIZES_BY_MULTIPLE.items():
            with suppress(*MISFITS):
                self._run(channels, size)
                return multiple
        return None

    @torch.no_grad()
    def _run(self, channels: int, size: tuple[int, int]) -> tuple[Any, Route]:
        like, features = next(self.model.parameters(), torch.zeros(())), []
        with ExitStack() as hooks:
            for layer in self.model.modules():
                if isinstance(layer, nn.Linear):
                    hook = layer.register_forward_pre_hook(lambda _, given: features.extend(given))
                    hooks.enter_context(hook)
            output = self.model(like.new_zeros(2, channels, *size))
        flat = [each for each in features if each.ndim == 2]
        return output, find_logits(
            output, flat, self.output, len(self.class_names or ()), self.task.fits
        )

    def _checked(self, trial: Trial) -> Trial:
        logits = trial.logits
        if not self.task.fits(logits):
            other = "classification" if self.task.dense else "segmentation"
            raise InputError(
                f"For {self.task.name}, {self.name} must return logits shaped {self.task.shape}, "
                f"not {list(logits.shape)}. Perhaps {option('model.task', other)} is meant?"
            )
        if self.class_names is not None and len(self.class_names) != trial.classes:
            raise InputError(
                f"{self.name} has {trial.classes} classes, but {len(self.class_names)} class "
                "names. Give --model.classes a file with one line for each class."
            )
        several = logits.ndim > 1 and logits.shape[1] > 1
        if several and logits.min() >= 0 and torch.allclose(logits.sum(1), logits.new_ones(())):
            raise InputError(f"{self.name} returns probabilities. Remove its final softmax.")
        return trial

    @torch.no_grad()
    def fingerprint(self, image_size: tuple[int, int]) -> Tensor | None:
        """Logits on a fixed pattern, which other code or another normalization would change."""
        like = next(self.model.parameters(), torch.zeros(()))
        coarse = torch.rand(1, 3, 4, 4, generator=torch.Generator().manual_seed(0))
        pattern = F.interpolate(coarse, image_size, mode="bilinear").repeat(2, 1, 1, 1).to(like)
        ends, random = self.ends(image_size).to(like.device, like.dtype), torch.get_rng_state()
        ends.ruled_out = None
        outputs = (self.model(ends.before(pattern.clone())) for _ in range(2))
        first, second = (ends.after(each, coarse)[0].cpu().float() for each in outputs)
        # A model that is random even in eval mode has none.
        steady = same_logits(first, second) and torch.equal(random, torch.get_rng_state())
        return first.clone() if steady else None


def same_logits(first: Tensor, second: Tensor) -> bool:
    """But for the rounding of another device. Classes that are masked out do not count."""
    first, second = (each.clamp(min=float(first.max()) - 50) for each in (first, second))
    return bool((first - second).abs().max() <= 0.02 * (first.max() - first.min()) + 1e-4)


def hash_tensors(tensors: Mapping[str, Tensor]) -> str:
    """SHA-256 of names and values, whatever their device and memory layout."""
    digest = hashlib.sha256()
    for name, tensor in sorted(tensors.items()):
        digest.update(name.encode())
        digest.update(tensor.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()
