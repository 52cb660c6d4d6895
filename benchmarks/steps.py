"""Time whole adaptation steps in a steady state, each case in a process of its own.

    python benchmarks/steps.py --model resnet50 cotta feather:bf16-mixed tent:bf16-mixed:compile

A case is METHOD[:PRECISION[:compile]]. `view` times one teacher's view, and `convolutions` the
model's convolutions alone. With `--other FILE.py:factory`, a case other/METHOD[:OPTION] times
`factory(model, method, option, benchmark)`, which returns another toolkit's step.
Mean teachers take all their views on every batch.
"""

import argparse
import multiprocessing
import runpy
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import torch
from torch import Tensor, nn
from torchvision.models import resnet50

import lttta
from lttta.cli.allocator import keep_freed_memory
from lttta.methods import presets
from lttta.runs.collecting import peak_memory_mb
from lttta.sources import load_source
from lttta.sources.from_robustbench import zoo_models
from lttta.views import Views

Step = Callable[[Tensor], object]


def build_model(name: str) -> tuple[nn.Module, str, tuple[int, ...]]:
    """The model, its benchmark and a batch's shape. The papers' models get random weights."""
    if name == "resnet50":
        return resnet50().eval(), "imagenetc", (64, 3, 224, 224)
    if name == "wrn-28-10":
        return zoo_models()["cifar10"]["Standard"]["model"]().eval(), "cifar10c", (200, 3, 32, 32)
    return load_source(name).model, "cifar10c", (200, 3, 32, 32)


def adapted(model: nn.Module, method: str, benchmark: str, **options: object) -> lttta.AdaptedModel:
    # The anchor still runs, as on a real stream, and its confidence is always below this gate.
    gated = {"objective.gate": 0.999999} if "teacher" in presets.load(method)["model"] else {}
    return lttta.adapt(model, method, benchmark=benchmark, overrides=gated, check=False, **options)


def one_view(wrapped: lttta.AdaptedModel, images: Tensor, compiled: bool) -> Step:
    teacher, views = wrapped._lazy.build(images.shape[2:], len(images)).teacher, Views()
    random, scaled = np.random.default_rng(0), images / 255
    return torch.no_grad()(lambda _: teacher.alone(views(scaled, random, compiled)))


def convolutions(model: nn.Module, images: Tensor, dtype: torch.dtype) -> Step:
    model, calls = model.to(dtype, memory_format=torch.channels_last), []
    hooks = [
        layer.register_forward_hook(lambda layer, inputs, _: calls.append((layer, inputs[0])))
        for layer in model.modules()
        if isinstance(layer, nn.Conv2d)
    ]
    with torch.no_grad():
        model((images / 255).to(dtype, memory_format=torch.channels_last))
    for hook in hooks:
        hook.remove()

    @torch.no_grad()
    def step(_: Tensor) -> None:
        for layer, features in calls:
            layer(features)

    return step


def build_step(case: str, other: str, model: nn.Module, benchmark: str, images: Tensor) -> Step:
    method, precision, compiled = [*case.split(":"), "", ""][:3]
    if method.startswith("other/"):
        file, factory = other.rsplit(":", 1)
        step = runpy.run_path(file)[factory](model, method.split("/")[1], precision, benchmark)
        return lambda batch: step(batch / 255)
    keep_freed_memory()  # As the command line does.
    options = {"precision": precision or None, "compile": bool(compiled)}
    if method == "convolutions":
        return convolutions(model, images, torch.bfloat16 if "bf16" in precision else torch.float32)
    if method == "view":
        return one_view(adapted(model, "cotta", benchmark, **options), images, bool(compiled))
    return adapted(model, method, benchmark, **options)


def measure(case: str, arguments: argparse.Namespace) -> tuple[float, float, float]:
    """Milliseconds a step, seconds of start-up (compiling included), and peak megabytes."""
    torch.manual_seed(0)
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    model, benchmark, shape = build_model(arguments.model)
    batches = torch.randint(256, (4, *shape), dtype=torch.uint8, device=device)
    began = time.perf_counter()
    step = build_step(case, arguments.other, model.to(device), benchmark, batches[0])
    del model

    def timed(index: int) -> float:
        start = time.perf_counter()
        step(batches[index % len(batches)])
        if device.type == "cuda":
            torch.cuda.synchronize()
        return time.perf_counter() - start

    warm_up = 4 if device.type == "cuda" else 1
    for index in range(warm_up):
        timed(index)
    start_up = time.perf_counter() - began
    times: list[float] = []
    while sum(times) < arguments.seconds or len(times) < 3:
        times.append(timed(len(times)))
    median = statistics.median(times)
    return 1000 * median, max(0.0, start_up - warm_up * median), peak_memory_mb(device)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("cases", nargs="+")
    parser.add_argument("--model", required=True, help="resnet50, wrn-28-10, or a CIFAR source")
    parser.add_argument("--other", default="")
    parser.add_argument("--seconds", type=float, default=3.0, help="how long to time each case")
    arguments = parser.parse_args()
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["lttta.cli.commands", "torchvision", "torch._dynamo"])
    print(f"{arguments.model:<34}{'ms a step':>10}{'start-up s':>12}{'peak MB':>10}")
    for case in arguments.cases:
        with ProcessPoolExecutor(1, context) as process:
            ms, start_up, peak = process.submit(measure, case, arguments).result()
        print(f"{case:<34}{ms:>10.1f}{start_up:>12.1f}{peak:>10.0f}", flush=True)


if __name__ == "__main__":
    main()
