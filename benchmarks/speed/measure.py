"""Time whole steps beside another toolkit's, and print the tables of docs/speed.md.

    python benchmarks/speed/measure.py --peer DIR

Each case lives in a process of its own. They take turns, round after round, so that a busy machine
slows them all alike. A case is [peer/]METHOD[:PRECISION[:compile]].
"""

import argparse
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from statistics import median

import case
import torch
from models import MODELS

METHODS = ["cotta", "feather", "tent", "roid"]
HEADER = ["Step", "ms", "Speed-up", "Over its convolutions", "Peak MB", "First step, s"]


def peer_of(name: str) -> str:
    """The peer has no FEATHER, which is held against its CoTTA."""
    return "peer/" + name.removeprefix("peer/").partition(":")[0].replace("feather", "cotta")


def measure(model: str, names: list[str], options: argparse.Namespace) -> None:
    os.environ["PYTHONWARNINGS"] = "ignore"
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["lttta.api", "torchvision", "torch._dynamo"])
    with ExitStack() as stack:
        workers = {name: stack.enter_context(ProcessPoolExecutor(1, context)) for name in names}

        def each(function, *arguments):
            return {n: w.submit(function, n, *arguments).result() for n, w in workers.items()}

        def together(function, *arguments):
            begun = {n: w.submit(function, n, *arguments) for n, w in workers.items()}
            return {name: future.result() for name, future in begun.items()}

        # A GPU's host has cores enough to start and to compile all cases at once.
        start = together if torch.cuda.is_available() else each
        first = start(case.start, model, options.batch_size, options.peer)
        rounds = [each(case.time_steps, options.seconds) for _ in range(options.rounds)]
        peaks, convolutions = each(case.peak_memory), each(case.time_convolutions)
    seconds = {name: median(times[name] for times in rounds) for name in names}
    print(f"\n{model}\n\n| {' | '.join(HEADER)} |\n|---|{'--:|' * (len(HEADER) - 1)}")
    for name, own in seconds.items():
        other = seconds.get(peer_of(name))
        speed_up = f"{other / own:.2f}" if other and name != peer_of(name) else ""
        over = f"{own / convolutions[name]:.2f}" if convolutions[name] else ""
        cells = f"{1000 * own:,.0f}", speed_up, over, f"{peaks[name]:,.0f}", f"{first[name]:.1f}"
        print(f"| `{name}` | {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("cases", nargs="*", default=METHODS)
    parser.add_argument("--peer", type=Path, help="a clone of mariodoebler/test-time-adaptation")
    parser.add_argument("--models", nargs="+", choices=list(MODELS), default=list(MODELS))
    parser.add_argument("--batch_size", type=int, help="by default the papers': 200, or 64")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=1.0, help="the least for a case's turn")
    options = parser.parse_args()
    if options.peer and not (options.peer / "classification/conf.py").is_file():
        parser.error(f"{options.peer} is no clone of mariodoebler/test-time-adaptation")
    peers = [peer_of(name) for name in options.cases] if options.peer else []
    names = list(dict.fromkeys([*peers, *options.cases]))
    on_gpu = torch.cuda.is_available()
    device = torch.cuda.get_device_name() if on_gpu else f"CPU, {torch.get_num_threads()} threads"
    print(f"{device}; torch {torch.__version__}")
    for model in options.models:
        measure(model, names, options)


if __name__ == "__main__":
    main()
