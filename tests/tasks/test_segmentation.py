import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
import torchvision
import transformers
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch.nn import functional as F
from torchmetrics.functional.classification import multiclass_jaccard_index

import lttta
from lttta.cli import main
from lttta.errors import InputError
from lttta.sources import load_source
from lttta.tasks import task_named
from lttta.views import ScaledViews
from tests.conftest import read_results
from tests.data.test_video import COUNT, write_video
from tests.pretend_gpu import DEVICE, PretendGPU
from tests.tasks import models
from tests.tasks.models import scenes, segmenter


def write(folder, count=6, size=(24, 32), light=1, change=lambda mask: mask, name="{}.png"):
    images, masks = scenes(count, size)
    for kind in ("images", "masks"):
        (folder / kind).mkdir(parents=True, exist_ok=True)
    for number, (image, mask) in enumerate(zip((255 * light * images).byte(), masks, strict=True)):
        stem = f"{size[0]}_{number}"
        Image.fromarray(image.permute(1, 2, 0).numpy()).save(folder / f"images/{stem}.png")
        mask = change(mask.byte().numpy())
        (Image.fromarray(mask) if isinstance(mask, np.ndarray) else mask).save(
            folder / "masks" / name.format(stem)
        )
    return (255 * light * images).byte() / 255, masks


def run(command, root, output, *flags, model="segmenter"):
    flags = [f"--data.root={root}", f"--output={output}", "--model.task=segmentation", *flags]
    return main([command, f"--model.source={models.__file__}:{model}", *flags])


def logits_of(images):
    return F.interpolate(segmenter()(images), images.shape[2:], mode="bilinear")


def with_palette(mask):
    image = Image.fromarray(mask)
    image.putpalette([250, 0, 0, 9, 9, 9, 0, 0, 250, 7, 7, 7])
    return image


@pytest.mark.parametrize(
    ("model", "options", "flags"),
    [
        ("segmenter", {}, []),
        (
            "like_torchvision",
            {"change": with_palette, "name": "{}_mask.png"},
            ["--data.batch_size=4"],
        ),
        (
            "segmenter",
            {"change": lambda mask: np.stack([mask] * 3, 2)},
            ["--model.input_size=[32,32]"],
        ),
    ],
)
def test_scores_are_torchmetrics(model, options, flags, tmp_path):
    images, masks = write(tmp_path / "data", light=0.85, **options)
    assert (
        run("test", tmp_path / "data", tmp_path / "run", "--method=source", *flags, model=model)
        == 0
    )
    (domain,), logits = read_results(tmp_path / "run")["domains"], logits_of(images)
    iou = 100 * multiclass_jaccard_index(logits, masks, 4, None)
    assert list(domain["iou"].values()) == pytest.approx(iou.tolist(), abs=0.2)
    assert 20 < iou.mean() < 99.9
    assert domain["miou"] == pytest.approx(float(iou.mean()), abs=0.2) and domain["samples"] == 6
    assert domain["nll"] == pytest.approx(float(F.cross_entropy(logits, masks)), rel=0.01)


@pytest.mark.parametrize(("value", "flags"), [(255, []), (11, ["--data.ignore_index=11"])])
def test_ignored_pixels_do_not_count(value, flags, tmp_path):
    write(tmp_path / "data", change=lambda mask: np.where(mask == 3, np.uint8(value), mask))
    assert run("test", tmp_path / "data", tmp_path / "run", "--method=source", *flags) == 0
    (domain,) = read_results(tmp_path / "run")["domains"]
    assert domain["iou"]["3"] in (None, 0) and domain["iou"]["0"] > 90 and domain["error"] < 5


@pytest.mark.parametrize("model", ["binary", "two_logits"])
@pytest.mark.parametrize("form", ["one", "white", "jpeg", "nearly white", "one, with a void"])
def test_a_binary_mask_may_be_white_or_one(model, form, tmp_path):
    def change(mask):
        white = {"one": 1, "nearly white": 254, "one, with a void": 1}.get(form, 255)
        void = (mask == 1) * np.uint8(255 * ("void" in form))
        return (mask == 0) * np.uint8(white) + void

    write(
        tmp_path / "data",
        size=(30, 36),
        change=change,
        name="{}.jpg" if form == "jpeg" else "{}.png",
    )
    assert run("test", tmp_path / "data", tmp_path / "run", model=model) == 0
    assert min(read_results(tmp_path / "run")["domains"][0]["iou"].values()) > 75


