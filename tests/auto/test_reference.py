"""Reference images, which give a model without BatchNorm statistics to match."""

import json
import re
import shutil

import pytest
import timm
import torch
import torchvision
from torch.utils._pytree import tree_leaves

import lttta
from lttta.cli import main
from lttta.errors import InputError
from lttta.runs import state
from tests.auto import streams
from tests.auto.streams import EAGER, READY, error, noise, stream_of, trained_plain
from tests.conftest import built, read_results
from tests.layouts import write_digits
from tests.models import digits
from tests.pretend_gpu import DEVICE, PretendGPU

REFERENCE = stream_of("clean", count=464)[0][400:]
SMALL = {"num_classes": 10, "depths": (1, 2, 1, 1), "dims": (8, 16, 24, 32)}
FAMILIES = {
    "convnext": (lambda: timm.create_model("convnext_atto", **SMALL), "stem", 6),
    "vit": (
        lambda: timm.create_model("vit_tiny_patch16_224", img_size=32, depth=2, num_classes=10),
        "patch_embed",
        3,
    ),
    "swin": (
        lambda: torchvision.models.SwinTransformer(
            [4, 4], 8, [1, 1], [1, 2], [4, 4], num_classes=10
        ),
        "features.0",
        3,
    ),
    "plain": (streams.plain, "0", 1),
}


@pytest.fixture
def command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.save(trained_plain().state_dict(), "plain.pt")
    write_digits("normal", per_class=4)
    model = [f"--model.source={streams.__file__}:plain", "--model.weights=plain.pt"]
    data = ["--data.domains=contrast", "--data.samples_per_domain=192", "--data.batch_size=32"]
    return ["test", "--config=configs/quickstart.yaml", "--method=auto", *model, *data]


@pytest.mark.parametrize("method", ["auto", "auto_fast"])
def test_it_gives_a_gain_under_a_shift_and_changes_nothing_without_one(method):
    model, shifted, (clean, _) = (
        trained_plain(),
        stream_of("contrast", count=700),
        stream_of("clean"),
    )
    without, given = (lttta.adapt(model, method, reference=each) for each in (None, REFERENCE))
    assert error(given, *shifted) < error(model, *shifted) - 4
    error(without, *shifted)
    assert "with the stream's statistics" in given.status() and "statistics" not in without.status()
    far = float(re.search(r"([\d.]+) deviations", given.status())[1])
    given.reset()
    torch.testing.assert_close(given(clean), model(clean), atol=1e-4, rtol=1e-4)
    assert float(re.search(r"([\d.]+) deviations", given.status())[1]) < 0.5 < 1 < far


@pytest.mark.parametrize("method", ["auto", "auto_fast"])
def test_it_leaves_the_score_as_it_is_without_one(method):
    images, scores = stream_of("contrast", count=32)[0], []
    for reference in (None, REFERENCE):
        adapted = lttta.adapt(trained_plain(), method, reference=reference)
        adapted(images)
        scores.append(adapted._lazy.learner.signals["score"])
    assert scores[0] == pytest.approx(scores[1], abs=1e-3)


@pytest.mark.parametrize("matches", [1, 2.5, 4])
def test_the_norms_share_the_way_to_the_reference(matches, monkeypatch):
    monkeypatch.setattr("lttta.auto.reference.MIXED", 2)
    settings = EAGER | {"objective.matches": matches, "statistics.source_images": 0.01}
    images, found = noise(32, 16), []
    adapted = lttta.adapt(streams.blocks(), "auto_fast", reference=images, overrides=settings)
    first = built(adapted, (16, 16)).method.objective.bank.early[0]
    first.register_forward_hook(lambda _, given, output: found.append(output[:32]))
    adapted(images / 4)
    ratio = found[0].var((0, 2, 3)) / first.running_var
    wanted = torch.full_like(ratio, (1 / 16) ** (1 - matches / 4))
    torch.testing.assert_close(ratio, wanted, rtol=0.15, atol=0)


def test_a_block_that_runs_twice_is_no_site(monkeypatch):
    monkeypatch.setattr("lttta.auto.reference.MIXED", 2)
    model = streams.blocks()
    model[1].append(model[1][1])
    adapted = lttta.adapt(model, reference=noise(16, 16), check=False)
    sites = [key.partition("/")[2] for key in built(adapted, (16, 16)).reference if "/" in key]
    assert sites == ["0", "1.0", "1.2"]


def test_a_state_goes_on_under_a_reference_with_other_sites(monkeypatch):
    images, settings = noise(16, 16), {"overrides": EAGER, "check": False}
    monkeypatch.setattr("lttta.auto.reference.MIXED", -1)
    first = lttta.adapt(streams.blocks(), reference=images, **settings)
    first(images / 2)
    monkeypatch.setattr("lttta.auto.reference.MIXED", 2)
    second = lttta.adapt(streams.blocks(), reference=images, **settings)
    second.load_state_dict(first.state_dict())
    assert second(images / 2).isfinite().all() and second.status().startswith("adapting")
    assert len(second.state_dict()["reference"]) > len(first.state_dict()["reference"])


def test_tags_match_only_a_transformers_patch_embedding():
    model = FAMILIES["vit"][0]().eval()
    adapted = lttta.adapt(model, task="multilabel", reference=noise(16), check=False)
    assert [key for key in built(adapted, (32, 32)).reference if "/" in key] == [
        "early/patch_embed"
    ]


def test_a_model_with_batchnorm_keeps_its_own_statistics():
    without, given = (lttta.adapt(digits(), reference=each) for each in (None, REFERENCE))
    assert all(torch.equal(without(b), given(b)) for b in stream_of("blur", count=96)[0].split(32))


