"""`lttta test` and `lttta predict`, as users type them."""

import csv
import errno
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from filelock import FileLock
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from lttta.cli import main
from lttta.methods import presets
from lttta.runs import state
from tests.conftest import MODELS, interrupt_at, read_results
from tests.layouts import write_cifar_c, write_class_folders, write_image, write_imagenet_c


def test_quickstart_beats_the_frozen_model_in_an_empty_folder(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert (
        main(["test", "--config", "configs/quickstart.yaml", "--data.samples_per_domain=64"]) == 0
    )
    (folder,) = (tmp_path / "runs").iterdir()
    mean = read_results(folder)["mean"]
    assert mean["error"] < mean["frozen_error"] - 20
    printed = capsys.readouterr()
    assert f"{mean['error']:.2f}" in printed.out and "gaussian_noise" in printed.out


@pytest.mark.parametrize("config", ["cifar100c", "imagenetc", "imagenet3dcc"])
def test_each_benchmark_runs_feather(config, tmp_path):
    if config == "cifar100c":
        write_cifar_c(tmp_path, classes=100, count=4)
        flags = [f"--model.source={MODELS}:tiny100"]
    else:
        name = {"imagenetc": "ImageNet-C", "imagenet3dcc": "ImageNet-3DCC"}[config]
        write_imagenet_c(tmp_path, count=2, name=name)
        flags = [
            f"--model.source={MODELS}:tiny1000",
            f"--data.image_list={tmp_path / name}/image_list.txt",
        ]
    flags += [
        f"--data.root={tmp_path}",
        f"--output={tmp_path / 'run'}",
        "--model.objective.views=1",
    ]
    assert main(["test", f"--config=configs/{config}.yaml", *flags]) == 0
    results = read_results(tmp_path / "run")
    assert len(results["domains"]) == (12 if config == "imagenet3dcc" else 15)
    rate = {"cifar100c": 1.5e-3, "imagenetc": 0.04, "imagenet3dcc": 0.03}[config]
    assert results["protocol"]["settings"]["optimizer"]["init_args"]["lr"] == rate


def test_a_flag_wins_wherever_it_stands_and_the_config_reruns(run, tmp_path):
    before = run("--model.optimizer.lr=0.02", "--method=tent", output=tmp_path / "first")
    after = run("--method=tent", "--model.optimizer.lr=0.02")
    assert (
        main(["test", f"--config={tmp_path}/first/config.yaml", f"--output={tmp_path}/again"]) == 0
    )
    assert before["mean"] == after["mean"] == read_results(tmp_path / "again")["mean"]
    plain = run("--method=tent")
    assert plain["mean"] != before["mean"]
    assert plain["protocol"]["published_settings"] and not before["protocol"]["published_settings"]


def test_a_rate_of_zero_is_bn_adapt(run):
    assert (
        run("--method=tent", "--model.optimizer.lr=0")["mean"] == run("--method=bn_adapt")["mean"]
    )


def test_a_reset_per_domain_equals_a_fresh_run(run):
    method = ["--method=cotta", "--model.objective.views=2", "--model.teacher.decay=0.5"]
    fresh = run(*method, "--data.domains=[snow]")["domains"][0]
    reset = run(*method, "--model.reset=DomainReset")
    assert reset["domains"][1] == fresh != run(*method)["domains"][1]
    assert reset["protocol"]["resets"] == "per domain"


def test_tensorboard_has_one_rising_curve(run, tmp_path):
    run("--method=cotta", "--model.objective.views=1", output=tmp_path / "run")
    events = EventAccumulator(str(tmp_path / "run")).Reload()
    for tag in ("batch/error", "method/loss", "method/gate_fired", "method/restored"):
        assert [point.step for point in events.Scalars(tag)] == list(range(6))
    assert [point.step for point in events.Scalars("domain/nll")] == [2, 5]
    assert {"health/agreement", "health/shift", "health/diversity"} <= set(events.Tags()["scalars"])
    assert events.PluginTagToContent("hparams")


def test_collapse_is_reported(run, capsys):
    long = [
        "--method=tent",
        "--data.samples_per_domain=40",
        "--data.batch_size=20",
        "--data.repeats=3",
    ]
    assert "collapsed" in run(*long, "--model.optimizer.lr=10")["warnings"][0]
    assert "collapsed" in capsys.readouterr().out


def test_the_documented_objective_runs_from_the_users_file(run, tmp_path, monkeypatch):
    page = (MODELS.parent.parent / "docs" / "own-method.md").read_text()
    code, config = (page.split(f"```{kind}\n")[1].split("```")[0] for kind in ("python", "yaml"))
    (tmp_path / "confident.py").write_text(code)
    (tmp_path / "confident.yaml").write_text(config)
    monkeypatch.chdir(tmp_path)
    results = run("--config=confident.yaml", "--model.objective.threshold=0.2")
    assert results["protocol"]["method"] == "confident" and results["cost"]["backwards"] == 6
    assert results["parameters"]["added"] and results["protocol"]["settings"]["teacher"] is None


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--method=faether"], "Did you mean 'feather'"),
        (["--data.domains=[fgo]"], "Did you mean 'fog'"),
        (["--data.severity=6"], "1 to 5"),
        (["--data.samples_per_domain=50"], "is 50, but 'fog' has only 40"),
        (["--data.root=nowhere"], "There is no data at"),
        (["--model.optimizer.rate=1"], "'rate' is not accepted"),
        (["--model.optimizer.lr=-1"], "--model.optimizer"),
        ([f"--model.source={MODELS}:tiny100"], "has 100 classes, but CIFAR-10-C has 10"),
        ([f"--model.weights={MODELS}"], "not a file of weights"),
        (["--method=petal_fim"], "lttta fit"),
        (["--method=eata", "--model.fitted=nowhere"], "lttta fit"),
        (["--model.teacher=null"], "EMATeacher"),
        (["--model.teacher.decay=2"], "from 0 to 1"),
        (["--model.adapters.layers=[conv9]"], "matches no layer"),
        (["--method=tent", f"--model.source={MODELS}:without_norms"], "no BatchNorm"),
        (["--method=bn_adapt", f"--model.source={MODELS}:without_norms"], "no BatchNorm"),
        (["--trainer.precision=bf16-true"], "bf16-mixed"),
        (["--trainer.gradient_clip_val=1"], "no effect"),
        (["--config=missing.yaml"], "quickstart"),
        (["--state=nowhere"], "nowhere is missing"),
        (["--trainer.strategy=ddp_spawn"], "spawned processes"),
        (["--trainer.devices=two"], "--trainer.devices is 'two'"),
        (["--trainer.accelerator=tpu"], "--trainer.accelerator cpu"),
        ([f"--model.source={MODELS}:no_running_statistics", "--data.batch_size=9"], "batch of one"),
    ],
)
def test_bad_input_stops_before_the_stream(flags, words, stream, tmp_path, capsys):
    assert main(["test", *stream, *flags, f"--output={tmp_path / 'run'}"]) == 2
    message = capsys.readouterr().err
    assert words in message and message.count("\n") < 15
    assert not (tmp_path / "run").exists()