@pytest.mark.parametrize(
    ("options", "flags", "words"),
    [
        ({"change": lambda mask: with_palette(mask).convert("RGB")}, [], "it holds colours"),
        ({"change": lambda mask: mask + 4}, [], "classes are 0 to 3"),
        ({"change": lambda mask: mask.T.copy()}, [], "its upright image 24x32"),
        ({"change": lambda mask: (mask == 0) * np.uint8(255)}, [], "only 0 and 255"),
        ({"name": "{}.jpg"}, [], "JPEG changes class ids"),
        ({"name": "x{}.png"}, [], "has no mask"),
        (
            {},
            ["--method=roid"],
            "no meaning for segmentation. Choose from: auto, auto_fast, bn_adapt",
        ),
        ({}, ["--method=tent", "--model.objective=Roid"], "needs one class an image"),
        ({}, ["--model.task=classification"], "--model.task segmentation"),
        ({}, ["--model.crop=center"], "keep their aspect"),
    ],
)
def test_mistakes_are_refused(options, flags, words, tmp_path, capsys):
    write(tmp_path / "data", 2, **options)
    assert run("test", tmp_path / "data", tmp_path / "run", *flags) == 2
    assert words in capsys.readouterr().err


@pytest.mark.parametrize(
    "flags",
    [[], ["--data.batch_size=3"], ["--model.input_size=16"], ["--model.input_size=[20,20]"]],
)
def test_each_mask_has_its_images_size_whatever_the_fitting(flags, tmp_path):
    for size in ((24, 32), (48, 40)):
        write(tmp_path / "data", 2, size)
    Image.open(tmp_path / "data/images/24_0.png").save(tmp_path / "data/images/24_0.bmp")
    assert run("predict", tmp_path / "data", tmp_path / "run", *flags) == 0
    table = pd.read_csv(tmp_path / "run/predictions.csv")
    assert len(table) == table["mask"].nunique() == 5 and "masks/images/24_1.png" in set(
        table["mask"]
    )
    for path, name in zip(table.path, table["mask"], strict=True):
        found = np.asarray(Image.open(tmp_path / "run" / name))
        truth = np.asarray(
            Image.open(tmp_path / "data" / path.replace("images", "masks").replace("bmp", "png"))
        )
        assert found.shape == truth.shape and (found == truth).mean() > (0.8 if flags else 0.95)


@pytest.mark.parametrize("model", ["Stiff", "OneSize"])
def test_a_model_that_is_strict_about_sizes_takes_any_image(model, tmp_path):
    write(tmp_path / "data", 3)
    write(tmp_path / "data", 2, (37, 45))
    assert run("test", tmp_path / "data", tmp_path / "run", model=model) == 0
    (domain,) = read_results(tmp_path / "run")["domains"]
    assert domain["samples"] == 5 and domain["miou"] > 80
    assert main(["export", str(tmp_path / "run"), f"--output={tmp_path / 'served'}"]) == 0


def test_a_binary_palette_with_white_first_is_refused(tmp_path, capsys):
    def change(mask):
        image = Image.fromarray((mask != 0).astype(np.uint8))
        image.putpalette([255, 255, 255, 0, 0, 0])
        return image

    write(tmp_path / "data", change=change)
    assert run("test", tmp_path / "data", tmp_path / "run", model="binary") == 2
    assert "either could be the object" in capsys.readouterr().err


def test_a_video_gives_a_mask_a_frame(tmp_path):
    assert (
        run("predict", write_video(tmp_path / "a.mp4"), tmp_path / "run", "--data.batch_size=50")
        == 0
    )
    assert len(list((tmp_path / "run/masks").glob("a_000*.png"))) == COUNT


