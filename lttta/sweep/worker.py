"""One command in a process of its own, forked from a server that has imported torch already."""

import multiprocessing
import os
import runpy
import signal
import sys
import threading
from concurrent.futures import ProcessPoolExecutor
from multiprocessing.context import ForkServerContext
from multiprocessing.process import BaseProcess
from pathlib import Path


def _context() -> ForkServerContext:
    # Otherwise asking whether CUDA is there starts it, and a fork could no longer use it.
    os.environ.setdefault("PYTORCH_NVML_BASED_CUDA_CHECK", "1")
    context = multiprocessing.get_context("forkserver")
    # The first optimizer of every run would import torch._dynamo, which takes seconds.
    context.set_forkserver_preload(["lttta.cli.commands", "torch._dynamo"])
    return context


def cuda_devices() -> list[str]:
    """The visible devices, as CUDA_VISIBLE_DEVICES names them."""
    with ProcessPoolExecutor(1, _context()) as pool:
        count = pool.submit(_count_devices).result()
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return visible.split(",")[:count] if visible else [str(i) for i in range(count)]


def _count_devices() -> int:
    import torch

    return torch.cuda.device_count()


def start(argv: list[str], log: Path, devices: list[str], sharing: int) -> BaseProcess:
    """Run `lttta ARGV` on `devices`, with its share of the CPU's threads."""
    context = _context()
    environment = dict(os.environ)
    if devices:
        environment["CUDA_VISIBLE_DEVICES"] = ",".join(devices)
    process = context.Process(target=_run, args=(argv, log, environment, sharing))
    process.start()
    return process


def _run(argv: list[str], log: Path, environment: dict[str, str], sharing: int) -> None:
    # Out of the terminal's reach: the sweep passes Ctrl-C on, once.
    os.setsid()
    threading.Thread(target=_stop_with_the_sweep, daemon=True).start()
    with log.open("ab") as file:
        os.dup2(file.fileno(), sys.stdout.fileno())
        os.dup2(file.fileno(), sys.stderr.fileno())
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    os.environ.clear()
    os.environ.update(environment)
    # As in a run started by hand: loaders fork, and further ranks repeat sys.argv.
    multiprocessing.set_start_method(None, force=True)
    sys.argv[1:] = argv

    import torch

    threads = max(1, torch.get_num_threads() // sharing)
    torch.set_num_threads(threads)
    os.environ["OMP_NUM_THREADS"] = str(threads)
    runpy.run_module("lttta", run_name="__main__")


def _stop_with_the_sweep() -> None:
    """A killed sweep must leave no run writing to a folder that the next sweep will resume."""
    if sweep := multiprocessing.parent_process():
        sweep.join()
        os.kill(os.getpid(), signal.SIGTERM)
