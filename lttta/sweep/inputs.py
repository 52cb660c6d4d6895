"""Noticing that a job's model or images have changed under the same names."""

import hashlib
import os
from functools import lru_cache
from itertools import islice
from pathlib import Path

from lttta.sweep.jobs import Job, file_hash

FILES = ("model.source", "model.weights", "model.classes", "model.fitted", "data.image_list")
IMAGES = ("data.root", "data.clean_root")
# ImageNet-C has 75,000 folders, and would take minutes to list.
MOST_FOLDERS = 5000


class Inputs:
    """Each path is looked at once in a sweep."""

    def __init__(self, output: Path) -> None:
        self.output = os.path.realpath(output)
        self.fingerprint = lru_cache(None)(self._fingerprint)

    def record(self, job: Job) -> None:
        job.inputs_record.write_text(self._of(job))

    def changed(self, job: Job) -> bool:
        started = job.inputs_record.exists() and job.folder.exists()
        return started and job.inputs_record.read_text() != self._of(job)

    def _of(self, job: Job) -> str:
        named = {flag: job.setting(flag) for flag in (*FILES, *IMAGES)}
        named["model.source"] = (named["model.source"] or "").rpartition(":")[0]
        if job.needs:  # Its own record covers it, and it may not be made yet.
            del named["model.fitted"]
        if not named["data.root"] and job.setting("data.benchmark") != "digits":
            named["data.root"] = "data"
        return " ".join(self.fingerprint(os.path.expanduser(v)) for v in named.values() if v)

    def _fingerprint(self, path: str) -> str:
        """A file's content, or the names and sizes of the files under a folder."""
        if os.path.isfile(path):
            return file_hash(Path(path))
        digest = hashlib.sha256()
        for folder, children, files in islice(os.walk(path, followlinks=True), MOST_FOLDERS):
            visible = (child for child in sorted(children) if not child.startswith("."))
            children[:] = [c for c in visible if os.path.realpath(f"{folder}/{c}") != self.output]
            for file in (os.path.join(folder, name) for name in sorted(files) if name[0] != "."):
                size = os.path.getsize(file) if os.path.isfile(file) else 0
                digest.update(os.fsencode(f"{os.path.relpath(file, path)}\0{size}\0"))
        return digest.hexdigest()
