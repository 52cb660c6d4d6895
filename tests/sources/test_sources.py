import argparse
import sys
from collections import deque
from datetime import date
from enum import Enum
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
import torchvision
from lightning.fabric.utilities.data import AttributeDict
from PIL import Image
from torch import nn

import lttta.sources
from lttta.cli import main
from lttta.core.source import hash_tensors
from lttta.data.geometry import Geometry
from lttta.errors import InputError
from lttta.sources import from_timm, load_source
from tests.conftest import MODELS, read_results
from tests.layouts import pixels, write_unlabelled

MODEL = """
from torch import nn

def build():
    layers = [nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.AdaptiveAvgPool2d(1), nn.Flatten()]
    return nn.Sequential(*layers, nn.Linear(4, 3))
"""


class Mode(Enum):
    A = 1


def offline(*args, **kwargs):
    raise ConnectionError("no network")


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("LTTTA_MODELS", raising=False)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    monkeypatch.setattr("torch.hub.get_dir", lambda: str(tmp_path / "hub"))
    monkeypatch.setattr("torch.hub.download_url_to_file", offline)
    monkeypatch.setattr("timm.models._builder.load_state_dict_from_hf", offline)
    monkeypatch.setattr(from_timm, "try_to_load_from_cache", lambda *args: None)
    Path("net.py").write_text(MODEL)


@pytest.fixture
def state():
    own = load_source("net.py:build").model.state_dict()
    return {name: tensor + 1 for name, tensor in own.items()}


def prefixed(prefix, state):
    return {prefix + name: tensor for name, tensor in state.items()}


@pytest.mark.parametrize(
    "wrap",
    [
        lambda s: s,
        lambda s: prefixed("module.", s),
        lambda s: [s, {"state": {}, "param_groups": []}, 3],
        lambda s: prefixed("module._orig_mod.", s),
        lambda s: {"model": s, "args": argparse.Namespace(data=Path("x")), "top1": np.float64(1)},
        lambda s: {
            "state_dict": s,
            "hyper_parameters": AttributeDict(weights=np.ones(3), t=date.max),
        },
        lambda s: AttributeDict(model=s, kinds={Mode.A: {1, 2}}, dtype=torch.half, loss=nn.MSELoss),
        lambda s: {"model": {k: nn.Parameter(v, False) for k, v in s.items()}, "q": deque([1])},
        lambda s: {"state_dict": {**prefixed("net.", s), "loss.weight": torch.ones(3)}, "epoch": 3},
    ],
)
@pytest.mark.parametrize("zipped", [True, False])
def test_checkpoints_load_as_people_save_them(state, wrap, zipped):
    torch.save(wrap(state), "w.ckpt", _use_new_zipfile_serialization=zipped)
    assert load_source("net.py:build", "w.ckpt").weights_hash == hash_tensors(state)


@pytest.mark.parametrize("file", ["w.safetensors", "misnamed.pt"])
def test_safetensors_load_whatever_their_name(state, file):
    safetensors.torch.save_file(state, file)
    assert load_source("net.py:build", file).weights_hash == hash_tensors(state)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda raw: b"\n<!DOCTYPE html><p>Quota exceeded", "web page"),
        (lambda raw: b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
        (lambda raw: raw[: len(raw) // 2], "cut short"),
        (lambda raw: b"", "cut short"),
        (lambda raw: b"hello there", "not a file of weights"),
    ],
)
@pytest.mark.parametrize("save", [torch.save, safetensors.torch.save_file])
def test_damaged_files_are_named(state, damage, cause, save):
    save(state, "w.pt")
    Path("w.pt").write_bytes(damage(Path("w.pt").read_bytes()))
    with pytest.raises(InputError, match=f"w.pt.*{cause}"):
        load_source("net.py:build", "w.pt")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda s: {**s, "4.bias": torch.zeros(9)}, r"4.bias is \[9\], not \[3\]"),
        (lambda s: {**s, "5.bias": torch.zeros(3)}, "1 not in the model"),
        (lambda s: {k: v for k, v in s.items() if k != "1.running_var"}, "1 missing"),
        (lambda s: {**s, "1.running_var": torch.full((4,), torch.inf)}, "NaN or infinite"),
        (lambda s: {**prefixed("left.", s), **prefixed("right.", s)}, "weights_key: left or right"),
        (lambda s: list(s.values()), "no state dict"),
        (lambda s: nn.Linear(2, 2), "do not fit"),
    ],
)
def test_wrong_weights_are_refused(state, change, cause):
    torch.save(change(state), "w.pt")
    with pytest.raises(InputError, match=f"w.pt.*{cause}"):
        load_source("net.py:build", "w.pt")