@pytest.mark.parametrize("method", ["auto", "auto_fast"])
def test_a_drive_from_verdict_to_export(method, tmp_path, capsys):
    write(tmp_path / "data/day", 24)
    images, masks = write(tmp_path / "data/night", 24, light=0.25)
    folder, served = tmp_path / "run", tmp_path / "served"
    assert run("test", tmp_path / "data", folder, f"--method={method}", "--log_images") == 0
    day, night = read_results(folder)["domains"]
    assert day["miou"] > day["frozen_miou"] - 1 and night["miou"] > night["frozen_miou"] + 30
    assert "Verdict: adapting helps. The error on pixels" in capsys.readouterr().out
    assert EventAccumulator(str(folder)).Reload().Images("image, frozen, adapted")[0].width == 96
    assert main(["report", str(folder), "--gallery", f"--output={tmp_path / 'report'}"]) == 0
    assert "mIoU by domain" in capsys.readouterr().out
    assert main(["export", str(folder), f"--output={served}", "--format=onnx"]) == 0
    (logits,) = onnxruntime.InferenceSession(served / "model.onnx").run(
        None, {"images": images.numpy()}
    )
    assert (logits.argmax(1) == masks.numpy()).mean() > 0.9


def test_two_processes_give_ones_result(tmp_path):
    write(tmp_path / "data", 7, light=0.25)
    flags = ["--data.batch_size=3", "--trainer.strategy=ddp_fork", "--trainer.accelerator=cpu"]
    assert run("test", tmp_path / "data", tmp_path / "one", flags[0]) == 0
    assert run("test", tmp_path / "data", tmp_path / "two", *flags, "--trainer.devices=2") == 0
    one, two = (read_results(tmp_path / name)["mean"] for name in ("one", "two"))
    assert two == pytest.approx(one, rel=1e-2) and one["miou"] > one["frozen_miou"] + 30


@pytest.mark.parametrize("method", ["auto", "cotta", "tent"])
def test_in_python_it_gives_a_map_at_the_images_size_on_any_device(method):
    with PretendGPU():
        adapted = lttta.adapt(segmenter().to(DEVICE), method, task="segmentation")
        for size in ((24, 32), (40, 36)):
            assert adapted(scenes(1, size)[0] / 4).shape == (1, 4, *size)
    assert lttta.adapt(models.binary(), task="segmentation")(scenes(2)[0]).shape == (2, 1, 24, 32)
    with pytest.raises(InputError, match="no meaning"):
        lttta.adapt(segmenter(), "eta", task="segmentation")


@pytest.mark.parametrize("view", range(14))
def test_every_view_maps_back_onto_the_image(view):
    images, masks = scenes(2, (96, 128))
    logits = ScaledViews().logits(logits_of, images, view, None, False)
    assert (logits.argmax(1) == masks).float().mean() > 0.93


def test_torchvisions_and_transformers_segmenters(tmp_path):
    task, images = task_named("segmentation"), scenes(1, (64, 96))[0]
    model = torchvision.models.get_model(
        "lraspp_mobilenet_v3_large", weights_backbone=None, num_classes=3
    )
    torch.save(model.state_dict(), tmp_path / "w.pt")
    source = load_source("torchvision:lraspp_mobilenet_v3_large", tmp_path / "w.pt", task=task)
    assert source.count_classes((64, 96)) == 3
    sizes = {"hidden_sizes": [8] * 4, "num_attention_heads": [1] * 4, "depths": [1] * 4}
    config = transformers.SegformerConfig(**sizes, decoder_hidden_size=8, num_labels=5)
    model = transformers.SegformerForSemanticSegmentation(config).eval()
    model.save_pretrained(tmp_path)
    transformers.SegformerImageProcessor(size=64).save_pretrained(tmp_path)
    source = load_source(f"hf:{tmp_path}", task=task)
    assert (source.count_classes((64, 96)), source.input_size) == (5, 64)
    adapted = lttta.adapt(model, "source", task="segmentation", check=False)
    expected = F.interpolate(model(images).logits, (64, 96), mode="bilinear")
    torch.testing.assert_close(adapted(pixel_values=images).logits, expected, atol=1e-4, rtol=0)
