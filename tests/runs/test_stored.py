"""What earlier releases stored still opens. Each folder was written by the release it names."""

import shutil
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest
import timm
import torch
import yaml

import lttta
from lttta.cli import main
from lttta.data import digits
from lttta.errors import InputError
from lttta.methods import building, presets
from lttta.runs import results, state
from lttta.runs.migrations.configs import with_current_parts
from tests.auto.streams import EAGER, blocks, noise
from tests.conftest import MODELS, read_results
from tests.models import reference

STORED = Path(__file__).parents[1] / "stored" / "0.1.0"
LATER = STORED.with_name("0.2.0")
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
    old = STORED.with_name("0.3.0") / "auto"
    flags = [f"--config={old / 'config.yaml'}", "--method=auto", f"--state={old}"]
    assert main(["test", *flags, f"--output={tmp_path}"]) == 0
    assert read_results(tmp_path)["parameters"]["added"]
    assert state.read(tmp_path)["learner"]["steps"] == 3 + 4
    torch.testing.assert_close(state.read(tmp_path)["learned"], learned_in(old / "state.pt"))


def learned_in(file):
    return torch.load(file, weights_only=True)["learner"]["student"]


@pytest.mark.parametrize("method", ["auto", "auto_fast"])
@pytest.mark.parametrize(
    "file", ["0.1.0/auto_learning.pt", "0.2.0/auto/state.pt", "0.3.0/auto/state.pt"]
)
def test_what_an_old_auto_learned_is_loaded_and_used(file, method):
    file, model = STORED.parent / file, reference().float() if "0.1.0" in file else reference()
    adapted, fresh = (lttta.adapt(model, method, precision="32-true") for _ in range(2))
    adapted(IMAGES)
    adapted.load_state_dict(torch.load(file, weights_only=True))
    adapted.load_state_dict(adapted.state_dict())
    learner, learned = adapted._lazy.learner, learned_in(file)
    ours = dict(learner.network.model.named_parameters())
    assert learned and all(torch.equal(ours[name], value) for name, value in learned.items())
    torch.testing.assert_close(learner.frozen.model.state_dict(), model.float().state_dict())
    assert not torch.equal(adapted(IMAGES[:4]), fresh(IMAGES[:4]))


def test_lora_that_was_learned_is_loaded():
    model = timm.create_model("vit_tiny_patch16_224", img_size=16, depth=1, num_classes=10).eval()
    learning = lttta.adapt(model, "feather_tent", check=False, overrides={"optimizer.lr": 0.1})
    learning(IMAGES)
    adapted = lttta.adapt(model, check=False)
    adapted(IMAGES)
    adapted.load_state_dict(as_old_auto(learning.state_dict()))
    logits = (each._lazy.learner.network(IMAGES / 255) for each in (adapted, learning))
    torch.testing.assert_close(*logits)


def as_old_auto(saved):
    saved["identity"]["method parts"][1:3] = "Lookalikes", "Refereed"
    return saved | {"format": 2}


@pytest.mark.parametrize("release", ["0.2.0", "0.3.0"])
def test_an_old_auto_goes_on_under_todays_and_exports_what_it_learned(
    release, tmp_path, monkeypatch
):
    run = shutil.copytree(STORED.with_name(release) / "auto", tmp_path / "run")
    before, learned = read_results(run), learned_in(run / "state.pt")
    monkeypatch.setattr("lttta.export.comparison.best", lambda rows: 0)
    for name, command in (("before", "report"), ("after", "test")):
        assert main([command, f"--resume={run}" if command == "test" else str(run)]) == 0
        assert main(["export", str(run), f"--output={tmp_path / name}"]) == 0
        exported = torch.load(tmp_path / name / "weights.pt", weights_only=True)
        assert all(torch.equal(exported[key], value) for key, value in learned.items())
    after = read_results(run)
    assert after["complete"] and after["domains"][0] == before["domains"][0]
    assert after["protocol"]["published_settings"] and "of 32 images" in after["status"]


def test_the_old_statistics_under_another_objective_become_the_batchs():
    parts = with_current_parts({"statistics": "Lookalikes", "objective": "Entropy"})
    assert type(building.build(parts).statistics).__name__ == "BatchStatistics"


