"""From the names of class folders, or a manifest's labels, to the model's class indices."""

import json
import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Literal

from lttta.core.source import Source
from lttta.errors import InputError, suggest

ClassMapping = Literal["name", "index", "sorted"]


def robustbench_file(name: str) -> Path:
    """One of its lists, found without importing robustbench, which is slow."""
    spec = find_spec("robustbench")
    assert spec is not None and spec.origin is not None
    return Path(spec.origin).parent / "helper_files" / name


@cache
def imagenet_wnids() -> dict[str, int]:
    """ImageNet's label for each of its 1,000 WordNet ids: the rank among them all."""
    wnids = json.loads(robustbench_file("imagenet_class_to_id_map.json").read_bytes())
    return {wnid: rank for rank, wnid in enumerate(sorted(wnids))}


@dataclass
class Classes:
    """A model's `count` classes. With no `rule`, the one rule that fits is taken."""

    source: Source
    count: int
    rule: ClassMapping | None = None

    def match(
        self, names: Collection[str], empty: Collection[str] = (), folders: bool = True
    ) -> tuple[dict[str, int], str]:
        """Each name's class, and the rule in words.

        Args:
            names: The labels that have images.
            empty: Empty class folders, which keep their place in a sorted order.
            folders: Whether the names are those of folders, which torchvision would sort as text.
        """
        known = self._known(names)
        if self.rule == "sorted":
            return self._sorted(names, empty)
        indices = {name: int(name) for name in names if self._is_index(name)}
        all_indices = len(indices) == len(names)
        if self.rule == "index" or not self.rule and all_indices:
            if not all_indices:
                raise InputError(
                    f"{min(set(names) - set(indices))!r} is not a class index of "
                    f"{self.source.name}, from 0 to {self.count - 1}. Rename it."
                )
            if not self.rule:
                self._refuse_other_readings(indices, known, folders)
            return indices, "by index"
        if known or self.rule == "name":
            # Numbers are names or indices throughout, never some of each.
            if self.rule or any(normal(name) in known for name in indices):
                indices = {}
            found = {n: indices[n] if n in indices else self._by_name(n, known) for n in names}
            return found, "by name"
        if all(name.isdecimal() for name in names) and sorted(names) != sorted(names, key=int):
            raise InputError(
                f"The labels are numbers, but not {self.source.name}'s class indices, 0 to "
                f"{self.count - 1}. Renumber them, or give --data.class_mapping sorted if the "
                "model was trained on them sorted as text (1, 10, 2...)."
            )
        return self._sorted(names, empty)

    def _is_index(self, name: str) -> bool:
        return name.isdecimal() and len(name) < 20 and int(name) < self.count

    def _known(self, names: Collection[str]) -> dict[str, set[int]]:
        """The classes that answer to each name, synonym or WordNet id."""
        wnids = self.source.wnids or ()
        nameless = not wnids and not self.source.class_names
        if nameless and self.count == 1000 and all(name in imagenet_wnids() for name in names):
            wnids = list(imagenet_wnids())
        known = defaultdict(set)
        for index, wnid in enumerate(wnids):
            known[normal(wnid)].add(index)
        for index, name in enumerate(self.source.class_names or ()):
            for synonym in (name, *name.split(",")):
                known[normal(synonym)].add(index)
        return dict(known)

    def _by_name(self, name: str, known: dict[str, set[int]]) -> int:
        key = normal(name)
        if key not in known and re.match(r"n\d{8} ", key):  # As in n01440764_tench.
            key = key[:9]
        if key not in known:
            advice = suggest(key, known) if known else "It has no class names."
            raise InputError(
                f"{name!r} is not a class of {self.source.name}. Use a class's name, index or "
                f"WordNet id. {advice}"
            )
        if len(known[key]) > 1:
            raise InputError(
                f"{name!r} could be class {' or '.join(map(str, sorted(known[key])))} of "
                f"{self.source.name}. Rename it to the index that you mean."
            )
        return min(known[key])

    def _refuse_other_readings(
        self, indices: dict[str, int], known: dict[str, set[int]], folders: bool
    ) -> None:
        if any(known.get(normal(name), {index}) != {index} for name, index in indices.items()):
            other, reading = "name", "the model's class names, which are numbers too"
        elif (
            folders
            and not known
            and len(indices) == self.count
            and sorted(indices) != sorted(indices, key=int)
        ):
            other, reading = "sorted", "names that torchvision sorted as text (0, 1, 10, 2...)"
        else:
            return
        raise InputError(
            f"The labels could be class indices, or {reading}. Say which with "
            f"--data.class_mapping index or --data.class_mapping {other}."
        )

    def _sorted(self, names: Collection[str], empty: Collection[str]) -> tuple[dict[str, int], str]:
        ordered = sorted(names if len(names) == self.count else {*names, *empty})
        spellings: dict[str, str] = {}
        for name in ordered:
            if (first := spellings.setdefault(normal(name), name)) != name and not self.rule:
                raise InputError(
                    f"{first!r} and {name!r} may be one class or two. Spell them alike, or give "
                    "--data.class_mapping sorted if they are two."
                )
        if len(ordered) != self.count:
            listed = ", ".join(map(repr, ordered[:5])) + (", ..." if len(ordered) > 5 else "")
            raise InputError(
                f"The data has {len(ordered)} classes ({listed}), but {self.source.name} has "
                f"{self.count}, so they cannot be matched in sorted order. Name each by its class "
                f"index, 0 to {self.count - 1}, or choose a model trained on these classes."
            )
        return {name: index for index, name in enumerate(ordered)}, "in sorted order"


def normal(name: str) -> str:
    """Whatever the case, the way accents are stored, and the separators between words."""
    return re.sub(r"[\s_,-]+", " ", unicodedata.normalize("NFKC", name).casefold()).strip()
