"""The images whose prediction changed, as the model saw them."""

import base64
import csv
import io
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from lttta.data.catalog import CLEAN
from lttta.data.corruptions import CORRUPTIONS, CorruptedPool
from lttta.data.geometry import Geometry
from lttta.data.images import Unreadable
from lttta.data.pools import FilePool, Names, Pool
from lttta.data.survey import survey_scale
from lttta.data.video import Frames, VideoPool, is_video
from lttta.data.whole import Whole
from lttta.errors import InputError
from lttta.files import as_text
from lttta.runs.csv_files import Changed
from lttta.runs.layout import CHANGES
from lttta.runs.stored import StoredRun

MOST_IMAGES, SIDE = 200, 192


class Picture(NamedTuple):
    """A row of changes.csv, and its image as JPEG in base 64. None if that is gone."""

    row: dict[str, str]
    jpeg: str | None


def pictures(folder: Path) -> list[Picture]:
    """From all along the stream. The model is not loaded."""
    run = StoredRun(folder)
    assert run.results is not None
    settings, facts = run.config["data"], run.results["protocol"]["data"]
    if facts["benchmark"] is not None or not run.results.get("comparison"):
        raise InputError(
            "A gallery needs a run on your own images that was compared with the frozen model. "
            "Run it again, without --baseline false."
        )
    if not (root := Path(settings["root"])).exists():
        raise InputError(f"The run's images are no longer at {root}. Correct its config.yaml.")
    count = sum(1 for _ in _rows(folder))
    chosen = set(np.linspace(0, count - 1, min(count, MOST_IMAGES)).round())
    fitting = (facts[key] for key in ("crop_fraction", "interpolation", "resize", "crop"))
    geometry = (Geometry if facts["crop"] in ("center", "squash", "border") else Whole)(
        tuple(facts["image_size"]), *fitting
    )
    video = VideoPool(Frames(root), geometry) if is_video(root) else None
    rows = (row for number, row in enumerate(_rows(folder)) if number in chosen)
    return [Picture(row, _jpeg(*_place(row, settings, geometry, video))) for row in rows]


def _rows(folder: Path) -> Iterator[dict[str, str]]:
    if not (path := folder / CHANGES).exists():
        return
    with path.open(encoding="utf-8", errors="replace", newline="") as file:
        rows = csv.DictReader(file, restval="")
        if tuple(rows.fieldnames or ()) != Changed.columns:
            raise InputError(f"{path} has been changed. Restore it, or repeat the run.")
        for row in rows:
            yield {name: _as_written(row[name]) for name in Changed.columns}


def _as_written(cell: str) -> str:
    return cell[1:] if as_text(cell[1:]) == cell else cell


def _place(
    row: dict[str, str], settings: dict[str, Any], geometry: Geometry, video: Pool | None
) -> tuple[Pool, int]:
    if video is not None and (frame := re.search(r"\[(\d+)]$", row["path"])):
        pool, index = video, min(int(frame[1]), len(video.labels) - 1)
    else:
        apart = row["domain"] == CLEAN and settings.get("clean_root")
        root, names = Path(apart or settings["root"]), Names([row["path"]])
        root, depth = root.parent if root.is_file() else root, settings.get("bit_depth")
        scale = survey_scale(root, names, depth) if depth else None
        pool, index = FilePool(root, names, np.zeros(1), geometry, scale=scale), 0
    if row["domain"] in CORRUPTIONS and row["severity"] in tuple("12345"):
        pool = CorruptedPool(pool, row["domain"], int(row["severity"]))
    return pool, index


def _jpeg(pool: Pool, index: int) -> str | None:
    (pixels,) = pool.read([index])
    if isinstance(pixels, Unreadable):
        return None
    image, file = Image.fromarray(pixels), io.BytesIO()
    image.thumbnail((SIDE, SIDE))
    image.save(file, "JPEG", quality=88)
    return base64.b64encode(file.getvalue()).decode()
