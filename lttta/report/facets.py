"""What decides whether two runs compare, and words for how they differ.

A facet is one flattened entry of a run's protocol. An entry unknown to this module still counts,
so a new setting can only keep runs apart, never merge them.
"""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from lttta.errors import printable
from lttta.report.finding import Run

Facets = dict[str, str]

MODEL = ("source", "weights", "weights_hash", "preprocessing", "task")
# Where several facets tell the same runs apart, the first of these names them.
TELLING = (
    *("benchmark", "model", "domains", "severity", "sample_order", "batch_size"),
    *("trainable", "adapters", "adapters.layers"),
)


def stream_facets(run: Run) -> Facets:
    """The data and the model: runs that share these share a table."""
    data = {key: value for key, value in run.data.items() if key not in ("order", "stream_hash")}
    if isinstance(data.get("domains"), list):
        data["domains"] = sorted(data["domains"], key=str)
    model = {key: run.protocol.get(key) for key in MODEL}
    # A file may be reached by many paths; the hash of its weights says whether it is the same.
    model["weights"] = None if model["weights"] is None else "from a file"
    if ".py:" in str(model["source"]):
        model["source"] = str(model["source"]).rpartition("/")[2]
    return _flatten({**data, "model": model.pop("source"), **model})


def method_facets(run: Run) -> Facets:
    """All else but the seed: runs of one stream that share these are averaged."""
    rest = {
        key: value for key, value in run.protocol.items() if key not in (*MODEL, "data", "seed")
    }
    settings = _flatten({"settings": rest.pop("settings", None)})
    return {key.removeprefix("settings."): value for key, value in settings.items()} | {
        (f"run.{key}" if f"settings.{key}" in settings else key): value
        for key, value in _flatten(rest).items()
    }


def _flatten(tree: Mapping[str, Any], prefix: str = "") -> Facets:
    facets = {}
    for key, value in tree.items():
        name = prefix if key in ("init_args", "class_path") else f"{prefix}.{key}".lstrip(".")
        if isinstance(value, dict):
            facets.update(_flatten(value, name))
        elif value is not None:
            facets[printable(name)] = json.dumps(value, sort_keys=True)
    return facets


def differing(sets: Sequence[Facets]) -> list[str]:
    """The facets that are not the same in all, the most telling first."""
    keys = dict.fromkeys(key for facets in sets for key in facets)
    return sorted(
        (key for key in keys if len({facets.get(key) for facets in sets}) > 1),
        key=lambda key: (
            TELLING.index(key) if key in TELLING else len(TELLING),
            key.endswith("_hash") or key in ("published_settings", "checked"),
        ),
    )


def distinguishing(sets: Sequence[Facets]) -> list[str]:
    """Enough of the differing facets to tell all apart."""
    chosen: list[str] = []
    told = 1
    for key in differing(sets):
        count = len({tuple(facets.get(k) for k in (*chosen, key)) for facets in sets})
        if count > told:
            chosen.append(key)
            told = count
    return chosen


def spell(key: str, sets: Sequence[Facets]) -> list[str]:
    """One facet's value in each set, in few words. Unequal values never read the same."""
    values = [facets.get(key) for facets in sets]
    distinct = list(dict.fromkeys(values))
    words = {value: _brief(key, json.loads(value or "null")) for value in distinct}
    counts = Counter(words.values())
    return [
        words[value] + (f" #{distinct.index(value) + 1}" if counts[words[value]] > 1 else "")
        for value in values
    ]


def _brief(key: str, value: Any) -> str:
    if value is None or isinstance(value, bool):
        return {None: "none", True: "yes", False: "no"}[value]
    if isinstance(value, list):
        names = list(dict.fromkeys(map(str, value)))
        text = ",".join(names if key == "domains" else map(str, value))
        if key == "domains" and len(text) > 24:
            text = f"clean + {len(names) - 1}" if "clean" in names else f"{len(names)} domains"
    elif key.endswith("_hash"):
        text = str(value)[:8]
    elif str(value).startswith(("lttta.", "torch.")):
        text = str(value).rpartition(".")[2]
    else:
        text = str(value)
    return printable(text if len(text) <= 48 else f"{text[:45]}...")


def describe(keys: Sequence[str], sets: Sequence[Facets]) -> list[str]:
    """`key=value, ...` for each set."""
    columns = {key: spell(key, sets) for key in keys}
    return [", ".join(f"{key}={columns[key][i]}" for key in keys) for i in range(len(sets))]
