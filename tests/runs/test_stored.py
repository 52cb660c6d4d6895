"""What earlier releases stored still opens. Each folder was written by the release it names."""

import shutil
from pathlib import Path

import pytest
import torch

import lttta
from lttta.cli import main
from lttta.data import digits
from lttta.errors import InputError
from lttta.runs import state
from tests.conftest import read_results
from tests.models import reference

STORED = Path(__file__).parents[1] / "stored" / "0.1.0"
IMAGES = digits.stream_set("blur", 5)[0][:64]


@pytest.mark.parametrize("method", ["auto", "feather_tent"])
def test_a_stopped_run_resumes_exports_and_reports(method, tmp_path):
    run = shutil.copytree(STORED / method, tmp_path / "run")
    before = read_results(run)
    assert main(["export", str(run), f"--output={tmp_path / 'export'}"]) == 0
    assert main(["test", f"--resume={run}"]) == 0
    after = read_results(run)
    assert after["complete"] and after["images"] == 32
    assert after["domains"][0] == before["domains"][0]
    assert after["parameters"] == before["parameters"]
    assert main(["report", str(run)]) == 0


def test_a_new_run_of_the_default_starts_from_an_old_one(tmp_path):
    old = STORED / "auto"
    flags = [f"--config={old / 'config.yaml'}", "--method=auto", f"--state={old}"]
    assert main(["test", *flags, f"--output={tmp_path}"]) == 0
    assert read_results(tmp_path)["parameters"]["added"]
    assert state.read(tmp_path)["learner"]["steps"] == 3 + 4


@pytest.mark.parametrize("file", ["auto/state.pt", "auto_learning.pt"])
def test_the_default_takes_all_of_an_old_state(file):
    stored, learning = state.read(STORED / file), file == "auto_learning.pt"
    model = reference().float() if learning else reference()
    adapted = lttta.adapt(model, benchmark="imagenetc" if learning else None, precision="32-true")
    adapted.load_state_dict(stored)
    old, new = stored["learner"], adapted.state_dict()["learner"]
    assert all(torch.equal(new["student"][name], value) for name, value in old["student"].items())
    before, after = old["memory"]["objective"], new["memory"]["objective"]
    assert torch.equal(after["album.moments"][0], before["album.moments"][0])
    assert torch.equal(after["judge.doubts"], before["doubts"])
    assert torch.equal(after["runs.classes"], before["runs.classes"])
    assert len(after["learning._extra_state"]["waiting"]) == 4 * learning
    if learning:
        momentum = adapted._learner.weights.split(new["optimizer"][0]["momentum_buffer"])
        kept = torch.cat([momentum[name] for name in old["student"]])
        assert kept.any() and torch.equal(kept, old["optimizer"][0]["momentum_buffer"])
    assert adapted(IMAGES).isfinite().all()


@pytest.mark.parametrize(("stored", "method"), [("auto", "roid"), ("feather_tent", "auto")])
def test_an_old_state_of_another_method_is_refused(stored, method):
    with pytest.raises(InputError, match="does not fit"):
        lttta.adapt(reference(), method).load_state_dict(state.read(STORED / stored))