@pytest.mark.parametrize(("stored", "method"), [("auto", "roid"), ("feather_tent", "auto")])
def test_an_old_state_of_another_method_is_refused(stored, method):
    with pytest.raises(InputError, match="does not fit"):
        lttta.adapt(reference(), method).load_state_dict(state.read(STORED / stored))


@pytest.fixture
def stored(tmp_path, monkeypatch):
    """A copy of 0.2.0's runs, where their configs' relative paths lead to it."""
    shutil.copytree(LATER, tmp_path / "tests/stored/0.2.0")
    for name in ("models.py", "trajectories.npz"):
        shutil.copy(MODELS.with_name(name), tmp_path / "tests")
    monkeypatch.chdir(tmp_path)
    return Path("tests/stored/0.2.0")


@pytest.mark.parametrize("method", ["feather", "eata"])
def test_a_run_of_0_2_0_ends_with_that_releases_numbers(method, stored):
    run = stored / method
    assert main(["export", str(run), "--output=export"]) == 0
    assert main(["test", f"--resume={run}"]) == 0
    after, unbroken = read_results(run), results.read(run / "unbroken_results.json")
    assert after["complete"] and after["mean"] == pytest.approx(unbroken["mean"], rel=1e-4)
    assert after["cost"]["backwards"] == unbroken["cost"]["backwards"]
    assert main(["report", str(run)]) == 0


def test_predictions_of_0_2_0_go_on(stored):
    run = stored / "predict"
    assert main(["predict", f"--resume={run}"]) == 0
    ours, theirs = (pd.read_csv(run / f"{name}predictions.csv") for name in ("", "unbroken_"))
    pd.testing.assert_frame_equal(ours, theirs, atol=1e-4)


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("compiled", "without its adapters"),
        ("bare", "--model.mean"),
        ("two_sets", "first of several sets"),
        ("linked", "counted images twice"),
    ],
)
def test_a_wrong_run_of_0_2_0_reports_but_does_not_resume(name, reason, stored, capsys):
    run = stored / "wrong" / name
    (stored / "photos/latest").symlink_to("monday")
    before = {path: path.read_bytes() for path in run.iterdir()}
    assert main(["report", str(run)]) == 0
    assert main([read_results(run)["protocol"]["command"], f"--resume={run}"]) == 2
    assert reason in capsys.readouterr().err
    assert before == {path: path.read_bytes() for path in run.iterdir()}


def test_the_first_set_of_weights_can_be_picked_again(stored):
    run = stored / "wrong/two_sets"
    assert main(["test", f"--resume={run}", "--model.weights_key=state_dict"]) == 0
    assert read_results(run)["complete"]


@pytest.mark.parametrize(
    "edit",
    [
        lambda rows: [row.replace(b",", b";") for row in rows],
        lambda rows: [row.replace(b"\r", b"") for row in rows],
        lambda rows: [b"\xef\xbb\xbf" + rows[0], *rows[1:]],
        lambda rows: [row.replace(b"\r", b",checked\r") for row in rows],
        lambda rows: rows[:-2],
    ],
)
def test_changed_predictions_of_0_2_0_are_refused_and_left(edit, stored, capsys):
    table = stored / "predict/predictions.csv"
    table.write_bytes(edited := b"".join(edit(table.read_bytes().splitlines(keepends=True))))
    assert main(["predict", f"--resume={table.parent}"]) == 2
    assert "no longer holds the 9 rows" in capsys.readouterr().err and table.read_bytes() == edited


@pytest.mark.parametrize(
    ("name", "images", "reason"),
    [("predict", 9, None), ("predict", 12, "fewer rows"), ("wrong/bare", 32, "--model.mean")],
)
def test_a_finished_run_of_0_2_0_is_shown_again_unless_it_was_wrong(
    name, images, reason, stored, capsys
):
    run = stored / name
    (run / "state.pt").unlink()
    results.write(read_results(run) | {"complete": True, "images": images}, run)
    code = main([read_results(run)["protocol"]["command"], f"--resume={run}"])
    assert code == (2 if reason else 0) and (reason or "") in capsys.readouterr().err


