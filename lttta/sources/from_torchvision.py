"""`torchvision:NAME`: a torchvision model, with the preprocessing and classes of its weights."""

import os
import re
from typing import Any
from unittest import mock

import torch
from torch import nn
from torchvision import models

from lttta.core.source import Source
from lttta.data.geometry import kept_fraction
from lttta.data.imagenet import imagenet_classes
from lttta.errors import InputError, suggest
from lttta.sources.checkpoints import Checkpoint
from lttta.sources.request import Request


def load(name: str, request: Request) -> Source:
    architecture, _, tag = name.partition(".")
    if architecture not in (
        choices := models.list_models(models.segmentation if request.dense else models)
    ):
        raise InputError(f"torchvision has no model {name!r}. {suggest(architecture, choices)}")
    tags = models.get_model_weights(architecture).__members__
    if (weights := tags.get(tag or "DEFAULT")) is None:
        raise InputError(f"torchvision has no weights {name!r}. {suggest(tag, tags)}")
    if request.dense:
        return _segmenter(architecture, weights, request.weights)
    if request.weights is None:
        model, own_classes = _pretrained(architecture, weights), True
    else:
        model, own_classes = _fine_tuned(architecture, request.weights)
    names, wnids = imagenet_classes() if own_classes else (None, None)
    steps = weights.transforms()
    return Source(
        model,
        f"torchvision:{architecture}.{weights.name}",  # The default changes between releases.
        mean=tuple(steps.mean),
        std=tuple(steps.std),
        input_size=steps.crop_size[0],
        crop_fraction=kept_fraction(steps.crop_size[0], steps.resize_size[0]),
        interpolation=steps.interpolation.value,
        class_names=names,
        wnids=wnids,
    )


def _segmenter(architecture: str, weights: Any, file: Checkpoint | None) -> Source:
    names, steps = weights.meta["categories"], weights.transforms()
    if file is None:
        model = _pretrained(architecture, weights)
        model.register_module("aux_classifier", None)  # It serves only in training.
    else:
        heads = ("classifier.4", "classifier.low_classifier")
        classes = next(filter(None, map(file.count_classes, heads)), len(names))
        model = models.get_model(architecture, weights_backbone=None, num_classes=classes)
        file.load_into(model, re.compile(r"aux_classifier\..*"))
        names = None
    name = f"torchvision:{architecture}.{weights.name}"
    return Source(
        model, name, tuple(steps.mean), tuple(steps.std), steps.resize_size[0], class_names=names
    )


def _pretrained(architecture: str, weights: Any) -> nn.Module:
    try:
        # torch.hub would run any code in its cached file.
        with mock.patch.dict(os.environ, TORCH_FORCE_WEIGHTS_ONLY_LOAD="1"):
            return models.get_model(architecture, weights=weights)
    except Exception as error:  # The network, the cache and the loader each have their own kinds.
        cached = f"{torch.hub.get_dir()}/checkpoints/{weights.url.rpartition('/')[2]}"
        raise InputError(
            f"Cannot get the weights of torchvision:{architecture} ({type(error).__name__}). Fetch "
            f"{weights.url} in a browser and save it as {cached}, or give --model.weights FILE."
        ) from error


def _fine_tuned(architecture: str, weights: Checkpoint) -> tuple[nn.Module, bool]:
    """The model, and whether it still has ImageNet's classes."""
    options: dict[str, Any] = {}
    if architecture in ("googlenet", "inception_v3"):  # As their pretrained weights set them up.
        auxiliary = bool(weights.shape_of("AuxLogits.fc") or weights.shape_of("aux1.fc2"))
        options = {"transform_input": True, "init_weights": False, "aux_logits": auxiliary}
    model = models.get_model(architecture, **options)
    # Fine-tuning replaces the last layer, and leaves any auxiliary head as it was.
    classes = weights.resize_head(model)
    weights.load_into(model)
    return model, classes == 1000
