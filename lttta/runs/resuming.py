"""Whether a stopped run can be carried on."""

import json
from typing import Any

from lttta.core.source import Source
from lttta.data import StreamData
from lttta.errors import InputError
from lttta.methods import building
from lttta.runs.migrations.configs import with_current_classes, with_current_keys
from lttta.runs.stored import StoredRun

# What must not change, and its name for people.
FIXED = {
    "command": "command",
    "weights_hash": "model",
    "preprocessing": "preprocessing",
    "settings": "settings",
    "data": "stream",
    "seed": "seed",
    "baseline": "baseline",
    "precision": "precision",
}
# A CPU can be very slow in bf16, so a GPU's run may go on there in float32.
IN_TURN = "bf16-mixed, then 32-true"
FAULTY_RELEASES = ("0.1.0", "0.2.0")


def continued(
    run: StoredRun, now: dict[str, Any], source: Source, data: StreamData
) -> dict[str, Any]:
    """The protocol of the run as it goes on, given that of the command in hand."""
    results = run.saved_results
    if results is None or not (results["images"] or run.state):
        return now  # Nothing was done, so anything may change, such as a batch that was too large.
    earlier = with_current_keys(results["protocol"])
    # A setting that an earlier release lacked takes its default.
    earlier["settings"] = building.spelled_out(with_current_classes(earlier["settings"]))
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
    if not results["complete"] and run.require_state().get("class_names", names) != names:
        raise InputError(
            f"Cannot resume {run.folder}: the class names changed since it ran. Put them back, or "
            "start a new run from it with --state."
        )
    return now | {"initial_state": earlier["initial_state"]}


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
