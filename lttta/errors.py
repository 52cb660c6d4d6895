"""The error for bad input, which the command line prints without a traceback."""

import re
from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """Something the user can put right. The message names the cause and the next step."""


def suggest(name: str, choices: Iterable[str]) -> str:
    """The next step after a misspelt name: the nearest choice, and the choices if they are few."""
    choices = list(choices)
    nearest = get_close_matches(name, choices, n=1)
    guess = f"Did you mean {nearest[0]!r}? " if nearest else ""
    listed = ", ".join(choices[:30]) + (", ..." if len(choices) > 30 else "")
    return f"{guess}Choose from: {listed}."


def printable(text: object) -> str:
    """Line breaks would split a table's row, and escape codes would drive the terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(text))


def require(setting: str, value: float, low: float, high: float = float("inf")) -> None:
    """Refuse a value of `--model.<setting>` outside an inclusive range."""
    if not low <= value <= high:
        wanted = f"at least {low:g}" if high == float("inf") else f"from {low:g} to {high:g}"
        raise InputError(f"--model.{setting} must be {wanted}, not {value}.")


def without_noise(parser_error: Exception) -> str:
    """A parser's message, less its account of why an optional value is not null."""
    noise = ("Union subtypes", "Subtypes:", "Errors:", "NoneType", "Given value", "Problem with")
    lines = (line.strip(" -") for line in str(parser_error).splitlines())
    kept = " ".join(line for line in lines if not any(words in line for words in noise))
    return re.sub(r"Type typing\.Callable.*callable class: | Got value: Namespace.*", "", kept)
