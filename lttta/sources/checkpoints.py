"""Reading weights as people save them, without running their code."""

import pickle
import re
import tarfile
import warnings
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

import lttta.sources.unpickling as unpickling
from lttta.errors import InputError, suggest

WRAPPERS = ("state_dict", "model_state_dict", "model_state", "model", "net", "last")
AVERAGED = re.compile(r"(?<![a-z])(ema|swa|avg|averaged?|shadow)(?![a-z])|EMA|Ema(?![a-z])|SWA")
# These have the weights' shapes too.
NOT_WEIGHTS = re.compile(r"(?i)(^|[._])(opt|optim|optimizers?|grads?|exp_avg|collected)($|[._])")
TOP = "top"  # The key of a set that has none.
DEEPEST = 6
NOTHING = re.compile("(?!)")
State = Mapping[str, Tensor]


class Checkpoint:
    """A torch or safetensors file, which may hold several sets of weights for one model.

    Args:
        key: The set to take. By default the averaged one, as timm does, or else the usual one.
        averaged: Whether an averaged set comes before the usual one.

    Attributes:
        states: Each mapping of tensors in the file, by the keys that lead to it.
        note: After loading, which set was taken if there were several.
    """

    def __init__(self, path: Path, key: str | None = None, averaged: bool = True) -> None:
        self.path, self.key, self.averaged = path, key, averaged
        self.note: str | None = None
        found = dict(_states(_read(path)))
        self.states = {k: state for k, state in found.items() if not NOT_WEIGHTS.search(k)} or found
        if not self.states:
            raise InputError(
                f"{path} holds no state dict. Save one with torch.save(model.state_dict(), FILE)."
            )

    def load_into(self, model: nn.Module, optional: re.Pattern[str] = NOTHING) -> None:
        """Give `model` all of its weights, or refuse. Either side may lack the `optional` names."""
        own = model.state_dict()
        sets = self._sets([name for name, _ in model.named_parameters()], own)
        # An average is often kept of the parameters alone, and shares the others' buffers.
        fullest = max(sets.values(), key=len)
        sets = {
            k: {**fullest, **state} if AVERAGED.search(k) else state for k, state in sets.items()
        }
        faults = {key: _faults(state, own, optional) for key, state in sets.items()}
        fitting = [key for key in sets if not faults[key]]
        if not fitting:
            raise InputError(
                f"The weights in {self.path} do not fit this model. Tensors: "
                f"{next(iter(faults.values()))}. Give --model.source the architecture that they "
                "were saved from."
            )
        chosen = self._choose(fitting)
        if len(fitting) > 1:
            others = " or ".join(key for key in fitting if key != chosen)
            kind = "the averaged set" if AVERAGED.search(chosen) else "the set"
            self.note = (
                f"{self.path.name} holds several sets of weights. This run takes {kind} {chosen}; "
                f"--model.weights_key picks another: {others}."
            )
        require_finite(sets[chosen], str(self.path))
        model.load_state_dict(sets[chosen], strict=False)

    def count_classes(self, head: str) -> int | None:
        """The rows of the classifier's weight, given the classifier's name, such as "fc"."""
        return next(iter(self.shape_of(head)), None)

    def resize_head(self, model: nn.Module) -> int:
        """Give the model's last layer as many classes as the file's has, and return that count."""
        layers = model.named_modules()
        *_, (name, head) = (each for each in layers if isinstance(each[1], nn.Linear | nn.Conv2d))
        classes = self.count_classes(name) or len(head.weight)
        for key, parameter in list(head.named_parameters()):
            setattr(head, key, nn.Parameter(parameter.new_zeros(classes, *parameter.shape[1:])))
        setattr(head, "out_features" if isinstance(head, nn.Linear) else "out_channels", classes)
        return classes

    def shape_of(self, layer: str) -> tuple[int, ...]:
        """Of that layer's weight. Empty if the file has none."""
        tensors = [each for state in self.states.values() for each in state.items()]
        found = [each for each in tensors if f".{each[0]}".endswith(f".{layer}.weight")]
        # The shortest name, since a block's inner layer may be called "fc" too.
        return tuple(min(found, key=lambda each: len(each[0]))[1].shape) if found else ()

    def _choose(self, keys: list[str]) -> str:
        if self.key is not None:
            if self.key not in keys:
                raise InputError(
                    f"{self.path} has no weights {self.key!r} that fit this model. "
                    + suggest(self.key, keys)
                )
            return self.key
        averaged = [key for key in keys if self.averaged and AVERAGED.search(key)]
        usual = [key for wrapper in (TOP, *WRAPPERS) for key in keys if key == wrapper][:1]
        choices = averaged or usual or keys
        if len(choices) > 1:
            raise InputError(
                f"{self.path} holds several such models. Pick one with --model.weights_key: "
                f"{' or '.join(choices)}."
            )
        return choices[0]

    def _sets(self, parameters: list[str], own: State) -> dict[str, State]:
        """Each set with all those parameters, under the model's names; else the largest state."""
        sets: dict[str, State] = {}
        for key, state in self.states.items():
            if AVERAGED.search(key) and list(state) == list(map(str, range(len(parameters)))):
                state = dict(zip(parameters, state.values(), strict=True))  # Saved as a list.
            for prefix, renamed in _renamings(state, parameters, own).items():
                sets[f"{key}.{prefix}".strip(".") or TOP] = renamed
        largest = max(self.states.values(), key=len)
        return sets or {TOP: {name.removeprefix("module."): v for name, v in largest.items()}}


