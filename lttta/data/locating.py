"""Finding the files that a label file names, which is often by an id alone."""

import os
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

from lttta.data.listing import SUFFIXES
from lttta.errors import InputError

# The label file may lie in a folder that holds much else.
MOST_FOLDERS = 2000


class Locator:
    """Names are relative to the label file, or else all to one folder in or beside its own."""

    def __init__(self, file: Path) -> None:
        self.file, self.folder = file, file.parent
        self._listed: dict[str, dict[str, list[str]]] = {}
        self._bases: list[str] | None = None

    def knows(self, name: str) -> bool:
        return any(self.find(name, base) for base in self._in_turn())

    def base_of(self, names: Sequence[str]) -> str:
        """The folder that holds the most of them."""
        if any(self.find(name, "") for name in names[:3]):
            return ""
        hopeful = [b for b in self._in_turn() if any(self.find(name, b) for name in names[:3])]
        counts = {base: sum(bool(self.find(name, base)) for name in names) for base in hopeful}
        best = [base for base in hopeful if counts[base] == max(counts.values())]
        # As train.csv goes with train_images/, and not with test_images/.
        words = set(_words(self.file.stem))
        best = [base for base in best if words & set(_words(base)) - {"images"}] or best
        if len(best) > 1:
            raise InputError(
                f"The images that {self.file} names are in both {best[0]} and {best[1]}. Move it "
                "into the one that you mean."
            )
        return best[0] if best else ""

    def find(self, name: str, base: str) -> str | None:
        """The path as it is on disk, where slashes and accents may be stored otherwise."""
        slashed = name.replace("\\", "/")
        forms = (unicodedata.normalize(form, slashed) for form in ("NFC", "NFD"))
        for spelling in dict.fromkeys((slashed, name, *forms)):
            path = os.path.join(base, spelling.removeprefix("./"))
            if os.path.isfile(os.path.join(self.folder, path)):
                return path
            folder, stem = os.path.split(path)
            stems = self._by_stem(folder)
            if len(files := stems.get(stem) or stems.get(_number(stem), [])) > 1:
                raise InputError(
                    f"{name!r} in {self.file} could be {files[0]} or {files[1]}. Add the suffix."
                )
            if files:
                return os.path.join(folder, files[0])
        return None

    def _by_stem(self, folder: str) -> dict[str, list[str]]:
        if folder not in self._listed:
            stems = self._listed[folder] = {}
            with suppress(OSError, ValueError):
                for name in sorted(os.listdir(self.folder / folder)):
                    if name.lower().endswith(SUFFIXES):
                        stem = os.path.splitext(name)[0]
                        for key in {stem, _number(stem)}:
                            stems.setdefault(key, []).append(name)
        return self._listed[folder]

    def _in_turn(self) -> Iterator[str]:
        yield ""
        if self._bases is None:
            inner = self._children("")
            deeper = (child for parent in inner for child in self._children(parent))
            beside = [each for each in self._children("..") if each.lower().endswith("images")]
            self._bases = [*islice([*inner, *beside, *islice(deeper, MOST_FOLDERS)], MOST_FOLDERS)]
        yield from self._bases

    def _children(self, base: str) -> list[str]:
        with suppress(OSError), os.scandir(self.folder / base) as entries:
            names = (each.name for each in entries if each.is_dir() and each.name[0] not in "._")
            return [os.path.join(base, name) for name in sorted(names)]
        return []


def _number(stem: str) -> str:
    """Spreadsheets drop an id's leading zeros. No file's name holds a slash."""
    return f"/{stem.lstrip('0')}" if stem.isdecimal() else stem


def _words(name: str) -> list[str]:
    return "".join(c if c.isalpha() else " " for c in name.casefold()).split()
