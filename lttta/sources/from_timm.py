"""`timm:NAME`: a timm model, with the preprocessing and classes of its weights."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import timm
from huggingface_hub import try_to_load_from_cache
from timm.data import infer_imagenet_subset

from lttta.core.source import Source
from lttta.data.imagenet import imagenet_classes
from lttta.errors import InputError, suggest
from lttta.sources.checkpoints import Checkpoint, require_finite
from lttta.sources.request import Request


def load(name: str, request: Request) -> Source:
    known = _known_config(name)
    options: dict[str, Any] = {}
    if request.input_size is not None and known.get("fixed_input_size"):
        options["img_size"] = request.input_size
    if request.weights is None:
        model = _pretrained(name, known, options)
    else:
        head = known.get("classifier") or "head"
        if classes := request.weights.count_classes(head if isinstance(head, str) else head[0]):
            options["num_classes"] = classes
        stem = known.get("first_conv") or ""
        if request.weights.shape_of(stem if isinstance(stem, str) else stem[0])[1:2] == (1,):
            options["in_chans"] = 1
        model = timm.create_model(name, **options)
        request.weights.load_into(model)

    config = model.pretrained_cfg
    names = wnids = None
    if model.num_classes == config["num_classes"]:
        names = config.get("label_names")
        if names is None and (subset := infer_imagenet_subset(config)):
            names, wnids = imagenet_classes(subset)
    # With its tag, since the default one changes between releases of timm.
    name = f"{name.partition('.')[0]}.{config['tag']}" if config.get("tag") else name
    return replace(described(model, f"timm:{name}"), class_names=names, wnids=wnids)


def described(model: Any, name: str) -> Source:
    """With the preprocessing in its own config."""
    config = model.pretrained_cfg
    height, width = config["input_size"][-2:]
    return Source(
        model,
        name,
        mean=tuple(config["mean"]) * (3 // len(config["mean"])),
        std=tuple(config["std"]) * (3 // len(config["std"])),
        input_size=width if height == width else [height, width],
        crop=config.get("crop_mode") or "center",
        crop_fraction=config.get("crop_pct") or 1.0,
        interpolation="bilinear" if config.get("interpolation") == "bilinear" else "bicubic",
    )


def _known_config(name: str) -> dict[str, Any]:
    architecture, _, tag = name.partition(".")
    tagged = timm.list_pretrained(f"{architecture}.*")
    if not timm.is_model(architecture):
        raise InputError(f"timm has no model {name!r}. {suggest(architecture, timm.list_models())}")
    if tag and name not in tagged:
        raise InputError(f"timm has no weights {name!r}. {suggest(name, tagged or [architecture])}")
    config = timm.models.get_pretrained_cfg(name)
    return {} if config is None else config.to_dict()


def _pretrained(name: str, config: dict[str, Any], options: dict[str, Any]) -> Any:
    if not config.get("hf_hub_id") and not config.get("url"):
        raise InputError(f"timm has no pretrained weights for {name}. Give --model.weights FILE.")
    # CLIP's image towers end in a projection, which timm counts as classes.
    if not config["num_classes"] or ("clip" in name and not infer_imagenet_subset(config)):
        raise InputError(
            f"The weights of timm:{name} have no classifier, and give features. Choose a tag that "
            "was fine-tuned, or give your own with --model.weights FILE."
        )
    try:
        model = timm.create_model(name, pretrained=True, **options)
        require_finite(model.state_dict(), name)
    except Exception as error:  # The network, the cache and the loader each have their own kinds.
        _refuse_damaged(config.get("hf_hub_id"))
        reason = str(error).strip().partition("\n")[0]
        raise InputError(
            f"Cannot get the weights of timm:{name} ({type(error).__name__}: {reason}). Check "
            "the connection and try again, or fetch them elsewhere and give --model.weights FILE."
        ) from error
    return model


def _refuse_damaged(repository: str | None) -> None:
    """The cache is the user's, and other programs share it: name the file, and leave it."""
    for file in ("model.safetensors", "pytorch_model.bin") if repository else ():
        cached = try_to_load_from_cache(str(repository), file)
        if isinstance(cached, str):
            try:
                for state in Checkpoint(Path(cached)).states.values():
                    require_finite(state, cached)
            except InputError as error:
                raise InputError(
                    f"{error} To fetch it anew: hf download {repository} {file} --force-download"
                ) from error