def _states(saved: Any, key: str = "", depth: int = 0) -> Iterator[tuple[str, State]]:
    if isinstance(saved, list | tuple) and (AVERAGED.search(key) or not depth and _has_dict(saved)):
        saved = dict(enumerate(saved))
    if isinstance(saved, Mapping) and depth < DEEPEST:
        if state := {str(k): value for k, value in saved.items() if isinstance(value, Tensor)}:
            yield key, state
        for name, value in saved.items():
            yield from _states(value, f"{key}.{name}".lstrip("."), depth + 1)


def _has_dict(saved: Sequence[Any]) -> bool:
    return any(isinstance(each, Mapping) for each in saved)


def _faults(state: State, own: State, optional: re.Pattern[str]) -> str:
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
    return "; ".join(f"{len(v)} {kind} (first: {v[0]})" for kind, v in faults.items() if v)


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
        return safetensors.torch.load_file(path) if is_safetensors else _unpickle(path)
    except (InputError, MemoryError):
        raise
    except Exception as error:  # Damaged files fail in a dozen ways.
        raise InputError(
            f"{path} is cut short, damaged or not a file of weights. Download or save it again."
        ) from error


def _unpickle(path: Path) -> Any:
    # torch.load would hand the one to TorchScript, and unpack the other on disk.
    names = zipfile.ZipFile(path).namelist() if zipfile.is_zipfile(path) else []
    if any(name.endswith("/constants.pkl") for name in names) or tarfile.is_tarfile(path):
        raise InputError(
            f"{path} is a TorchScript program or an archive, and is not run or unpacked. Where you "
            "trust it, load it and save it again: torch.save(model.state_dict(), FILE)."
        )
    with path.open("rb") as file, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        with suppress(pickle.UnpicklingError):  # It takes no other objects, nor newer protocols.
            return torch.load(file, "cpu", weights_only=True)
        file.seek(0)
        return torch.load(file, "cpu", unpickling, weights_only=False)


def _renamings(state: State, parameters: list[str], own: State) -> dict[str, State]:
    """Undo what wrappers such as DataParallel or a LightningModule put before either's names."""
    if not any("_orig_mod." in name for name in own):  # torch.compile's, at any depth
        state = {name.replace("_orig_mod.", ""): value for name, value in state.items()}
    first = parameters[0].partition(".")[0] + "."
    for ours in ("", first) if all(name.startswith(first) for name in parameters) else ("",):
        anchor = parameters[0].removeprefix(ours)
        prefixes = [key.removesuffix(anchor) for key in state if f".{key}".endswith(f".{anchor}")]
        whole = [p for p in prefixes if all(p + n.removeprefix(ours) in state for n in parameters)]
        sets: dict[str, dict[str, Tensor]] = {prefix: {} for prefix in whole}
        for name, value in state.items():
            if holders := [prefix for prefix in whole if name.startswith(prefix)]:
                theirs = max(holders, key=len)
                sets[theirs][ours + name.removeprefix(theirs)] = value
        if sets:
            return dict(sets)
    return {}
