"""The `lttta` command. Each subcommand is imported only when it is asked for."""

import errno
import os
import re
import sys
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

from lttta import __version__
from lttta.errors import InputError, suggest

COMMANDS = {
    "test": ("lttta.cli.stream", "Adapt over a labelled stream, and score the predictions"),
    "predict": ("lttta.cli.stream", "Adapt over a folder of images, and write predictions.csv"),
    "fit": ("lttta.cli.stream", "Make a posterior, Fisher or warm-up from source images"),
    "export": ("lttta.export", "Write a run's adapted model, for serving without lttta"),
    "sweep": ("lttta.sweep", "Run many methods, orders and seeds, and report them"),
    "report": ("lttta.report", "Turn runs into the papers' table"),
    "download": ("lttta.download", "Fetch a benchmark from its official record"),
    "methods": ("lttta.cli.methods", "List the presets"),
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit code."""
    command, *arguments = list(sys.argv[1:] if argv is None else argv) or ["--help"]
    try:
        return _dispatch(command, [_with_home(argument) for argument in arguments])
    except SystemExit as stop:
        return stop.code if isinstance(stop.code, int) else int(stop.code is not None)
    except KeyboardInterrupt:
        return 130
    except InputError as error:
        return _fail(str(error))
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        remedy = "Free some space" if full else "Check the path and its permissions"
        return _fail(f"{error}. {remedy}, then run again; `--resume DIR` carries a run on.")


def _dispatch(command: str, arguments: list[str]) -> int:
    if command in ("-h", "--help"):
        rows = "\n".join(f"  {name:<10}{summary}" for name, (_, summary) in COMMANDS.items())
        print(f"usage: lttta COMMAND [--help]\n\n{rows}\n")
        print("Start with: lttta test --config configs/quickstart.yaml")
        return 0
    if command == "--version":
        print(__version__)
        return 0
    if command not in COMMANDS:
        raise InputError(f"There is no command {command!r}. {suggest(command, COMMANDS)}")
    module = import_module(COMMANDS[command][0])
    return getattr(module, command if module.__name__ == "lttta.cli.stream" else "main")(arguments)


def _with_home(argument: str) -> str:
    """A shell leaves the ~ of --output=~/x alone."""
    return re.sub(r"^(--[\w.]+=)?~(?=/)", lambda found: f"{found[1] or ''}{Path.home()}", argument)


def _fail(message: str) -> int:
    # Every process meets the same bad input, and one is enough to say so.
    if os.environ.get("LOCAL_RANK", "0") == "0":
        print(f"error: {message}", file=sys.stderr)
    return 2
