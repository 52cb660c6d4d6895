import csv
import json
import random
import re
import statistics
import subprocess
import sys
import warnings
from html.parser import HTMLParser
from itertools import product
from pathlib import Path

import matplotlib
import pytest

from lttta.data.orders import CORRUPTIONS
from lttta.errors import InputError
from lttta.report import main
from lttta.runs import results

R50 = {
    "source": "timm:resnet50.tv_in1k",
    "preprocessing": {
        "mean": [0.485, 0.456, 0.406],
        "std": [0.229, 0.224, 0.225],
        "input_size": 224,
    },
}
IMAGENET = {
    "benchmark": "imagenetc",
    "samples_per_domain": 5000,
    "batch_size": 64,
    "resize": True,
    "image_list": "robustbench",
}


def write_run(folder, errors=None, method="tent", data=(), complete=True, seconds=2.0, **protocol):
    """`errors` is a list of (domain, error), in the order of the stream."""
    errors = [("fog", 10.0), ("snow", 20.0)] if errors is None else errors
    names = [name for name, _ in errors]
    stream = {
        "benchmark": "cifar10c",
        "kind": "stand-in",
        "domains": list(dict.fromkeys(names)),
        "order": None,
        "severity": 5,
        "repeats": 1,
        "skip": 0,
        "samples_per_domain": 10000,
        "batch_size": 200,
        "sample_order": "stored",
        "images_hash": "1" * 64,
        "stream_hash": str(names),
        **dict(data),
    }
    scores = {"nll": 0.5, "brier": 0.25, "ece": 3.0}
    samples = stream["samples_per_domain"]
    results = {
        "format": 1,
        "complete": complete,
        "protocol": {
            "method": method,
            "settings": {"optimizer": {"class_path": "torch.optim.Adam", "init_args": {"lr": 0.1}}},
            "source": "robustbench:Standard",
            "weights_hash": "a" * 64,
            "preprocessing": {"mean": None, "std": None, "input_size": 32},
            "data": stream,
            "resets": None,
            "source_data": False,
            "seed": 0,
            "precision": "32-true",
            "published_settings": True,
            **protocol,
        },
        "parameters": {"source": 900, "added": 100, "trainable": 0 if method == "source" else 50},
        "domains": [
            {"name": name, "severity": 5, "samples": samples, "error": error, **scores}
            for name, error in errors
        ],
        "mean": {"error": statistics.fmean(e for _, e in errors) if errors else None, **scores},
        "curve": [[samples * i, error] for i, (_, error) in enumerate(errors, 1)],
        "cost": {"seconds": seconds, "peak_memory_mb": 300.0, "device": "cpu", "processes": 1},
        "warnings": [],
    }
    folder.mkdir(parents=True)
    (folder / "results.json").write_text(json.dumps(results))
    return folder / "results.json"


def edit(file, change):
    results = json.loads(file.read_text())
    change(results)
    file.write_text(json.dumps(results))


@pytest.fixture
def report(tmp_path, capsys, monkeypatch):
    """Reports on tmp_path, and returns each format's text, with the CSV's lines by scope."""
    monkeypatch.setenv("COLUMNS", "80")

    def run(*paths, code=0):
        out = tmp_path / "out"
        assert main([*map(str, paths or [tmp_path]), "--output", str(out)]) == code
        texts = {file.suffix[1:]: file.read_text("utf-8") for file in out.iterdir()}
        lines = list(csv.DictReader(texts["csv"].splitlines()))
        scopes = {s: [line for line in lines if line["scope"] == s] for s in ("mean", "domain")}
        return {**texts, **scopes, "terminal": capsys.readouterr().out}

    return run


def test_seeds_and_orders_are_averaged_domain_by_domain(tmp_path, report):
    draw, runs = random.Random(0), []
    for seed, order in product(range(2), range(3)):
        errors = [(name, draw.uniform(0, 100)) for name in draw.sample(CORRUPTIONS, 15)]
        write_run(tmp_path / f"{seed}-{order}", errors, seed=seed, data={"order": order})
        runs.append(dict(errors))
    shown = report()
    (mean,) = shown["mean"]
    means = [statistics.fmean(run.values()) for run in runs]
    assert (mean["runs"], float(mean["trainable_percent"])) == ("6", 5)
    assert float(mean["error"]) == pytest.approx(statistics.fmean(means))
    assert float(mean["error_sd"]) == pytest.approx(statistics.stdev(means))
    assert {line["domain"]: float(line["error"]) for line in shown["domain"]} == pytest.approx(
        {name: statistics.fmean(run[name] for run in runs) for name in CORRUPTIONS}
    )
    assert all(name in shown["terminal"] for name in CORRUPTIONS)
    assert max(len(x) for x in shown["terminal"].splitlines() if x[:2] not in ("- ", "Wr")) <= 80