@pytest.mark.parametrize("protocol", [2, 4, 5])
@pytest.mark.parametrize("zipped", [True, False])
def test_code_in_a_checkpoint_never_runs(state, protocol, zipped):
    class Touch:
        def __reduce__(self):
            return open, ("ran", "w")

    class Evaluate:
        def __reduce__(self):
            return eval, ("open('ran', 'w')",)

    saved = {"state_dict": state, "extra": [Touch(), Evaluate()]}
    torch.save(saved, "w.pt", pickle_protocol=protocol, _use_new_zipfile_serialization=zipped)
    assert load_source("net.py:build", "w.pt").weights_hash == hash_tensors(state)
    assert not Path("ran").exists()


@pytest.mark.parametrize("line", ["from own_layers import build", "from .own_layers import build"])
def test_a_factory_may_import_its_siblings(line):
    Path("my models").mkdir()
    Path("my models/own_layers.py").write_text(MODEL)
    Path("my models/main.py").write_text(line, encoding="utf-8-sig")
    source = load_source("my models/main.py:build")
    assert source.count_classes((8, 8)) == 3 and not source.model.training
    assert source.mean is None and source.input_size is None


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("def build():\n    1 / 0", "net.py:2 with ZeroDivisionError"),
        ("import sys; sys.exit(1)", "SystemExit"),
        ("def build(:", "SyntaxError"),
        ("def build(classes): pass", "no arguments"),
        ("def build(): pass", "returned a NoneType"),
        ("def built(): pass", "Did you mean 'built'"),
    ],
)
def test_a_broken_factory_is_explained(code, cause):
    Path("net.py").write_text(code)
    with pytest.raises(InputError, match=cause):
        load_source("net.py:build")


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("resnet50", {}, "timm:NAME"),
        ("gone.py:build", {}, "no file gone.py"),
        ("timm:resnet5O", {}, "Did you mean 'resnet50'"),
        ("timm:resnet50.tv_in1", {}, "Did you mean 'resnet50.tv_in1k'"),
        ("timm:resnet18.tv_in1k", {}, "no network.*--model.weights"),
        ("torchvision:resnet5O", {}, "Did you mean 'resnet50'"),
        ("torchvision:resnet50.V9", {}, "IMAGENET1K_V2"),
        ("torchvision:resnet18", {}, "resnet18-f37072fd.pth.*--model.weights"),
        ("net.py:build", {"input_size": [1, 2, 3]}, "a height and a width"),
        ("net.py:build", {"weights": "gone.pt"}, "gone.pt"),
        ("net.py:build", {"classes": "gone.txt"}, "gone.txt"),
        ("net.py:build", {"mean": [123.7, 116.3, 103.5]}, "by 255"),
        ("net.py:build", {"mean": [0.5, 0.5]}, "one value or three"),
        ("net.py:build", {"std": [0.0]}, "above 0"),
        ("net.py:build", {"input_size": 0}, "1 or more"),
    ],
)
def test_bad_names_and_settings_are_explained(name, options, cause):
    with pytest.raises(InputError, match=cause):
        load_source(name, **options)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_class_names_and_overrides(encoding):
    Path("c.txt").write_bytes("cat\r\n\r\n crème \r\ndog, hound\r\n\r\n".encode(encoding))
    source = load_source("net.py:build", classes="c.txt", mean=[0.5], input_size=8)
    assert source.class_names == ["cat", "crème", "dog, hound"]
    assert (source.mean, source.std, source.input_size) == ((0.5,) * 3, (1.0,) * 3, 8)


def test_class_names_must_be_as_many_as_the_classes():
    Path("c.txt").write_text("cat\ndog\n")
    with pytest.raises(InputError, match="3 classes, but 2 class names"):
        load_source("net.py:build", classes="c.txt").count_classes((8, 8))


def test_timm_preprocessing_and_classes_come_from_the_weights_config(monkeypatch):
    name = "vit_tiny_patch16_224.augreg_in21k_ft_in1k"
    state = timm.create_model(name).state_dict()
    monkeypatch.setattr("timm.models._builder.load_state_dict_from_hf", lambda *a, **k: state)
    source = load_source(f"timm:{name}")
    assert source.weights_hash == hash_tensors(state)
    assert source.mean == source.std == (0.5,) * 3
    assert (source.input_size, source.crop_fraction, source.interpolation) == (224, 0.9, "bicubic")
    assert source.wnids[0] == "n01440764" and source.class_names[0].startswith("tench")
    assert load_source(f"timm:{name}", input_size=32).count_classes((32, 32)) == 1000


