import copy
import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn
from torch.nn import functional as F

from lttta.adapters import EcoTTA, Feather
from lttta.core.fit_file import FILE, Fitted
from lttta.core.learner import Learner
from lttta.core.method import Method
from lttta.data import StreamData
from lttta.errors import InputError
from lttta.fitting import FitSettings, fit, swag, warmup
from lttta.fitting.fisher import estimate_fisher
from lttta.module import Adaptation
from lttta.norms import BatchStatistics
from lttta.objectives import Entropy
from lttta.priors import FisherPenalty, Posterior
from lttta.sources import Source
from tests.models import TRAJECTORIES

CPU = torch.device("cpu")
# Three classes of images, each brightest in one channel, and a net that knows so.
MODEL = """
import torch
from torch import nn
from torchvision.models.resnet import BasicBlock

def build():
    stem, block, head = nn.Conv2d(3, 3, 1), BasicBlock(3, 3), nn.Linear(3, 3)
    stem.weight.data, head.weight.data = torch.eye(3)[..., None, None], 3 * torch.eye(3)
    stem.bias.data *= 0
    head.bias.data *= 0
    block.bn2.weight.data *= 0.1
    return nn.Sequential(stem, block, nn.AdaptiveAvgPool2d(1), nn.Flatten(), head)
"""


def parts(kind, **more):
    shared = {
        "statistics": BatchStatistics(),
        "objective": Entropy(),
        "optimizer": partial(torch.optim.SGD, lr=0.01),
        "trainable": "norms",
    }
    own = {
        "posterior": {"prior": Posterior(1e-6), "trainable": "everything"},
        "fisher": {"prior": FisherPenalty(1.0)},
        "warmup": {"adapters": EcoTTA(), "trainable": "adapters_only"},
        "nothing": {},
    }
    return shared | own[kind] | more


def run(kind, output="out", root="train", seed=0, more=None, **settings):
    module = Adaptation("net.py:build", **parts(kind, **more or {}))
    data = StreamData(root=root, batch_size=8)
    fit(module, data, FitSettings(**settings), Path(output), CPU, seed)
    return Fitted.load(Path(output), kind, module.source.weights_hash)


