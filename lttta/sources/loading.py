"""From the `--model.*` flags to a Source."""

import math
import pkgutil
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from importlib import import_module
from pathlib import Path

import torch
from torch import nn

from lttta.core.source import Source
from lttta.core.task import Task
from lttta.errors import InputError, option, suggest
from lttta.sources.checkpoints import Checkpoint, require_finite
from lttta.sources.class_files import read_classes
from lttta.sources.request import Request


def load_source(
    name: str,
    weights: str | Path | None = None,
    benchmark: str | None = None,
    mean: Sequence[float] | None = None,
    std: Sequence[float] | None = None,
    input_size: int | Sequence[int] | None = None,
    classes: str | Path | None = None,
    weights_key: str | None = None,
    crop: str | None = None,
    output: str | None = None,
    prompt: str | None = None,
    task: Task | None = None,
) -> Source:
    """Load a model, on the CPU and in eval mode.

    Args:
        name: `KIND:NAME`, `FILE.py:factory` or `digits`.
        weights: A state dict to use in place of the model's own.
        benchmark: Tells apart RobustBench models of one name.
        mean: Replaces the model's own mean: one value, or one per channel, for RGB in [0, 1].
        std: Replaces the model's own standard deviation, likewise.
        input_size: Replaces the side, or the height and width, that the model takes.
        classes: A file of class names, in the order of the logits.
        weights_key: Which set of weights to take, where the file holds several.
        crop: Replaces the way in which images are fitted to that size.
        output: Which of several outputs holds the logits.
        prompt: For CLIP, the text of a class, with {} for its name.
        task: What the logits mean. By default one class an image.
    """
    mean, std = checked_normalization(mean, std)
    task = task or Task()
    input_size = checked_size(input_size, task)
    if task.dense and crop is not None:
        raise InputError("Images to segment keep their aspect. Leave out --model.crop.")
    names, wnids = (None, None) if classes is None else read_classes(Path(classes).expanduser())
    if weights_key is not None and weights is None:
        raise InputError("--model.weights_key picks from a file. Give it with --model.weights.")
    file = None if weights is None else Checkpoint(Path(weights).expanduser(), weights_key)

    # Seeded, so that whatever a constructor draws is the same in every process and on resuming.
    with torch.random.fork_rng(devices=[]), torch.inference_mode(False):
        torch.default_generator.manual_seed(0)
        source = _build(name, Request(file, benchmark, input_size, task.dense, prompt))
    if prompt is not None and source.learn_classes is None:
        raise InputError("--model.prompt is for clip: models. Leave it out.")
    require_finite(source.model.state_dict(), name)
    source.model.eval()
    source.weights_note = file.note if file else None

    if mean is not None or std is not None:
        if name.startswith("robustbench:") and _normalizes_inside(source):
            raise InputError(f"{name} normalizes its own input. Drop --model.mean and --model.std.")
        mean, std = mean or source.mean or (0.0,) * 3, std or source.std or (1.0,) * 3
        source = replace(source, mean=mean, std=std)
    if names is not None:
        # Other weights with other names are a model of other classes.
        source = replace(source, class_names=names, wnids=wnids or (None if file else source.wnids))
    if crop is not None:
        source = replace(
            source, crop=crop, crop_fraction=1.0 if crop == "squash" else source.crop_fraction
        )
    source = replace(source, input_size=input_size or source.input_size, output=output, task=task)
    if names is not None:
        source.offer_classes(lambda: names)
    return source


def describe_model(model: nn.Module) -> Source:
    """A model that is already loaded, with whatever preprocessing it knows of."""
    name = type(model).__name__
    if "input_size" in (getattr(model, "pretrained_cfg", None) or {}):
        return import_module("lttta.sources.from_timm").described(model, name)
    if getattr(model, "name_or_path", None):
        with suppress(InputError):  # It may have been saved without its processor.
            return import_module("lttta.sources.from_hf").described(model, name)
    return Source(model, name)


def checked_size(size: int | Sequence[int] | None, task: Task) -> int | list[int] | None:
    """A square's is one number. To segment, one number is the shorter side."""
    if size is None:
        return None
    sides = [size] if isinstance(size, int) else list(size)
    if len(sides) not in (1, 2) or min(sides) < 1:
        raise InputError(
            f"{option('model.input_size')} takes a side, or a height and a width, of 1 or more "
            f"pixels, not {size}."
        )
    return sides[0] if len(sides) == 1 or sides[0] == sides[1] and not task.dense else sides


def checked_normalization(
    mean: Sequence[float] | None, std: Sequence[float] | None
) -> tuple[Sequence[float] | None, Sequence[float] | None]:
    """Three values of each, where they are given."""
    mean, std = _per_channel("mean", mean), _per_channel("std", std)
    if std is not None and min(std) <= 0:
        raise InputError(f"{option('model.std')} must be above 0, not {list(std)}.")
    return mean, std


def _build(name: str, request: Request) -> Source:
    modules = (module.name for module in pkgutil.iter_modules(import_module(__package__).__path__))
    kinds = [module.removeprefix("from_") for module in modules if module.startswith("from_")]
    kind, _, rest = name.partition(":")
    if name.rpartition(":")[0].endswith(".py"):
        kind, rest = "file", name
    elif kind not in kinds:
        raise InputError(
            f"{name!r} names no model. Give --model.source as timm:NAME, hf:NAME, "
            "FILE.py:factory or the like. A file of weights goes in --model.weights. Before the "
            f"colon: {suggest(kind, sorted(set(kinds) - {'file'}))}"
        )
    # Imported only now, because each library takes seconds.
    return import_module(f"lttta.sources.from_{kind}").load(rest, request)


def _normalizes_inside(source: Source) -> bool:
    from lttta.sources.from_robustbench import NORMALIZATION

    return any(NORMALIZATION.fullmatch(name) for name, _ in source.model.named_buffers())


def _per_channel(flag: str, values: Sequence[float] | None) -> tuple[float, ...] | None:
    if values is None:
        return None
    values = torch.as_tensor(values, dtype=torch.float64, device="cpu").flatten().tolist()
    if len(values) not in (1, 3) or not all(math.isfinite(v) and abs(v) <= 1 for v in values):
        raise InputError(
            f"{option(f'model.{flag}')} takes one value or three, for pixels in [0, 1], not "
            f"{list(values)}. Divide values meant for 0 to 255 by 255."
        )
    return tuple(map(float, values)) * (3 // len(values))