def test_a_posterior_for_other_weights_is_refused(stream, fitted, capsys):
    flags = ["--method=petal_fim", f"--model.fitted={fitted('petal_fim')}"]
    assert main(["test", *stream, *flags, f"--model.source={MODELS}:other"]) == 2
    assert "other weights" in capsys.readouterr().err


def test_a_run_is_never_overwritten(run, stream, tmp_path, capsys):
    results = run("--method=source", output=tmp_path)
    assert main(["test", *stream, f"--output={tmp_path}"]) == 2
    assert "already holds a run" in capsys.readouterr().err
    assert main(["test", f"--resume={tmp_path}"]) == 0
    assert read_results(tmp_path) == results


def test_a_stopped_run_refuses_changes_and_damage(stream, tmp_path, monkeypatch, capsys):
    interrupt_at(3, monkeypatch)
    assert main(["test", *stream, "--method=tent", f"--output={tmp_path}"]) == 130
    stopped = read_results(tmp_path)
    assert not stopped["complete"] and [domain["name"] for domain in stopped["domains"]] == ["fog"]
    for flag, words in [
        (f"--model.source={MODELS}:other", "model"),
        ("--data.severity=3", "stream"),
        ("--seed_everything=1", "seed"),
        ("--model.optimizer.lr=0.5", "settings"),
    ]:
        assert main(["test", f"--resume={tmp_path}", flag]) == 2
        assert f"the {words} changed" in capsys.readouterr().err
    os.truncate(tmp_path / "state.pt", 500)
    assert main(["test", f"--resume={tmp_path}"]) == 2
    assert "damaged" in capsys.readouterr().err and read_results(tmp_path) == stopped


