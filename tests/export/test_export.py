import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from torch import nn

import lttta
from lttta.adapters import Feather
from lttta.cli import main
from lttta.core.learner import Learner
from lttta.core.method import Method
from lttta.data import digits
from lttta.export import comparison, program
from lttta.export.candidates import candidates
from lttta.export.freezing import follows_the_stream, freeze
from lttta.export.sample import Sample
from lttta.methods import presets
from lttta.norms import BatchStatistics
from lttta.objectives import Entropy
from lttta.sources import Source
from tests import models
from tests.conftest import built
from tests.layouts import write_digits, write_unlabelled

SERVE = """
import sys, torch
images = torch.load("images.pt")
model = torch.export.load("served/model.pt2").module()
torch.save([model(images), model(images[:1])], "logits.pt")
assert not any(name.startswith("lttta") for name in sys.modules)
"""
BRANCHING = """
from torch import nn

class Net(nn.Conv2d):
    def forward(self, images):
        logits = super().forward(images).mean((2, 3))
        return logits if logits.sum() > 0 else -logits

def build():
    return Net(3, 10, 1)
"""


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def learners(monkeypatch):
    """Every learner that is built, so that a run's own can be compared with its export."""
    made, build = [], Learner.__init__

    def spy(self, *args, **kwargs):
        made.append(self)
        build(self, *args, **kwargs)

    monkeypatch.setattr(Learner, "__init__", spy)
    return made


@pytest.fixture
def untraced(monkeypatch):
    """The fixed models, in place of programs, which take a second each."""
    frozen = []
    monkeypatch.setattr(program, "trace", lambda model, size: (frozen.append(model), b""))
    return frozen


@pytest.fixture
def first_candidate(monkeypatch):
    """Export what the method used, however the comparison goes."""
    monkeypatch.setattr(comparison, "best", lambda rows: 0)


@pytest.fixture
def snow(cifar):
    """The stream's last domain."""
    pixels = np.load(next(Path(cifar).rglob("snow.npy")))[160:170]
    return torch.from_numpy(pixels).permute(0, 3, 1, 2) / 255


def adapted_logits(learner, images):
    with torch.no_grad():
        return (learner.teacher or learner.network)(images)


def export(*flags):
    assert main(["export", "run", "--output=served", *flags]) == 0
    return json.loads(Path("served/export.json").read_text())


def one_of_each_kind():
    """Presets that differ only in loss, prior or restoration leave networks of the same kind."""
    kinds = {}
    for name in sorted(presets.names(), key=len):
        parts = presets.load(name)["model"]
        kinds.setdefault(str([parts.get(slot) for slot in ("adapters", "statistics")]), name)
    return [name for name in kinds.values() if name != "auto"]  # It has no one network.


@pytest.mark.parametrize("method", one_of_each_kind())
def test_every_kind_of_preset_keeps_its_logits_whatever_the_batch(
    method, run, fitted, learners, untraced, first_candidate, snow
):
    flags = [f"--model.fitted={folder}"] if (folder := fitted(method)) else []
    if presets.load(method)["model"].get("teacher"):
        flags += ["--model.objective.views=1"]
    run(f"--method={method}", *flags, output="run")
    learner = learners[-1]
    export()
    expected = adapted_logits(learner, snow)
    with torch.no_grad():
        torch.testing.assert_close(untraced[0](snow), expected, atol=1e-3, rtol=1e-3)
        torch.testing.assert_close(untraced[0](snow[:1]), expected[:1], atol=1e-3, rtol=1e-3)


def test_the_teacher_is_served_by_a_process_that_never_imports_lttta(
    run, learners, first_candidate, snow
):
    flags = "--model.optimizer.lr=0.05", "--model.teacher.decay=0.5", "--model.objective.views=2"
    run("--method=feather", "--model.objective.gate=1", "--model.mean=[0.4]", *flags, output="run")
    expected = adapted_logits(learners[0], snow)
    assert not torch.allclose(expected, learners[0].network(snow), atol=1e-2)
    facts = export()
    assert (facts["network"], facts["statistics"]) == ("teacher", {"images": 10, "from": "snow"})
    torch.save(snow, "images.pt")
    subprocess.run([sys.executable, "-c", SERVE], check=True)
    whole, single = torch.load("logits.pt")
    torch.testing.assert_close(whole, expected, atol=1e-3, rtol=1e-3)
    torch.testing.assert_close(single, expected[:1], atol=1e-3, rtol=1e-3)


def test_without_adapters_the_weights_load_into_the_source_architecture(
    run, learners, untraced, first_candidate, snow
):
    run("--method=tent", output="run")
    assert export()["fits_source_architecture"]
    model = models.tiny()
    model.load_state_dict(torch.load("served/weights.pt"))
    torch.testing.assert_close(model(snow), adapted_logits(learners[0], snow), atol=1e-3, rtol=0)


def convolutions():
    layers = [nn.Conv2d(3, 4, 3), nn.Conv2d(4, 4, 1, bias=False), nn.Conv2d(4, 4, 1)]
    head = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 3)]
    return nn.Sequential(*layers, timm.layers.BatchNormAct2d(4), *head)