def test_timm_head_takes_the_checkpoints_class_count():
    state = timm.create_model("test_vit", num_classes=7).state_dict()
    torch.save(prefixed("module.", state), "w.pt")
    source = load_source("timm:test_vit", "w.pt")
    assert source.count_classes((160, 160)) == 7 and source.class_names is source.wnids is None


def test_a_damaged_file_in_the_users_cache_is_named_and_left(monkeypatch):
    Path("blob").write_text("<html>")
    Path("model.safetensors").symlink_to("blob")
    monkeypatch.setattr(from_timm, "try_to_load_from_cache", lambda *args: "model.safetensors")
    with pytest.raises(InputError, match=r"model\.safetensors is a web page.*--force-download"):
        load_source("timm:test_vit.r160_in1k")
    assert Path("model.safetensors").read_text() == "<html>"


def test_digits_learns_the_same_weights_and_leaves_the_global_rng_alone():
    from lttta.data.digits import training_set
    from lttta.sources import from_digits

    first = load_source("digits")
    from_digits._trained_weights.cache_clear()
    before = torch.manual_seed(5).get_state()
    with torch.inference_mode():
        second = load_source("digits")
    assert torch.equal(before, torch.get_rng_state())
    assert first.weights_hash == second.weights_hash
    images, labels = map(torch.as_tensor, training_set())
    assert (second.model(images / 255).argmax(1) == labels).float().mean() > 0.97


@pytest.mark.parametrize(
    ("wrap", "averaged", "other"),
    [
        (lambda a, b: {"state_dict": b, "state_dict_ema": a}, "state_dict_ema", "state_dict"),
        (
            lambda a, b: {"model": b, "model_ema": prefixed("module.", a)},
            "model_ema.module",
            "model",
        ),
        (lambda a, b: {"model": b, "ema": {"decay": 0.9, "weights": a}}, "ema.weights", "model"),
        (lambda a, b: {**b, **prefixed("swa.", a)}, "swa", "top"),
        (lambda a, b: {"model": b, "modelEMA": a}, "modelEMA", "model"),
        (
            lambda a, b: {"state_dict": prefixed("net.", b) | prefixed("net_ema.", a)},
            "state_dict.net_ema",
            "state_dict.net",
        ),
    ],
)
def test_of_two_sets_the_averaged_is_taken_and_named(state, wrap, averaged, other):
    second = {name: tensor + 1 for name, tensor in state.items()}
    torch.save(wrap(state, second), "w.pt")
    source = load_source("net.py:build", "w.pt")
    assert source.weights_hash == hash_tensors(state)
    assert (
        f"averaged set {averaged}; --model.weights_key picks another: {other}"
        in source.weights_note
    )
    assert load_source("net.py:build", "w.pt", weights_key=other).weights_hash == hash_tensors(
        second
    )
    with pytest.raises(InputError, match="has no weights 'best'"):
        load_source("net.py:build", "w.pt", weights_key="best")


def test_a_run_records_timms_tag_and_says_which_set_it_took(capsys):
    model = timm.create_model("test_vit", num_classes=3)
    model.head.bias.data = torch.tensor([-2.0, 0.5, 3.0])
    torch.save({"model": model.state_dict(), "model_ema": model.state_dict()}, "w.pt")
    flags = ["--model.source=timm:test_vit", "--model.weights=w.pt"]
    flags += [f"--data.root={write_unlabelled('photos', 2)}", "--method=source", "--output=run"]
    assert main(["predict", *flags]) == 0
    assert read_results("run")["protocol"]["source"] == "timm:test_vit.r160_in1k"
    assert "source: timm:test_vit.r160_in1k" in Path("run/config.yaml").read_text()
    assert "the averaged set model_ema" in capsys.readouterr().out


def test_timms_crop_mode_travels_with_the_weights(monkeypatch):
    monkeypatch.setattr(from_timm, "_pretrained", lambda name, *_: timm.create_model(name))
    assert load_source("timm:test_vit").crop == "center"
    assert load_source("timm:convnext_tiny.in12k_ft_in1k_384").crop == "squash"


@pytest.mark.parametrize("name", ["vit_small_patch16_224.dino", "vit_base_patch32_clip_224.openai"])
def test_timm_weights_with_no_classifier_are_refused(name):
    with pytest.raises(InputError, match="no classifier.*--model.weights"):
        load_source(f"timm:{name}")