def test_a_full_disk_leaves_the_earlier_state_whole(stream, tmp_path, monkeypatch, capsys):
    write = Path.write_bytes

    def filling(path, content):
        if (tmp_path / "state.pt").exists():
            write(path, content[:100])
            raise OSError(errno.ENOSPC, "No space left on device")
        return write(path, content)

    monkeypatch.setattr(Path, "write_bytes", filling)
    assert main(["test", *stream, "--method=tent", f"--output={tmp_path}"]) == 2
    printed = capsys.readouterr()
    assert "Free some space" in printed.err and "INCOMPLETE" in printed.out
    assert state.read(tmp_path)["position"] == 3 and not read_results(tmp_path)["complete"]


def test_a_new_run_starts_from_a_saved_state(run, tmp_path):
    run("--method=tent", "--data.domains=[fog]", output=tmp_path / "fog")
    second = run("--method=tent", "--data.domains=[snow]", f"--state={tmp_path / 'fog'}")
    assert second["domains"][0] == run("--method=tent")["domains"][1]
    assert second["protocol"]["initial_state"] and second["cost"]["forwards"] == 3


def test_predict_resumes_with_every_row_once(tmp_path, monkeypatch):
    photos = tmp_path / "photos"
    names = ["=cmd.png", *(f"img {number}.png" for number in range(11))]
    for seed, name in enumerate(names):
        write_image(photos / name, seed)
    (photos / "img 3b.png").write_text("not an image")
    (tmp_path / "classes.txt").write_text("\n".join("abcdefghij"))
    flags = [f"--model.source={MODELS}:tiny", f"--model.classes={tmp_path}/classes.txt"]
    flags += [f"--data.root={photos}", "--data.batch_size=3", "--method=tent"]
    assert main(["predict", *flags, f"--output={tmp_path / 'whole'}"]) == 0
    with monkeypatch.context() as patch:
        interrupt_at(1, patch)
        assert main(["predict", *flags, f"--output={tmp_path / 'broken'}"]) == 130
    with (tmp_path / "broken" / "predictions.csv").open("a") as file:
        file.write("a row that a kill cut sh")
    assert main(["predict", "--resume", str(tmp_path / "broken")]) == 0

    whole, broken = (
        (tmp_path / run / "predictions.csv").read_text() for run in ("whole", "broken")
    )
    rows = list(csv.DictReader(whole.splitlines()))
    assert whole == broken and sorted(row["path"] for row in rows) == sorted(
        ["'=cmd.png", *names[1:]]
    )
    assert all(row["label"] in "abcdefghij" and 0 < float(row["confidence"]) <= 1 for row in rows)
    assert "img 3b.png" in (tmp_path / "broken" / "skipped.csv").read_text()
    assert read_results(tmp_path / "broken")["skipped"] == 1


