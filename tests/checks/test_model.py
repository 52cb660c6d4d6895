"""Mistakes in a model's set-up are refused, and no shift is taken for one."""

import pytest
import timm
import torch
import torchvision
from torch import nn
from torchvision.transforms import Normalize

import lttta
from lttta.cli import main
from lttta.data import digits as data
from lttta.errors import InputError
from tests.conftest import MODELS, read_results
from tests.layouts import write_digits
from tests.models import Then, digits

CLEAN = data.stream_set("clean", 0)[0][:32]
STREAMS = {name: data.stream_set(name, 5)[0][:32] for name in data.DOMAINS}
STREAMS |= {"clean": CLEAN, "dark": CLEAN // 8, "black": CLEAN * 0, "one image": CLEAN[:1]}
IMAGENET = {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}
SCALES = [IMAGENET, {"mean": [0.5], "std": [0.5]}, {"mean": [0.0], "std": [0.00392]}]


def trained_on(mean, std):
    """The digits' model, as it would be had its images been normalized so."""
    model = digits()
    mean, std = (torch.tensor(values).view(-1, 1, 1) for values in (mean, std))
    model.bn1.running_mean -= (model.conv1.weight.data * mean).sum((1, 2, 3))
    model.conv1.weight.data *= std
    return model


def trained_vit():
    model = timm.create_model("test_vit", img_size=16, patch_size=8, depth=1, num_classes=10)
    model.head.bias.data.normal_()
    return model


def predict(model, images=CLEAN, **options):
    return lttta.adapt(model, "source", **options)(images)


@pytest.mark.parametrize("stream", STREAMS)
def test_no_stream_gets_a_sound_model_refused(stream):
    images, inside = STREAMS[stream], nn.Sequential(Normalize(**IMAGENET), trained_on(**IMAGENET))
    sound = [(digits(), {}), (inside, {}), *((trained_on(**scale), scale) for scale in SCALES)]
    for model, scale in sound:
        assert predict(model, images, **scale).shape == (len(images), 10)


@pytest.mark.parametrize("stream", ["clean", "gaussian_noise", "dark", "one image"])
@pytest.mark.parametrize("scale", SCALES)
def test_a_forgotten_normalization_is_refused_whatever_the_stream(scale, stream):
    with pytest.raises(InputError, match="another scale.*`mean`"):
        predict(trained_on(**scale), STREAMS[stream])


def test_a_normalization_too_many_is_refused():
    for model in (digits(), nn.Sequential(Normalize(**IMAGENET), trained_on(**IMAGENET))):
        with pytest.raises(InputError, match=r"mean=\[0\], std=\[1\]"):
            predict(model, **IMAGENET)


def test_more_contrast_is_not_taken_for_another_normalization():
    scale = {"mean": [0.5], "std": [0.5]}
    model = trained_on(**scale)
    model.bn1.running_var /= 4  # As if its training images had had half the contrast.
    assert predict(model, **scale).shape == (32, 10)


@pytest.mark.parametrize("std", [0.5, 1])
def test_imagenets_normalization_for_a_model_with_a_milder_one_is_refused(std):
    with pytest.raises(InputError, match=rf"mean=\[0.5\], std=\[{std}\]"):
        predict(trained_on([0.5], [std]), **IMAGENET)


def glorot(layer):
    nn.init.xavier_uniform_(layer.weight)
    return layer


def test_a_timm_model_in_a_wrapper_must_get_its_normalization():
    model = trained_vit()
    scale = {key: list(model.pretrained_cfg[key]) for key in ("mean", "std")}
    with pytest.raises(InputError, match="timm model") as refusal:
        predict(nn.Sequential(model))
    assert f"mean={scale['mean']}" in str(refusal.value)
    expected = predict(model)
    torch.testing.assert_close(predict(nn.Sequential(model), **scale), expected)
    torch.testing.assert_close(predict(nn.Sequential(Normalize(**scale), model)), expected)
    assert not torch.equal(predict(nn.Sequential(model), mean=[0], std=[1]), expected)


def with_head(model, name, head):
    model.set_submodule(name, head)
    return model


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "build",
    [
        lambda: timm.create_model("resnet10t"),
        lambda: timm.create_model("test_vit", img_size=16, patch_size=8, num_classes=10),
        lambda: timm.create_model("convnext_atto", num_classes=7, depths=(1, 1, 1, 1)),
        lambda: torchvision.models.VisionTransformer(16, 8, 1, 2, 16, 16),
        lambda: nn.Sequential(nn.Flatten(), nn.Linear(768, 8), nn.ReLU(), nn.Linear(8, 2)),
        lambda: with_head(digits(), "fc", nn.Linear(64, 5)),
        lambda: with_head(digits(), "fc", glorot(nn.Linear(64, 5))),
    ],
)
def test_untrained_weights_are_refused(build, seed):
    torch.manual_seed(seed)
    model = build()
    side = 32 if "ConvNeXt" in type(model).__name__ else 16
    with pytest.raises(InputError, match="lacks its trained weights"):
        predict(model, torch.rand(2, 3, side, side))


def test_a_head_of_class_prototypes_is_not_taken_for_untrained():
    model, (images, labels) = digits(), data.training_set()
    features = model[:-1](images / 255).detach()
    model.fc.weight.data = torch.stack([features[labels == digit].mean(0) for digit in range(10)])
    model.fc.bias.data.zero_()
    assert predict(model).shape == (32, 10)


def test_features_and_sigmoids_are_refused_and_log_probabilities_are_not():
    with pytest.raises(InputError, match="no classifier.*weights"):
        predict(with_head(digits(), "fc", nn.Identity()))
    with pytest.raises(InputError, match="sigmoid.*multi-label"):
        predict(Then(digits(), torch.sigmoid), CLEAN[:1])
    assert (predict(Then(digits(), lambda logits: logits.log_softmax(1))) <= 0).all()


def test_a_loaded_state_does_not_get_round_the_check():
    unchecked = lttta.adapt(trained_on(**IMAGENET), "tent", check=False)
    unchecked(CLEAN)
    adapted = lttta.adapt(trained_on(**IMAGENET), "tent")
    adapted.load_state_dict(unchecked.state_dict())
    with pytest.raises(InputError, match="check=False"):
        adapted(CLEAN)


def test_the_command_line_shares_the_check_and_records_skipping_it(tmp_path, capsys):
    flags = [f"--data.root={write_digits(tmp_path / 'images', per_class=1)}", "--method=source"]
    bare = ["predict", f"--model.source={MODELS}:bare", *flags, f"--output={tmp_path / 'a/run'}"]
    assert main(bare) == 2 and not (tmp_path / "a").exists()
    assert "--model.mean" in capsys.readouterr().err
    assert main([*bare, "--model.check=false"]) == 0
    assert read_results(tmp_path / "a/run")["protocol"]["checked"] is False
    assert main(["predict", "--model.source=digits", *flags, f"--output={tmp_path / 'b'}"]) == 0
    assert read_results(tmp_path / "b")["protocol"]["checked"] is True
