"""The --data flags, through the command line."""

import csv

import pytest

from lttta.cli import main
from tests.conftest import MODELS, read_results
from tests.layouts import write_class_folders, write_unlabelled

TINY = [f"--model.source={MODELS}:tiny", "--trainer.accelerator=cpu"]


def test_mixing_domains_leaves_the_frozen_models_scores_alone(run):
    apart = run("--method=source", "--data.repeats=2")
    mixed = run("--method=source", "--data.repeats=2", "--data.sample_order=mixed_domains")
    assert [domain["name"] for domain in mixed["domains"]] == ["fog", "snow"] * 2
    for one, other in zip(apart["domains"], mixed["domains"], strict=True):
        assert one["samples"] == other["samples"] == 10
        assert one["nll"] == pytest.approx(other["nll"], rel=1e-2)


def test_workers_change_no_prediction_and_a_damaged_file_is_named(tmp_path):
    photos = write_unlabelled(tmp_path / "photos", 11)
    (photos / "img3.png").write_text("not an image")
    tables = []
    for workers in (0, 2):
        output = tmp_path / f"run{workers}"
        flags = [f"--data.root={photos}", "--data.batch_size=4", f"--data.workers={workers}"]
        assert main(["predict", *TINY, "--method=tent", *flags, f"--output={output}"]) == 0
        tables.append(list(csv.DictReader((output / "predictions.csv").read_text().splitlines())))
        assert "img3.png" in (output / "skipped.csv").read_text()
    assert tables[0] == tables[1]
    assert [row["path"] for row in tables[0]] == [f"img{i}.png" for i in range(11) if i != 3]


def test_a_stress_test_of_a_manifest_is_recorded_as_generated(tmp_path):
    write_class_folders(tmp_path, 3, 1)
    (tmp_path / "list.csv").write_text("path,label\n0/0.png,0\n1/0.png,7\n2/0.png,7\n")
    flags = [f"--data.root={tmp_path / 'list.csv'}", f"--output={tmp_path / 'run'}"]
    flags += ["--data.corruptions=[clean,fog]", "--data.severity=2", "--method=bn_adapt"]
    assert main(["test", "--config=configs/folder.yaml", *TINY, *flags]) == 0
    results = read_results(tmp_path / "run")
    assert [(d["name"], d["severity"]) for d in results["domains"]] == [("clean", 0), ("fog", 2)]
    assert results["protocol"]["data"]["kind"] == "generated"


def test_bad_data_stops_before_a_run_is_made(stream, tmp_path, capsys):
    flags = ["--data.samples_per_domain=50", f"--output={tmp_path / 'run'}"]
    assert main(["test", *stream, *flags]) == 2
    assert "is 50, but 'fog' has only 40 images" in capsys.readouterr().err
    assert not (tmp_path / "run").exists()
