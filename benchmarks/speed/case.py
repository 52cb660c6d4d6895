"""One case, in the process that it has to itself. Mean teachers take all their views every time."""

import itertools
import time
from collections.abc import Callable
from pathlib import Path

import peer
import torch
from models import MODELS
from torch.profiler import profile

import lttta
from lttta.cli.allocator import keep_freed_memory
from lttta.methods import presets
from lttta.runs.collecting import peak_memory_mb

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
# The anchor still runs, as on a real stream, and its confidence is always below this.
GATE = 0.999999
CONVOLUTIONS = ("aten::convolution", "aten::convolution_backward")
CONVOLUTIONS += ("_Convolution", "_ConvolutionBackward")  # Winograd's.
STEPS: dict[str, Callable[[], object]] = {}


def start(name: str, model_name: str, batch_size: int | None, clone: Path) -> float:
    """Build the case, and warm it up. Returns the seconds to the end of its first step."""
    torch.manual_seed(0)
    build, benchmark, (usual, *shape) = MODELS[model_name]
    model, began = build().eval().to(DEVICE), time.perf_counter()
    batches = itertools.cycle(torch.rand(2, batch_size or usual, *shape, device=DEVICE))
    method, precision, compiled = [*name.split(":"), "", ""][:3]
    if method.startswith("peer/"):
        step = peer.build(clone, method.removeprefix("peer/"), model, benchmark, GATE)
    else:
        keep_freed_memory()  # As the command does.
        gated = {"objective.gate": GATE} if "teacher" in presets.load(method)["model"] else {}
        options = {"precision": precision or None, "compile": bool(compiled), "check": False}
        step = lttta.adapt(model, method, benchmark=benchmark, overrides=gated, **options)
    del model
    STEPS[name] = lambda: step(next(batches))
    time_steps(name, 0)
    first = time.perf_counter() - began
    for _ in range(3 * (DEVICE.type == "cuda")):  # CUDA graphs are recorded at the third call.
        time_steps(name, 0)
    return first


def time_steps(name: str, least_seconds: float) -> float:
    """The mean of steps in a row, between which the host may run ahead of the device."""
    began, steps = time.perf_counter(), 0
    while not steps or time.perf_counter() - began < least_seconds:
        STEPS[name]()
        steps += 1
    torch.get_device_module(DEVICE).synchronize()
    return (time.perf_counter() - began) / steps


def peak_memory(name: str) -> float:
    return peak_memory_mb(DEVICE)


def time_convolutions(name: str) -> float:
    """The seconds that one of our steps spends in convolutions, forward and backward."""
    if name.startswith("peer/") or name.endswith(":compile"):
        return 0
    with profile() as found:
        time_steps(name, 0)
    events = [each for each in found.key_averages() if each.key in CONVOLUTIONS]
    on_gpu = DEVICE.type == "cuda"
    return sum(each.device_time_total if on_gpu else each.cpu_time_total for each in events) / 1e6
