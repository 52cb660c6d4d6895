"""Reading weights as people save them, without running their code."""

import argparse
import pickle
import re
import warnings
from collections.abc import Mapping
from pathlib import Path, PosixPath
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

from lttta.errors import InputError

WRAPPERS = ("state_dict", "model_state_dict", "model_state", "model", "net", "last")
NOTHING = re.compile("(?!)")

_numpy_scalar = np.float64(0).__reduce__()[0]
# Plain data that training scripts save beside the weights: their flags, and the best accuracy.
_HARMLESS: list[Any] = [
    argparse.Namespace,
    PosixPath,
    np.dtype,
    _numpy_scalar,
    (_numpy_scalar, "numpy.core.multiarray.scalar"),
    *(type(np.dtype(kind)) for kind in ("float32", "float64", "int32", "int64")),
]


def read_weights(path: Path) -> dict[str, Tensor]:
    """The state dict in a torch or safetensors file, out of its wrappers."""
    saved = _read(path)
    while isinstance(saved, Mapping):
        wrapper = next((key for key in WRAPPERS if isinstance(saved.get(key), Mapping)), None)
        if wrapper is None:
            break
        saved = saved[wrapper]
    entries = saved.items() if isinstance(saved, Mapping) else ()
    state = {str(key): value for key, value in entries if isinstance(value, Tensor)}
    if not state:
        raise InputError(
            f"{path} holds no state dict. Save one with torch.save(model.state_dict(), FILE)."
        )
    return state


def load_weights(
    model: nn.Module, state: Mapping[str, Tensor], path: Path, optional: re.Pattern[str] = NOTHING
) -> None:
    """Give `model` all of its weights, or refuse. Either side may lack the `optional` names."""
    own = model.state_dict()
    state = _rename(state, [name for name, _ in model.named_parameters()], own, path)

    def needed(name: str) -> bool:
        return not name.endswith("num_batches_tracked") and not optional.fullmatch(name)

    faults = {
        "missing": [name for name in own if name not in state and needed(name)],
        "not in the model": [name for name in state if name not in own and needed(name)],
        "of another shape": [
            f"{name} is {list(state[name].shape)}, not {list(tensor.shape)}"
            for name, tensor in own.items()
            if name in state and state[name].shape != tensor.shape
        ],
    }
    if any(faults.values()):
        found = "; ".join(f"{len(v)} {kind} (first: {v[0]})" for kind, v in faults.items() if v)
        raise InputError(
            f"The weights in {path} do not fit this model. Tensors: {found}. "
            "Give --model.source the architecture that they were saved from."
        )
    require_finite(state, str(path))
    model.load_state_dict(state, strict=False)


def require_finite(state: Mapping[str, Tensor], origin: str) -> None:
    for name, tensor in state.items():
        if not isinstance(tensor, Tensor) or not tensor.is_floating_point():
            continue
        # An attention mask is infinite on purpose.
        bad = tensor.isnan() if "mask" in name else ~tensor.isfinite()
        if bad.any():
            raise InputError(
                f"{origin} has NaN or infinite weights, in {name}. "
                "Use a checkpoint from before its training diverged."
            )


def _read(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            head = file.read(64)
    except OSError as error:
        raise InputError(
            f"Cannot read weights from {path}: {error.strerror}. "
            "Give --model.weights a .pt, .pth, .ckpt or .safetensors file."
        ) from error
    is_safetensors = head[8:10] == b'{"'
    if not is_safetensors and head.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"<"):
        raise InputError(
            f"{path} is a web page, not weights: a download met a login or quota page. "
            "Fetch it again in a browser."
        )
    if head.startswith(b"version https://git-lfs"):
        raise InputError(f"{path} is a Git LFS pointer, not weights. Run `git lfs pull`.")
    try:
        if is_safetensors:
            return safetensors.torch.load_file(path)
        with (
            path.open("rb") as file,
            torch.serialization.safe_globals(_HARMLESS),
            warnings.catch_warnings(),
        ):
            warnings.simplefilter("ignore")
            return torch.load(file, map_location="cpu", weights_only=True)
    except Exception as error:  # Damaged files fail in a dozen ways.
        pickled = isinstance(error, pickle.UnpicklingError) and "GLOBAL" in str(error)
        if pickled or "TorchScript" in str(error):
            raise InputError(
                f"{path} holds Python objects or code besides weights, and is not run. Where "
                "you trust it, load it and save it again: torch.save(model.state_dict(), FILE)."
            ) from error
        raise InputError(
            f"{path} is cut short, damaged or not a file of weights. Download or save it again."
        ) from error


def _rename(
    state: Mapping[str, Tensor], parameters: list[str], own: Mapping[str, Tensor], path: Path
) -> Mapping[str, Tensor]:
    """Undo what wrappers such as DataParallel or a LightningModule put before either's names."""
    if not any("_orig_mod." in name for name in own):  # torch.compile's, at any depth
        state = {name.replace("_orig_mod.", ""): value for name, value in state.items()}
    if all(name in state for name in parameters):
        return state
    first = parameters[0].partition(".")[0] + "."
    for ours in ("", first) if all(name.startswith(first) for name in parameters) else ("",):
        anchor = parameters[0].removeprefix(ours)
        prefixes = [key.removesuffix(anchor) for key in state if f".{key}".endswith(f".{anchor}")]
        whole = [p for p in prefixes if all(p + n.removeprefix(ours) in state for n in parameters)]
        if len(whole) > 1:
            raise InputError(
                f"{path} holds several such models, under {' and '.join(map(repr, whole))}. "
                "Save the state dict of the one to adapt in a file of its own."
            )
        if whole:
            theirs = whole[0]
            return {ours + k[len(theirs) :]: v for k, v in state.items() if k.startswith(theirs)}
    return {name.removeprefix("module."): value for name, value in state.items()}
