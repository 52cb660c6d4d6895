"""What `auto` and `auto_fast` promise, on a small real model."""

import copy
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch import nn
from torchvision.ops import FrozenBatchNorm2d

import lttta
from lttta.auto import padding
from lttta.cli import main
from lttta.errors import InputError
from lttta.methods import presets
from tests.auto.streams import EAGER, error, noise, stream_of
from tests.conftest import read_results
from tests.models import Then, digits, no_running_statistics, tiny, without_norms

BOTH = pytest.mark.parametrize("method", ["auto", "auto_fast"])
TRAJECTORIES = Path(__file__).with_name("trajectories.npz")
# Of the digits model, whose training ends elsewhere on another kind of processor.
WEIGHTS = Path(__file__).with_name("digits.pt")


@pytest.fixture(scope="module")
def model():
    return digits().requires_grad_(False)


def count_images(adapted):
    """A list that gains the size of each pass, from now on."""
    sizes = []
    for network in (adapted._lazy.learner.network, adapted._lazy.learner.frozen):
        network.register_forward_pre_hook(lambda _, inputs: sizes.append(len(inputs[0])))
    return sizes


@BOTH
@pytest.mark.parametrize("classes", [range(10), range(5), (3, 8), (0, 1), (4,), (9,)])
def test_with_no_shift_the_frozen_model_predicts(method, classes, model):
    images, adapted = stream_of("clean", classes=classes)[0], lttta.adapt(model, method)
    logits = torch.cat([adapted(batch) for batch in images.split(32)])
    torch.testing.assert_close(logits, model(images), atol=1e-4, rtol=1e-4)
    assert adapted.status().startswith(("no shift found", "too few", "the images are too alike"))


@BOTH
@pytest.mark.parametrize("domain", ["clean", "fog"])
def test_a_still_camera_keeps_the_frozen_models_answers(method, domain, model):
    random, adapted = torch.Generator().manual_seed(0), lttta.adapt(model, method)
    for scene in stream_of(domain, count=5)[0]:
        frames = (scene + 0.01 * torch.randn(96, *scene.shape, generator=random)).clamp(0, 1)
        assert error(adapted, frames, model(frames).argmax(1), 8) <= 5
    assert "adapted 0 of" in adapted.status()


@BOTH
@pytest.mark.parametrize("batch_size", [1, 32])
def test_a_shifts_statistics_do_not_go_on_into_a_slowly_changing_scene(method, batch_size, model):
    adapted, (images, labels) = lttta.adapt(model, method), stream_of("clean", count=1)
    error(adapted, *stream_of("contrast", count=192))
    assert adapted.status().startswith("adapting")
    frames = images * torch.linspace(1, 0.97, 96)[:, None, None, None]
    assert error(adapted, frames, labels.expand(96), batch_size) <= 15
    assert ": frozen" in adapted.status()


@BOTH
@pytest.mark.parametrize("batch_size", [1, 32, 300])
def test_a_shift_is_undone_at_any_batch_size(method, batch_size, model):
    stream, adapted = stream_of("contrast", count=600), lttta.adapt(model, method)
    assert error(adapted, *stream, batch_size) < error(model, *stream) - 50
    assert re.match(r"adapting since image \d+, with the stream's statistics", adapted.status())


