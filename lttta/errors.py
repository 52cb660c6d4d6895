"""The error for bad input, which the command line prints without a traceback, and its wording."""

import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from difflib import get_close_matches
from importlib.util import find_spec
from typing import Any

# The flags that are arguments of `lttta.adapt`. It takes any other among its `overrides`.
ARGUMENTS = (
    *("method", "mean", "std", "input_size", "output", "task"),
    *("fitted", "reference", "check", "compile", "batch_size"),
)
_in_python = ContextVar("in_python", default=False)


class InputError(ValueError):
    """Something the user can put right. The message names the cause and the next step."""


@contextmanager
def python_wording() -> Iterator[None]:
    """Within this, messages name the arguments of `lttta.adapt`, not the command's flags."""
    token = _in_python.set(True)
    try:
        yield
    finally:
        _in_python.reset(token)


def worded(command_line: str, python: str) -> str:
    """The one of two wordings that suits the caller."""
    return python if _in_python.get() else command_line


def option(flag: str, value: Any = ...) -> str:
    """A setting such as "model.optimizer.lr", with any value, as the caller would type it."""
    name = flag.removeprefix("model.").removeprefix("data.")
    if value is ...:
        return worded(f"--{flag}", f"`{name}`" if name in ARGUMENTS else f"overrides[{name!r}]")
    typed = {"None": "null", "False": "false"}.get(str(value), str(value).replace(" ", ""))
    return worded(
        f'--{flag} "{typed}"' if isinstance(value, list) else f"--{flag} {typed}",
        f"{name}={value!r}" if name in ARGUMENTS else f"overrides={ {name: value} }",
    )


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
        raise InputError(f"{option(f'model.{setting}')} must be {wanted}, not {value}.")


def require_extra(extra: str, purpose: str, *modules: str) -> None:
    """Refuse what needs packages that are not installed."""
    if missing := [name for name in modules if not sys.modules.get(name) and not find_spec(name)]:
        raise InputError(
            f"{purpose} needs {missing[0]}, which is not installed. Install it with: "
            f'pip install "lttta[{extra}]"'
        )


def without_noise(parser_error: Exception) -> str:
    """A parser's message, less its account of why an optional value is not null."""
    noise = ("Union subtypes", "Subtypes:", "Errors:", "NoneType", "Given value", "Problem with")
    lines = (line.strip().removeprefix("- ") for line in str(parser_error).splitlines())
    kept = " ".join(line for line in lines if not any(words in line for words in noise))
    kept = re.sub(r"Type typing\.Callable.*callable class: | Got value: Namespace.*", "", kept)
    return worded(kept, re.sub(r"(--|(?<=['\"]))model\.", "", kept))
