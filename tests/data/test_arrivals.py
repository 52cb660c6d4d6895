"""`--follow`. Each wait is for a condition, so nothing here depends on the machine's speed."""

import csv
import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager

import numpy as np
import pytest

from lttta.cli import main
from lttta.data import arrivals
from lttta.data.geometry import Geometry
from lttta.data.pools import FilePool, Names
from tests.conftest import MODELS, read_results
from tests.layouts import write_image, write_unlabelled


@pytest.fixture
def watched(tmp_path, monkeypatch):
    for name, value in {"POLL": 0.005, "SETTLE": 0.03, "PATIENCE": 0.2}.items():
        monkeypatch.setattr(arrivals, name, value)
    pool = FilePool(tmp_path, Names([]), np.zeros(0), Geometry((8, 8)))
    return arrivals.Arrivals(pool, 4, 0, tmp_path / "run")


def next_news(stream):
    return next(b for b, _ in zip(stream, range(5000), strict=False) if b.paths or b.skipped)


def take(stream, count):
    paths = []
    while len(paths) < count:
        paths += next_news(stream).paths
    return paths


def test_each_image_comes_once_in_order_and_at_any_depth(watched, tmp_path):
    write_unlabelled(tmp_path, 11)
    time.sleep(0.05)
    stream = iter(watched)
    assert take(stream, 11) == [f"img{number}.png" for number in range(11)]
    for name in ("run/mask.png", ".hidden.png", "a.png.part", "day/hour/=b.png"):
        write_image(tmp_path / name, format="PNG")
    assert take(stream, 1) == ["day/hour/=b.png"]
    (tmp_path / "a.png.part").rename(tmp_path / "a.png")
    assert take(stream, 1) == ["a.png"]
    assert not any(next(stream).paths for _ in range(20)) and not watched.waiting


def test_a_file_is_taken_only_when_whole_even_after_it_was_reported(watched, tmp_path):
    whole, stream = write_image(tmp_path / "a.jpg").read_bytes(), iter(watched)
    (tmp_path / "a.jpg").write_bytes(whole[:-100])
    assert [name for name, _ in next_news(stream).skipped] == ["a.jpg"]
    assert not any(batch.skipped or batch.paths for batch, _ in zip(stream, range(9), strict=False))
    (tmp_path / "a.jpg").write_bytes(whole)
    assert take(stream, 1) == ["a.jpg"]


def test_memory_follows_the_folder_and_not_the_stream(watched, tmp_path):
    stream = iter(watched)
    for number in range(8):
        file = write_image(tmp_path / f"hour{number}/a.png")
        take(stream, 1)
        file.unlink()
        file.parent.rmdir()
    next(stream)
    assert [len(each.known) for each in watched.folders.values()] == [0] and not watched.waiting


@contextmanager
def running(*flags):
    environment = {**os.environ, "PYTHONPATH": str(MODELS.parents[1]), "OMP_NUM_THREADS": "1"}
    command = [sys.executable, "-m", "lttta", "predict", *flags]
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def await_rows(table, count, process):
    for _ in range(1200):
        rows = list(csv.DictReader(table.read_text().splitlines())) if table.exists() else []
        if len(rows) >= count or process.poll() is not None:
            break
        time.sleep(0.1)
    return [row["path"] for row in rows]


def test_rows_come_one_by_one_and_outlast_a_kill(tmp_path):
    (camera := tmp_path / "camera").mkdir()
    run, table = tmp_path / "run", tmp_path / "run/predictions.csv"
    flags = [f"--model.source={MODELS}:tiny", f"--data.root={camera}", f"--output={run}"]
    with running(*flags, "--follow") as process:
        assert process.stdout.readline().startswith("Waiting for the first image")
        for count, name in enumerate(["b.png", "=a.png"], 1):
            write_image(camera / name, count)
            assert len(await_rows(table, count, process)) == count
    (camera / "b.png").unlink()
    write_image(camera / "c.png")
    with running(f"--resume={run}") as process:
        assert await_rows(table, 3, process) == ["b.png", "'=a.png", "c.png"]
        process.send_signal(signal.SIGTERM)
        assert process.wait(60) == 143 and "predictions differ" in process.stdout.read()
    assert read_results(run)["images"] == 3
    assert main(["report", str(run)]) == 0
    assert main(["export", str(run), f"--output={tmp_path / 'served'}"]) == 0


def test_flags_that_plan_a_stream_are_refused(tmp_path, capsys):
    flags = [f"--model.source={MODELS}:tiny", f"--data.root={write_unlabelled(tmp_path / 'a')}"]
    assert (
        main(["predict", *flags, "--follow", "--data.repeats=2", f"--output={tmp_path / 'b'}"]) == 2
    )
    assert "Leave out --data.repeats" in capsys.readouterr().err
