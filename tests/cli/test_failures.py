"""What goes wrong around a run ends in one message, and the run can be resumed."""

import errno
import multiprocessing
import os
import signal
import subprocess
import sys
import time

import pytest
import torch
from lightning.pytorch import Callback
from tensorboard.summary.writer.record_writer import RecordWriter

from lttta.cli import main
from lttta.core.learner import Learner
from lttta.data.loader import Batches
from tests.conftest import read_results
from tests.methods.test_processes import ENVIRONMENT


def too_much():
    torch.empty(2**60, dtype=torch.uint8)


def kill_the_loaders():
    for child in multiprocessing.active_children():
        child.kill()
    time.sleep(10)


@pytest.fixture
def fails_and_resumes(stream, run, tmp_path, monkeypatch, capfd):
    def check(words, *flags):
        assert main(["test", *stream, "--method=tent", *flags, f"--output={tmp_path / 'a'}"]) == 2
        monkeypatch.undo()
        printed = capfd.readouterr().err
        assert words in printed and "--resume" in printed
        assert printed.count("error: ") == 1 and "Traceback" not in printed
        assert main(["test", f"--resume={tmp_path / 'a'}"]) == 0
        assert read_results(tmp_path / "a")["mean"] == run("--method=tent")["mean"]

    return check


def at_batch(number, action, monkeypatch):
    step = Learner.step

    def failing(learner, *arguments):
        if learner.steps == number:
            action()
        return step(learner, *arguments)

    monkeypatch.setattr(Learner, "step", failing)


@pytest.mark.parametrize("action", [too_much, lambda: bytearray(2**60)])
@pytest.mark.parametrize("batch", [0, 4])
def test_too_little_memory(action, batch, fails_and_resumes, monkeypatch):
    at_batch(batch, action, monkeypatch)
    fails_and_resumes("too little memory")


def test_too_little_memory_is_not_taken_for_bad_input(stream, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(torch.nn.Linear, "forward", lambda *_: too_much())
    assert main(["test", *stream, f"--output={tmp_path}"]) == 2
    assert "too little memory" in capsys.readouterr().err


def test_a_run_that_did_nothing_resumes_with_a_smaller_batch(stream, tmp_path, monkeypatch):
    at_batch(0, too_much, monkeypatch)
    assert main(["test", *stream, "--method=source", f"--output={tmp_path}"]) == 2
    monkeypatch.undo()
    assert main(["test", f"--resume={tmp_path}", "--data.batch_size=2"]) == 0
    assert read_results(tmp_path)["protocol"]["data"]["batch_size"] == 2


@pytest.mark.filterwarnings("error::pytest.PytestUnhandledThreadExceptionWarning")
def test_a_full_disk_under_tensorboard(fails_and_resumes, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    at_batch(4, lambda: monkeypatch.setattr(RecordWriter, "write", full), monkeypatch)
    fails_and_resumes("Free some space")


def test_a_killed_loader(fails_and_resumes, monkeypatch):
    at_batch(3, kill_the_loaders, monkeypatch)
    fails_and_resumes("reads images was killed", "--data.workers=1")


class FailInOneProcess(Callback):
    def on_test_batch_start(self, trainer, module, batch, *_):
        if batch.index == 4 and os.environ["FAILURE"] == "memory" and trainer.global_rank == 1:
            too_much()
        if batch.index == 4 and os.environ["FAILURE"] == "kill":
            if trainer.global_rank == 0:
                os.kill(os.getpid(), signal.SIGKILL)
            time.sleep(600)  # As in an exchange between GPUs, which nothing breaks off.


@pytest.mark.parametrize("failure", ["memory", "kill"])
def test_no_process_is_left_waiting_or_fails_unheard(failure, stream, tmp_path):
    command = [sys.executable, "-m", "lttta", "test", *stream, "--method=tent"]
    command += ["--trainer.devices=2", f"--trainer.callbacks={__name__}.FailInOneProcess"]
    # The pipes stay open for as long as any of the processes lives.
    options = {"env": {**ENVIRONMENT, "FAILURE": failure}, "capture_output": True, "text": True}
    ended = subprocess.run(command, cwd=tmp_path, timeout=300, **options)
    assert ended.returncode != 0 and "Traceback" not in ended.stderr
    assert ("In process 1: There is too little memory" in ended.stderr) == (failure == "memory")


def test_a_loader_that_died_with_a_batch_in_its_hands(fails_and_resumes, monkeypatch):
    def refuse(*_):
        raise ConnectionRefusedError(errno.ECONNREFUSED, "Connection refused")

    at_batch(3, lambda: monkeypatch.setattr(Batches, "__getitem__", refuse), monkeypatch)
    fails_and_resumes("reads images was killed")
