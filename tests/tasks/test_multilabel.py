import pandas as pd
import pytest
import torch
from PIL import Image
from torchmetrics.functional.classification import multilabel_average_precision, multilabel_f1_score

import lttta
from lttta.cli import main
from tests.auto.streams import stream_of
from tests.conftest import read_results
from tests.tasks import models
from tests.tasks.models import TAGS, tagger, tags_of

IMAGES, LABELS = stream_of("blur", count=60)
MARKS = tags_of(LABELS)
LISTS = [[name for name, mark in zip(TAGS, row, strict=True) if mark] for row in MARKS]


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("tags")
    for number, image in enumerate((255 * IMAGES).round().byte()):
        Image.fromarray(image[0].numpy()).save(root / f"{number}.png")
    (root / "tags.txt").write_text("\n".join(TAGS))
    return root


def run(command, root, columns, output, *flags):
    table = pd.DataFrame({"path": [f"{number}.png" for number in range(60)], **columns})
    table.to_csv(file := root / f"{output.name}.csv", index=False)
    flags = [f"--data.root={file}", f"--output={output}", "--model.task=multilabel", *flags]
    return main([command, f"--model.source={models.__file__}:tagger", *flags])


def mean_precision(logits, marks):
    return 100 * float(multilabel_average_precision(logits.double().sigmoid(), marks, len(TAGS)))


BY_COLUMN = dict(zip(TAGS, MARKS.T.tolist(), strict=True))


@pytest.mark.parametrize(
    ("columns", "named"),
    [
        (BY_COLUMN, False),
        ({"age": range(60), "female": [1] * 60} | dict(reversed(BY_COLUMN.items())), True),
        (
            {name: ["x" if mark else "" for mark in marks] for name, marks in BY_COLUMN.items()},
            True,
        ),
        (
            {
                "Finding Labels": ["|".join(each) or "No Finding" for each in LISTS],
                "age": range(60),
            },
            False,
        ),
        ({"tags": [" ".join(tag.replace(" ", "_") for tag in each) for each in LISTS]}, True),
        ({"labels": [str(each) for each in LISTS]}, False),
        ({"labels": [str(row) for row in MARKS.tolist()]}, True),
        ({"target": [" ".join(map(str, row.nonzero()[:, 0].tolist())) for row in MARKS]}, False),
    ],
)
def test_every_form_of_the_labels_gives_torchmetrics_scores(columns, named, root, tmp_path):
    flags = [f"--model.classes={root / 'tags.txt'}"] * named
    assert run("test", root, columns, tmp_path, "--method=source", *flags) == 0
    (domain,), logits = read_results(tmp_path)["domains"], tagger()(IMAGES)
    assert domain["map"] == pytest.approx(mean_precision(logits, MARKS), abs=0.01)
    f1 = 100 * float(multilabel_f1_score((logits > 0).long(), MARKS, len(TAGS)))
    errors = 100 * ((logits > 0) != MARKS).float().mean(0)
    assert domain["f1"] == pytest.approx(f1, abs=0.01)
    assert list(domain["tag_error"].values()) == pytest.approx(errors.tolist(), abs=0.01)


def test_unknown_marks_and_a_tag_that_never_is_do_not_count(root, tmp_path):
    columns = BY_COLUMN | {"even": [-1] * 30 + BY_COLUMN["even"][30:], "seven": [0] * 60}
    assert run("test", root, columns, tmp_path, "--method=source") == 0
    (domain,) = read_results(tmp_path)["domains"]
    wrong = (tagger()(IMAGES)[30:, 0] > 0) != MARKS[30:, 0]
    assert domain["tag_error"]["even"] == pytest.approx(100 * float(wrong.float().mean()))
    assert domain["tag_ap"]["seven"] is None and domain["map"] > 0


def test_columns_that_do_not_fit_are_refused(root, tmp_path, capsys):
    assert run("test", root, BY_COLUMN | {"female": [1] * 60}, tmp_path) == 2
    assert "5 columns of 0 and 1" in capsys.readouterr().err
    assert run("test", root, {"tags": ["0 1 0"] * 60}, tmp_path) == 2
    assert "3 marks an image" in capsys.readouterr().err
    misspelt = {name.replace("large", "larger"): marks for name, marks in BY_COLUMN.items()}
    assert run("test", root, misspelt, tmp_path, f"--model.classes={root / 'tags.txt'}") == 2
    assert "none for the tag 'large'" in capsys.readouterr().err


def test_predictions_and_the_export_give_each_tags_probability(root, tmp_path):
    flags = ["--method=source", f"--model.classes={root / 'tags.txt'}"]
    assert run("predict", root, {}, tmp_path / "run", *flags) == 0
    table, logits = pd.read_csv(tmp_path / "run/predictions.csv"), tagger()(IMAGES)
    found = torch.tensor(table[[f"p({name})" for name in TAGS]].to_numpy())
    torch.testing.assert_close(found.float(), logits.sigmoid(), atol=1e-4, rtol=0)
    assert ["large" in label for label in table.label.fillna("")] == (logits[:, 1] > 0).tolist()
    assert main(["export", str(tmp_path / "run"), f"--output={tmp_path / 'served'}"]) == 0
    served = torch.export.load(tmp_path / "served/model.pt2").module()
    torch.testing.assert_close(served(IMAGES), logits, atol=1e-3, rtol=0)


def adapted_logits(method, images):
    adapted = lttta.adapt(tagger(), method, task="multilabel")
    return torch.cat([adapted(batch) for batch in images.split(16)])


@pytest.mark.parametrize("method", ["auto", "auto_fast"])
@pytest.mark.parametrize("order", ["shuffled", "sorted", "no sevens"])
def test_clean_images_lose_nothing_and_a_rare_tag_stays_quiet(method, order):
    images, labels = stream_of("clean", classes=(0, 1, 2, 5) if order == "no sevens" else range(10))
    rows = labels.argsort(stable=True) if order == "sorted" else slice(None)
    logits, frozen, marks = (
        adapted_logits(method, images[rows]),
        tagger()(images[rows]),
        tags_of(labels[rows]),
    )
    assert ((logits > 0) != marks).sum(0).le(((frozen > 0) != marks).sum(0) + 2).all()


@pytest.mark.parametrize("method", ["auto", "auto_fast"])
def test_a_shift_is_undone(method):
    images, labels = stream_of("brightness")
    frozen = mean_precision(tagger()(images), tags_of(labels))
    assert mean_precision(adapted_logits(method, images), tags_of(labels)) > frozen + 5
