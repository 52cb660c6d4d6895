"""The extra `robustbench`. These skip where it is not installed."""

import json
from importlib.util import find_spec
from pathlib import Path

import pytest
import torch

from lttta.core.source import hash_tensors
from lttta.data.imagenet import PUBLISHED_LIST, imagenet_wnids
from lttta.errors import InputError
from lttta.sources import from_robustbench, load_source
from tests.sources.test_sources import isolated, offline, prefixed  # noqa: F401

pytestmark = pytest.mark.robustbench
SMALL = "Hendrycks2020AugMix_WRN"


@pytest.fixture(autouse=True)
def no_downloads(monkeypatch):
    monkeypatch.setattr("gdown.download", offline)


def zoo_model(dataset, name):
    return from_robustbench.zoo_models()[dataset][name]["model"]().eval()


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("robustbench:Standart", {}, "Did you mean 'Standard'"),
        ("robustbench:Standard", {"benchmark": "cifar100c"}, "no cifar100 corruptions model"),
        (f"robustbench:{SMALL}", {}, f"or robustbench:cifar100/{SMALL}"),
        ("robustbench:mnist/Standard", {}, "no data set"),
        (
            "robustbench:Diffenderfer2021Winning_LRR_CARD_Deck",
            {"benchmark": "cifar10c"},
            "ensemble",
        ),
        ("robustbench:Standard_R50", {}, "Cannot download resnet50-0676ba61.pth"),
    ],
)
def test_bad_names_are_explained(name, options, cause):
    with pytest.raises(InputError, match=cause):
        load_source(name, **options)


def test_our_imagenet_list_and_labels_are_robustbenchs():
    theirs = Path(find_spec("robustbench").origin).with_name("helper_files")
    assert PUBLISHED_LIST.read_bytes() == (theirs / "imagenet_test_image_ids.txt").read_bytes()
    assert imagenet_wnids() == json.loads((theirs / "imagenet_class_to_id_map.json").read_text())


def test_robustbench_downloads_once_into_its_own_cache(monkeypatch):
    model = zoo_model("cifar100", SMALL)
    published = {k: v for k, v in model.state_dict().items() if k not in ("mu", "sigma")}
    checkpoint = {"state_dict": prefixed("module.", published)}
    monkeypatch.setattr("gdown.download", lambda url, output: torch.save(checkpoint, output))
    first = load_source(f"robustbench:{SMALL}", benchmark="cifar100c")
    assert first.weights_hash == hash_tensors(model.state_dict())
    assert Path(f"models/cifar100/corruptions/{SMALL}.pt").is_file()

    monkeypatch.setattr("gdown.download", offline)
    monkeypatch.setenv("LTTTA_MODELS", str(Path("models").rename("elsewhere")))
    again = load_source(f"robustbench:cifar100/{SMALL}")
    assert again.weights_hash == first.weights_hash
    with pytest.raises(InputError, match="normalizes its own input"):
        load_source(f"robustbench:{SMALL}", benchmark="cifar100c", mean=[0.5])


@pytest.mark.parametrize("download", [offline, lambda url, output: Path(output).write_text("<p>")])
def test_nothing_bad_stays_in_robustbenchs_cache(monkeypatch, download):
    monkeypatch.setattr("gdown.download", download)
    cached = Path(f"models/cifar10/corruptions/{SMALL}.pt")
    with pytest.raises(InputError, match=f"in a browser and save it as {cached}"):
        load_source(f"robustbench:{SMALL}", benchmark="cifar10c")
    assert not list(cached.parent.iterdir())

    cached.write_text("<html>")
    with pytest.raises(InputError, match=f"{cached} is a web page"):
        load_source(f"robustbench:{SMALL}", benchmark="cifar10c")
    assert cached.read_text() == "<html>"


def test_standard_r50_takes_torchvisions_state_dict():
    torch.save(from_robustbench.resnet50().half().state_dict(), "r50.pth")
    source = load_source("robustbench:Standard_R50", "r50.pth")
    assert (source.input_size, source.crop_fraction, source.mean) == (224, 0.875, None)
    assert sum(parameter.numel() for parameter in source.model.parameters()) == 25_557_032
    assert torch.equal(source.model.model.fc.bias, torch.load("r50.pth")["fc.bias"].float())


@pytest.mark.parametrize("name", [SMALL, "Hendrycks2020AugMix_ResNeXt"])
def test_robustbench_architectures_run_channels_last(name):
    model, images = zoo_model("cifar100", name), torch.rand(2, 3, 32, 32)
    expected = model(images)
    model.to(memory_format=torch.channels_last)
    logits = model(images.contiguous(memory_format=torch.channels_last))
    logits.sum().backward()
    torch.testing.assert_close(logits, expected, atol=1e-3, rtol=1e-3)
