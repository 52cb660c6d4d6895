import csv
import json
import os
import shlex
from fnmatch import fnmatch
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml
from filelock import FileLock

from lttta.cli import main
from lttta.sweep import spec, worker
from tests.layouts import write_cifar_c, write_class_folders
from tests.report.test_report import write_run

# With SWEEP_PID set, the model presses Ctrl-C in mid-stream and waits to be told to stop.
MODEL = """
import os, signal, time, torch
from torch import nn

passes = []

def interrupt(*_):
    passes.append(torch.is_grad_enabled())
    if passes[-1] and sum(passes) == 3 and "SWEEP_PID" in os.environ:
        told = []
        stop = signal.signal(signal.SIGTERM, lambda *why: told.append(why))
        os.kill(int(os.environ["SWEEP_PID"]), signal.SIGINT)
        while not told:
            time.sleep(0.01)
        stop(*told[0])

def tiny():
    layers = nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.AdaptiveAvgPool2d(1), nn.Flatten()
    model = nn.Sequential(*layers, nn.Linear(8, 10))
    model[0].register_forward_hook(interrupt)
    return model
"""
CONFIG = {
    "model": {"source": "model.py:tiny", "check": False},
    "data": {"benchmark": "cifar10c", "domains": ["fog", "snow"], "batch_size": 4},
    "trainer": {"accelerator": "cpu"},
}


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_cifar_c("data", count=20, domains=["fog", "snow"])
    Path("model.py").write_text(MODEL)
    Path("tiny.yaml").write_text(yaml.safe_dump(CONFIG))


def sweep(line):
    return main(["sweep", "--config", "tiny.yaml", "--output", "out", *shlex.split(line)])


def results(folder="out"):
    return {f: json.loads(f.read_text()) for f in sorted(Path(folder).rglob("results.json"))}


def reported():
    lines = csv.DictReader(Path("out/report.csv").read_text("utf-8").splitlines())
    return [(line["method"], line["runs"]) for line in lines if line["scope"] == "mean"]


def planned(capsys, *arguments):
    assert main(["sweep", *arguments, "--dry_run"]) == 0
    commands = map(shlex.split, capsys.readouterr().out.splitlines())
    return [{"": c[1], **dict(flag[2:].split("=", 1) for flag in c[2:])} for c in commands]


def test_a_sweep_runs_its_product_once_and_reports(capsys):
    line = "--methods source,tent --orders 0-1 --jobs 2"
    assert sweep(line) == 0
    first = results()
    ran = {(r["protocol"]["method"], r["protocol"]["data"]["order"]) for r in first.values()}
    assert ran == {("source", 0), ("source", 1), ("tent", 0), ("tent", 1)}
    assert reported() == [("source", "2"), ("tent", "2")]
    assert sweep(line) == 0 and results() == first
    assert "4 finished already, 0 to run" in capsys.readouterr().out
    assert sweep("--methods source --orders 0 --data.severity 1") == 0
    assert len(results()) == 5 and reported() == [("source", "1")]


def test_a_failed_run_is_explained_and_the_others_go_on(capsys):
    assert sweep("--methods source eata --vary data.severity 6 5") == 1
    errors = capsys.readouterr().err
    assert "--data.severity" in errors and "--source_data" in errors and "Log: out" in errors
    assert reported() == [("source", "1")]


def test_source_side_files_are_fitted_once():
    write_class_folders("train")
    assert sweep("--methods eata --seeds 0 1 --source_data train --jobs 2") == 0
    assert len(list(Path("out/fitted").iterdir())) == 1 and reported() == [("eata", "2")]
    assert all(run["protocol"]["fitted_hash"] for run in results().values())


def test_ctrl_c_stops_the_runs_and_the_next_sweep_resumes_them(monkeypatch, capsys):
    with monkeypatch.context() as patch:
        patch.setenv("SWEEP_PID", str(os.getpid()))
        assert sweep("--methods tent --seeds 0 1") == 130
    (stopped,) = results().values()
    assert not stopped["complete"]
    assert sweep("--methods tent --seeds 0 1") == 0
    assert "Resuming tent-seed0" in capsys.readouterr().out
    resumed, unbroken = results().values()
    assert resumed["domains"] == unbroken["domains"] and reported() == [("tent", "2")]


@pytest.mark.parametrize(
    "trainer, flags, expected",
    [
        ({}, "", [["a"], ["b"], ["c"], ["d"]]),
        ({}, "--jobs 5", [["a"], ["b"], ["c"], ["d"], ["a"]]),
        ({"devices": 4}, "--trainer.devices 2", [["a", "b"], ["c", "d"]]),
        ({"devices": 2}, "", [["a", "b"], ["c", "d"]]),
        ({}, "--trainer.accelerator cpu", [[]]),
        ({"accelerator": "cpu"}, "", [[]]),
    ],
)
def test_runs_are_spread_over_the_devices(monkeypatch, trainer, flags, expected):
    Path("tiny.yaml").write_text(yaml.safe_dump(CONFIG | {"trainer": trainer}))
    started = []

    def start(argv, log, devices, sharing):
        started.append((devices, sharing))
        write_run(Path(argv[-1].removeprefix("--output=")), seed=len(started))
        return SimpleNamespace(sentinel=len(started), exitcode=0, join=lambda: None)

    monkeypatch.setattr(worker, "cuda_devices", lambda: list("abcd"))
    monkeypatch.setattr(worker, "start", start)
    monkeypatch.setattr("lttta.sweep.schedule.wait", lambda sentinels: sentinels[:1])
    assert sweep(f"--methods tent --seeds 0-5 {flags}") == 0
    assert started[: len(expected)] == [(devices, len(expected)) for devices in expected]
    assert len(started) == 6 and started[len(expected)][0] == expected[0]


