"""`FILE.py:factory`: a model that the user's own function builds."""

import importlib.util
import sys
import traceback
from pathlib import Path
from types import ModuleType

import torch
from torch import nn

from lttta.core.source import Source
from lttta.errors import InputError, suggest
from lttta.sources.request import Request


def load(name: str, request: Request) -> Source:
    path, _, factory = name.rpartition(":")
    file = Path(path).expanduser()
    if not file.is_file():
        raise InputError(f"There is no file {file}. Give --model.source as FILE.py:factory.")
    file = file.resolve()
    # Its siblings come first while it loads, as for a script, and last for any later import.
    folder = str(file.parent)
    sys.path.insert(0, folder)
    try:
        model = _call(file, factory)
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        theirs = [frame for frame in frames if Path(frame.filename).parent == file.parent]
        place = f" at {Path(theirs[-1].filename).name}:{theirs[-1].lineno}" if theirs else ""
        raise InputError(
            f"{name} failed{place} with {type(error).__name__}: {error}. "
            f"Make {factory}() return the model when called with no arguments."
        ) from error
    finally:
        sys.path.remove(folder)
        if folder not in sys.path:
            sys.path.append(folder)

    if isinstance(model, nn.DataParallel):
        model = model.module
    if not isinstance(model, nn.Module) or isinstance(model, torch.jit.ScriptModule):
        raise InputError(
            f"{name} returned a {type(model).__name__}. "
            "Make it return a plain torch.nn.Module, neither scripted nor traced."
        )
    model.cpu()
    if any(parameter.dtype in (torch.float16, torch.bfloat16) for parameter in model.parameters()):
        model.float()  # Small updates vanish in 16-bit weights.
    if request.weights is not None:
        request.weights.load_into(model)
    return Source(model, name)


def _call(file: Path, factory: str) -> object:
    module = _import(file)
    build = getattr(module, factory, None)
    if not callable(build):
        own = [
            k for k, v in vars(module).items() if getattr(v, "__module__", "") == module.__name__
        ]
        raise InputError(f"{file} has no function {factory!r}. {suggest(factory, own)}")
    return build()


def _import(file: Path) -> ModuleType:
    # As a package over its folder, so that `from .layers import Block` works too.
    name = "_lttta_source_" + "".join(c if c.isalnum() else "_" for c in str(file))
    spec = importlib.util.spec_from_file_location(
        name, file, submodule_search_locations=[str(file.parent)]
    )
    assert spec is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    exec(compile(file.read_bytes(), file, "exec"), vars(module))
    return module
