"""Adaptation from plain Python, with no Trainer."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from lttta.api.inputs import Images, Inputs
from lttta.api.lazy_learner import LazyLearner
from lttta.api.model import AdaptedModel
from lttta.checks.normalization import IMAGENET
from lttta.core.copying import copy_model
from lttta.core.precision import checked_precision
from lttta.core.source import Source
from lttta.data.reference import FEWEST
from lttta.errors import InputError, python_wording
from lttta.methods import building, presets
from lttta.sources.loading import checked_normalization, checked_size, describe_model
from lttta.tasks import task_named


@python_wording()
@torch.inference_mode(False)
def adapt(
    model: nn.Module,
    method: str = presets.DEFAULT_METHOD,
    *,
    task: str = "classification",
    mean: Sequence[float] | None = None,
    std: Sequence[float] | None = None,
    normalized: bool = False,
    bgr: bool = False,
    input_size: int | Sequence[int] | None = None,
    output: str | None = None,
    benchmark: str | None = None,
    fitted: str | os.PathLike[str] | None = None,
    reference: Images | None = None,
    overrides: Mapping[str, Any] | None = None,
    batch_size: int | None = None,
    precision: str | None = None,
    seed: int = 0,
    compile: bool = False,
    check: bool = True,
) -> AdaptedModel:
    """Wrap a copy of a model, on its own device, so that it adapts to what it is shown.

    Args:
        model: Returns logits, bare or among other things. It is left as it was.
        method: A preset: see `lttta methods`.
        task: "classification", "multilabel" or "segmentation".
        mean: The model's normalization. A timm or transformers model's is known.
        std: Likewise.
        normalized: Whether your float tensors are already normalized with `mean` and `std`.
        bgr: Whether your arrays and tensors have blue first, as OpenCV's do.
        input_size: The side, or height and width, that PIL images and arrays are fitted to.
        output: Which of several outputs holds the logits, where that is unclear.
        benchmark: Use that benchmark's hyperparameters, not ones chosen for the model.
        fitted: The folder that `lttta fit` made, for methods that need one.
        reference: Some dozens of images of the kind that the model works on, passed like a batch.
        overrides: Settings by their names after `--model.`, such as {"optimizer.lr": 1e-4}.
        batch_size: The usual batch size. By default the first batch's.
        precision: "32-true", "bf16-mixed" or "64-true". By default as on the command line.
        seed: Decides the random views and masks.
        compile: Use torch.compile for batches of the usual size.
        check: Check the model's set-up on the first batch.
    """
    model = getattr(model, "_orig_mod", model)  # What torch.compile wrapped.
    model = model.module if isinstance(model, nn.DataParallel) else model
    if not isinstance(model, nn.Module) or isinstance(model, torch.jit.ScriptModule):
        raise InputError(f"adapt takes a plain torch.nn.Module, not a {type(model).__name__}.")
    if seed < 0 or (batch_size is not None and batch_size < 1):
        raise InputError("seed must be 0 or more, and batch_size 1 or more.")
    meaning = task_named(task)
    presets.require_task(method, meaning.profile)
    if meaning.dense and input_size is not None:
        raise InputError("Images are segmented at the size that you pass. Leave out `input_size`.")
    profiles = [meaning.profile] if meaning.profile else building.profiles_for(model, benchmark)
    settings = {**presets.load(method, profiles)["model"], "fitted": fitted and str(Path(fitted))}
    settings = building.override(settings, overrides or {})
    building.build(settings)  # So that a mistake in them shows at once.
    source = _described(model, mean, std)
    size = None if meaning.dense else checked_size(input_size, meaning) or source.input_size
    source = replace(source, input_size=size, output=output, task=meaning)
    unknown = source.mean is None and source.std is None
    if guessed := unknown and getattr(model, "main_input_name", None) == "pixel_values":
        source = replace(source, mean=IMAGENET[0], std=IMAGENET[1])
    elif normalized and unknown:
        raise InputError("normalized=True needs the `mean` and `std` that you normalize with.")
    inputs, like = Inputs(source, normalized, bgr), next(model.parameters(), torch.zeros(()))
    precision = precision or ("64-true" if like.dtype == torch.float64 else None)
    precision = precision and checked_precision(precision)
    options = {"batch_size": batch_size, "precision": precision, "seed": seed, "compile": compile}
    images = None if reference is None else _checked_reference(reference, inputs)
    lazy = LazyLearner(source, settings, like.device, check, images, options)
    return AdaptedModel(lazy, inputs, guessed)


@python_wording()
def confidence_gate(
    model: nn.Module,
    images: Images,
    *,
    mean: Sequence[float] | None = None,
    std: Sequence[float] | None = None,
    check: bool = True,
) -> float:
    """A mean teacher's `objective.gate` for this model, from a batch of source images.

    It is CoTTA's rule: the 5% quantile of the model's confidence on them, less 0.05.
    """
    frozen = adapt(model, "source", mean=mean, std=std, check=check)
    confidence = frozen._lazy.step(frozen._inputs(images), False).softmax(1).amax(1)
    return max(0.0, float(confidence.quantile(0.05)) - 0.05)


def _described(
    model: nn.Module, mean: Sequence[float] | None, std: Sequence[float] | None
) -> Source:
    source = describe_model(copy_model(model).eval())
    mean, std = checked_normalization(mean, std)
    return replace(source, mean=mean or source.mean, std=std or source.std)


def _checked_reference(images: Images, inputs: Inputs) -> Tensor:
    try:
        batch = inputs(images)
    except InputError as error:
        raise InputError(f"`reference` is not a batch of images. {error}") from error
    if len(batch) < FEWEST:
        raise InputError(f"`reference` has {len(batch)} images. Give at least {FEWEST}.")
    return batch.detach().clone()