def test_a_run_of_0_4_0_ends_with_that_releases_numbers_and_verdict(tmp_path):
    run = shutil.copytree(STORED.with_name("0.4.0") / "auto", tmp_path / "run")
    assert main(["export", str(run), f"--output={tmp_path / 'export'}"]) == 0
    assert main(["test", f"--resume={run}"]) == 0
    after, unbroken = read_results(run), results.read(run / "unbroken_results.json")
    assert after["mean"] == pytest.approx(unbroken["mean"], rel=1e-4)
    ours, theirs = (each["comparison"]["verdict"]["interval"] for each in (after, unbroken))
    assert ours == pytest.approx(theirs)


def test_a_state_of_0_5_0_keeps_its_offset_and_its_window():
    stored = torch.load(STORED.with_name("0.5.0") / "auto_centred.pt", weights_only=True)
    adapted = lttta.adapt(reference(), overrides=EAGER | {"statistics": None}, check=False)
    adapted.load_state_dict(stored)
    old, new = (each["learner"]["memory"]["objective"] for each in (stored, adapted.state_dict()))
    assert torch.equal(new["centring._extra_state"]["offset"], old["_extra_state"]["offset"])
    assert new["window._extra_state"].pop("flatness").isnan().all()
    window = new["window._extra_state"]
    assert not window["known"][-1].any() and not window.pop("features").numel()
    window |= {name: window[name][:-1] for name in ("logits", "known")}
    torch.testing.assert_close(window, old["window._extra_state"])
    assert new["lasting._extra_state"]["content"] == old["_extra_state"]["content"]
    assert adapted(IMAGES).isfinite().all()
    assert "centred logits" in adapted.status() and "128 of 128" in adapted.status()


@pytest.mark.parametrize("release", ["0.6.0", "0.7.0", "0.8.0", "0.9.0"])
def test_a_later_state_goes_on_with_its_statistics(release):
    stored = torch.load(STORED.with_name(release) / "auto.pt", weights_only=True)
    settings = {"overrides": EAGER | {"objective.window": 32}, "precision": "32-true"}
    adapted, fresh = (lttta.adapt(reference(), check=False, **settings) for _ in range(2))
    adapted.load_state_dict(stored)
    assert not torch.allclose(adapted(IMAGES[48:52]), fresh(IMAGES[48:52]))
    old, new = (each["learner"]["memory"]["objective"] for each in (stored, adapted.state_dict()))
    apart = [value[:, :16] for key, value in old.items() if key.startswith("bank.moments_")]
    assert len(apart) > 1 and torch.equal(new["bank.moments"][:, :16], torch.cat(apart, 2))
    assert new["bank.filled"][0, 0].all() and "52 of 52" in adapted.status()


@pytest.mark.parametrize("method", ["auto", "auto_fast"])
def test_a_state_of_0_9_0_goes_on_with_all_its_references_norms(method):
    stored = torch.load(STORED.with_name("0.9.0") / f"{method}_reference.pt", weights_only=True)
    settings = {"overrides": EAGER | {"objective.window": 32}, "check": False}
    adapted, images = lttta.adapt(blocks(), method, **settings), noise(16, 16) / 2
    adapted.load_state_dict(stored)
    assert not torch.allclose(adapted(images), blocks()(images), atol=1e-3)
    assert "reference's" in adapted.status() and "64 of 64" in adapted.status()
    torch.testing.assert_close(adapted.state_dict()["reference"], stored["reference"])


@pytest.mark.parametrize("changed", [{}, {"least_score": 4.0}])
def test_a_config_of_0_7_0_takes_todays_thresholds_unless_they_were_changed(changed):
    stored = yaml.safe_load((STORED.with_name("0.7.0") / "objective.yaml").read_text())
    stored["init_args"]["thresholds"] |= changed
    gate = building.build(with_current_parts({"objective": stored})).objective
    today = building.build(presets.load("auto")["model"]).objective
    assert gate.thresholds == replace(today.thresholds, **changed) and gate.score == today.score


def test_a_config_from_before_the_score_keeps_its_other_settings():
    parts = yaml.safe_load((STORED.with_name("0.4.0") / "auto/config.yaml").read_text())["model"]
    settings = parts["objective"]["init_args"]
    settings["thresholds"]["clear_shift"], settings["steady"] = 0.7, True
    gate = building.build({"objective": with_current_parts(parts)["objective"]}).objective
    today = building.build(presets.load("auto")["model"]).objective
    assert gate.steady and gate.score == today.score
    assert gate.thresholds == replace(today.thresholds, clear_shift=0.7)
