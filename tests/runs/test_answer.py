"""The verdict of a labelled run, and what changed in one without labels."""

import shutil

import numpy as np
import pandas as pd
import pytest
from bs4 import BeautifulSoup

from lttta.cli import main
from lttta.runs.interval import margin
from tests.conftest import MODELS, interrupt_at, read_results
from tests.layouts import write_digits

NAMES = ["<b>zero", "=one", *"cdefghij"]


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    root = tmp_path_factory.mktemp("images")
    for domain in ("clean", "blur"):
        write_digits(root / domain, NAMES, per_class=12, domain=domain)
    return root


def run(command, root, output, *flags):
    flags = [f"--data.root={root}", f"--output={output}", "--data.batch_size=32", *flags]
    return main([command, f"--model.source={MODELS}:digits", *flags])


def page_of(folder, *flags):
    assert main(["report", str(folder), f"--output={folder / 'report'}", *flags]) == 0
    return BeautifulSoup((folder / "report/report.html").read_text(), "html.parser")


@pytest.mark.parametrize("alike", [1, 8, 40])
def test_the_interval_covers_however_long_neighbours_stay_alike(alike):
    random, count, covered, widths = np.random.default_rng(alike), 1600, 0, []
    for _ in range(300):
        gains = random.choice([-1, 0, 1], count // alike, p=[0.2, 0.5, 0.3]).repeat(alike)
        widths.append(margin(gains / count, np.full(count, 1 / count), np.zeros(count)))
        covered += abs(gains.mean() - 0.1) <= widths[-1]
    assert covered >= 0.93 * 300
    assert np.mean(widths) < 1.4 * 1.96 * 0.7 / (count / alike) ** 0.5


def test_a_gain_is_stated_with_its_interval_worst_cases_and_cost(images, tmp_path, capsys):
    assert run("test", images, tmp_path, "--model.objective.thresholds.least_score=-2") == 0
    results, said = read_results(tmp_path), capsys.readouterr().out
    verdict, mean = results["comparison"]["verdict"], results["mean"]
    assert verdict["gain"] == pytest.approx(mean["frozen_error"] - mean["error"])
    assert 0 < verdict["interval"][0] < verdict["gain"] < verdict["interval"][1]
    for words in (
        "Verdict: adapting helps",
        "Worst domain: clean",
        "Worst class: ",
        "MB of memory",
    ):
        assert words in said
    changes = pd.read_csv(tmp_path / "changes.csv")
    assert len(changes) == results["comparison"]["changed"]
    won, lost = (changes[name] == changes.true_label for name in ("label", "frozen_label"))
    assert verdict["gain"] == pytest.approx(100 * (won.sum() - lost.sum()) / 240)

    page = page_of(tmp_path, "--gallery")
    assert "Verdict: adapting helps" in page.text and page.select(".answer svg")
    assert len(page.select(".gallery img")) == len(changes)
    assert "True: <b>zero" in page.text and "True: =one" in page.text


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ([], "no clear gain"),
        (
            ["--method=bn_adapt", "--data.sample_order=by_class", "--data.batch_size=12"],
            "does harm",
        ),
    ],
)
def test_no_gain_and_harm_are_said_plainly(flags, words, images, tmp_path, capsys):
    assert run("test", images / "clean", tmp_path, *flags) == 0
    assert words in capsys.readouterr().out.partition("Verdict: ")[2]


def test_even_no_change_leaves_a_margin(images, tmp_path):
    assert run("test", images / "clean", tmp_path, "--method=source") == 0
    low, high = read_results(tmp_path)["comparison"]["verdict"]["interval"]
    assert -low == high and 2 < high < 3  # About three in 120 images.


def test_copies_of_the_images_prove_no_more_even_when_shuffled(images, tmp_path):
    for file in (images / "blur").rglob("*.png"):
        for number in range(6):
            (folder := tmp_path / "copies" / file.parent.name).mkdir(parents=True, exist_ok=True)
            shutil.copy(file, folder / f"{file.stem}_{number}.png")
    widths = []
    for root, repeats in ((images / "blur", 1), (tmp_path / "copies", 1), (images / "blur", 6)):
        output = tmp_path / f"run{len(widths)}"
        assert run("test", root, output, "--method=bn_adapt", f"--data.repeats={repeats}") == 0
        widths.append(np.ptp(read_results(output)["comparison"]["verdict"]["interval"]))
    assert min(widths[1:]) > 0.6 * widths[0]  # If they were taken as independent, 0.41.


@pytest.mark.parametrize("command", ["test", "predict"])
def test_a_resumed_run_gives_the_same_answer(command, images, tmp_path, monkeypatch):
    assert run(command, images, tmp_path / "whole") == 0
    with monkeypatch.context() as patch:
        interrupt_at(2, patch)
        assert run(command, images, tmp_path / "run") == 130
    assert main([command, f"--resume={tmp_path / 'run'}"]) == 0
    whole, resumed = (read_results(tmp_path / name)["comparison"] for name in ("whole", "run"))
    assert all(
        whole[key] == resumed[key] for key in whole if "seconds" not in key and "mb" not in key
    )
    assert len({(tmp_path / name / "changes.csv").read_bytes() for name in ("whole", "run")}) == 1


@pytest.mark.parametrize("method", ["auto", "auto_fast", "tent"])
def test_without_labels_it_says_what_changed_and_where(method, images, tmp_path, capsys):
    flags = ["--data.corruptions=clean,gaussian_noise", "--data.sample_order=shuffled"]
    for name in ("source", method):
        assert run("predict", images / "blur", tmp_path / name, f"--method={name}", *flags) == 0
    frozen, own = (pd.read_csv(tmp_path / name / "predictions.csv") for name in ("source", method))
    differ, said = own.index[own.label != frozen.label], capsys.readouterr().out
    assert "Changed: 0 of 240" in said and f"Changed: {len(differ)} of 240" in said
    assert f"from image {differ[0] + 1} ({own.path[differ[0]]}) to image {differ[-1] + 1} " in said
    assert len(page_of(tmp_path / method, "--gallery").select("img")) == min(len(differ), 200)
    assert not page_of(tmp_path / method).select("img")


def test_the_comparison_can_be_left_out(images, tmp_path, capsys):
    assert run("predict", images, tmp_path, "--baseline=false") == 0
    assert "Changed" not in capsys.readouterr().out and not (tmp_path / "changes.csv").exists()
    assert main(["report", str(tmp_path), "--gallery", f"--output={tmp_path / 'report'}"]) == 2


def test_a_small_but_steady_gain_on_pixels_is_clear():
    weights = np.full(20, 1 / 20)
    assert margin(0.03 * weights, weights, np.zeros(20), reach=0.04) < 0.03
