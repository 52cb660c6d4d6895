"""Time `auto` and `auto_fast` beside the frozen model, batch by batch in turn, on one thread.

    python benchmarks/auto/cost.py --source timm:resnet18.a1_in1k --clean DIR --shifted DIR ...

The shifted folders follow each other in one stream, each shuffled.
Peak memory is that of a process that runs one method alone, on the shifted images at batch 1.
"""

import argparse
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor

import pandas as pd
import torch

import lttta
from lttta.cli.allocator import keep_freed_memory
from lttta.core.source import Source
from lttta.data import StreamData, sampling
from lttta.runs.collecting import peak_memory_mb
from lttta.sources import load_source

METHODS = ("source", "auto", "auto_fast")


def read(folder: str, source: Source, count: int) -> torch.Tensor:
    data = StreamData(root=folder)
    data.open(source, 0, labelled=False)
    return sampling.read(sampling.draw(data.visits, count), data.image_size)[0]


def time_batches(
    options: argparse.Namespace, folders: list[str], batch: int, methods: tuple[str, ...]
) -> tuple[pd.DataFrame, float]:
    """The seconds for each batch, and the peak memory."""
    torch.set_num_threads(1)
    keep_freed_memory()
    source = load_source(options.source, options.weights)
    images = torch.cat([read(folder, source, options.images) for folder in folders])
    given = {"mean": source.mean, "std": source.std, "check": False}
    device = torch.device(options.device)
    models = {name: lttta.adapt(source.model.to(device), name, **given) for name in methods}
    # The logits return to the host, so a GPU's work is over when a call is.
    clock = time.process_time if device.type == "cpu" else time.perf_counter
    seconds: dict[str, list[float]] = {name: [] for name in methods}
    for model in models.values():
        model(images[:batch])  # It is built from its first batch.
    for images_of_batch in images[batch:].split(batch):
        for name, model in models.items():
            start = clock()
            model(images_of_batch)
            seconds[name].append(clock() - start)
    return pd.DataFrame(seconds), peak_memory_mb(device)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--source", required=True)
    for flag in ("clean", "shifted"):
        parser.add_argument(f"--{flag}", nargs="+", required=True)
    parser.add_argument("--weights")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--images", type=int, default=500, help="of each folder")
    options, rows = parser.parse_args(), {}
    for batch in (32, 1) if options.device != "cpu" else ():  # cuDNN plans each size once.
        time_batches(options, options.shifted, batch, METHODS)
    for stream in ("clean", "shifted"):
        for batch in (32, 1):
            seconds, _ = time_batches(options, getattr(options, stream), batch, METHODS)
            rows[f"time, {stream}, batch {batch}"] = seconds.sum() / seconds.source.sum()
        rows[f"slowest frame over median, {stream}"] = seconds.max() / seconds.median()
    options.images, peaks = 64, {}
    for name in METHODS:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            peaks[name] = pool.submit(time_batches, options, options.shifted, 1, (name,)).result()[
                1
            ]
    rows["peak memory"] = pd.Series(peaks) / peaks["source"]
    print(pd.DataFrame(rows).T.round(2).to_string())


if __name__ == "__main__":
    main()
