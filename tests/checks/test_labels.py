"""Labels that are numbered otherwise than the model's classes, and streams that suit no method."""

import pytest
from PIL import Image

from lttta.cli import main
from lttta.data import digits
from tests.conftest import MODELS, read_results
from tests.layouts import write_digits

WORDS = ["ant", "bee", "cat", "dog", "eel", "fox", "gnu", "hen", "ibis", "jay"]


@pytest.fixture
def score(tmp_path, capsys):
    """A function from a root and flags to the results, or to the refusal's message."""

    def score(root, *flags):
        output = tmp_path / f"run{len(list(tmp_path.iterdir()))}"
        model = [f"--model.source={MODELS}:digits", "--method=source", "--baseline=true"]
        if main(["test", *model, f"--data.root={root}", f"--output={output}", *flags]):
            assert not output.exists()
            return capsys.readouterr().err
        return read_results(output)

    return score


def manifest(root, label_of):
    rows = (f"{p.parent.name}/{p.name},{label_of(p)}" for p in sorted(root.glob("*/*.png")))
    (root / "labels.csv").write_text("\n".join(["path,label", *rows]))
    return root / "labels.csv"


@pytest.mark.parametrize(
    ("names", "order"),
    [
        ([f"type{number}" for number in range(1, 11)], "natural"),
        ([*WORDS[:-1], "Jay"], "caseless"),
        (["ant", "Bee", *WORDS[2:]], "caseless"),
    ],
)
def test_another_usual_order_is_refused_and_its_flag_settles_it(names, order, score, tmp_path):
    root = write_digits(tmp_path / "images", names, per_class=25)
    assert f"--data.class_mapping {order}" in score(root)
    assert score(root, f"--data.class_mapping={order}")["mean"]["error"] < 10


def test_the_documented_order_passes_where_the_usual_ones_differ(score, tmp_path):
    names = sorted([f"type{number}" for number in range(1, 10)] + ["Type10"])
    assert score(write_digits(tmp_path / "images", names))["mean"]["error"] < 10


def test_a_manifest_may_list_the_classes_in_the_models_order(score, tmp_path):
    root = manifest(write_digits(tmp_path / "images"), lambda path: WORDS[::-1][int(path.name[0])])
    assert "--data.class_mapping listed" in score(root)
    assert score(root, "--data.class_mapping=listed")["mean"]["error"] < 10


def test_labels_that_count_from_one_are_refused(score, tmp_path):
    root = write_digits(tmp_path / "images", "012345678")
    assert "count from 1" in score(manifest(root, lambda path: int(path.name[0]) + 1))


@pytest.mark.parametrize("order", ["9258147036", "0124356789", "1032456789", "10"])
def test_any_other_order_is_refused(order, score, tmp_path):
    root = write_digits(tmp_path / "images", order, per_class=20)
    assert "not in the order of the model's classes" in score(root)


@pytest.mark.parametrize("names", ["0123456789", ["", "", "2", "3"], ["", "1", "", "", "4", "5"]])
@pytest.mark.parametrize("domain", digits.DOMAINS)
def test_no_shift_is_taken_for_a_wrong_numbering(domain, names, score, tmp_path):
    assert score(write_digits(tmp_path / "images", names, 20, domain))["complete"]


def test_a_run_near_chance_names_the_size(score, tmp_path, capsys):
    root = write_digits(tmp_path / "images", per_class=5)
    for path in root.glob("*/*.png"):
        Image.open(path).resize((64, 64)).save(path)
    (warning,) = score(root, "--method=auto")["warnings"]
    assert "64x64" in warning and "--model.input_size" in warning and "collapse" not in warning
    assert "Size: 64x64" in capsys.readouterr().out
    assert not score(root, "--model.input_size=16")["warnings"]


@pytest.mark.parametrize(
    ("flags", "noted"),
    [
        (["--method=tent", "--data.sample_order=by_class"], True),
        (["--method=bn_adapt", "--data.sample_order=stored"], True),
        (["--method=bn_adapt", "--data.batch_size=4"], True),
        (["--method=tent"], False),
        (["--data.sample_order=by_class"], False),
        (["--method=auto", "--data.sample_order=by_class"], False),
    ],
)
def test_batch_statistics_on_unsuited_batches_are_announced(flags, noted, score, tmp_path, capsys):
    results = score(write_digits(tmp_path / "images"), "--data.batch_size=20", *flags)
    before_the_run = capsys.readouterr().out.partition("Domain ")[0]
    assert ("--method auto is made for" in before_the_run) == bool(results["notes"]) == noted


@pytest.mark.parametrize(("order", "noted"), [("stored", True), ("shuffled", False)])
def test_without_labels_the_frozen_model_shows_batches_of_few_classes(order, noted, tmp_path):
    flags = [f"--data.root={write_digits(tmp_path / 'images')}", f"--data.sample_order={order}"]
    flags += ["--model.source=digits", "--method=tent", "--data.batch_size=20"]
    assert main(["predict", *flags, f"--output={tmp_path / 'run'}"]) == 0
    assert bool(read_results(tmp_path / "run")["notes"]) == noted