@pytest.mark.parametrize(
    ("build", "layers", "counts"),
    [
        (convolutions, ["[0-3]"], (1, 3)),
        (lambda: timm.create_model("test_vit", img_size=32, depth=2), None, (8, 0)),
    ],
)
def test_adapters_fold_only_where_that_is_exact(build, layers, counts):
    torch.manual_seed(0)
    parts = {"objective": Entropy(), "optimizer": torch.optim.Adam, "statistics": BatchStatistics()}
    method = Method(adapters=Feather(layers), trainable="adapters", **parts)
    learner = Learner(Source(build().eval(), "test"), method, (32, 32), 4, torch.device("cpu"))
    learner.weights.values += 0.1 * torch.randn_like(learner.weights.values)
    images = torch.rand(4, 3, 32, 32)
    expected = adapted_logits(learner, images)
    served, *found = freeze(
        learner.network, images, dict.fromkeys(follows_the_stream(learner.network), 1)
    )
    assert tuple(found) == counts
    torch.testing.assert_close(served(images), expected)


def test_a_predict_run_whose_images_are_gone_takes_others(untraced, first_candidate, capsys):
    write_unlabelled("photos")
    flags = f"--model.source={models.__file__}:tiny", "--data.root=photos", "--method=tent"
    assert main(["predict", *flags, "--output=run"]) == 0
    shutil.move("photos", "moved")
    assert main(["export", "run", "--output=served"]) == 2
    assert "--images" in capsys.readouterr().err
    assert export("--images=moved", "--count=6")["statistics"] == {"images": 6, "from": "moved"}


def test_refusals_say_why_and_write_nothing(run, capsys):
    def refusal(folder="run", output="served"):
        assert main(["export", folder, f"--output={output}"]) == 2
        assert not Path("served").exists()
        return capsys.readouterr().err

    Path("net.py").write_text(BRANCHING)
    run("--method=source", "--model.source=net.py:build", "--model.check=false", output="run")
    assert "holds no run" in refusal(folder="nowhere")
    assert "not an empty folder" in refusal(output="run")
    assert "cannot capture" in refusal()
    Path("net.py").write_text(BRANCHING.replace("10, 1", "10, 3"))
    assert "other source weights" in refusal()
    Path("run/state.pt").write_bytes(Path("run/state.pt").read_bytes()[:100])
    assert "cut short" in refusal()


def error_of(predicted, labels):
    return 100 * float((torch.as_tensor(predicted) != labels).float().mean())


@pytest.mark.parametrize("order", ["stored", "shuffled"])
@pytest.mark.parametrize("classes", [(3, 8), (4,)])
def test_an_export_from_few_classes_is_no_worse_than_the_frozen_model(classes, order, untraced):
    write_digits("photos", [str(digit) * (digit in classes) for digit in range(10)], 70)
    flags = "--model.source=digits", "--data.root=photos", f"--data.sample_order={order}"
    assert main(["predict", *flags, "--output=run"]) == 0
    rows = {row["name"]: row for row in export()["comparison"]["rows"]}
    images, labels = digits.stream_set("clean", 0)
    chosen = torch.isin(labels, torch.tensor(classes))
    images, labels = images[chosen] / 255, labels[chosen]
    errors = [error_of(model(images).argmax(1), labels) for model in (*untraced, models.digits())]
    assert errors[0] <= errors[1] + 1
    kinds = ("the stream's statistics", "the method's mix of statistics")
    stream, mix = (rows[f"the student, on {kind}"]["agreement"] for kind in kinds)
    assert stream < 70 and mix > stream + 10
    assert rows["the frozen model"]["error"] is None


def test_under_a_shift_the_export_keeps_the_gain_and_prints_the_errors(untraced, capsys):
    flags = "--method=auto", "--data.domains=blur", "--data.samples_per_domain=300"
    assert main(["test", "--config=configs/quickstart.yaml", *flags, "--output=run"]) == 0
    facts, printed = export(), capsys.readouterr().out
    images, labels = (part[300:] for part in digits.stream_set("blur", 5))
    errors = [error_of(m(images / 255).argmax(1), labels) for m in (*untraced, models.digits())]
    assert errors[0] < errors[1] - 30 and facts["network"] == "student"
    for row in facts["comparison"]["rows"]:
        assert re.search(f"{row['name']} +{row['agreement']:.1f} +{row['error']:.1f}", printed)


@pytest.mark.parametrize("scale", [1, 2])
def test_centred_logits_are_exported_in_the_heads_bias_where_that_is_exact(scale, snow):
    model = models.Then(models.tiny(), lambda logits: logits * scale).eval()
    learner = built(lttta.adapt(model, check=False))
    offered = {c.name: c.model for c in candidates(learner, Sample(snow, torch.zeros(10), ""))}
    centred = offered["the frozen model, centred"]
    with torch.no_grad():
        expected = model(snow) - model(snow.flip(2)).mean(0)
        torch.testing.assert_close(centred(snow), expected, atol=1e-3, rtol=1e-3)
        torch.testing.assert_close(
            offered["the frozen model"](snow), model(snow), atol=1e-4, rtol=0
        )
    assert centred.plain == (scale == 1)


def test_an_export_of_a_run_that_lost_to_the_frozen_model_says_so(untraced, capsys):
    write_digits("photos", ["", "", "", "3", "4"], 40)
    flags = "--model.source=digits", "--data.root=photos", "--method=bn_adapt"
    assert main(["test", *flags, "--output=run"]) == 0
    export()
    assert "worse than the frozen model on these images" in capsys.readouterr().out


@pytest.mark.parametrize("model", ["squeezing", "squeezing_inside"])
def test_a_squeezing_model_is_exported_for_one_image_too(model, run, snow):
    run("--method=tent", f"--model.source={models.__file__}:{model}", output="run")
    export()
    assert torch.export.load("served/model.pt2").module()(snow[:1]).shape == (1, 10)
