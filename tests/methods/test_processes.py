"""Several processes adapt one model, and give one process's result."""

import json
import os
import signal
import subprocess
import sys

import pytest
import torch
from lightning.pytorch import Callback

from lttta.cli import main
from lttta.methods import building, presets
from tests.conftest import MODELS, read_results
from tests.every_preset import operators_of_a_tent_step, run_all
from tests.methods.test_conformance import overrides

ROOT = MODELS.parent.parent
ENVIRONMENT = {**os.environ, "OMP_NUM_THREADS": "1", "PYTHONPATH": str(ROOT)}


@pytest.fixture(scope="module")
def arguments(cifar, fitted):
    methods = {}
    for name in presets.names():
        changes = overrides(name) | ({"fitted": str(fitted(name))} if fitted(name) else {})
        methods[name] = building.override(presets.load(name, ["cifar10c"])["model"], changes)
    return [f"{MODELS}:tiny", str(cifar), methods]


@pytest.fixture(scope="module")
def alone(arguments):
    return run_all(*arguments, 1)


@pytest.mark.parametrize("count", [2, 3])
def test_every_preset_under_torchrun(count, arguments, alone, tmp_path):
    (tmp_path / "arguments.json").write_text(json.dumps([*arguments, count]))
    torchrun = ["torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    script = [f"--nproc-per-node={count}", "-m", "tests.every_preset", str(tmp_path)]
    subprocess.run([sys.executable, "-m", *torchrun, *script], check=True, env=ENVIRONMENT)
    saved = [torch.load(tmp_path / f"rank{rank}.pt") for rank in range(count)]
    (first, *others), (operators, *_) = zip(*saved, strict=True)
    # One for each norm each way, but back from the first; one for the logits; one for the gradient.
    assert operators["allreduce_"] == 2 * 20 + 1
    assert sum(operators.values()) <= 3 * sum(operators_of_a_tent_step(None).values())
    assert all(len(logits) == 11 for logits, _ in first.values())
    torch.testing.assert_close(first, alone, rtol=0, atol=1e-6)
    for other in others:
        torch.testing.assert_close(other, first, rtol=0, atol=0)


class SignalTheSecondProcess(Callback):
    def on_test_batch_start(self, trainer, module, batch, *_):
        if trainer.global_rank == 1 and batch.index == 4:
            os.kill(os.getpid(), int(os.environ["SIGNAL"]))


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_losing_a_process_ends_the_run_incomplete(number, stream, run, tmp_path):
    chosen = "--method=tent", "--data.domains=[fog,snow,frost]"
    command = [sys.executable, "-m", "lttta", "test", *stream, *chosen, "--trainer.devices=2"]
    command.append(f"--trainer.callbacks={__name__}.SignalTheSecondProcess")
    environment = {**ENVIRONMENT, "SIGNAL": str(int(number))}
    ended = subprocess.run(command, cwd=tmp_path, env=environment, timeout=300)
    (folder,) = (tmp_path / "runs").iterdir()
    results = read_results(folder)
    assert ended.returncode != 0 and not results["complete"] and len(results["domains"]) in (1, 2)
    # One process can carry on what two began.
    assert main(["test", f"--resume={folder}", "--trainer.devices=1"]) == 0
    assert read_results(folder)["mean"] == pytest.approx(run(*chosen)["mean"], rel=1e-3)
