"""Whether a stopped run can be carried on."""

import json
from typing import Any

import torch

from lttta.checks import check_stream
from lttta.core.network import Network
from lttta.core.parallel import Processes
from lttta.core.source import Source
from lttta.data import StreamData
from lttta.errors import InputError
from lttta.files import read_text
from lttta.methods import building
from lttta.module import Adaptation
from lttta.runs.layout import PREDICTIONS
from lttta.runs.migrations.configs import with_current_keys, with_current_parts
from lttta.runs.stored import StoredRun
from lttta.sources.class_files import from_lines

# What must not change, and its name for people.
FIXED = {
    "command": "command",
    "task": "task",
    "weights_hash": "model",
    "preprocessing": "preprocessing",
    "settings": "settings",
    "reference": "reference",
    "data": "stream",
    "seed": "seed",
    "baseline": "baseline",
    "precision": "precision",
}
# A CPU can be very slow in bf16, so a GPU's run may go on there in float32.
IN_TURN = "bf16-mixed, then 32-true"
FAULTY_RELEASES = ("0.1.0", "0.2.0")


def continued(
    run: StoredRun, now: dict[str, Any], module: Adaptation, data: StreamData
) -> dict[str, Any]:
    """The protocol of the run as it goes on, given that of the command in hand."""
    results, source = run.saved_results, module.source
    if results is None or not (results["images"] or run.state):
        return now  # Nothing was done, so anything may change, such as a batch that was too large.
    earlier = with_current_keys(results["protocol"])
    # A setting that an earlier release lacked takes its default.
    earlier["settings"] = building.spelled_out(with_current_parts(earlier["settings"]))
    release = earlier["versions"]["lttta"]
    if release in FAULTY_RELEASES and (fault := _fault(results, now, source, data)):
        raise InputError(
            f"Cannot resume {run.folder}: lttta {release} {fault}. Start a "
            "new run with --config and that run's config.yaml."
        )
    if now["precision"] == "32-true" and earlier["precision"] in ("bf16-mixed", IN_TURN):
        now, earlier = now | {"precision": IN_TURN}, earlier | {"precision": IN_TURN}
    for key, name in FIXED.items():
        if json.dumps(earlier[key], sort_keys=True) != json.dumps(now[key], sort_keys=True):
            raise InputError(
                f"Cannot resume {run.folder}: the {name} changed since it ran. Put that back and "
                f"use `lttta {earlier['command']} --resume`, or start a new run from it with "
                "--state."
            )
    names = list(source.class_names or ())
    then = names if results["complete"] else run.require_state().get("class_names", names)
    if then != names and from_lines(then) == names:  # Earlier releases took each line as it was.
        source.class_names = then
    elif then != names:
        raise InputError(
            f"Cannot resume {run.folder}: the class names changed since it ran. Put them back, or "
            "start a new run from it with --state."
        )
    if results["complete"] and release in FAULTY_RELEASES:
        _check_finished(run, results, module, data)
    return now | {"initial_state": earlier["initial_state"]}


def _check_finished(
    run: StoredRun, results: dict[str, Any], module: Adaptation, data: StreamData
) -> None:
    """A finished run is only shown again, and so would not meet the checks of one that goes on."""
    if module.check:
        frozen = Network(
            module.source, data.image_size, torch.device("cpu"), "32-true", Processes()
        )
        check_stream(frozen, data, module.labelled)
    table = run.folder / PREDICTIONS
    if table.exists() and len(read_text(table).splitlines()) <= results["images"]:
        raise InputError(
            f"{table} has fewer rows than the {results['images']:,} images that were predicted. If "
            "you removed none, a second command cut it. Start a new run from its config.yaml."
        )


def _fault(
    results: dict[str, Any], now: dict[str, Any], source: Source, data: StreamData
) -> str | None:
    """What made the run wrong so far. The check before a run finds mistakes in its set-up."""
    earlier = results["protocol"]
    if results["cost"]["compiled"] and results["parameters"]["added"]:
        return "compiled it, and could then run without its adapters"
    if source.weights_note and earlier["weights_hash"] != now["weights_hash"]:
        return "took the first of several sets of weights, which --model.weights_key can pick again"
    if now["data"]["crop"] != "center":
        return f"centre-cropped images that these weights fit by {now['data']['crop']}"
    if now["data"]["bit_depth"] not in (None, 16):
        return "ignored the images' bit depth, and saw them nearly black"
    if data.catalog.links and earlier["data"]["images_hash"] != now["data"]["images_hash"]:
        return "counted images twice where a link led to them"
    return None