@pytest.mark.parametrize(
    "change, named",
    [
        ({"data": {"batch_size": 4}}, "batch_size=4"),
        ({"data": {"samples_per_domain": 7}}, "samples_per_domain=7"),
        ({"data": {"sample_order": "by_class"}}, "sample_order=by_class"),
        ({"data": {"images_hash": "2" * 64}}, "images_hash=22222222"),
        ({"data": {"not_invented_yet": 3}}, "not_invented_yet=3"),
        ({"weights_hash": "b" * 64}, "weights_hash=bbbbbbbb"),
        ({"preprocessing": {"mean": [0.5], "input_size": 32}}, "preprocessing.mean=0.5"),
        ({"resets": "per domain"}, "resets=per domain"),
        ({"precision": "bf16-mixed"}, "precision=bf16-mixed"),
        ({"settings": {"optimizer": {"class_path": "torch.optim.SGD"}}}, "optimizer=SGD"),
    ],
)
def test_other_protocols_are_kept_apart_and_named(tmp_path, report, change, named):
    write_run(tmp_path / "a")
    write_run(tmp_path / "b", seed=1, **change)
    shown = report()
    assert [line["runs"] for line in shown["mean"]] == ["1", "1"]
    assert named in shown["terminal"] and named in shown["md"]


def test_rows_that_ran_under_other_conditions_are_pointed_out(tmp_path, report):
    write_run(tmp_path / "a")
    write_run(tmp_path / "b", [("snow", 1), ("fog", 2)], "eata", {"order": 3}, source_data=True)
    text = report()["terminal"]
    assert re.search(r"Rows differ in source_data: .*yes for eata", text)
    assert re.search(r"Rows differ in their seeds or domain order: .*order 3 for eata", text)


def test_incomplete_and_repeated_runs_are_named_but_not_averaged(tmp_path, report):
    write_run(tmp_path / "a")
    write_run(tmp_path / "copy")
    write_run(tmp_path / "half", [("fog", 90.0)], complete=False, seed=1)
    write_run(tmp_path / "unstarted", [], complete=False, seed=2)
    shown = report(tmp_path, tmp_path / "a", tmp_path / "a" / "results.json")
    assert [(line["runs"], line["error"]) for line in shown["mean"]] == [("1", "15.0")]
    for kind in ("terminal", "md", "csv", "tex", "html"):
        assert "half (tent) is incomplete" in shown[kind] and "tent: copy" in shown[kind]
    assert not report(tmp_path / "half")["mean"]


def test_a_diverged_run_is_not_dropped_from_its_mean(tmp_path, report):
    write_run(tmp_path / "a")
    file = write_run(tmp_path / "b", seed=1)
    edit(file, lambda r: (r["mean"].update(nll=float("inf")), r["warnings"].append("Collapsed.")))
    shown = report()
    assert shown["mean"][0]["nll"] == "" and "in 1 of 2 runs: Collapsed." in shown["terminal"]


@pytest.mark.parametrize(
    "damage, cause",
    [
        (lambda file: file.write_text(file.read_text()[:50]), "is damaged"),
        (lambda file: file.write_bytes(b"\xff\x00\x81"), "is damaged"),
        (lambda file: file.write_text("[]"), "is damaged"),
        (lambda file: edit(file, lambda r: r.pop("cost")), "cost: Field required"),
        (lambda file: edit(file, lambda r: r["mean"].update(error="3")), "mean.error: .* number"),
        (lambda file: edit(file, lambda r: r.update(format=2)), "has format 2"),
    ],
)
def test_an_unreadable_file_is_named_and_the_rest_reported(tmp_path, report, damage, cause):
    write_run(tmp_path / "good")
    damage(bad := write_run(tmp_path / "bad", seed=1))
    shown = report(code=2)
    assert [line["runs"] for line in shown["mean"]] == ["1"]
    assert str(bad) in shown["terminal"] and re.search(cause, shown["terminal"])
    with pytest.raises(InputError, match=cause):
        main([str(bad)])