def test_blocks_axes_and_flags_compose(capsys):
    text = """
config: tiny.yaml
flags: {data.severity: 2, --model.optimizer.lr: 1e-3}
method_flags:
  eata: {model.fitted: mine}
overrides:
  size:
    ../small: {data.batch_size: 1, data.domains: [fog]}
    large: {data.batch_size: 16}
blocks:
  grid: {methods: [tent, eata], overrides: {data.gradual: [true, false]}}
  again: {methods: tent, flags: {data.gradual: true}}
"""
    Path("s.yaml").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    runs = planned(capsys, "--data.severity", "3", "s.yaml")
    assert len({run["output"] for run in runs}) == len(runs) == 8
    assert all(Path(run["output"]).resolve().is_relative_to(Path.cwd() / "runs/s") for run in runs)
    assert {(run["data.severity"], run["model.optimizer.lr"]) for run in runs} == {("3", "1e-3")}
    assert all(("model.fitted" in run) == (run["method"] == "eata") for run in runs)
    assert (runs[0]["data.domains"], runs[0]["data.gradual"]) == ('["fog"]', "true")


def test_a_folder_belongs_to_its_flags_and_to_the_files_that_they_name(capsys):
    def folder(*flags):
        common = ["--config", "tiny.yaml", "--methods", "tent", "--model.weights", "w.pt"]
        return planned(capsys, *common, *flags)[0]["output"]

    Path("w.pt").write_text("one")
    seen = [folder(), folder("--data.root", "data"), folder("--data.root", "other")]
    assert folder("--data.root", os.path.abspath("data")) == seen[1]
    Path("w.pt").write_text("two")
    seen.append(folder())
    Path("tiny.yaml").write_text(yaml.safe_dump({**CONFIG, "seed_everything": 3}))
    assert len({*seen, folder()}) == 5


@pytest.mark.parametrize("name", spec.shipped())
def test_shipped_sweeps_are_found_from_any_folder(capsys, name):
    jobs = planned(capsys, f"configs/sweeps/{name}.yaml", "--source_data", "data")
    fits = {job["output"] for job in jobs if job[""] == "fit"}
    assert len(jobs) >= 2 and fits == {job["model.fitted"] for job in jobs if "model.fitted" in job}


def test_table_5_has_the_papers_sizes(capsys):
    widths = {
        f"stage_{stage}.{block}.{norm}": 64 * 2**stage * factor
        for stage in (1, 2, 3)
        for block in range(3)
        for norm, factor in {"bn_reduce": 1, "bn": 1, "bn_expand": 2}.items()
    }
    added = []
    for run in planned(capsys, "feather_table5")[2:]:
        patterns = json.loads(run["model.adapters.layers"])
        chosen = [c for name, c in widths.items() if any(fnmatch(name, p) for p in patterns)]
        added.append(sum(c * c + 74 * c for c in chosen))
    assert added == [2_329_600, 3_917_824, 6_988_800]


@pytest.mark.parametrize(
    "line, file, message",
    [
        ("--methods tnet", "", "Did you mean 'tent'"),
        ("feather_tabel1", "", "Did you mean 'feather_table1'"),
        ("--config nowhere/cifar10c.yaml", "", "There is no config"),
        ("--jobs 0", "", "1 or more"),
        ("--seeds 3-1", "", "whole number"),
        ("--data.root", "", "needs a value"),
        ("--method tent", "", "Use the sweep's methods"),
        ("--orders 0 1 --data.order 2", "", "--data.order is varied"),
        ("--vary data.severity", "", "has no values"),
        ("--methods eata --source_data nowhere", "", "is no folder"),
        ("s.yaml", "method: [tent]", "Did you mean 'methods'"),
        ("s.yaml", "method_flags: {tnet: {}}", "Did you mean 'tent'"),
        ("s.yaml", "methods: []", "are empty"),
        ("s.yaml", "methods: [", "as YAML"),
        ("s.yaml", "flags: [a]", "must be a mapping"),
        ("s.yaml", "format: 2", "has format 2"),
    ],
)
def test_bad_sweeps_are_refused_before_any_run(capsys, line, file, message):
    Path("s.yaml").write_text(file)
    assert sweep(line) == 2
    assert message in capsys.readouterr().err and not Path("out").exists()


def test_two_sweeps_never_share_an_output(capsys):
    Path("out/logs").mkdir(parents=True)
    with FileLock("out/logs/lock"):
        assert sweep("--methods source") == 2
    assert "Another sweep" in capsys.readouterr().err


@pytest.mark.parametrize(
    "change",
    [
        lambda: Path("model.py").write_text(MODEL + "# another model"),
        lambda: write_cifar_c("data", count=30, domains=["fog", "snow"]),
    ],
)
def test_a_run_is_not_reported_as_done_once_its_inputs_have_changed(change, monkeypatch, capsys):
    def start(argv, *_):
        write_run(Path(argv[-1].removeprefix("--output=")))
        return SimpleNamespace(sentinel=0, exitcode=0, join=lambda: None)

    monkeypatch.setattr(worker, "start", start)
    monkeypatch.setattr("lttta.sweep.schedule.wait", lambda sentinels: sentinels)
    assert sweep("--methods tent") == sweep("--methods tent") == 0
    before, _ = results(), change()
    Path("out/report.csv").unlink()
    assert sweep("--methods tent") == 1 and results() == before
    assert "changed after this was run" in capsys.readouterr().err
    assert not Path("out/report.csv").exists()
