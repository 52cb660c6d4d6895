"""A CSV file that a run writes as it goes, and that survives a kill or a spreadsheet."""

import csv
import io
import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from itertools import count, islice
from pathlib import Path
from typing import Any

from lightning.pytorch import Trainer

from lttta.callbacks.backlog import Recorder, Result
from lttta.data import StreamData
from lttta.errors import InputError
from lttta.files import as_text


class GrowingTable(Recorder):
    """Appends rows, to the table and to a hidden journal that lasts until the run is complete.

    People open the table in a spreadsheet, and save it, while the run is going or stopped. Their
    version is then kept beside it, and the table is made again from the journal.
    """

    columns: tuple[str, ...]

    def __init__(self, path: Path, data: StreamData) -> None:
        self.data = data
        self.path, self.journal = path, path.with_name(f".{path.name}.journal")
        self.size = self.count = 0

    def rows(self, result: Result) -> Iterable[Sequence[str]]:
        raise NotImplementedError

    def on_test_start(self, trainer: Trainer, pl_module: Any) -> None:
        self.writes = trainer.is_global_zero
        if self.writes:
            self._reopen()

    def _reopen(self) -> None:
        """Drop the rows that were written after the last save."""
        if self.data.follow and self.journal.exists():
            self._keep_every_row()
        elif self.size and not self._is_whole(self.journal):
            if not self._is_whole(self.path):  # Runs of 0.2.0 and before have no journal.
                raise InputError(
                    f"{self.path} no longer holds the {self.count:,} rows that the run wrote: it "
                    "was edited or saved by another program, or cut by a second run. Restore it, "
                    "or start a new run with --config and that run's config.yaml."
                )
            shutil.copyfile(self.path, self.journal)
        self._mend()
        for path in (self.path, self.journal):
            if not self.size:
                path.unlink(missing_ok=True)
            else:
                os.truncate(path, self.size)

    def record(self, result: Result) -> None:
        if not self.writes:
            return
        if not (rows := [[as_text(cell) for cell in row] for row in self.rows(result)]):
            return
        if _size(self.path) != self.size:
            self._mend()
        text = io.StringIO()
        csv.writer(text).writerows(rows if self.size else [self.columns, *rows])
        content = text.getvalue().encode(errors="backslashreplace")
        for path in (self.journal, self.path):
            with path.open("ab") as file:
                file.write(content)
        self.size += len(content)
        self.count += len(rows)

    def paths(self) -> Iterator[str]:
        """The first cell of each row."""
        if self.size:
            with self.journal.open(encoding="utf-8", newline="") as file:
                yield from (row[0] for row in islice(csv.reader(file), 1, None))

    def _keep_every_row(self) -> None:
        """A followed folder's images may be gone by now, so even unsaved rows stay."""
        self.size = read = 0
        with self.journal.open("rb") as file:
            for line in file:
                read += len(line)
                self.size = read if line.endswith(b"\r\n") else self.size
        os.truncate(self.journal, self.size)
        self.count = sum(1 for _ in self.paths())

    def finish(self) -> None:
        """Called before the run is marked complete."""
        if self.size:
            self._mend()
            with self.path.open("rb+") as file:
                os.fsync(file.fileno())

    def drop_journal(self) -> None:
        self.journal.unlink(missing_ok=True)

    def state_dict(self) -> dict[str, Any]:
        if self.size:  # A state must never count rows that a power cut could still lose.
            with self.journal.open("rb+") as file:
                os.fsync(file.fileno())
        return {"size": self.size, "count": self.count}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.size, self.count = state_dict["size"], state_dict["count"]

    def _mend(self) -> None:
        """Make the table equal the journal, and lose nothing that someone else wrote to it."""
        if _starts(self.journal, self.path):
            if _size(self.path) == _size(self.journal):
                return
        else:
            names = (self.path.with_stem(f"{self.path.stem}-edited-{n}") for n in count(1))
            aside = self.path.rename(next(name for name in names if not name.exists()))
            print(f"Note: {self.path} was changed. That version is now {aside.name}.", flush=True)
        if self.journal.exists():
            shutil.copyfile(self.journal, self.path)

    def _is_whole(self, path: Path) -> bool:
        """Whether the saved number of bytes holds the saved rows, in the stream's order."""
        if _size(path) < self.size:
            return False
        with path.open("rb") as file:
            text = file.read(self.size).decode(errors="replace")
        try:
            header, *rows = csv.reader(io.StringIO(text, newline=""))
        except csv.Error:
            return False
        streamed = map(as_text, self.data.stream.paths(self.data.start))
        return (
            text.endswith("\r\n")
            and (tuple(header), len(rows)) == (self.columns, self.count)
            and all(len(row) == len(header) for row in rows)
            and (self.data.follow or all(row[0] in streamed for row in rows))
        )


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


def _starts(whole: Path, start: Path) -> bool:
    """Whether one file begins with all of the other."""
    if not 0 < _size(start) <= _size(whole):
        return not _size(start)
    with whole.open("rb") as first, start.open("rb") as second:
        chunks = iter(lambda: second.read(1 << 20), b"")
        return all(first.read(len(chunk)) == chunk for chunk in chunks)