def test_a_labelled_folder_is_scored_with_the_default_method(tmp_path):
    root = write_class_folders(tmp_path / "images", domains=("day", "night"))
    flags = [f"--model.source={MODELS}:tiny", f"--data.root={root}", f"--output={tmp_path / 'run'}"]
    assert main(["test", "--config=configs/folder.yaml", *flags]) == 0
    results = read_results(tmp_path / "run")
    assert results["protocol"]["method"] == presets.DEFAULT_METHOD
    assert [(each["name"], each["samples"]) for each in results["domains"]] == [
        ("day", 20),
        ("night", 20),
    ]


def test_the_list_of_methods(capsys):
    assert main(["methods"]) == 0
    assert set(presets.names()) <= set(capsys.readouterr().out.split())


@pytest.mark.parametrize("command", ["test", "predict", "fit"])
def test_the_short_help_names_only_flags_that_the_long_one_has(command, capsys):
    def flags(flag):
        assert main([command, flag]) == 0
        return set(re.findall(r"--[\w.]*\w", capsys.readouterr().out))

    short, everything = flags("--help"), flags("--help_all")
    assert len(everything) > 5 * len(short) / 2 and "--data.root" in short
    assert short - everything <= {"--help_all", "--model.optimizer.lr"}


def test_help_fits_a_screen_and_light_commands_need_no_torch():
    code = """
import contextlib, io, sys
from lttta.cli import main, usage
for arguments in [[], *([command, "--help"] for command in usage.COMMANDS)]:
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        assert main(arguments) == 0
    assert 2 < printed.getvalue().count("\\n") <= 40, arguments
assert main(["report", "tests/stored/0.2.0/auto/unbroken_results.json"]) == 0
assert not {"torch", "matplotlib"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], check=True, cwd=MODELS.parents[1])


def test_a_part_of_auto_is_found_by_its_name_alone():
    code = "from lttta.methods import building; building.build({'statistics': %s})"
    code %= {"class_path": "SimilarImages", "init_args": dict(early=1, width=1, source_images=1)}
    subprocess.run([sys.executable, "-c", code], check=True, cwd=MODELS.parents[1])


def test_a_finished_run_without_its_state_is_still_not_overwritten(run, tmp_path):
    results = run("--method=tent", output=tmp_path)
    (tmp_path / "state.pt").unlink()
    assert main(["test", f"--resume={tmp_path}", "--method=source"]) == 2
    assert main(["test", f"--resume={tmp_path}"]) == 0 and read_results(tmp_path) == results


def test_a_run_cut_short_by_lightning_resumes_but_not_twice_at_once(run, tmp_path, capsys):
    folder = tmp_path / "cut"
    assert run("--method=tent", "--trainer.limit_test_batches=2", output=folder)["images"] == 8
    with FileLock(folder / ".lock"):
        assert main(["test", f"--resume={folder}"]) == 2
    assert "still going on" in capsys.readouterr().err
    assert main(["test", f"--resume={folder}"]) == 0
    assert read_results(folder)["mean"] == run("--method=tent")["mean"]


def test_settings_as_people_write_them(stream, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "mine.yaml").write_text(
        "output: ~/run\ntrainer:\nmodel.objective.views: 2\n"
        "model:\n  optimizer: torch.optim.SGD\n  teacher: {decay: 5e-1}\n"
    )
    flags = ["--config=~/mine.yaml", "--method=feather", "--data.domains", "snow,fog"]
    assert main(["test", *stream, *flags]) == 0
    results = read_results(tmp_path / "run")
    chosen = {
        name: part["init_args"]
        for name, part in results["protocol"]["settings"].items()
        if isinstance(part, dict) and "init_args" in part
    }
    assert [domain["name"] for domain in results["domains"]] == ["snow", "fog"]
    assert chosen["objective"]["views"] == 2 and chosen["teacher"]["decay"] == 0.5
    assert chosen["optimizer"]["lr"] == 1.25e-3 and "nesterov" in chosen["optimizer"]