@pytest.fixture(autouse=True)
def images(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("net.py").write_text(MODEL)
    labels = np.arange(24) % 3
    pixels = np.random.default_rng(0).integers(0, 120, (24, 8, 8, 3), dtype=np.uint8)
    pixels[np.arange(24), :, :, labels] += 120
    for row, label in enumerate(labels):
        Path(f"train/{label}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels[row]).save(f"train/{label}/{row}.png")
    return torch.from_numpy(pixels).permute(0, 3, 1, 2) / 255, torch.from_numpy(labels)


def test_the_posterior_follows_the_cifar_recipe(images):
    inputs, labels = images
    model = Adaptation("net.py:build").source.model.double()
    optimizer = torch.optim.SGD(model.parameters(), 1, momentum=0.9, weight_decay=5e-4)
    snapshots = []
    for rate in (8e-4, 8e-4, 3.87e-3, 6.93e-3, 1e-2):
        optimizer.param_groups[0]["lr"] = rate
        optimizer.zero_grad()
        F.cross_entropy(model(inputs.double()), labels).backward()
        optimizer.step()
        snapshots.append(copy.deepcopy(dict(model.named_parameters())))
    groups = run("posterior").groups
    for name, parameter in model.named_parameters():
        kept = torch.stack([snapshot[name].detach() for snapshot in snapshots[1:]])
        parameter.data = kept.mean(0)
        variance = groups["variance"][name].double()
        torch.testing.assert_close(variance.sqrt(), kept.std(0, correction=0), atol=1e-6, rtol=0)
    torch.optim.swa_utils.update_bn([inputs.double()], model)
    expected = {k: v.float() for k, v in model.state_dict().items() if v.is_floating_point()}
    torch.testing.assert_close(groups["mean"], expected)


def test_the_imagenet_recipe_sums_two_batches_and_takes_eight_snapshots(images):
    inputs, labels = images
    Path("alike/0").mkdir(parents=True)  # So that the order does not matter.
    for row in range(8):
        shutil.copy("train/0/0.png", f"alike/0/{row}.png")
    module = Adaptation("net.py:build", benchmark="imagenetc", **parts("posterior"))
    model = copy.deepcopy(module.source.model)
    settings = FitSettings(batch_size=1, lr=1e-2)
    fit(module, StreamData(root="alike", class_mapping="index"), settings, Path("out"), CPU, 0)
    optimizer = torch.optim.SGD(model.parameters(), 1e-2, momentum=0.9, weight_decay=5e-4)
    biases = []
    for _ in range(8):
        optimizer.zero_grad()
        (2 * F.cross_entropy(model(inputs[:1]), labels[:1])).backward()
        optimizer.step()
        biases.append(model[4].bias.detach().clone())
    mean = Fitted.load(Path("out"), "posterior", module.source.weights_hash).groups["mean"]
    torch.testing.assert_close(mean["4.bias"], torch.stack(biases).mean(0))


def test_without_a_benchmark_the_image_size_chooses_the_recipe():
    assert swag.choose_recipe(None, (32, 32)) is swag.choose_recipe("cifar10c", (224, 224))
    assert swag.choose_recipe(None, (224, 224)) is swag.IMAGENET
    assert swag.choose_recipe("digits", (16, 16)) is swag.CIFAR


def test_the_fisher_matches_the_authors():
    stored = np.load(TRAJECTORIES)
    model = nn.Sequential()
    for number, (narrow, wide) in enumerate([(3, 8), (8, 16)], 1):
        model.add_module(f"conv{number}", nn.Conv2d(narrow, wide, 3, number, 1, bias=False))
        model.add_module(f"bn{number}", nn.BatchNorm2d(wide))
        model.add_module(f"relu{number}", nn.ReLU())
    model.extend([nn.AdaptiveAvgPool2d(1), nn.Flatten()]).add_module("fc", nn.Linear(16, 10))

    def group(prefix):
        keys = [key for key in stored if key.startswith(prefix)]
        return {key.removeprefix(prefix): torch.from_numpy(stored[key]) for key in keys}

    model.double().load_state_dict(group("init/"), strict=False)
    source, method = Source(model.eval(), "reference"), Method(**parts("fisher"))
    learner = Learner(source, method, (8, 8), 24, CPU, "64-true", fitting=True)
    fisher = estimate_fisher(learner, torch.from_numpy(stored["source_x"]).double() / 255)
    torch.testing.assert_close(fisher, group("eata/fisher/"), atol=1e-10, rtol=0)


def test_the_fisher_needs_no_labels_and_covers_adapters():
    more = {"adapters": Feather(), "trainable": "adapters"}
    fisher = run("fisher", root="train/0", more=more).groups["fisher"]
    assert fisher["1.bn1.weight"].any()
    assert any(value.any() for name, value in fisher.items() if ".adapter.group." in name)


def test_the_warm_up_trains_the_new_layers_alone(images):
    inputs, labels = images
    start = run("warmup", batch_size=8).groups["start"]
    assert all(".meta." in name for name in start) and start["1.meta.norm.running_mean"].any()
    losses = []
    for fitting in (True, False):
        module = Adaptation("net.py:build", fitted=Path("out"), **parts("warmup"))
        learner = Learner(module.source, module.method, (8, 8), 24, CPU, fitting=fitting)
        losses.append(F.cross_entropy(learner.step(inputs), labels))
    assert losses[1] < losses[0] / 2


def test_the_warm_up_ramps_and_then_drops():
    shares = [warmup.RECIPE.schedule(step, 40) for step in (0, 3, 11, 12, 23, 24, 31, 32, 39)]
    assert shares == pytest.approx([0.25, 1, 1, 0.2, 0.2, 0.04, 0.04, 0.008, 0.008])


@pytest.mark.parametrize("kind", ["posterior", "fisher", "warmup"])
def test_a_fit_is_seeded_survives_unreadable_files_and_is_never_overwritten(kind, capsys):
    Path("train/1/broken.png").write_text("no image")
    first, again, other = (
        run(kind, output, seed=seed, batch_size=8).tensors
        for output, seed in (("a", 0), ("b", 0), ("c", 1))
    )
    assert "Unreadable files left out: 1" in capsys.readouterr().out
    assert all(torch.equal(first[name], again[name]) for name in first)
    assert not all(torch.equal(first[name], other[name]) for name in first)
    saved = Path("a", FILE).read_bytes()
    with pytest.raises(InputError, match="already holds a fit"):
        run(kind, "a", seed=1)
    assert Path("a", FILE).read_bytes() == saved


@pytest.mark.parametrize(
    ("kind", "options", "cause"),
    [
        ("nothing", {}, "nothing to fit"),
        ("posterior", {"lr": 1e12}, "diverged"),
        ("posterior", {"lr": 50.0}, "diverged"),
        ("warmup", {"lr": 1e38}, "diverged"),
        ("posterior", {"epochs": 1}, "two snapshots"),
        ("posterior", {"epochs": 0}, "above 0"),
        ("posterior", {"images": 25}, "25.*only 24"),
        ("posterior", {"root": "train/0"}, "no label"),
        ("posterior", {"root": "gone"}, "does not exist"),
        ("posterior", {"output": "net.py/out"}, "not a folder"),
        ("fisher", {"epochs": 2}, "one pass"),
        ("fisher", {"more": {"adapters": EcoTTA()}}, "one fitted file"),
    ],
)
def test_a_bad_fit_is_refused_and_leaves_nothing(kind, options, cause):
    with pytest.raises(InputError, match=cause):
        run(kind, **options)
    assert not Path("out").exists()


@pytest.mark.parametrize(
    ("file", "root"),
    [
        ("data/CIFAR-10-C/labels.npy", "data"),
        ("renamed/fog.npy", "renamed"),
        ("ImageNet-C/fog/5/n01440764/a.png", "ImageNet-C/fog/5"),
        ("ImageNet-3DCC/flash/5/n01440764/a.png", "ImageNet-3DCC"),
        ("renamed/weather/snow/3/n01440764/a.png", "renamed"),
    ],
)
def test_a_corrupted_benchmark_is_not_source_data(file, root):
    Path(file).parent.mkdir(parents=True)
    shutil.copy("train/0/0.png", file)
    with pytest.raises(InputError, match="corrupted benchmark"):
        run("fisher", root=root)
