"""From the names of class folders, or a manifest's labels, to the model's class indices."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from lttta.core.source import Source
from lttta.data.imagenet import imagenet_wnids
from lttta.data.sorting import natural_key
from lttta.errors import InputError, suggest

ClassMapping = Literal["name", "index", "sorted", "caseless", "natural", "listed"]
# The usual orders of a model's classes: in words, and as a key to sort by.
ORDERS: dict[str, tuple[str, Callable[[str], Any]]] = {
    "sorted": ("sorted as text, as by torchvision (Z before a, 10 before 2)", str),
    "caseless": ("sorted as text, whatever their case (a before Z)", str.casefold),
    "natural": ("in natural order (2 before 10, a before Z)", natural_key),
    "listed": ("in the order in which the manifest first lists them", lambda name: 0),
}


class Reading(NamedTuple):
    """Another way to number the labels: each one's class then, and what to tell the user."""

    classes: dict[int, int]
    message: str


@dataclass
class Match:
    """Each name's class, the rule in words, and the other readings that would be usual."""

    index: dict[str, int]
    rule: str
    readings: Sequence[Reading] = ()


@dataclass
class Classes:
    """A model's `count` classes. With no `rule`, the one rule that fits is taken."""

    source: Source
    count: int
    rule: ClassMapping | None = None

    def match(
        self, names: Collection[str], empty: Collection[str] = (), folders: bool = True
    ) -> Match:
        """Give each name its class.

        Args:
            names: The labels that have images.
            empty: Empty class folders, which keep their place in a sorted order.
            folders: Whether the names are those of folders, which torchvision would sort as text.
        """
        known = self._known(names)
        if self.rule in ORDERS:
            return self._in_order(names, empty, folders)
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
            return Match(indices, "by index", _renumberings(indices))
        if known or self.rule == "name":
            # Numbers are names or indices throughout, never some of each.
            if self.rule or any(normal(name) in known for name in indices):
                indices = {}
            found = {n: indices[n] if n in indices else self._by_name(n, known) for n in names}
            return Match(found, "by name")
        if all(name.isdecimal() for name in names) and sorted(names) != sorted(names, key=int):
            raise InputError(
                f"The labels are numbers, but not {self.source.name}'s class indices, 0 to "
                f"{self.count - 1}. Renumber them, or give --data.class_mapping sorted if the "
                "model was trained on them sorted as text (1, 10, 2...), or natural (1, 2, 10...)."
            )
        return self._in_order(names, empty, folders)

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

    def _in_order(self, names: Collection[str], empty: Collection[str], folders: bool) -> Match:
        given = [*names] if len(names) == self.count else [*dict.fromkeys([*names, *empty])]
        given = sorted(given) if folders else given
        orders = {rule: sorted(given, key=key) for rule, (_, key) in ORDERS.items()}
        rule = self.rule or "sorted"
        ordered = orders[rule]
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
        index = {name: place for place, name in enumerate(ordered)}
        readings = [
            Reading(
                {index[name]: place for place, name in enumerate(order)},
                f"The labels were matched to the model's classes in {rule} order, but it seems to "
                f"have them {ORDERS[other][0]}. Give --data.class_mapping {other}.",
            )
            for other, order in orders.items()
            if order != ordered
        ]
        return Match(index, f"in {rule} order", readings)


def _renumberings(indices: dict[str, int]) -> list[Reading]:
    return [
        Reading({index: index + step for index in indices.values()}, message)
        for step, message in (
            (-1, "The labels seem to count from 1, not from 0. Subtract 1 from every label."),
            (1, "The labels seem to lie 1 below the model's classes. Add 1 to every label."),
        )
    ]


def normal(name: str) -> str:
    """Whatever the case, the way accents are stored, and the separators between words."""
    return re.sub(r"[\s_,-]+", " ", unicodedata.normalize("NFKC", name).casefold()).strip()