def test_the_documented_source_is_one_new_file(monkeypatch):
    page = (MODELS.parents[1] / "docs/own-method.md").read_text()
    Path("from_shelf.py").write_text(page.split("```python\n")[-1].split("```")[0])
    monkeypatch.setattr("lttta.sources.__path__", [*lttta.sources.__path__, str(Path.cwd())])
    Path("shelf").mkdir()
    torch.save(state := torchvision.models.resnet18(num_classes=3).state_dict(), "shelf/line4.pt")
    source = load_source("shelf:line4", input_size=64)
    assert (source.weights_hash, source.input_size) == (hash_tensors(state), 64)


@pytest.mark.parametrize("wrap", [dict, lambda kept: {"shadow_params": [*dict(kept).values()]}])
def test_an_average_of_the_parameters_alone_shares_the_buffers(state, wrap):
    averaged = {name: state[name] + 1 for name in state if name.endswith(("weight", "bias"))}
    torch.save({"model": state, "ema": wrap(averaged)}, "w.pt")
    assert load_source("net.py:build", "w.pt").weights_hash == hash_tensors(state | averaged)


@pytest.mark.parametrize(
    "beside",
    [
        lambda other: {"optimizer": {"exp_avg": other, "square_avg": [*other.values()]}},
        lambda other: {"grad_ema": other},
        lambda other: {"ema": {"collected_params": [*other.values()]}},
    ],
)
def test_an_optimizers_averages_are_not_weights(state, beside):
    other = {name: state[name] * 0 for name in state if name.endswith(("weight", "bias"))}
    torch.save({"model": state, **beside(other)}, "w.pt")
    source = load_source("net.py:build", "w.pt")
    assert source.weights_hash == hash_tensors(state) and source.weights_note is None


@pytest.mark.parametrize("wrap", [lambda m: m, nn.DataParallel, lambda m: {"model": m, "epoch": 1}])
def test_a_whole_pickled_model_gives_its_weights(state, wrap):
    model = load_source("net.py:build").model
    model.load_state_dict(state)
    model[0].register_buffer("scratch", torch.ones(2), persistent=False)
    torch.save(wrap(model), "w.pt")
    assert load_source("net.py:build", "w.pt").weights_hash == hash_tensors(state)


@pytest.mark.filterwarnings("ignore")
def test_torchscript_is_not_run():
    torch.jit.save(torch.jit.script(load_source("net.py:build").model), "w.pt")
    with pytest.raises(InputError, match="TorchScript.*is not run"):
        load_source("net.py:build", "w.pt")


def test_a_timm_model_of_one_channel_is_built_from_its_checkpoint():
    torch.save(timm.create_model("test_resnet", in_chans=1, num_classes=4).state_dict(), "w.pt")
    trial = load_source("timm:test_resnet", "w.pt").trial((32, 32))
    assert (trial.channels, trial.classes) == ("grey", 4)


def test_torchvisions_weights_bring_their_preprocessing_and_classes():
    name, weights = "shufflenet_v2_x0_5", torchvision.models.ShuffleNet_V2_X0_5_Weights.DEFAULT
    model, cached = torchvision.models.get_model(name), Path("hub/checkpoints")
    cached.mkdir(parents=True)
    torch.save(model.state_dict(), cached := cached / weights.url.rpartition("/")[2])
    source = load_source(f"torchvision:{name}")
    assert source.weights_hash == hash_tensors(model.state_dict())
    assert source.name.endswith(".IMAGENET1K_V1") and source.wnids[0] == "n01440764"
    image = Image.fromarray(pixels(0, (301, 423)))
    ours = torch.from_numpy(np.array(Geometry.of(source, True)(image))).permute(2, 0, 1) / 255
    ours = source.ends((224, 224)).float().before(ours[None])[0]
    torch.testing.assert_close(ours, weights.transforms()(image), atol=0.02, rtol=0)
    torch.save({"extra": Mode.A, **model.state_dict()}, cached)
    with pytest.raises(InputError, match="UnpicklingError"):
        load_source(f"torchvision:{name}")


def test_a_fine_tuned_torchvision_model_takes_its_class_count():
    model = torchvision.models.mobilenet_v3_small(num_classes=5)
    torch.save(model.state_dict(), "w.pt")
    source = load_source("torchvision:mobilenet_v3_small", "w.pt")
    assert source.count_classes((32, 32)) == 5 and source.class_names is None
    assert source.weights_hash == hash_tensors(model.state_dict())


@pytest.mark.parametrize(
    ("name", "module", "extra"),
    [("hf:a/b", "transformers", "hf"), ("robustbench:Standard", "robustbench", "robustbench")],
)
def test_a_missing_extra_gives_the_pip_command(name, module, extra, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(InputError, match=rf'pip install "lttta\[{extra}]"'):
        load_source(name)
