"""The `lttta` command. Each subcommand is imported only when it is asked for."""

import re
import sys
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

from lttta.cli import failures, usage
from lttta.cli.processes import ending_together
from lttta.core.version import __version__
from lttta.errors import InputError, suggest

# Each has a `main(arguments)`. The other commands share one LightningCLI.
MODULES = {
    "export": "lttta.export",
    "sweep": "lttta.sweep",
    "report": "lttta.report",
    "download": "lttta.download",
    "methods": "lttta.cli.methods",
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit code."""
    command, *arguments = list(sys.argv[1:] if argv is None else argv) or ["--help"]
    # So that a class_path may name a file in the working folder, as under `python -m`.
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    with ending_together(), failures.quiet_writers():
        try:
            return _dispatch(command, [_with_home(argument) for argument in arguments])
        except SystemExit as stop:
            return stop.code if isinstance(stop.code, int) else int(stop.code is not None)
        except KeyboardInterrupt:
            return 130
        except Exception as error:
            if (message := failures.explain(error)) is None:
                raise
            return failures.report(message)


def _dispatch(command: str, arguments: list[str]) -> int:
    if command in ("-h", "--help", "--version"):
        print(__version__ if command == "--version" else usage.overview())
        return 0
    if command not in usage.COMMANDS:
        raise InputError(f"There is no command {command!r}. {suggest(command, usage.COMMANDS)}")
    if command in MODULES:
        return import_module(MODULES[command]).main(arguments)
    if {"-h", "--help"} & set(arguments):
        print(usage.of_command(command))
        return 0
    arguments = ["--help" if each == usage.EVERYTHING else each for each in arguments]
    return import_module("lttta.cli.commands").run(command, arguments)


def _with_home(argument: str) -> str:
    """A shell leaves the ~ of --output=~/x alone."""
    return re.sub(r"^(--[\w.]+=)?~(?=/)", lambda found: f"{found[1] or ''}{Path.home()}", argument)
