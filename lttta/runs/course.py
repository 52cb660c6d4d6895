"""A run from start to end: claim its folder, carry on what is there, stream, and sum up."""

import shlex
import sys
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any

from lightning.pytorch import Trainer

from lttta.data import StreamData
from lttta.errors import InputError, printable
from lttta.files import claimed
from lttta.methods.presets import Settings
from lttta.module import Adaptation
from lttta.runs import printing, protocol, results, resuming, state
from lttta.runs.record import RunRecord
from lttta.runs.stored import StoredRun, require_unused


def run_stream(
    trainer: Trainer,
    module: Adaptation,
    data: StreamData,
    config: Settings,
    preset: Settings | None,
    folder: Path,
    resume: bool,
) -> None:
    """Only the first process writes. The others start later, and find the folder in use."""
    first = trainer.is_global_zero
    with claimed(folder) if first else nullcontext():
        if first and not resume:
            require_unused(folder)
        stored = StoredRun(folder) if resume else None
        saved = stored.state if stored else None
        initial = state.read(Path(config["state"])) if config["state"] and not saved else None
        data.open(module.source, module.seed, module.labelled)
        if earlier := saved or initial:
            module.method, measured = state.brought(
                earlier, module.method, module.source.weights_hash
            )
            # A run goes on with the reference that it measured, even if the folder is gone.
            module.reference = measured if saved else module.reference or measured
        described = protocol.describe(module, data, config, preset, initial)
        if stored is not None:
            described = resuming.continued(stored, described, module, data)
            if stored.saved_results is not None and stored.saved_results["complete"]:
                if first:
                    results.write(stored.saved_results, folder)
                    printing.show(stored.saved_results, folder)
                return
        if first:
            title = printable(f"{config['method']} on {described['source']}")
            print(f"{title}\n{data.describe()}", flush=True)
            if note := module.source.weights_note:  # Before the check, which it may explain.
                print(f"Note: {printable(note)}", flush=True)
        _stream(trainer, module, RunRecord(folder, module, data, config, described, saved, initial))


def _stream(trainer: Trainer, module: Adaptation, record: RunRecord) -> None:
    module.recorders = record.callbacks
    try:
        # `predict` streams through the same loop, whose hooks the recorders implement.
        trainer.test(module, datamodule=record.data, verbose=False)
    finally:
        with suppress(OSError):  # A full disk is already being reported.
            record.close()
        if record.results is not None:
            _conclude(record.results, record.folder)
    if record.results is None and trainer.is_global_zero:  # Forked processes did the work.
        if (outcome := results.read(record.folder)) is None:
            raise InputError("No batch was run. Raise --trainer.limit_test_batches.")
        _conclude(outcome, record.folder)


def _conclude(outcome: dict[str, Any], folder: Path) -> None:
    printing.show(outcome, folder)
    if not outcome["complete"]:
        carry_on = f"lttta {outcome['protocol']['command']} --resume {shlex.quote(str(folder))}"
        words = "has stopped" if outcome["protocol"]["data"].get("follow") else "is incomplete"
        print(f"The run {words}. Carry on with: {carry_on}", file=sys.stderr)