@BOTH
def test_the_frozen_model_returns_with_its_domain_even_within_a_batch(method, model):
    adapted, clean = lttta.adapt(model, method), stream_of("clean")
    images = torch.cat([stream_of("blur", count=410)[0], clean[0]])
    logits = torch.cat([adapted(batch) for batch in images.split(64)])
    assert error(lambda same: same, logits[410:], clean[1]) <= error(model, *clean) + 2
    torch.testing.assert_close(logits[-100:], model(images[-100:]), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("domain", ["blur", "fog"])
def test_one_class_under_a_shift_is_no_worse_over_the_choices_of_class(domain, model):
    streams = [stream_of(domain, classes=(label,)) for label in range(10)]
    assert np.mean([error(lttta.adapt(model), *s) - error(model, *s) for s in streams]) <= 1


@BOTH
def test_one_clean_class_after_a_shift_gets_the_frozen_model(method, model):
    adapted = lttta.adapt(model, method)
    error(adapted, *stream_of("contrast", count=192))
    assert adapted.status().startswith("adapting")
    saved = copy.deepcopy(adapted.state_dict())
    for label in range(10):
        adapted.load_state_dict(saved)
        stream = stream_of("clean", classes=(label,))
        assert error(adapted, *stream) <= error(model, *stream) + 2


@BOTH
def test_a_mix_that_gives_way_to_one_class_returns_to_the_frozen_model(method, model, monkeypatch):
    monkeypatch.setattr("lttta.auto.windowed.change_point", lambda *_: 0)
    adapted = lttta.adapt(model, method)
    error(adapted, *stream_of("contrast", count=256))
    assert adapted.status().startswith("adapting")
    images, _ = stream_of("contrast", classes=(4,), count=32)
    torch.testing.assert_close(adapted(images), model(images), atol=1e-2, rtol=0)
    assert adapted.status().startswith("the mix of classes has changed")


@pytest.mark.parametrize("scale", [0.1, 10])
def test_the_scale_and_the_level_of_the_logits_do_not_matter(scale, model):
    images = stream_of("blur", count=200)[0].split(32)
    plain, scaled = (
        lttta.adapt(m, check=False) for m in (model, Then(model, lambda z: z * scale + 5))
    )
    assert all(torch.equal(plain(batch).argmax(1), scaled(batch).argmax(1)) for batch in images)


@BOTH
@pytest.mark.parametrize("domain", ["clean", "contrast", "brightness"])
def test_a_binary_model_keeps_a_common_class_even_under_a_shift(method, domain, model):
    binary = Then(model, lambda logits: logits[:, :2])
    for label in range(2):
        stream = stream_of(domain, classes=(label,))
        stream = [part.repeat(4, *[1] * (part.ndim - 1)) for part in stream]
        assert (
            error(lttta.adapt(binary, method, check=False), *stream) <= error(binary, *stream) + 2
        )


@BOTH
def test_a_head_that_was_trained_on_a_frozen_body_keeps_the_bodys_statistics(method, model):
    """The body has never seen fog, so its statistics do not fit the head's own domain."""
    (images, labels), probe = stream_of("fog", count=None), copy.deepcopy(model)
    features = probe[:-1](images[400:])
    mean, targets = features.mean(0), 10 * nn.functional.one_hot(labels[400:]).float() - 1
    centred = features - mean
    weight = torch.linalg.solve(centred.T @ centred + 0.01 * torch.eye(64), centred.T @ targets).T
    probe.fc.load_state_dict({"weight": weight, "bias": -weight @ mean})
    stream = images[:400], labels[:400]
    assert error(lttta.adapt(probe, method, check=False), *stream) <= error(probe, *stream) + 2 < 20


def test_frozen_batchnorm_adapts_like_batchnorm(model):
    other = copy.deepcopy(model)
    for name, norm in list(other.named_modules()):
        if isinstance(norm, nn.BatchNorm2d):
            other.set_submodule(name, frozen := FrozenBatchNorm2d(norm.num_features))
            frozen.load_state_dict(norm.state_dict())
    ours, theirs = lttta.adapt(other), lttta.adapt(model)
    for batch in stream_of("blur", count=128)[0].split(32):
        torch.testing.assert_close(ours(batch), theirs(batch), atol=1e-3, rtol=1e-3)
    assert "all layers" in ours.status()


@pytest.mark.parametrize(
    ("method", "domain", "most"),
    [
        ("auto", "clean", 1.6),
        ("auto", "blur", 3.7),
        ("auto_fast", "clean", 1.45),
        ("auto_fast", "contrast", 1.5),
        ("auto_fast", "blur", 1.6),  # Its score is in doubt for a while.
    ],
)
def test_the_passes_an_image(method, domain, most, model):
    adapted = lttta.adapt(model, method, overrides={"health_every": 0})
    first, *rest = stream_of(domain, count=600)[0].split(32)
    adapted(first)
    sizes = count_images(adapted)
    assert sum(len(adapted(batch)) for batch in rest) * most >= sum(sizes) > 0
    assert not adapted._lazy.learner.network.passes["backwards"]


@BOTH
@pytest.mark.parametrize("batch_size", [1, 2, 32])
def test_passes_that_share_a_call_give_what_they_would_alone(method, batch_size, model):
    shared, alone = (lttta.adapt(copy.deepcopy(model).double(), method) for _ in range(2))
    first, *rest = stream_of("contrast", count=160)[0].split(batch_size)
    shared(first), alone(first)
    alone._lazy.learner.network.independent = False
    fewer, more = count_images(shared), count_images(alone)
    for batch in rest:
        torch.testing.assert_close(shared(batch), alone(batch), atol=1e-3, rtol=0)
    assert len(fewer) < len(more) and max(fewer) <= max(3, 1.5 * batch_size)
    assert shared.status().startswith("adapting")


@BOTH
@pytest.mark.parametrize("task", ["classification", "multilabel"])
def test_passes_that_are_padded_as_on_a_gpu_take_few_sizes_and_change_nothing(
    method, task, model, monkeypatch
):
    images, found = torch.cat([stream_of(d, count=170)[0] for d in ("blur", "fog")]), []
    for devices in ((), ("cpu",)):
        monkeypatch.setattr(padding, "PADDED_ON", devices)
        adapted = lttta.adapt(model, method, task=task, precision="64-true", check=False)
        first = adapted(images[:28])
        sizes = count_images(adapted)
        found.append(torch.cat([first, *map(adapted, images[28:].split(28))]))
    assert set(sizes) <= {7, 14, 21, 28, 35, 42} and "adapted 0 of" not in adapted.status()
    torch.testing.assert_close(*found)


def test_auto_fast_never_takes_more_than_two_passes_a_frame(model):
    adapted = lttta.adapt(model, "auto_fast")
    first, *frames = torch.cat([stream_of(d, count=300)[0] for d in ("contrast", "clean")]).split(1)
    adapted(first)
    sizes, passes = count_images(adapted), []
    for frame in frames:
        adapted(frame)
        passes.append(sum(sizes))
        sizes.clear()
    assert set(passes) <= {1, 2, 3} and np.mean(passes) < 1.55 and passes.count(3) < 6
    assert "adapted 0 of" not in adapted.status()


@BOTH
@pytest.mark.parametrize("build", [without_norms, no_running_statistics])
def test_models_with_flat_norms_or_none(method, build):
    adapted = lttta.adapt(build().eval(), method, overrides=EAGER, check=False)
    assert all(adapted(noise(count)).isfinite().all() for count in (9, 2, 3, 5))
    assert adapted.status().startswith("adapting")


@pytest.mark.parametrize("mask", [-1e9, -torch.inf])
def test_a_masked_class_stays_masked_and_the_rest_adapt(mask, model):
    masked = Then(model, lambda logits: logits.index_fill(1, torch.tensor([0]), mask))
    stream = stream_of("blur", classes=range(1, 10))
    assert error(lttta.adapt(masked, check=False), *stream) < error(masked, *stream) - 15


def test_a_batch_that_breaks_the_model_leaves_nothing_behind(model):
    broken = [False]
    fragile = Then(model, lambda logits: logits * (torch.nan if broken[0] else 1))
    adapted, stream = lttta.adapt(fragile, check=False), stream_of("blur")
    for broken[0] in (False, True):
        logits = adapted(stream[0][:64])
    broken[0] = False
    assert logits.isnan().all() and error(adapted, *stream) < error(model, *stream) - 15


@pytest.mark.parametrize("size", [(16, 16), (1, 1), (9, 40)])
def test_images_of_any_size_may_follow(size):
    model = nn.Sequential(nn.Conv2d(3, 8, 1), *tiny()[1:]).eval()
    adapted = lttta.adapt(model, overrides=EAGER, check=False)
    assert adapted(noise(8)).isfinite().all() and adapted(torch.rand(8, 3, *size)).isfinite().all()


def test_the_summary_and_tensorboard_say_what_it_does(tmp_path, capsys):
    flags = ["--method=auto", "--data.domains=clean,blur", "--data.samples_per_domain=128"]
    flags += ["--data.batch_size=32", f"--output={tmp_path}"]
    assert main(["test", "--config=configs/quickstart.yaml", *flags]) == 0
    status = read_results(tmp_path)["status"]
    assert status.startswith("adapting since image 129") and status.endswith("128 of 256 images)")
    assert f"Status: {status}" in capsys.readouterr().out
    events = EventAccumulator(str(tmp_path), {"tensors": 0}).Reload()
    said = [
        each.tensor_proto.string_val[0].decode() for each in events.Tensors("status/text_summary")
    ]
    assert said[0].startswith("no shift found: frozen") and said[-1].startswith("adapting since")
    assert [each.value for each in events.Scalars("method/adapting")] == [0] * 4 + [1] * 4


@pytest.mark.parametrize(
    "setting",
    [
        "objective.window=3",
        "objective.probe_every=0",
        "statistics.early=2",
        "objective.cluster_weight=-1",
        "objective.thresholds.hysteresis=0.5",
        "objective.thresholds.staying_score=5",
        "objective.score.peak=1e9",
    ],
)
def test_bad_settings_are_refused(setting, stream, tmp_path, capsys):
    assert (
        main(["test", *stream, "--method=auto", f"--model.{setting}", f"--output={tmp_path}"]) == 2
    )
    assert f"--model.{setting.partition('=')[0]} must be" in capsys.readouterr().err


@pytest.mark.parametrize("setting", [{"objective.window": 64}, {"objective.probe_every": 16}])
def test_settings_under_which_it_could_never_adapt_are_refused(setting):
    with pytest.raises(InputError, match="too few probes.*window.*probe_every"):
        lttta.adapt(tiny(), overrides=setting)


@pytest.mark.parametrize("build", [tiny, without_norms])
def test_a_state_of_another_window_is_refused_whole(build):
    model = build().eval()
    first, second = (
        lttta.adapt(model, overrides={"objective.window": size}, check=False) for size in (256, 300)
    )
    first(noise(4)), second(noise(6))
    with pytest.raises(InputError, match="other settings"):
        second.load_state_dict(first.state_dict())
    assert "of 6 images" in second.status()


def test_every_number_in_the_preset_says_what_it_does():
    lines = (
        (Path(presets.__file__).parents[2] / "configs/methods/auto.yaml").read_text().splitlines()
    )
    numbers = [line for line in lines if re.match(r" +\w+: \d", line)]
    assert numbers and all("  # " in line for line in numbers)


def trajectory(method, device="cpu"):
    """Through no shift, a shift, runs of a class under it, and back."""
    (clean, _), (blurred, labels) = stream_of("clean", count=96), stream_of("blur", count=416)
    in_runs = blurred[288:][labels[288:].argsort(stable=True)]
    model = digits().double()
    model.load_state_dict(torch.load(WEIGHTS, weights_only=True))
    adapted = lttta.adapt(model.to(device), method, precision="64-true")
    images = torch.cat([clean[:32], blurred[:288], in_runs, clean[32:]])
    return torch.cat([adapted(batch) for batch in images.split(16)]).float().numpy()


@BOTH
def test_the_recorded_trajectory(method):
    with np.load(TRAJECTORIES) as recorded:
        np.testing.assert_allclose(trajectory(method), recorded[method], rtol=0, atol=1e-3)
