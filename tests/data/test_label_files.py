"""Label files as data sets ship them."""

import pytest

from lttta.data.manifest import Manifest
from lttta.errors import InputError
from tests.layouts import write_image

ROWS = [("7", "cat"), ("my b", "dog"), ("c.1", "cat")]


def read(tmp_path, header, row, folder="", name="labels.csv", also=()):
    for stem, label in ROWS:
        for place in (folder, *also):
            write_image(tmp_path / place.format(label=label) / f"{stem}.png")
    rows = [
        row.format(stem=stem, label=label, i=i, cat=int(label == "cat"), dog=int(label == "dog"))
        for i, (stem, label) in enumerate(ROWS)
    ]
    (file := tmp_path / name).parent.mkdir(exist_ok=True)
    file.write_text("\n".join([header, *rows]).lstrip())
    entries = Manifest(file).entries(labelled=True)
    return [
        (str((file.parent / path).resolve().relative_to(tmp_path)), label)
        for path, label, _ in entries
    ]


def expected(folder=""):
    return [(f"{folder.format(label=label)}/{stem}.png".lstrip("/"), label) for stem, label in ROWS]


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("", "{stem}.png {label}"),
        ("# image class", "{stem}.png \t {label}"),
        ("path label", "{stem}.png {label}"),
        ("", "{stem}.png,{label}"),
        ("", "{label};{stem}.png"),
        ("ImageId,Class", "{stem},{label}"),
        ("id,breed", "{stem},{label}"),
        (",Bild,Tier", "{i},{stem}.png,{label}"),
        ("id,filename,split,species", "{i},{stem}.png,test,{label}"),
        ("image_id,cat,dog", "{stem},{cat},{dog}.0"),
    ],
)
def test_rows_as_they_come(header, row, tmp_path):
    assert read(tmp_path, header, row) == expected()


@pytest.mark.parametrize(
    ("folder", "name", "also"),
    [
        ("train", "labels.csv", ()),
        ("data/train", "labels.csv", ()),
        ("train_images", "train.csv", ("test_images",)),
        ("images", "annotations/list.csv", ()),
    ],
)
def test_the_images_may_lie_in_a_folder_nearby(folder, name, also, tmp_path):
    assert read(tmp_path, "id,label", "{stem},{label}", folder, name, also) == expected(folder)


def test_a_bare_list_takes_its_labels_from_the_folders(tmp_path):
    found = read(tmp_path, "", "{label}/{stem}.png", "images/{label}", "meta/test.txt")
    assert found == expected("images/{label}")


@pytest.mark.parametrize(
    ("header", "row", "options", "cause"),
    [
        ("gone.png cat", "{stem}.png {label}", {}, "line 1: there is no file 'gone.png'"),
        ("id,age,breed", "{stem},3,{label}", {}, "no label column that stands out"),
        ("id,label", "{stem},{label}", {"folder": "a", "also": ["b"]}, "in both a and b"),
    ],
)
def test_what_is_unclear_is_refused(header, row, options, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        read(tmp_path, header, row, **options)


def test_an_id_that_fits_two_files_is_refused(tmp_path):
    write_image(tmp_path / "7.jpg")
    with pytest.raises(InputError, match="could be 7.jpg or 7.png"):
        read(tmp_path, "id,label", "{stem},{label}")


def test_an_id_may_have_lost_its_leading_zeros(tmp_path):
    write_image(tmp_path / "00021.png")
    (tmp_path / "labels.csv").write_text("id,label\n21,cat\n")
    assert [each.path for each in Manifest(tmp_path / "labels.csv").entries(True)] == ["00021.png"]
