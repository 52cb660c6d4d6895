import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from timm.data import ImageNetInfo
from torchvision import transforms

from lttta.data import digits
from lttta.data.batch import Segment
from lttta.data.classes import imagenet_wnids
from lttta.errors import InputError
from tests.layouts import write_cifar_c, write_class_folders, write_image, write_imagenet_c
from tests.streams import joined, opened, source


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return write_cifar_c(tmp_path_factory.mktemp("data"))


def cifar(root, model=None, **flags):
    return opened(root, model, **{"benchmark": "cifar10c", **flags})


def imagenet(root, model=None, **flags):
    listed = str(next(root.glob("**/image_list.txt")))
    flags = {"benchmark": "imagenetc", "domains": ["fog"], "image_list": listed, **flags}
    return opened(root, model or source(1000), **flags)


def test_no_batch_spans_domains_and_the_plan_is_described(root):
    data = cifar(root, domains=["fog", "snow"], batch_size=4)
    batches = list(data.test_dataloader())
    assert [batch.segments for batch in batches] == [[s] * n for s in (0, 1) for n in (4, 4, 2)]
    assert [batch.new_domain for batch in batches] == [True, False, False] * 2
    assert [batch.finished for batch in batches] == [[], [], [0], [], [], [1]]
    assert (data.batches, data.images, data.image_size) == (6, 20, (32, 32))
    assert all(text in data.describe() for text in ("fog, snow", "20 in 6 batches", "stand-in"))
    data.start = 4
    assert len(data.predict_dataloader()) == 2
    assert [batch.index for batch in data.predict_dataloader()] == [4, 5]


@pytest.mark.parametrize("severity", [1, 3, 5])
def test_a_severity_is_a_fifth_of_the_rows(root, severity):
    data = cifar(root / "CIFAR-10-C", domains=["fog"], severity=severity)
    rows = slice(10 * severity - 10, 10 * severity)
    stored = np.load(root / "CIFAR-10-C/fog.npy")[rows]
    assert np.array_equal(joined(data, "images").permute(0, 2, 3, 1), stored)
    assert np.array_equal(joined(data, "labels"), np.load(root / "CIFAR-10-C/labels.npy")[rows])


def test_images_are_chosen_before_they_are_reordered(root):
    data = cifar(root, domains=["fog"], skip=2, samples_per_domain=3, sample_order="shuffled")
    assert sorted(joined(data, "paths")) == ["fog.npy[42]", "fog.npy[43]", "fog.npy[44]"]


def test_gradual_repeated_and_clean_domains(root, tmp_path):
    clean = write_class_folders(tmp_path, per_class=3)
    flags = {"gradual": True, "severity": 3, "repeats": 2, "samples_per_domain": 10}
    data = cifar(root, domains=["fog", "clean"], clean_root=str(clean), **flags)
    one_pass = [*(Segment("fog", level, 10) for level in (1, 2, 3, 2, 1)), Segment("clean", 0, 10)]
    assert data.segments == one_pass * 2
    last = list(data.test_dataloader())[-1]
    assert last.labels.tolist() == [int(path[0]) for path in last.paths]
    assert last.labels.tolist() != sorted(last.labels.tolist())


def test_clean_files_numbered_by_row_line_up_with_the_benchmark(root, tmp_path):
    for row, label in enumerate(np.load(root / "CIFAR-10-C/labels.npy")[:10]):
        write_image(tmp_path / f"class{label}/{row}.png")
    data = cifar(root, domains=["clean"], clean_root=str(tmp_path), skip=7)
    assert [Path(path).stem for path in joined(data, "paths")] == ["7", "8", "9"]


def test_a_published_order_rearranges_the_domains(root):
    assert cifar(root, order=1).segments[0].name == "jpeg_compression"
    assert cifar(root, order=1, domains=["snow", "fog"]).protocol()["domains"] == ["fog", "snow"]


def test_hashes_tell_images_from_their_order(root, tmp_path):
    base = json.loads(json.dumps(cifar(root).protocol()))
    assert cifar(shutil.copytree(root, tmp_path / "copy")).protocol() == base
    for flags in ({"order": 2}, {"batch_size": 3}, {"sample_order": "by_class"}, {"repeats": 2}):
        other = cifar(root, **flags).protocol()
        assert other["images_hash"] == base["images_hash"]
        assert other["stream_hash"] != base["stream_hash"]
    np.save(tmp_path / "copy/CIFAR-10-C/fog.npy", np.load(root / "CIFAR-10-C/snow.npy"))
    for other in (cifar(root, skip=1), cifar(root, severity=4), cifar(tmp_path / "copy")):
        assert other.protocol()["images_hash"] != base["images_hash"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"severity": 0}, "1 to 5"),
        ({"severity": 6}, "1 to 5"),
        ({"order": 10}, "0 to 9"),
        ({"batch_size": 0}, "1 or more"),
        ({"concentration": float("nan")}, "above 0"),
        ({"repeats": 10**9}, "at most"),
        ({"domains": ["fogg"]}, "Did you mean 'fog'"),
        ({"domains": []}, "is empty"),
        ({"domains": ["clean"]}, "--data.clean_root"),
        ({"domains": ["fog", "fog"], "order": 0}, "whole sequence"),
        ({"samples_per_domain": 50}, "is 50, .* only 10 images"),
        ({"samples_per_domain": 8, "skip": 3}, "7 after --data.skip"),
        ({"skip": 10}, "has 10 images"),
        ({"corruptions": ["fog"]}, "only for your own images"),
        ({"benchmark": "cifar100c"}, "lttta download cifar100c"),
        ({"benchmark": "imagenetc", "model": source(1000)}, "lttta download imagenetc"),
        ({"model": source(7)}, "7 classes, but CIFAR-10-C has 10"),
    ],
)
def test_bad_flags_are_refused_on_opening(root, flags, message):
    with pytest.raises(InputError, match=message):
        cifar(root, **flags)


