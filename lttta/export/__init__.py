"""`lttta export`: a run's adapted model, for serving without lttta."""

import argparse
import io
import json
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lttta.cli.composition import CONFIG_FILE
from lttta.cli.parser import CommandLine
from lttta.core.learner import Learner
from lttta.data import StreamData
from lttta.data.loader import Batches
from lttta.data.plan import Plan
from lttta.errors import InputError
from lttta.export.freezing import Served, follows_the_stream, freeze
from lttta.files import atomic
from lttta.objectives import MeanTeacher
from lttta.runs import state

FORMAT = 1
ON_ONE_CPU = {"accelerator": "cpu", "devices": 1, "num_nodes": 1, "strategy": "auto"}


@torch.inference_mode(False)
def main(argv: list[str]) -> int:
    options = _parser().parse_args(argv)
    run, output = options.run, options.output
    if options.count < 1:
        raise InputError(f"--count is {options.count}. Give 1 or more.")
    if output.exists() and (output.is_file() or any(output.iterdir())):
        raise InputError(f"{output} is not an empty folder. Choose another --output.")
    if not (run / CONFIG_FILE).is_file():
        raise InputError(f"{run} holds no run. Give the --output of `lttta test` or `predict`.")
    saved = state.read(run)
    flags = [f"--trainer.{flag}={value}" for flag, value in ON_ONE_CPU.items()]
    cli = CommandLine("export", [f"--config={run / CONFIG_FILE}", *flags])
    source, method, size = cli.model.source, cli.model.method, tuple(saved["image_size"])
    source_layout = {name: tensor.shape for name, tensor in source.model.state_dict().items()}
    learner = Learner(source, method, size, saved["batch_size"], torch.device("cpu"))
    teaches = isinstance(method.objective, MeanTeacher) and learner.teacher is not None
    network = learner.teacher if teaches and learner.teacher else learner.network

    images, origin = None, None
    if follows_the_stream(network):
        images, origin = _sample(cli, saved, options.images, options.count)
    state.restore(learner, saved)
    model, folded, kept = freeze(network, images)
    weights = dict(model.model.state_dict())
    plain = model.plain and source_layout == {name: value.shape for name, value in weights.items()}
    facts = {
        "format": FORMAT,
        "method": saved["results"]["protocol"]["method"],
        "source": saved["results"]["protocol"]["source"],
        "complete": saved["results"]["complete"],
        "batches": learner.steps,
        "network": "teacher" if teaches else "student",
        "statistics": None if images is None else {"images": len(images), "from": origin},
        "adapters": {"folded": folded, "kept": kept},
        "fits_source_architecture": plain,
        "image_size": size,
        "crop_fraction": source.crop_fraction,
        "interpolation": source.interpolation,
        "mean": source.mean,
        "std": source.std,
        "class_names": source.class_names,
    }
    _write(output, _program(model, size), weights, facts)
    print(_summary(output, facts))
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("lttta export", description=__doc__, allow_abbrev=False)
    parser.add_argument("run", type=Path, help="The folder of a run.")
    parser.add_argument("--output", type=Path, required=True, help="A new or empty folder.")
    parser.add_argument(
        "--images",
        help="A folder of images whose statistics the norms are to keep. By default those of the "
        "run's last domain.",
    )
    parser.add_argument("--count", type=int, default=256, help="How many of them to draw (256).")
    return parser


def _sample(
    cli: CommandLine, saved: dict[str, Any], folder: str | None, count: int
) -> tuple[Tensor, str]:
    """Images in [0, 1], drawn evenly so that no order of classes biases them, and their origin."""
    protocol = saved["results"]["protocol"]
    data = StreamData(root=folder, resize=cli.datamodule.resize) if folder else cli.datamodule
    try:
        data.open(cli.model.source, cli.model.seed, not folder and protocol["command"] == "test")
        if not folder and data.protocol()["images_hash"] != protocol["data"]["images_hash"]:
            raise InputError(f"The images in {data.root} have changed since the run.")
    except InputError as error:
        raise InputError(
            f"{error}\nThe norms take their statistics from images like those to be served. "
            "Give a folder of them with --images."
        ) from error
    if tuple(data.image_size) != tuple(saved["image_size"]):
        raise InputError(
            f"The images in {folder} are {list(data.image_size)}, and the run's were "
            f"{list(saved['image_size'])}. Give --images of the run's size."
        )
    stream = data.test_dataloader().batches
    visits = list(stream.visits)
    if not folder and stream.plan.sample_order != "mixed_domains":
        latest = stream.plan[max(saved["position"] - 1, 0)]
        visits = [visits[latest.segments[-1] % len(visits)]]
    share, random = -(-count // len(visits)), np.random.default_rng(0)
    visits = [replace(visit, rows=random.permutation(visit.rows)[:share]) for visit in visits]
    plan = Plan([visit.labels for visit in visits], count, "mixed_domains")
    images = Batches(plan, visits, data.image_size)[0].images
    if not len(images):
        raise InputError("None of the images drawn can be read. Give others with --images.")
    return images / 255, folder or ", ".join(dict.fromkeys(visit.name for visit in visits))


@torch.no_grad()
def _program(model: Served, size: tuple[int, ...]) -> bytes:
    """The saved program, once it has been seen to equal the model at other batch sizes."""
    probe = torch.rand(3, 3, *size, generator=torch.Generator().manual_seed(0))
    try:
        # The example is saved in the program, so it holds none of the user's images.
        program = torch.export.export(
            model, (torch.zeros(2, 3, *size),), dynamic_shapes=({0: torch.export.Dim("batch")},)
        )
        runnable = program.module()
        for images in (probe, probe[:1]):
            torch.testing.assert_close(runnable(images), model(images), atol=1e-4, rtol=1e-4)
        buffer = io.BytesIO()
        torch.export.save(program, buffer)
    except Exception as error:  # Tracing runs the user's model, and fails in many ways.
        reason = str(error).strip().partition("\n")[0]
        raise InputError(
            f"torch.export cannot capture this model for every batch size ({type(error).__name__}: "
            f"{reason}). Remove what branches on tensor values or on the batch size from its "
            "forward, or serve it with lttta.adapt."
        ) from error
    return buffer.getvalue()


def _write(output: Path, program: bytes, weights: dict[str, Tensor], facts: dict[str, Any]) -> None:
    """No file appears until all three are whole."""
    buffer = io.BytesIO()
    torch.save(weights, buffer)
    contents = {
        "model.pt2": program,
        "weights.pt": buffer.getvalue(),
        "export.json": json.dumps(facts, indent=2).encode(),
    }
    output.mkdir(parents=True, exist_ok=True)
    with ExitStack() as files:
        for name, content in contents.items():
            files.enter_context(atomic(output / name)).write_bytes(content)


def _summary(output: Path, facts: dict[str, Any]) -> str:
    height, width = facts["image_size"]
    unfinished = "" if facts["complete"] else " of an incomplete run"
    lines = [f"Exported the {facts['network']}, after {facts['batches']:,} batches{unfinished}."]
    if statistics := facts["statistics"]:
        lines += [f"Statistics: fixed on {statistics['images']:,} images of {statistics['from']}"]
    if any(facts["adapters"].values()):
        lines += ["Adapters: {folded} folded, {kept} kept as layers".format(**facts["adapters"])]
    fits = "loads" if facts["fits_source_architecture"] else "does NOT work"
    lines += [
        f"{output / 'model.pt2'}: takes (N, 3, {height}, {width}) RGB in [0, 1], returns logits",
        f"{output / 'weights.pt'}: its state dict, which {fits} in the source architecture",
    ]
    return "\n".join(lines)
