"""`lttta.adapt`: what it takes, and what it refuses."""

import copy

import numpy as np
import pytest
import torch
from torch import nn
from torchvision.transforms import RandomCrop, RandomHorizontalFlip

import lttta
from lttta.cli import main
from lttta.data import digits as data
from lttta.errors import InputError
from tests.conftest import built
from tests.models import digits, no_running_statistics, reference, stored, tiny, without_norms

BATCHES = stored("x")[""].double() / 255


@pytest.mark.parametrize(
    ("images", "words"),
    [
        (torch.full((2, 3, 8, 8), 255.0), "Divide by 255"),
        (torch.full((2, 3, 8, 8), -2.0), "mean and std"),
        (torch.zeros(2, 8, 8, 3), "permute"),
        (torch.zeros(3, 8, 8), "None"),
        (torch.zeros(2, 3, 8, 8, dtype=torch.int64), "uint8"),
        ([0.0], "not a float"),
    ],
)
def test_wrong_images_are_refused(images, words):
    with pytest.raises(InputError, match=words):
        lttta.adapt(tiny(), "source")(images)


def test_a_state_for_another_model_is_refused():
    adapted = lttta.adapt(tiny(), "tent")
    adapted(BATCHES[0])
    with pytest.raises(InputError, match="source weights"):
        lttta.adapt(tiny(seed=1), "tent").load_state_dict(adapted.state_dict())


def test_the_gate_lets_source_batches_through_and_fires_under_a_shift():
    model, (images, _) = digits(), data.training_set()
    gate = lttta.confidence_gate(model, images[:200])
    confidence = model(images[:200] / 255).softmax(1).amax(1)
    assert (confidence < gate + 0.05).sum() == 10

    def fires(images):
        overrides = {"objective.gate": gate, "objective.views": 1, "statistics": None}
        adapted = lttta.adapt(model, "cotta", overrides=overrides)
        adapted(images)
        return adapted._lazy.learner.signals["gate_fired"]

    assert not fires(images[200:400]) and fires(data.stream_set("blur", 5)[0][:200])


@pytest.mark.parametrize(
    ("method", "options", "words"),
    [
        ("tent", {"benchmark": "imagenet-c"}, "Did you mean 'imagenetc'"),
        ("tent", {"std": [0]}, "`std` must be above 0"),
        ("tent", {"mean": [123]}, "`mean` takes one value or three"),
        ("tent", {"batch_size": -4}, "batch_size 1 or more"),
        ("tent", {"overrides": {"optimiser.lr": 1}}, "optimiser.lr"),
        ("tent", {"overrides": {"optimizer.lr": -1}}, "overrides['optimizer']"),
        ("tent", {"overrides": {"optimizer": None}}, "overrides['objective']"),
        ("tent", {"overrides": {"trainable": "adapters"}}, "overrides={'adapters': 'Feather'}"),
        ("feather", {"overrides": {"teacher": None}}, "overrides={'teacher': 'EMATeacher'}"),
        ("feather", {"overrides": {"teacher.decay": 2}}, "overrides['teacher.decay']"),
        ("feather", {"overrides": {"adapters.layers": ["x"]}}, "overrides['adapters.layers']"),
        ("eata", {}, "fitted='DIR'"),
    ],
)
def test_refusals_name_pythons_arguments(method, options, words):
    with pytest.raises(InputError) as refusal:
        lttta.adapt(tiny(), method, **options)(BATCHES[0])
    assert words in str(refusal.value) and "--model" not in str(refusal.value)


@pytest.mark.parametrize("method", ["bn_adapt", "tent", "note", "ecotta", "feather"])
def test_a_model_that_does_not_suit_is_told_the_method_in_pythons_words(method):
    with pytest.raises(InputError, match="method='|fitted='"):
        lttta.adapt(without_norms(), method)(BATCHES[0])


@pytest.mark.parametrize("method", ["auto", "tent", "source"])
def test_a_model_that_cannot_take_one_image_refuses_it_and_goes_on(method):
    adapted, images = lttta.adapt(no_running_statistics(), method), torch.rand(8, 3, 32, 32)
    for _ in range(2):
        with pytest.raises(InputError, match="batch of one image"):
            adapted(images[:1])
        assert adapted(images).isfinite().all()
    assert adapted._lazy.learner.steps == 2


def test_probabilities_and_copies_are_refused():
    with pytest.raises(InputError, match="softmax"):
        lttta.adapt(nn.Sequential(tiny(), nn.Softmax(1)), "tent")(BATCHES[0])
    with pytest.raises(InputError, match="state_dict"):
        copy.deepcopy(lttta.adapt(tiny(), "tent"))


def test_one_value_of_a_list_is_not_set_alone(stream, tmp_path, capsys):
    with pytest.raises(InputError, match="optimizer.betas.* all its values"):
        lttta.adapt(tiny(), "tent", overrides={"optimizer": "Adam", "optimizer.betas.1": 0.5})
    flags = ["--method=tent", "--model.optimizer=Adam", "--model.optimizer.betas.1", "0.5"]
    assert main(["test", *stream, *flags, f"--output={tmp_path}"]) == 2
    assert "--model.optimizer.betas all its values" in capsys.readouterr().err


def test_overrides_take_python_values():
    overrides = {"optimizer": torch.optim.SGD, "optimizer.lr": np.float64(1e-5), "freeze_top": True}
    learner = built(lttta.adapt(tiny(), "tent", overrides=overrides))
    assert (
        type(learner.updater.optimizer) is torch.optim.SGD
        and learner.updater.optimizer.defaults["lr"] == 1e-5
    )


@pytest.mark.parametrize("form", [float, lambda value: torch.full((1, 3, 1, 1), value), np.float32])
def test_mean_and_std_are_applied_in_any_form(form):
    adapted = lttta.adapt(reference(), "source", mean=form(0.25), std=form(0.5), check=False)
    torch.testing.assert_close(adapted(BATCHES[0]), reference()((BATCHES[0] - 0.25) / 0.5))


@pytest.mark.parametrize("random", [RandomCrop(6), RandomHorizontalFlip()])
def test_a_model_that_is_random_in_eval_mode_loads_its_own_state(random):
    model = nn.Sequential(random, reference())
    for _ in range(4):
        first, second = (lttta.adapt(model, "source", check=False) for _ in range(2))
        first(BATCHES[0])
        second.load_state_dict(first.state_dict())
        assert second._lazy.learner.steps == 1
