"""open_clip, with a tiny architecture and weights of our own."""

import json

import numpy as np
import open_clip
import pandas as pd
import pytest
import torch
from PIL import Image

from lttta.cli import main
from tests.conftest import read_results
from tests.layouts import write_class_folders, write_unlabelled

NAMES = ["cat", "great_dane", "hen", "owl"]
CONFIG = {
    "embed_dim": 16,
    "vision_cfg": {"image_size": 32, "layers": 1, "width": 16, "head_width": 8, "patch_size": 8},
    "text_cfg": {"context_length": 16, "vocab_size": 49408, "width": 8, "heads": 1, "layers": 1},
}


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clip")
    (folder / "tiny-clip.json").write_text(json.dumps(CONFIG))
    open_clip.add_model_config(folder)
    torch.manual_seed(0)
    model, _, preprocess = open_clip.create_model_and_transforms("tiny-clip")
    torch.save(model.state_dict(), folder / "w.pt")
    flags = [
        "--model.source=clip:tiny-clip",
        f"--model.weights={folder / 'w.pt'}",
        "--model.check=false",
    ]
    return model.eval(), preprocess, flags


@pytest.mark.parametrize("prompt", [None, "a sketch of {}"])
def test_it_gives_open_clips_own_predictions(prompt, clip, tmp_path):
    model, preprocess, flags = clip
    root = write_class_folders(tmp_path / "photos", NAMES, size=(45, 60))
    flags = [*flags, f"--data.root={root}", *[f"--model.prompt={prompt}"] * bool(prompt)]
    assert main(["predict", *flags, "--method=source", f"--output={tmp_path / 'run'}"]) == 0
    table = pd.read_csv(tmp_path / "run/predictions.csv")
    texts = [(prompt or "a photo of a {}.").format(name.replace("_", " ")) for name in NAMES]
    images = torch.stack([preprocess(Image.open(root / path)) for path in table.path])
    with torch.no_grad():
        logits = model.get_logits(images, open_clip.get_tokenizer("tiny-clip")(texts))[0]
    assert list(table.label) == [NAMES[index] for index in logits.argmax(1)]
    np.testing.assert_allclose(table.confidence, logits.softmax(1).amax(1), atol=5e-3)


def test_it_adapts_resumes_and_exports_with_the_folders_names(clip, tmp_path):
    root, run = write_class_folders(tmp_path / "data", NAMES, domains=["a", "b"]), tmp_path / "run"
    flags = [*clip[2], f"--data.root={root}", "--method=tent", "--trainer.limit_test_batches=1"]
    assert main(["test", *flags, f"--output={run}"]) == main(["test", f"--resume={run}"]) == 0
    assert read_results(run)["complete"]
    assert main(["export", str(run), f"--output={tmp_path / 'served'}"]) == 0
    assert json.loads((tmp_path / "served/export.json").read_text())["class_names"] == NAMES


def test_a_flat_folder_needs_a_file_of_names(clip, tmp_path, capsys):
    flags = [*clip[2], f"--data.root={write_unlabelled(tmp_path / 'photos', 3)}"]
    assert main(["predict", *flags, f"--output={tmp_path / 'a'}"]) == 2
    assert main(["predict", *flags, "--model.prompt=a cat", f"--output={tmp_path / 'a'}"]) == 2
    said = capsys.readouterr().err
    assert "--model.classes" in said and "where the name goes" in said
    (tmp_path / "names.txt").write_text("cat\ndog")
    flags += [f"--model.classes={tmp_path / 'names.txt'}"]
    assert main(["predict", *flags, f"--output={tmp_path / 'b'}"]) == 0
    assert set(pd.read_csv(tmp_path / "b/predictions.csv").label) <= {"cat", "dog"}
