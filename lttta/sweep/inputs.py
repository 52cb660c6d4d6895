"""Noticing that a job's model or images have changed under the same names."""

import hashlib
import os
from functools import cache
from itertools import islice
from pathlib import Path

from lttta.data.orders import FOLDERS
from lttta.files import file_hash
from lttta.sweep.jobs import Job

FILES = ("model.weights", "model.classes", "data.image_list")
# ImageNet-C has 75,000 folders, and would take minutes to list.
MOST_FOLDERS = 5000


class Inputs:
    """Each path is looked at once in a sweep."""

    def __init__(self, output: Path) -> None:
        self.output = os.path.realpath(output)
        self.of_files, self.of_images = cache(self._of_files), cache(self._of_images)

    def record(self, job: Job) -> None:
        job.inputs_record.write_text(self._of(job))

    def changed(self, job: Job) -> bool:
        started = job.inputs_record.exists() and job.folder.exists()
        return started and job.inputs_record.read_text() != self._of(job)

    def _of(self, job: Job) -> str:
        source = (job.setting("model.source") or "").rpartition(":")[0]
        # A fit of this sweep has its own record, and may not be made yet.
        fitted = None if job.needs else job.setting("model.fitted")
        files = [*map(job.setting, FILES), fitted, source if source.endswith(".py") else None]
        benchmark, root = job.setting("data.benchmark"), Path(job.setting("data.root") or "data")
        # Another benchmark may be downloaded beside this one.
        own = [
            path
            for name in FOLDERS.get(benchmark or "", ())
            if (path := root.expanduser() / name).exists()
        ]
        images = [
            None if benchmark == "digits" else (own or [root])[0],
            job.setting("data.clean_root"),
            job.setting("model.reference"),
        ]
        return " ".join(
            [
                *(self.of_files(Path(path).expanduser()) for path in files if path),
                *(self.of_images(Path(path).expanduser()) for path in images if path),
            ]
        )

    def _of_files(self, path: Path) -> str:
        files = sorted(path.glob("[!.]*")) if path.is_dir() else [path]
        return " ".join(file_hash(file) for file in files if file.is_file())

    def _of_images(self, path: Path) -> str:
        """The names and sizes of the files under a folder, or a manifest's content."""
        if path.is_file():
            return file_hash(path)
        digest = hashlib.sha256()
        for folder, children, files in islice(os.walk(path, followlinks=True), MOST_FOLDERS):
            visible = (child for child in sorted(children) if not child.startswith("."))
            children[:] = [c for c in visible if os.path.realpath(f"{folder}/{c}") != self.output]
            for file in (os.path.join(folder, name) for name in sorted(files) if name[0] != "."):
                size = os.path.getsize(file) if os.path.isfile(file) else 0
                digest.update(os.fsencode(f"{os.path.relpath(file, path)}\0{size}\0"))
        return digest.hexdigest()
