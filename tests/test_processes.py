"""Several processes adapt one model, and give one process's result."""

import json
import os
import signal
import subprocess
import sys

import pytest
import torch
from lightning.pytorch import Callback

from lttta import presets
from tests.conftest import MODELS, read_results
from tests.every_preset import run_all
from tests.test_conformance import flags

ROOT = MODELS.parent.parent
ENVIRONMENT = {**os.environ, "OMP_NUM_THREADS": "1", "PYTHONPATH": str(ROOT)}


@pytest.fixture(scope="module")
def runs(stream, fitted):
    # Batches of 5, 5 and 1 make uneven shards, and a batch with fewer images than processes.
    uneven = ["--data.samples_per_domain=11", "--data.batch_size=5", "--trainer.precision=64-true"]
    return {method: [*stream, *uneven, *flags(method, fitted)] for method in presets.names()}


@pytest.fixture(scope="module")
def alone(runs, tmp_path_factory):
    return run_all(runs, tmp_path_factory.mktemp("alone"))


@pytest.mark.parametrize("count", [2, 3])
def test_every_preset_under_torchrun(count, runs, alone, tmp_path):
    several = {name: [*each, f"--trainer.devices={count}"] for name, each in runs.items()}
    (tmp_path / "runs.json").write_text(json.dumps(several))
    torchrun = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
    ]
    command = [*torchrun, f"--nproc-per-node={count}", "-m", "tests.every_preset", str(tmp_path)]
    subprocess.run(command, check=True, env=ENVIRONMENT, timeout=900)
    first, *others = (torch.load(tmp_path / f"rank{rank}.pt") for rank in range(count))
    torch.testing.assert_close(first, alone, rtol=0, atol=1e-6)
    for other in others:
        torch.testing.assert_close(other, first, rtol=0, atol=0)
    results = read_results(tmp_path / "feather")
    assert results["cost"]["processes"] == count and results["images"] == 22


class SignalTheSecondProcess(Callback):
    def on_test_batch_start(self, trainer, module, batch, *_):
        if trainer.global_rank == 1 and batch.index == 4:
            os.kill(os.getpid(), int(os.environ["SIGNAL"]))


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_losing_a_process_ends_the_run_incomplete(number, stream, tmp_path):
    command = [
        sys.executable,
        "-m",
        "lttta",
        "test",
        *stream,
        "--method=tent",
        "--trainer.devices=2",
    ]
    command.append(f"--trainer.callbacks={__name__}.SignalTheSecondProcess")
    environment = {**ENVIRONMENT, "SIGNAL": str(int(number))}
    ended = subprocess.run(command, cwd=tmp_path, env=environment, timeout=300)
    (folder,) = (tmp_path / "runs").iterdir()
    results = read_results(folder)
    assert ended.returncode != 0 and not results["complete"] and len(results["domains"]) == 1