def test_a_reference_of_one_class_does_no_harm():
    model, stream = trained_plain(), stream_of("clean")
    adapted = lttta.adapt(model, reference=stream_of("clean", classes=(1,))[0])
    assert error(adapted, *stream) <= error(model, *stream) + 2


@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_gets_sites_that_start_as_the_identity(family, monkeypatch):
    monkeypatch.setattr("lttta.auto.reference.MIXED", 2)  # An untrained model sees one class.
    build, stem, count = FAMILIES[family]
    side = 16 if family == "plain" else 32
    model, images = build().eval(), noise(16, side)
    adapted = lttta.adapt(model, reference=images, overrides=EAGER, check=False)
    learner = built(adapted, (side, side))
    sites = [key.partition("/")[2] for key in learner.reference if "/" in key]
    assert (sites[0], len(sites)) == (stem, count)
    scaled = learner.network.scaled(images)
    torch.testing.assert_close(learner.network(scaled), learner.frozen(scaled), atol=1e-4, rtol=0)
    assert adapted(images / 2).isfinite().all() and "statistics" in adapted.status()


@pytest.mark.parametrize(("family", "side"), [("plain", 16), ("vit", 32)])
def test_it_works_on_another_device(family, side):
    with PretendGPU():
        model, images = FAMILIES[family][0]().eval().to(DEVICE), noise(16, side)
        adapted = lttta.adapt(model, reference=images, overrides=EAGER, check=False)
        adapted(images / 2)
        adapted.load_state_dict(adapted.state_dict())
        assert adapted(images / 2).isfinite().all() and "deviations" in adapted.status()


def test_a_patch_embeddings_covariance_is_matched_and_saved():
    model, images = FAMILIES["vit"][0]().eval(), noise(16)
    first, second = (
        lttta.adapt(model, reference=images, overrides=EAGER, check=False) for _ in range(2)
    )
    first(streams.F.avg_pool2d(images, 3, 1, 1))
    matrix = first._lazy.learner.method.objective.bank.recolouring.matrix[0]
    assert not torch.allclose(matrix, torch.eye(len(matrix)), atol=0.01)
    second.load_state_dict(first.state_dict())
    assert torch.equal(first(images / 2), second(images / 2))


def test_a_state_brings_its_statistics_and_no_pixels():
    first, second = lttta.adapt(trained_plain(), reference=REFERENCE), lttta.adapt(trained_plain())
    batches = stream_of("contrast", count=96)[0].split(32)
    first(batches[0]), second(batches[0])
    second.load_state_dict(saved := first.state_dict())
    assert all(torch.equal(first(batch), second(batch)) for batch in batches[1:])
    with pytest.raises(InputError, match="without a reference"):
        second.reset()
        second(batches[0])
        first.load_state_dict(second.state_dict())
    assert not any(
        each.shape[-2:] == (16, 16) for each in tree_leaves(saved) if torch.is_tensor(each)
    )


def test_a_run_records_it_and_resumes_and_exports_without_the_folder(command, tmp_path):
    command += [*(f"--model.{key}={value}" for key, value in READY.items())]
    command += ["--model.reference=normal"]
    assert main([*command, "--output=whole"]) == 0
    assert main([*command, "--output=run", "--trainer.limit_test_batches=3"]) == 0
    shutil.rmtree("normal")
    assert main(["test", "--resume=run"]) == 0
    whole, resumed = read_results("whole"), read_results("run")
    assert resumed["mean"] == whole["mean"] and resumed["protocol"] == whole["protocol"]
    assert whole["protocol"]["source_data"] and whole["protocol"]["reference"] == "normal"

    assert main(["export", "run", "--output=served"]) == 0
    served, stream = torch.export.load("served/model.pt2").module(), stream_of("contrast")
    assert error(served, *stream) < error(trained_plain(), *stream) - 4
    assert not json.loads((tmp_path / "served/export.json").read_text())["fits_source_architecture"]
    assert main([*command[:-1], "--state=run", "--output=next"]) == 0
    assert (
        read_results("next")["protocol"]["source_data"]
        and state.read(tmp_path / "next")["reference"]
    )


def test_runs_from_different_states_are_told_apart(command):
    command += ["--data.samples_per_domain=32"]
    assert main([*command, "--model.reference=normal", "--output=first"]) == 0
    for earlier, later in (("first", "second"), ("second", "third")):
        assert main([*command, f"--state={earlier}", f"--output={later}"]) == 0
    second, third = (read_results(run)["protocol"] for run in ("second", "third"))
    assert second["initial_state"] != third["initial_state"] and third["reference"] == "its state's"


def test_bad_references_are_refused(command, capsys):
    write_digits("few", per_class=1)
    for folder, words in (("nowhere", "Cannot list"), ("few", "at least 16")):
        assert main([*command, f"--model.reference={folder}", f"--output=run_{folder}"]) == 2
        said = capsys.readouterr().err
        assert words in said and "--model.reference" in said
    for images, words in (
        (REFERENCE[:3], "at least 16"),
        ("normal", "not a batch"),
        (noise(16), "Resize"),
    ):
        with pytest.raises(InputError, match=words):
            lttta.adapt(trained_plain(), reference=images)(REFERENCE)


def test_another_method_says_that_it_has_no_use_for_one(command):
    assert main([*command, "--method=source", "--model.reference=normal", "--output=run"]) == 0
    results = read_results("run")
    assert "has no effect" in results["notes"][0] and not results["protocol"]["source_data"]
