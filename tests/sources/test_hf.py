"""transformers' models, from folders as `save_pretrained` writes them."""

import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from PIL import Image

import lttta
from lttta.cli import main
from lttta.data.geometry import Geometry
from lttta.errors import InputError
from lttta.sources import load_source
from tests.auto.streams import EAGER
from tests.layouts import pixels, write_unlabelled

LABELS = dict(enumerate(["cat", "dog, hound", "=fox", "hen"]))
PROCESSORS = {
    "crop_pct": ("ConvNext", {"size": {"shortest_edge": 64}, "crop_pct": 0.875}),
    "squash": ("ViT", {"size": {"height": 48, "width": 64}}),
    "squash_and_crop": ("DeiT", {"size": 72, "crop_size": 64}),
    "crop": ("Bit", {"size": {"shortest_edge": 232}, "crop_size": 224}),
    "bgr": ("MobileViT", {"size": {"shortest_edge": 72}, "crop_size": 64}),
}


def resnet(kind="ResNetForImageClassification"):
    torch.manual_seed(0)
    sizes = {"embedding_size": 8, "hidden_sizes": [8, 16], "depths": [1, 1]}
    model = getattr(transformers, kind)(transformers.ResNetConfig(**sizes, id2label=LABELS))
    model(torch.randn(8, 3, 32, 32))
    return model.eval()


def save(folder, kind="crop_pct", model=None):
    family, settings = PROCESSORS[kind]
    processor = getattr(transformers, f"{family}ImageProcessor")(**settings)
    processor.save_pretrained(folder)
    (model or resnet()).save_pretrained(folder)
    return processor


@pytest.mark.parametrize("kind", PROCESSORS)
def test_an_image_reaches_the_model_as_its_own_processor_gives_it(kind, tmp_path):
    processor, source = save(tmp_path, kind), load_source(f"hf:{tmp_path}")
    for size in ((301, 423), (333, 250)):
        image = Image.fromarray(pixels(0, size))
        ours = torch.from_numpy(np.array(Geometry.of(source, True)(image))).permute(2, 0, 1) / 255
        ours = source.ends(source.size).float().before(ours[None])
        theirs = processor(image, return_tensors="pt")["pixel_values"]
        torch.testing.assert_close(ours, theirs, atol=2.1 / 255 / min(source.std), rtol=0)


def test_the_command_gives_transformers_own_predictions(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    processor, root = save("model"), write_unlabelled("photos", 5, (90, 121))
    flags = ["--model.source=hf:model", "--data.root=photos", "--model.check=false"]
    assert main(["predict", *flags, "--method=source", "--output=run"]) == 0
    table = pd.read_csv("run/predictions.csv")
    inputs = processor([Image.open(root / path) for path in table.path], return_tensors="pt")
    confidence, labels = resnet()(**inputs).logits.detach().softmax(1).max(1)
    assert [name.lstrip("'") for name in table.label] == [LABELS[i] for i in labels.tolist()]
    np.testing.assert_allclose(table.confidence, confidence, atol=1e-3)
    monkeypatch.chdir(root)
    assert main(["export", "../run", "--output=../served", "--format=onnx"]) == 0


def test_other_weights_may_have_other_classes(tmp_path):
    save(tmp_path)
    model = resnet()
    model.classifier[1] = torch.nn.Linear(16, 6)
    torch.save(model.state_dict(), tmp_path / "mine.pt")
    source = load_source(f"hf:{tmp_path}", tmp_path / "mine.pt")
    assert source.count_classes((64, 64)) == 6 and source.class_names is None


def test_a_backbone_or_an_empty_folder_is_refused(tmp_path):
    with pytest.raises(InputError, match="Cannot load hf:"):
        load_source(f"hf:{tmp_path}")
    save(tmp_path, model=resnet("ResNetModel"))
    with pytest.raises(InputError, match="head is not trained"):
        load_source(f"hf:{tmp_path}")


@pytest.mark.parametrize("kind", ["crop_pct", "bgr"])
def test_adapt_stands_where_the_model_stood(kind, tmp_path):
    processor = save(tmp_path, kind)
    model = transformers.AutoModelForImageClassification.from_pretrained(tmp_path)
    images = [Image.fromarray(pixels(seed, (80, 100 + seed))) for seed in range(8)]
    inputs, labels = processor(images, return_tensors="pt"), torch.arange(8) % 4
    adapted, expected = lttta.adapt(model, check=False).eval(), model(**inputs, labels=labels)
    found = adapted(**inputs.to(adapted.device), labels=labels)
    assert type(found) is type(expected) and adapted.config.id2label == LABELS
    torch.testing.assert_close(found.to_tuple(), expected.to_tuple(), atol=1e-5, rtol=0)
    torch.testing.assert_close(adapted(images).logits, expected.logits, atol=0.01, rtol=0)
    eager = lttta.adapt(model, overrides=EAGER, check=False)
    assert not torch.allclose(eager(**inputs).logits, expected.logits, atol=1e-3)


def test_a_model_with_no_processor_takes_pixel_values_alone():
    model, values = resnet(), torch.randn(4, 3, 32, 32)
    adapted = lttta.adapt(model, check=False)
    torch.testing.assert_close(adapted(pixel_values=values).logits, model(values).logits)
    with pytest.raises(InputError, match="without its image processor"):
        adapted(values.sigmoid())
    with pytest.raises(InputError, match="output_hidden_states"):
        adapted(pixel_values=values, output_hidden_states=True)
