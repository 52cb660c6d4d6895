"""Opening a run, choosing the network to export, and writing it."""

import io
import json
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch

from lttta.core.learner import Learner
from lttta.errors import InputError, printable
from lttta.export import comparison, program
from lttta.export.candidates import candidates
from lttta.export.sample import draw_images
from lttta.files import LOCK, atomic, claimed
from lttta.methods import building
from lttta.runs import state
from lttta.runs.stored import StoredRun
from lttta.sources import load_source
from lttta.tasks import task_named

FORMAT = 1
SOURCE_SETTINGS = (
    "weights",
    "mean",
    "std",
    "input_size",
    "classes",
    "weights_key",
    "crop",
    "output",
    "prompt",
)
CHECKED_IMAGES = 8


@torch.inference_mode(False)
def export(
    folder: Path, output: Path, images: str | None, count: int | None, onnx: bool = False
) -> None:
    with claimed(output):
        if any(path.name != LOCK for path in output.iterdir()):
            raise InputError(f"{output} is not an empty folder. Choose another --output.")
        files, facts = _make(StoredRun(folder), images, count, onnx)
        with ExitStack() as written:  # No file appears until all are whole.
            for name, content in files.items():
                written.enter_context(atomic(output / name)).write_bytes(content)
    print(_summary(output, facts))


def _make(
    run: StoredRun, folder: str | None, count: int | None, onnx: bool
) -> tuple[dict[str, bytes], dict[str, Any]]:
    saved, settings = run.require_state(), run.config["model"]
    protocol, size = saved["results"]["protocol"], tuple(saved["image_size"])
    given = {name: settings.get(name) for name in SOURCE_SETTINGS}
    given |= {
        "task": task_named(settings.get("task")),
        "benchmark": run.config["data"].get("benchmark"),
    }
    source = load_source(settings["source"], **given)
    source.offer_classes(lambda: saved["class_names"])
    source.class_subset = protocol["data"].get("class_subset")
    layout = {name: tensor.shape for name, tensor in source.model.state_dict().items()}
    method = building.build(
        {name: settings[name] for name in building.PART_NAMES if name in settings}
    )
    cpu = torch.device("cpu")
    method, reference = state.brought(saved, method, source.weights_hash)
    learner = Learner(
        source, method, size, saved["batch_size"], cpu, seed=protocol["seed"], reference=reference
    )
    state.restore(learner, saved)
    batches = learner.steps

    changed = method.objective is not None or method.statistics is not None
    count = count or (16 if source.task.dense else 256)
    sample = draw_images(run, source, folder, count) if changed else None
    offered = candidates(learner, sample)
    rows = comparison.compare(learner, offered, sample) if sample else []
    chosen = offered[comparison.best(rows) if rows else 0]

    weights, buffer = dict(chosen.model.model.state_dict()), io.BytesIO()
    torch.save(weights, buffer)
    shapes = {name: value.shape for name, value in weights.items()}
    facts = {
        "format": FORMAT,
        "method": protocol["method"],
        "task": source.task.name,
        "logits_shape": source.task.served(torch.zeros(1, *learner.network.logits_shape)).shape[1:],
        "source": protocol["source"],
        "complete": saved["results"]["complete"],
        "batches": batches,
        "notes": saved["results"].get("notes", []),
        "network": chosen.network,
        "candidate": chosen.name,
        "statistics": sample.facts if sample and chosen.takes_statistics else None,
        "comparison": {**sample.facts, "rows": rows} if sample else None,
        "adapters": {"folded": chosen.folded, "kept": chosen.kept},
        "fits_source_architecture": chosen.model.plain and shapes == layout,
        "image_size": size,
        "crop": protocol["data"]["crop"] if source.task.dense else source.crop,
        "crop_fraction": source.crop_fraction,
        "interpolation": source.interpolation,
        "mean": source.mean,
        "std": source.std,
        "class_names": saved.get("class_names") or source.class_names,
    }
    traced, content = program.trace(chosen.model, size)
    files = {"model.pt2": content, "weights.pt": buffer.getvalue()}
    if onnx:
        from lttta.export.to_onnx import convert

        noise = torch.rand(CHECKED_IMAGES, 3, *size, generator=torch.Generator().manual_seed(0))
        probes = sample.images[:CHECKED_IMAGES] / 255 if sample else noise
        files["model.onnx"], facts["onnx_difference"] = convert(traced, probes)
    return files | {"export.json": json.dumps(facts, indent=2).encode()}, facts


def _summary(output: Path, facts: dict[str, Any]) -> str:
    height, width = facts["image_size"]
    unfinished = "" if facts["complete"] else " of an incomplete run"
    lines = []
    if compared := facts["comparison"]:
        lines += [printable(f"Compared on {compared['images']:,} images of {compared['from']}:")]
        lines += [comparison.table(compared["rows"])]
    lines += [f"Exported: {facts['candidate']}, after {facts['batches']:,} batches{unfinished}."]
    if compared and (warning := comparison.warning(compared["rows"])):
        lines += [f"Warning: {warning}"]
    lines += [printable(f"The run noted: {note}") for note in facts["notes"]]
    if any(facts["adapters"].values()):
        lines += ["Adapters: {folded} folded, {kept} kept as layers".format(**facts["adapters"])]
    fits = "loads" if facts["fits_source_architecture"] else "does NOT work"
    lines += [
        f"{output / 'model.pt2'}: takes (N, 3, {height}, {width}) RGB in [0, 1], returns "
        f"logits shaped (N, {', '.join(map(str, facts['logits_shape']))})",
        f"{output / 'weights.pt'}: its state dict, which {fits} in the source architecture",
    ]
    if "onnx_difference" in facts:
        lines += [
            f"{output / 'model.onnx'}: the same, from `images` to `logits`. In onnxruntime they "
            f"are within {facts['onnx_difference']:.1g} of torch's"
        ]
    return "\n".join(lines)
