"""`robustbench:NAME`: a model of RobustBench's corruptions zoo, from RobustBench's own cache."""

import importlib.util
import os
import re
import sys
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import timm
import torch
from torch import nn
from torchvision.models import ResNet50_Weights, resnet50

from lttta.core.source import Source
from lttta.data.imagenet import imagenet_classes
from lttta.data.orders import CIFAR10_CLASSES
from lttta.errors import InputError, require_extra, suggest
from lttta.sources.checkpoints import Checkpoint
from lttta.sources.request import Request

DATASETS = {
    "cifar10c": "cifar10",
    "cifar100c": "cifar100",
    "imagenetc": "imagenet",
    "imagenet3dcc": "imagenet",
}
NORMALIZATION = re.compile(r"mu|sigma|mean|std|normalize\.(mean|std)")
# The published checkpoints often lack the constants above, and some carry leftovers of training.
OPTIONAL = re.compile(rf"{NORMALIZATION.pattern}|.*\.scores|model_preact_hl1\..*")


def load(name: str, request: Request) -> Source:
    zoo, weights, benchmark = zoo_models(), request.weights, request.benchmark
    given = f"robustbench:{name}"
    named, _, name = name.rpartition("/")
    if named and named not in zoo:
        raise InputError(f"RobustBench has no data set {named!r}. {suggest(named, zoo)}")
    dataset = _dataset(name, named or DATASETS.get(benchmark or ""), zoo)
    entry = zoo[dataset][name]
    drive_id = entry["gdrive_id"]
    if isinstance(drive_id, list):
        raise InputError(
            f"robustbench:{name} is an ensemble that returns probabilities, not logits. "
            f"Use a single model, such as robustbench:{name.replace('_CARD_Deck', '')}."
        )
    if drive_id is None:
        model = _registered_with_timm(name, dataset, pretrained=weights is None)
    elif not drive_id:  # Standard_R50, whose own constructor always downloads
        from robustbench.model_zoo import imagenet

        model = imagenet.normalize_model(resnet50(), imagenet.mu, imagenet.sigma)
    else:
        model = entry["model"]()

    if weights is not None:
        weights.load_into(model, OPTIONAL)
    elif drive_id:
        import gdown

        folder = Path(os.environ.get("LTTTA_MODELS") or "models").expanduser()
        path = folder / dataset / "corruptions" / f"{name}.pt"
        url = f"https://drive.google.com/uc?id={drive_id}"
        _load_cached(model, path, url, partial(gdown.download, url))
    elif drive_id is not None:
        url = ResNet50_Weights.IMAGENET1K_V1.url
        path = Path(torch.hub.get_dir(), "checkpoints", url.rpartition("/")[2])
        _load_cached(model, path, url, partial(torch.hub.download_url_to_file, url))

    source = Source(model, given, input_size=32)
    if dataset == "cifar10":
        source.class_names = list(CIFAR10_CLASSES)
    if dataset == "imagenet":
        source.input_size, source.crop_fraction = 224, 0.875
        source.interpolation = "bicubic" if "Bicubic" in entry["preprocessing"] else "bilinear"
        source.class_names, source.wnids = imagenet_classes()
    return source


def zoo_models() -> dict[str, dict[str, Any]]:
    require_extra("robustbench", "A robustbench: model", "robustbench", "gdown")
    # robustbench/__init__.py imports modules that no longer exist, so it is never run.
    if "robustbench" not in sys.modules:
        spec = importlib.util.find_spec("robustbench")
        assert spec is not None
        sys.modules["robustbench"] = importlib.util.module_from_spec(spec)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        from robustbench.model_zoo import model_dicts
        from robustbench.model_zoo.enums import ThreatModel
    return {key.value: models[ThreatModel.corruptions] for key, models in model_dicts.items()}


def _dataset(name: str, wanted: str | None, zoo: dict[str, dict[str, Any]]) -> str:
    """The data set that the model was trained on."""
    having = [dataset for dataset, models in zoo.items() if name in models]
    if wanted is not None and wanted in having:
        return wanted
    if wanted is not None:
        raise InputError(
            f"RobustBench has no {wanted} corruptions model {name!r}. {suggest(name, zoo[wanted])}"
        )
    if not having:
        names = sorted({each for models in zoo.values() for each in models})
        raise InputError(f"RobustBench has no corruptions model {name!r}. {suggest(name, names)}")
    if len(having) > 1:
        choices = " or ".join(f"robustbench:{dataset}/{name}" for dataset in having)
        raise InputError(f"RobustBench has several models called {name}. Choose {choices}.")
    return having[0]


def _registered_with_timm(name: str, dataset: str, pretrained: bool) -> nn.Module:
    registered = f"{name.lower().replace('-', '_')}_{dataset}_corruptions"
    try:
        return timm.create_model(registered, pretrained=pretrained)
    except Exception as error:  # The network, the cache and the loader each have their own kinds.
        reason = str(error).strip().partition("\n")[0]
        raise InputError(
            f"Cannot get the weights of robustbench:{name} ({reason}). Check the connection, "
            f"delete its file from {Path(torch.hub.get_dir(), 'checkpoints')} if it is there, "
            "and try again; or give --model.weights FILE."
        ) from error


def _load_cached(model: nn.Module, path: Path, url: str, download: Callable[[str], Any]) -> None:
    by_hand = f"Fetch {url} in a browser and save it as {path}, or give --model.weights FILE."
    if path.exists():
        try:
            # RobustBench's figures are those of the usual set.
            Checkpoint(path, averaged=False).load_into(model, OPTIONAL)
        except InputError as error:
            raise InputError(f"{error} Remove it, and the next run downloads it anew.") from error
        return
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=path.parent) as folder:
            fetched = Path(folder, path.name)
            download(str(fetched))
            Checkpoint(fetched, averaged=False).load_into(model, OPTIONAL)
            fetched.replace(path)
    except InputError as error:
        raise InputError(f"{url} did not send the weights of {path.name}. {by_hand}") from error
    except Exception as error:  # gdown, requests and urllib each have their own kinds.
        raise InputError(
            f"Cannot download {path.name} ({type(error).__name__}). {by_hand}"
        ) from error
