"""Whatever its form, a model gives the plain one's result."""

import json

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch

import lttta
from lttta.cli import main
from lttta.errors import InputError
from tests import forms
from tests.auto.streams import stream_of
from tests.conftest import MODELS, read_results
from tests.layouts import write_digits, write_unlabelled
from tests.models import digits

OUTPUTS = {
    "returns_tuple": lambda output: output[0],
    "returns_named_tuple": lambda output: output.logits,
    "returns_dict": lambda output: output["z"],
    "returns_object": lambda output: output.logits,
    "FeaturesFirst": lambda output: output[1],
}
SAME = [*OUTPUTS, "grey", "weight_normed", "pruned", "Untidy"]
pytestmark = pytest.mark.filterwarnings("ignore:.*weight_norm")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_digits(tmp_path_factory.mktemp("blurred"), per_class=7, domain="blur")


def run_test(source, root, output, *flags):
    flags = [f"--model.source={source}", f"--data.root={root}", f"--output={output}", *flags]
    assert main(["test", *flags]) == 0
    return read_results(output)


@pytest.fixture(scope="module")
def plain(folder, tmp_path_factory):
    return run_test(f"{MODELS}:digits", folder, tmp_path_factory.mktemp("run"))["mean"]


@pytest.mark.parametrize("form", SAME)
def test_the_command_gives_the_same_scores(form, folder, plain, tmp_path):
    results = run_test(f"{forms.__file__}:{form}", folder, tmp_path)
    assert results["mean"] == pytest.approx(plain, rel=1e-3)
    assert plain["error"] < plain["frozen_error"] - 10


@pytest.mark.parametrize("form", SAME)
def test_adapt_learns_the_same_and_returns_the_models_own_form(form):
    model, batches = getattr(forms, form)().eval(), stream_of("blur", count=96)[0].split(32)
    adapted, expected = lttta.adapt(model, "tent"), lttta.adapt(digits(), "tent")
    for batch in batches:
        output = adapted(batch)
        logits = OUTPUTS.get(form, lambda same: same)(output)
        torch.testing.assert_close(logits, expected(batch), atol=1e-2, rtol=0)
    assert type(output) is type(model(batch[:, :1] if form == "grey" else batch))
    torch.testing.assert_close(
        adapted._lazy.learner.frozen(batch), digits()(batch), atol=1e-3, rtol=0
    )


def test_outputs_that_cannot_be_told_apart_are_asked_about():
    images = stream_of("clean", count=8)[0]
    with pytest.raises(InputError, match="several tensors.*output='0'"):
        lttta.adapt(forms.ambiguous())(images)
    with pytest.raises(InputError, match="no output 'z'"):
        lttta.adapt(forms.ambiguous(), output="z")(images)
    torch.testing.assert_close(
        lttta.adapt(forms.ambiguous(), output="1")(images)[1], digits()(images)
    )


@pytest.mark.parametrize("form", ["one_logit", "one_flat_logit"])
def test_one_logit_is_the_second_of_two_classes(form, tmp_path):
    root = write_digits(tmp_path / "images", ["", "", "", "good", "", "", "", "", "odd", ""])
    results = run_test(f"{forms.__file__}:{form}", root, tmp_path / "run")
    assert results["mean"]["error"] < 10
    model, images = getattr(forms, form)(), stream_of("clean", count=8)[0]
    torch.testing.assert_close(lttta.adapt(model)(images), model(images), atol=1e-4, rtol=0)


@pytest.mark.parametrize("crop", ["center", "squash"])
def test_an_input_need_not_be_square(crop, tmp_path, capsys):
    root = write_unlabelled(tmp_path / "photos", 4, (40, 40))
    flags = ["--model.input_size=[12,20]", f"--model.crop={crop}", f"--output={tmp_path / 'run'}"]
    assert main(["predict", f"--model.source={MODELS}:tiny", f"--data.root={root}", *flags]) == 0
    facts = read_results(tmp_path / "run")["protocol"]["data"]
    assert (facts["image_size"], facts["crop"]) == ([12, 20], crop)
    assert main(["export", str(tmp_path / "run"), f"--output={tmp_path / 'served'}"]) == 0
    assert "(N, 3, 12, 20)" in capsys.readouterr().out


def test_a_subset_of_the_classes_is_scored_only_on_request(tmp_path):
    root = write_digits(tmp_path / "images", ["0", "", "", "3", "4"], domain="blur")
    flags = ["--method=source", "--model.check=false"]
    whole = run_test("digits", root, tmp_path / "whole", *flags)
    among = run_test("digits", root, tmp_path / "among", *flags, "--data.class_subset=true")
    assert among["mean"]["error"] < whole["mean"]["error"] - 5
    assert [each["protocol"]["data"]["class_subset"] for each in (whole, among)] == [
        None,
        [0, 3, 4],
    ]
    for method in ("auto", "tent"):
        flags = [f"--method={method}", "--data.class_subset=true"]
        assert run_test("digits", root, tmp_path / method, *flags)["mean"]["nll"] < 20
    assert set(pd.read_csv(tmp_path / "tent/changes.csv").label) <= {0, 3, 4}
    assert main(["export", str(tmp_path / "auto"), f"--output={tmp_path / 'served'}"]) == 0
    served = torch.export.load(tmp_path / "served/model.pt2").module()
    assert set(served(stream_of("clean")[0]).argmax(1).tolist()) == {0, 3, 4}


@pytest.mark.parametrize(("form", "method"), [("grey", "auto"), ("returns_dict", "feather_tent")])
def test_onnx_gives_the_torch_exports_logits(form, method, folder, tmp_path):
    run_test(f"{forms.__file__}:{form}", folder, tmp_path / "run", f"--method={method}")
    served = tmp_path / "served"
    assert main(["export", str(tmp_path / "run"), f"--output={served}", "--format=onnx"]) == 0
    session = onnxruntime.InferenceSession(served / "model.onnx")
    for images in stream_of("blur", count=6)[0].split(5):
        (logits,) = session.run(["logits"], {"images": images.numpy()})
        expected = torch.export.load(served / "model.pt2").module()(images)
        np.testing.assert_allclose(logits, expected, atol=1e-3)
    assert json.loads((served / "export.json").read_text())["onnx_difference"] < 1e-3
    assert b"forms.py" not in (served / "model.onnx").read_bytes()
