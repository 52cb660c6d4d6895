"""`lttta fit`: makes what a method's parts ask for, from source images."""

import os
from pathlib import Path

import torch
from safetensors import SafetensorError
from torch import Tensor

from lttta.core.fit_file import FILE, Fitted
from lttta.core.learner import Learner
from lttta.core.network import Network
from lttta.core.parallel import Processes
from lttta.data import StreamData
from lttta.errors import InputError
from lttta.files import claimed
from lttta.fitting import fisher, swag, warmup
from lttta.fitting.settings import FitSettings
from lttta.fitting.source_images import SourceImages
from lttta.module import Adaptation

PRECISION = "32-true"  # A posterior's variances and a Fisher are too small for bf16.


@torch.inference_mode(False)
def fit(
    module: Adaptation,
    data: StreamData,
    settings: FitSettings,
    output: Path,
    device: torch.device,
    seed: int,
) -> None:
    """Write `output`/fitted.safetensors, for `--model.fitted`. Takes over the module's model."""
    kind = _kind(module, settings)
    _check_output(output)
    source = module.source
    weights_hash = source.weights_hash
    labelled, most = (False, fisher.IMAGES) if kind == "fisher" else (True, None)
    images = SourceImages(data, source, labelled, settings.images, most, device, seed)
    print(f"Fitting a {kind} for {source.name} on {images.count:,} images of {data.root}")

    groups, outcome = _make(kind, module, images, settings, data.batch_size)
    fitted = Fitted(kind, weights_hash, groups)
    if not all(tensor.isfinite().all() for tensor in fitted.tensors.values()):
        raise InputError(
            f"The fit diverged, and nothing was saved: the {kind} is not finite. Check "
            "--model.mean and --model.std, and lower --fit.lr if the fit trains."
        )
    try:
        with claimed(output):
            _check_output(output)  # Again, since another fit may have finished meanwhile.
            fitted.save(output)
    except (OSError, SafetensorError) as error:
        raise InputError(f"Cannot write {output}: {error}. Choose another --output.") from error
    if images.unreadable:
        path, reason = next(iter(images.unreadable.items()))
        print(f"Unreadable files left out: {len(images.unreadable):,}, such as {path!r} ({reason})")
    print(f"{outcome}\nSaved. Add --model.fitted {output} to `lttta test`.")


def _make(
    kind: str, module: Adaptation, images: SourceImages, settings: FitSettings, batch_size: int
) -> tuple[dict[str, dict[str, Tensor]], str]:
    source, size, device = module.source, images.size, images.device
    if kind == "posterior":
        network = Network(source, size, device, PRECISION, Processes())
        recipe = swag.choose_recipe(module.benchmark, size).changed(settings)
        return swag.fit_posterior(network, images, recipe)
    learner = Learner(source, module.method, size, batch_size, device, PRECISION, fitting=True)
    if kind == "warmup":
        return warmup.warm_up(learner, images, warmup.RECIPE.changed(settings))
    if not len(learner.weights):
        raise InputError("Nothing trains, so there is no Fisher to fit. Set --model.trainable.")
    batch_size = settings.batch_size or batch_size
    batches = (inputs for inputs, _ in images.batches("Fisher", batch_size))
    outcome = f"It covers {len(learner.weights):,} parameters, at a batch size of {batch_size:,}."
    return {"fisher": fisher.estimate_fisher(learner, batches)}, outcome


def _kind(module: Adaptation, settings: FitSettings) -> str:
    settings.check()
    method = module.method
    kind = method.fitted_kind
    if kind is None:
        raise InputError(
            "This method uses no source data, so there is nothing to fit. Run `lttta test` as it "
            "is, or choose a --method that `lttta methods` lists as needing source data."
        )
    if method.adapters is not None and method.adapters.fitted_kind not in (None, kind):
        raise InputError(
            f"The prior needs a {kind} and the adapters a {method.adapters.fitted_kind}, but a run "
            "takes one fitted file. Set --model.prior null, or choose other adapters."
        )
    if kind not in ("posterior", "fisher", "warmup"):
        raise InputError(
            f"`lttta fit` cannot make a {kind}. Save one with lttta.core.fit_file.Fitted."
        )
    if kind == "fisher" and (settings.epochs or settings.lr):
        raise InputError("A Fisher takes one pass and no step. Drop --fit.epochs and --fit.lr.")
    return kind


def _check_output(output: Path) -> None:
    if (output / FILE).exists():
        raise InputError(f"{output} already holds a fit. Choose another --output, or delete it.")
    nearest = next(
        path for path in (output.absolute(), *output.absolute().parents) if path.exists()
    )
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise InputError(f"{nearest} is not a folder that can be written. Choose another --output.")
