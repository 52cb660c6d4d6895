import json

import pytest

from lttta.errors import InputError
from lttta.sources.class_files import read_classes

NAMES = ["tench, Tinca tinca", "no", "crème"]
WNIDS = ["n01440764", "n01443537", "n01484850"]


def read(tmp_path, text, name="classes.txt"):
    (tmp_path / name).write_text(text, encoding="utf-8")
    return read_classes(tmp_path / name)


def lines(form, start=0):
    return "\n".join(form.format(i=i, name=name) for i, name in enumerate(NAMES, start))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.txt", lines("{name}")),
        ("a.txt", "# classes\n" + lines("{i} {name}")),
        ("a.txt", lines("{i}: {name}", 1)),
        ("a.txt", "\n".join(lines("{i}\t{name}").splitlines()[::-1])),
        ("a.txt", lines("{name} {i}")),
        ("a.csv", lines('"{name}";;')),
        ("a.csv", "ClassId,ClassName\n" + lines('{i},"{name}"')),
        ("a.csv", '"id" , "name",Remarks\n' + lines('"{i}", "{name}",checked')),
        ("a.json", f"```json\n// exported\n{json.dumps(NAMES)}\n```"),
        ("a.csv", "Our classes\n\nname;index\n" + lines("{name};{i}")),
        ("a.txt", '"tench, Tinca tinca", no, crème'),
        ("a.txt", repr(dict(enumerate(NAMES)))),
        ("a.py", f"classes = {NAMES}"),
        ("a.json", json.dumps(NAMES)),
        ("a.json", json.dumps({name: i for i, name in reversed(list(enumerate(NAMES)))})),
        ("a.json", json.dumps({"is": None, "id2label": dict(enumerate(NAMES))})),
        ("a.json", json.dumps([{"id": i + 1, "name": name} for i, name in enumerate(NAMES)])),
        ("a.yaml", "path: data\nnames:\n" + lines("  {i}: {name}")),
        ("a.yaml", lines("- {name}")),
    ],
)
def test_class_files_as_they_are_shipped(name, text, tmp_path):
    assert read(tmp_path, text, name) == (NAMES, None)


@pytest.mark.parametrize(
    "text",
    [
        "\n".join(map(" ".join, zip(WNIDS, NAMES, strict=True))),
        json.dumps(dict(enumerate(zip(WNIDS, NAMES, strict=True)))),
        json.dumps(dict(zip(WNIDS[::-1], NAMES[::-1], strict=True))),
    ],
)
def test_wordnet_ids_are_kept_apart(text, tmp_path):
    assert read(tmp_path, text) == (NAMES, WNIDS)


@pytest.mark.parametrize(
    "names", [["30 km/h", "50 km/h"], ["grade 2", "grade 1"], ["1", "0"], ["class", "label", "x"]]
)
def test_numbers_and_words_that_are_names_stay(names, tmp_path):
    assert read(tmp_path, "\n".join(names))[0] == names


@pytest.mark.parametrize(
    ("text", "cause"),
    [('{"0": "a", "2": "b"}', "skip"), ("[]", "no classes"), ('{"a": [', "not valid")],
)
def test_unclear_files_are_refused(text, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        read(tmp_path, text, "a.json")