@pytest.mark.parametrize("name", ["snow.npy", "labels.npy"])
@pytest.mark.parametrize("kept", [None, 0, 40, -1])
def test_a_half_extracted_cifar_is_refused(tmp_path, name, kept):
    path = write_cifar_c(tmp_path, domains=["fog", "snow"]) / "CIFAR-10-C" / name
    if kept is None:
        path.unlink()
    else:
        path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(InputError, match=f"{name}.*lttta download"):
        cifar(tmp_path, domains=["fog", "snow"])


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_the_official_size_is_read_in_flat_memory(tmp_path):
    def resident_mb():
        return int(Path("/proc/self/statm").read_text().split()[1]) * 4096 / 1e6

    np.save(tmp_path / "labels.npy", np.arange(50_000) % 10)
    np.lib.format.open_memmap(tmp_path / "fog.npy", "w+", np.uint8, (50_000, 32, 32, 3))
    data = cifar(tmp_path, domains=["fog"], gradual=True, samples_per_domain=5000)
    assert data.protocol()["kind"] == "official"
    sizes = [resident_mb() for _ in data.test_dataloader()]
    assert max(sizes) - sizes[2] < 20  # 77 MB of the file are read.
    (tmp_path / "STANDIN.txt").touch()
    assert cifar(tmp_path, domains=["fog"]).protocol()["kind"] == "stand-in"


def test_a_model_of_another_size_gets_its_own(root):
    data = cifar(root, source(input_size=48), domains=["fog"])
    assert joined(data, "images").shape == (10, 3, 48, 48)


def test_imagenet_labels_never_shift(tmp_path):
    folder = write_imagenet_c(tmp_path, domains=["fog"]) / "ImageNet-C"
    assert joined(imagenet(tmp_path), "labels").tolist() == [999, 500, 2, 1, 0, 999]
    (folder / "weather").mkdir()
    (folder / "fog").rename(folder / "weather/fog")
    shutil.rmtree(folder / "weather/fog/5/n01440764")
    data = imagenet(tmp_path, samples_per_domain=4)
    assert joined(data, "labels").tolist() == [999, 500, 2, 1]
    assert data.protocol()["kind"] == "stand-in"
    with pytest.raises(InputError, match="1 of 6 listed images .*n01440764"):
        imagenet(tmp_path)
    with pytest.raises(InputError, match="5,000 of 5,000 .*--data.image_list .*image_list.txt"):
        imagenet(tmp_path, image_list=None)
    with pytest.raises(InputError, match="fog/3/ is not in"):
        imagenet(tmp_path, severity=3)


def test_the_default_list_and_labels_are_robustbenchs(tmp_path):
    assert list(imagenet_wnids()) == ImageNetInfo().label_names()
    first = tmp_path / "fog/5/n09468604/ILSVRC2012_val_00015253.JPEG"
    for side, kind in ((224, "official"), (64, "stand-in")):
        write_image(first, size=(side, side))
        flags = {"benchmark": "imagenetc", "domains": ["fog"], "samples_per_domain": 1}
        protocol = opened(tmp_path, source(1000), **flags).protocol()
        assert (protocol["kind"], protocol["image_list"]) == (kind, "robustbench")


def test_imagenet_is_resized_as_published_unless_switched_off(tmp_path):
    write_imagenet_c(tmp_path, count=1, domains=["flash"], name="ImageNet-3D")
    image = Image.open(next(tmp_path.glob("**/*.JPEG")))
    published = transforms.CenterCrop(224)(transforms.Resize(256)(image))
    model = source(1000, input_size=224, crop_fraction=0.9, interpolation="bicubic")
    for resize, expected in ((True, published), (False, image)):
        data = imagenet(tmp_path, model, benchmark="imagenet3dcc", domains=["flash"], resize=resize)
        assert np.array_equal(joined(data, "images")[0].permute(1, 2, 0), expected)


def test_an_image_list_saved_on_windows_is_the_same_list(tmp_path):
    path = write_imagenet_c(tmp_path, domains=["fog"]) / "ImageNet-C/image_list.txt"
    expected, text = imagenet(tmp_path).protocol(), path.read_text()
    for encoding in ("utf-8-sig", "utf-16"):
        path.write_bytes(text.replace("/", "\\").replace("\n", " \r\n\r\n").encode(encoding))
        assert imagenet(tmp_path).protocol() == expected
    for bad, message in ((text + "cat/1.JPEG", "line 7"), (text * 2, "2 times"), ("", "no images")):
        path.write_text(bad)
        with pytest.raises(InputError, match=message):
            imagenet(tmp_path)


def test_the_digits_stream_is_apart_from_the_training_set():
    images, labels = digits.training_set()
    assert (images.shape, images.dtype) == ((1000, 3, 16, 16), torch.uint8)
    assert labels.dtype == torch.int64 and labels[:10].tolist() == list(range(10))
    data = opened("nowhere", benchmark="digits", domains=["clean", *digits.DOMAINS])
    clean, *corrupted = joined(data, "images").split(797)
    assert not {i.numpy().tobytes() for i in images} & {i.numpy().tobytes() for i in clean}
    assert len(corrupted) == 6
    assert all((domain.float() - clean).abs().mean() > 3 for domain in corrupted)
    assert data.protocol()["kind"] == "generated"
