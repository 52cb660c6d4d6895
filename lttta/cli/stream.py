"""`lttta test`, `lttta predict` and `lttta fit`."""

import re
import secrets
import shlex
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch.utilities import rank_zero_only

from lttta import fitting
from lttta.cli.parser import CommandLine
from lttta.data import StreamData
from lttta.errors import InputError
from lttta.runs import protocol, results, state, summary
from lttta.runs.record import RunRecord


def test(arguments: list[str]) -> int:
    return _stream(CommandLine("test", arguments))


def predict(arguments: list[str]) -> int:
    return _stream(CommandLine("predict", arguments))


def fit(arguments: list[str]) -> int:
    cli = CommandLine("fit", arguments)
    stream = cli.config.data
    # The rest of a config's data section describes the test stream, not the source images.
    kept = ("root", "batch_size", "workers", "layout", "class_mapping", "resize", "corruptions")
    data = StreamData(**{name: stream[name] for name in kept})
    settings, device = cli.config_init.fit, cli.trainer.strategy.root_device
    fitting.fit(
        cli.model, data, settings, cli.config.output or _new_folder(cli), device, cli.model.seed
    )
    return 0


def _stream(cli: CommandLine) -> int:
    module, data, resume = cli.model, cli.datamodule, cli.composition.resume
    folder = _folder(cli)
    saved = state.read(resume) if resume and (resume / state.FILE).exists() else None
    module.labelled = cli.command == "test"
    data.open(module.source, module.seed, module.labelled)
    config = cli.saved_config()
    initial = state.read(cli.config.state) if cli.config.state and not saved else None
    described = protocol.describe(cli, config, initial)
    if earlier := saved["results"] if saved else resume and results.read(resume):
        protocol.check_unchanged(earlier["protocol"], described, folder)
        described["initial_state"] = earlier["protocol"]["initial_state"]
        if earlier["complete"]:
            _already_finished(earlier, folder)
            return 0
        if earlier["images"] and not saved:
            raise InputError(
                f"{folder} has lost its {state.FILE}. Restore it, or start a new run with --config "
                "and that run's config.yaml."
            )
    record = RunRecord(folder, module, data, config, described, saved, initial)
    module.recorders = record.callbacks
    if cli.trainer.is_global_zero:
        print(f"{config['method']} on {described['source']}\n{data.describe()}", flush=True)
    try:
        # `predict` streams through the same loop, whose hooks the callbacks implement.
        cli.trainer.test(module, datamodule=data, verbose=False)
    except torch.OutOfMemoryError as error:
        raise InputError("The device ran out of memory. Lower --data.batch_size.") from error
    finally:
        with suppress(OSError):  # A full disk is already being reported.
            record.close()
        if record.results is not None:
            _conclude(cli.command, record.results, folder)
    if record.results is None and cli.trainer.is_global_zero:  # Forked processes did the work.
        if (outcome := results.read(folder)) is None:
            raise InputError("No batch was run. Raise --trainer.limit_test_batches.")
        _conclude(cli.command, outcome, folder)
    return 0


def _conclude(command: str, outcome: dict[str, Any], folder: Path) -> None:
    summary.show(outcome, folder)
    if not outcome["complete"]:
        carry_on = f"lttta {command} --resume {shlex.quote(str(folder))}"
        print(f"The run is incomplete. Carry on with: {carry_on}", file=sys.stderr)


@rank_zero_only
def _already_finished(outcome: dict[str, Any], folder: Path) -> None:
    results.write(outcome, folder)
    summary.show(outcome, folder)


def _folder(cli: CommandLine) -> Path:
    resume, output = cli.composition.resume, cli.config.output
    if resume is not None:
        if output is not None and output.resolve() != resume.resolve():
            raise InputError(
                "A resumed run stays in its folder. Leave out --output, or use --state."
            )
        return resume
    folder = output or _new_folder(cli)
    # The other processes start later, and find the folder that the first has made.
    if cli.trainer.is_global_zero:
        names = ("config.yaml", results.FILE, state.FILE, "predictions.csv", "skipped.csv")
        if folder.is_file() or any((folder / name).exists() for name in names):
            raise InputError(
                f"{folder} already holds a run, or files that one would overwrite. Choose another "
                "--output, or carry a stopped run on with --resume."
            )
    return folder


def _new_folder(cli: CommandLine) -> Path:
    label = re.sub(
        r"[^\w-]+", "_", f"{cli.config.data.benchmark or cli.command}-{cli.config.method}"
    )
    # The suffix keeps apart runs that start in the same second.
    runs = Path(cli.config.trainer.default_root_dir or "runs")
    return runs / f"{time.strftime('%Y%m%d-%H%M%S')}-{label}-{secrets.token_hex(2)}"