def test_a_file_saved_by_an_editor_reads_the_same(tmp_path, report):
    file = write_run(tmp_path / "a")
    clean = report()
    text = json.dumps(json.loads(file.read_text()), indent=1).replace("\n", "\r\n")
    file.write_bytes(text.encode("utf-8-sig"))
    assert report() == clean


def test_bad_paths_are_refused(tmp_path):
    with pytest.raises(InputError, match="does not exist"):
        main([str(tmp_path / "nowhere")])
    with pytest.raises(InputError, match="holds no results.json"):
        main([str(tmp_path)])
    file = write_run(tmp_path / "a")
    with pytest.raises(InputError, match="another --output"):
        main([str(file), "--output", str(file)])


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.texts = set(), []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)

    def handle_data(self, text):
        self.texts.append(text)


@pytest.mark.parametrize(
    "name, tex, md",
    [
        ("=1+1", "=1+1", "=1+1"),
        ("<b>", r"\textless{}b\textgreater{}", "&lt;b&gt;"),
        ("50%_a&b", r"50\%\_a\&b", r"50%\_a&amp;b"),
        ("[red]a|b", r"{[}red{]}a\textbar{}b", r"\[red\]a\|b"),
    ],
)
def test_names_stay_text(tmp_path, report, name, tex, md):
    write_run(tmp_path / name, [(name, 1.0)], method=name)
    shown = report()
    (line,) = shown["domain"]
    cells = {line["method"], line["domain"], shown["mean"][0]["run_names"]}
    assert cells == {"'" + name if name.startswith("=") else name}
    page = Page(shown["html"])
    assert page.texts.count(name) >= 3 and not page.tags & {"b", "script", "link", "img"}
    assert f"\n{tex} & " in shown["tex"] and f"| {md} |" in shown["md"]
    assert name in shown["terminal"]


def test_escape_codes_never_reach_the_terminal(tmp_path, report):
    write_run(tmp_path / "a", [("x\x1b[2J\ny", 1.0)])
    assert r"x\x1b[2J\ny" in report()["terminal"]


@pytest.mark.parametrize(
    "change, figure",
    [
        ({}, "20.7"),
        ({"method": "roid"}, ""),
        ({"data": {"kind": "stand-in"}}, ""),
        ({"data": {"batch_size": 64}}, ""),
        ({"data": {"samples_per_domain": 100}}, ""),
        ({"data": {"sample_order": "by_class"}}, ""),
        ({"errors": [(name, 1.0) for name in reversed(CORRUPTIONS)]}, ""),
        ({"errors": [(name, 1.0) for name in CORRUPTIONS * 2]}, ""),
        ({"data": {"crop": "center", "bit_depth": None}, "checked": True}, "20.7"),
        ({"data": {"crop": "squash"}}, ""),
        ({"data": {"bit_depth": 12}}, ""),
        ({"source": "mine.py:wrn"}, ""),
        ({"weights": "mine.pt"}, ""),
        ({"published_settings": False}, ""),
        ({"initial_state": "abc"}, ""),
    ],
)
def test_published_figures_need_the_papers_protocol(tmp_path, report, change, figure):
    data = {"kind": "official", **change.get("data", {})}
    write_run(tmp_path / "a", **{"errors": [(n, 1.0) for n in CORRUPTIONS], **change, "data": data})
    shown = report()
    assert shown["mean"][0]["published_error"] == figure
    assert ("table 1" in shown["html"]) == ("20.70" in shown["terminal"]) == bool(figure)


def test_imagenet_figures_need_all_ten_orders_and_the_papers_weights(tmp_path, report):
    errors = [(name, 1.0) for name in CORRUPTIONS]
    for order in range(10):
        if order == 9:
            assert "mean over domain orders 0 to 9" in report()["terminal"]
        data = {**IMAGENET, "kind": "official", "order": order}
        write_run(tmp_path / str(order), errors[order:] + errors[:order], "feather", data, **R50)
    assert report()["mean"][0]["published_error"] == "62.64"
    results = json.loads((file := tmp_path / "3" / "results.json").read_text())
    results["protocol"]["weights"] = "mine.pt"
    file.write_text(json.dumps(results))
    assert report()["mean"][0]["published_error"] == ""


