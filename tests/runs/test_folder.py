"""A run's folder loses no row and holds no pixels, whatever else happens to it."""

import threading

import pytest

from lttta.cli import main
from lttta.core.learner import Learner
from lttta.runs import state
from tests.cli.test_failures import at_batch, too_much
from tests.conftest import MODELS
from tests.layouts import write_unlabelled


@pytest.fixture
def predict(tmp_path):
    flags = [
        f"--model.source={MODELS}:tiny",
        f"--data.root={write_unlabelled(tmp_path / 'in', 14)}",
    ]
    flags += ["--data.batch_size=3", "--method=tent"]
    return lambda name, *more: main(["predict", *flags, f"--output={tmp_path / name}", *more])


@pytest.fixture
def unbroken(predict, tmp_path):
    assert predict("whole") == 0
    return (tmp_path / "whole/predictions.csv").read_bytes()


def during(owner, name, when, action, monkeypatch):
    """Act once, in another thread, before a call for which `when` holds."""
    function, pending = getattr(owner, name), [action]

    def wrapped(learner, *arguments, **options):
        if pending and when(learner):
            thread = threading.Thread(target=pending.pop())
            thread.start(), thread.join()
        return function(learner, *arguments, **options)

    monkeypatch.setattr(owner, name, wrapped)


def test_a_refused_second_process_changes_nothing(predict, unbroken, tmp_path, monkeypatch):
    codes = []
    assert predict("run", "--trainer.limit_test_batches=1") == 0

    def again():
        before = {path: path.read_bytes() for path in (tmp_path / "run").glob("*.*")}
        codes.extend([main(["predict", f"--resume={tmp_path / 'run'}"]), predict("run")])
        codes.append(
            all(path.read_bytes() == before[path] for path in before if "tfev" not in path.name)
        )

    during(Learner, "step", lambda learner: learner.steps == 3, again, monkeypatch)
    assert main(["predict", f"--resume={tmp_path / 'run'}"]) == 0 and codes == [2, 2, True]
    assert (tmp_path / "run/predictions.csv").read_bytes() == unbroken


def test_of_two_new_runs_on_one_folder_the_second_is_refused(predict, tmp_path, monkeypatch):
    codes = []
    during(Learner, "__init__", lambda _: True, lambda: codes.append(predict("run")), monkeypatch)
    assert predict("run") == 0 and codes == [2]


SAVES = {
    "semicolons": lambda text: text.replace(b",", b";"),
    "line feeds": lambda text: text.replace(b"\r", b""),
    "a mark": lambda text: b"\xef\xbb\xbf" + text,
    "a column": lambda text: text.replace(b"\r", b",seen\r"),
    "sorted": lambda text: b"".join(sorted(text.splitlines(keepends=True), reverse=True)),
}


@pytest.mark.parametrize("stopped", [True, False])
@pytest.mark.parametrize("save", SAVES)
def test_a_table_that_a_spreadsheet_saved_is_mended_and_kept(
    save, stopped, predict, unbroken, tmp_path, monkeypatch
):
    table, saved = tmp_path / "run/predictions.csv", []

    def edit():
        saved.append(SAVES[save](table.read_bytes()))
        table.write_bytes(saved[0])

    if stopped:
        assert predict("run", "--trainer.limit_test_batches=2") == 0
        edit()
        assert main(["predict", f"--resume={table.parent}"]) == 0
    else:
        during(Learner, "step", lambda learner: learner.steps == 2, edit, monkeypatch)
        assert predict("run") == 0
    assert table.read_bytes() == unbroken and not list(table.parent.glob(".*"))
    assert table.with_name("predictions-edited-1.csv").read_bytes().startswith(saved[0])


def test_a_deleted_table_is_made_again(predict, unbroken, tmp_path):
    assert predict("run", "--trainer.limit_test_batches=2") == 0
    (tmp_path / "run/predictions.csv").unlink()
    assert main(["predict", f"--resume={tmp_path / 'run'}"]) == 0
    assert (tmp_path / "run/predictions.csv").read_bytes() == unbroken


def test_with_no_journal_rows_in_another_order_are_refused(predict, tmp_path, capsys):
    assert predict("run", "--trainer.limit_test_batches=2") == 0
    table = tmp_path / "run/predictions.csv"
    header, *rows = table.read_bytes().splitlines(keepends=True)
    table.write_bytes(b"".join([header, rows[0].replace(b"img0", b"img7"), *rows]))
    (tmp_path / "run/.predictions.csv.journal").unlink()
    assert main(["predict", f"--resume={table.parent}"]) == 2
    assert "no longer holds the 6 rows" in capsys.readouterr().err


NET = "from tests.models import Then, tiny\ndef build(): return Then(tiny(), lambda z: z)"


@pytest.mark.parametrize(
    ("file", "text", "words"),
    [
        ("classes.txt", "\n".join("jihgfedcba"), "class names changed"),
        ("net.py", NET.replace("z: z", "z: z.flip(1)"), "gives other logits"),
    ],
)
def test_a_model_whose_files_were_edited_does_not_resume(
    file, text, words, predict, tmp_path, capsys
):
    (tmp_path / "net.py").write_text(NET)
    (tmp_path / "classes.txt").write_text("\n".join("abcdefghij"))
    flags = [f"--model.source={tmp_path}/net.py:build", f"--model.classes={tmp_path}/classes.txt"]
    assert predict("run", *flags, "--trainer.limit_test_batches=2") == 0
    (tmp_path / file).write_text(text)
    assert main(["predict", f"--resume={tmp_path / 'run'}"]) == 2
    assert words in capsys.readouterr().err


def test_a_new_run_takes_a_states_weights_but_not_its_health(predict, tmp_path, capsys):
    assert predict("first") == 0
    saved = state.read(tmp_path / "first")
    saved["learner"]["callbacks"]["Health"]["collapsed_at"] = 3
    state.write(saved, tmp_path / "first")
    start = f"--state={tmp_path / 'first'}"
    assert predict("second", start) == 0 and "collapsed" not in capsys.readouterr().out
    assert predict("third", start, "--model.mean=0.2", "--model.check=false") == 2
    assert "gives other logits" in capsys.readouterr().err


def test_rows_after_the_last_save_are_not_written_twice(predict, unbroken, tmp_path, monkeypatch):
    resume = ["predict", f"--resume={tmp_path / 'run'}"]
    assert predict("run", "--trainer.limit_test_batches=1") == 0
    at_batch(3, too_much, monkeypatch)
    assert main(resume) == 2 and state.read(tmp_path / "run")["position"] == 1
    assert (tmp_path / "run/predictions.csv").read_text().count("\n") == 1 + 9
    monkeypatch.undo()
    assert main(resume) == 0 and (tmp_path / "run/predictions.csv").read_bytes() == unbroken