def test_a_grid_opens_with_one_row_per_stream(tmp_path, report):
    orders = ("stored", "by_class")
    for severity, order, batch, method in product((1, 5), orders, (16, 4), ("source", "roid")):
        data = {"severity": severity, "sample_order": order, "batch_size": batch}
        error = batch + severity / 10 + (method == "source")
        write_run(tmp_path / f"{severity}{order}{batch}{method}", [("fog", error)], method, data)
    shown = report()
    table = [line for line in shown["md"].splitlines() if line.startswith("|")]
    assert table[0] == r"| \# | severity | sample_order | batch_size | source | roid |"
    assert table[2] == "| 1 | 1 | by_class | 4 | 5.10 | **4.10** |"
    assert table[9] == "| 8 | 5 | stored | 16 | 17.50 | **16.50** |"
    assert len(shown["terminal"].splitlines()) < 25


def test_a_long_stream_is_summed_up_by_domain_and_by_pass(tmp_path, report):
    errors = [(name, float(turn)) for turn in range(20) for name in CORRUPTIONS]
    write_run(tmp_path / "a", errors, data={"repeats": 20})
    shown = report()
    assert len(shown["terminal"].splitlines()) < 60 and len(shown["domain"]) == 300
    assert "| tent | 9.5 | 9.5 |" in shown["md"] and "| tent | 0.0 | 1.0 | 2.0 |" in shown["md"]
    assert shown["html"].count('class="series s0"') == 2 and "Error against cost" in shown["html"]


def test_charts_are_inline_repeatable_and_keep_names_as_text(tmp_path, report):
    name = r"$\nope$ 霧 <i>"
    for batch in (4, 16):
        write_run(tmp_path / str(batch), [(name, 1.0), ("fog", 2.0)], name, {"batch_size": batch})
    with warnings.catch_warnings(), matplotlib.rc_context({"text.usetex": True}):
        warnings.simplefilter("error", UserWarning)
        html = report()["html"]
    over_time, against_cost, *_ = map(Page, re.findall("<figure>.*?</figure>", html, re.S))
    assert over_time.texts.count(name) == 2  # The domain's band, and the line's tooltip.
    assert f"{name}: 1.50% in 2.0 s" in against_cost.texts
    assert "://" not in re.sub(r'xmlns(:\w+)?="[^"]*"', "", html)
    ids = re.findall(r' id="(.*?)"', html)
    assert len(ids) == len(set(ids))
    assert report()["html"] == html


@pytest.mark.parametrize("seconds, curve, charts", [(0, [], 0), (2, [], 1), (None, [[0, 5]], 1)])
def test_a_chart_with_nothing_to_show_is_left_out(tmp_path, report, seconds, curve, charts):
    edit(write_run(tmp_path / "a", seconds=seconds), lambda r: r.update(curve=curve))
    assert report()["html"].count("<figure>") == charts


@pytest.mark.parametrize("crop, streams", [("center", ["1", "1"]), ("squash", ["1", "2"])])
def test_a_run_that_stored_no_crop_was_cropped_at_the_center(tmp_path, report, crop, streams):
    write_run(tmp_path / "old", versions={"lttta": "0.2.0"})
    data = {"crop": crop, "bit_depth": None}
    file = write_run(tmp_path / "new", data=data, checked=True, versions={"lttta": "0.3.0"})
    edit(file, lambda r: r.update(notes=["The images were resized."]))
    shown = report()
    assert [line["stream"] for line in shown["mean"]] == streams
    assert ("tent (versions.lttta=0.2.0)" in shown["md"]) == (crop == "center")


@pytest.mark.parametrize("release", ["0.1.0", "0.2.0"])
def test_results_of_earlier_releases_are_read_as_stored(release):
    files = list((Path(__file__).parents[1] / "stored" / release).rglob("*results.json"))
    assert files
    for file in files:
        assert results.read(file) == json.loads(file.read_bytes())


def test_a_folder_is_read_with_every_key_or_refused(tmp_path):
    assert results.read(tmp_path) is None and results.read(tmp_path / "nowhere") is None
    stored = json.loads(write_run(tmp_path / "a").read_text()) | {"not_invented_yet": [1]}
    results.write(stored, tmp_path)
    assert results.read(tmp_path) == stored
    for change in ({"complete": "yes"}, {"notes": "text"}, {"format": 0}, {"format": "2"}):
        results.write(stored | change, tmp_path)
        with pytest.raises(InputError, match=rf"is damaged \({next(iter(change))}: "):
            results.read(tmp_path)


def test_slow_imports_wait_until_they_are_needed(tmp_path):
    write_run(tmp_path / "a")
    code = """
import sys, lttta.report, lttta.download
lttta.report.main(["a"])
assert not {"torch", "pandas", "matplotlib"} & set(sys.modules)
lttta.report.main(["a", "--output", "out"])
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
