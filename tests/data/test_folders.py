import os
import shutil
import struct
import sys
import tracemalloc
import unicodedata
import zlib
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from timm.data import create_transform
from torchvision import transforms

from lttta.data import images
from lttta.data.corruptions import CORRUPTIONS
from lttta.errors import InputError
from tests.layouts import pixels, write_class_folders, write_image, write_unlabelled
from tests.streams import joined, opened, source

PETS = {"class_names": ["tabby, tabby cat", "Great Dane", "crane", "crane, hoist", "café"]}
PETS["wnids"] = [f"n0000000{index}" for index in range(5)]


def folder_labels(data):
    folders = [path.split("/")[0] for path in joined(data, "paths")]
    return dict(zip(folders, joined(data, "labels").tolist(), strict=True))


def test_unlabelled_images_come_in_natural_order_without_the_clutter(tmp_path):
    names = ["=cmd.png", "day 2/é.PNG", "day 10/a.jpg", "img", "img2.dat", "img09.png", "IMG10.JPG"]
    for name in [*reversed(names), ".hidden.png", ".cache/a.png", "__MACOSX/a.png", "Thumbs.db"]:
        write_image(tmp_path / name, format="PNG")
    (tmp_path / "notes.txt").write_text("P1 is the first camera")
    (tmp_path / "day 2/loop").symlink_to(tmp_path)
    os.mkfifo(tmp_path / "pipe.png")
    data = opened(tmp_path, labelled=False, batch_size=3)
    assert joined(data, "paths") == names
    assert joined(data, "labels").tolist() == [-1] * 7
    assert "not images: 2" in data.describe()


def test_every_kind_of_image_gives_the_same_upright_pixels(tmp_path):
    grey = pixels(0, (24, 32))[..., 0]
    image = Image.fromarray(grey)
    image.save(tmp_path / "grey.png")
    for suffix in ("png", "tif"):
        Image.fromarray(grey.astype(np.uint16) * 257).save(tmp_path / f"16-bit.{suffix}")
    Image.fromarray((grey / 255).astype(np.float32)).save(tmp_path / "float.tif")
    for mode, suffix in (("RGBA", "png"), ("LA", "png"), ("P", "gif"), ("CMYK", "TIFF")):
        image.convert(mode).save(tmp_path / f"{mode}.{suffix}")
    image.convert("RGB").save(tmp_path / "webp.jpg", "WEBP", lossless=True)
    image.convert("CMYK").save(tmp_path / "cmyk.jpeg", quality=100)
    stored = {2: grey[:, ::-1], 3: grey[::-1, ::-1], 4: grey[::-1], 5: grey.T, 6: np.rot90(grey)}
    stored |= {7: grey[::-1, ::-1].T, 8: np.rot90(grey, -1)}
    for orientation, turned in stored.items():
        exif = Image.Exif()
        exif[0x0112] = orientation
        for suffix in ("jpg", "png", "tif"):
            path = tmp_path / f"turned{orientation}.{suffix}"
            options = {"quality": 100} if suffix == "jpg" else {}
            Image.fromarray(turned).convert("RGB").save(path, exif=exif, **options)
            assert images.read_size(path) == (24, 32)
    (batch,) = opened(tmp_path, labelled=False).test_dataloader()
    assert len(batch.paths) == 31
    for path, read in zip(batch.paths, batch.images.numpy(), strict=True):
        assert np.abs(read.astype(int) - grey).max() <= 2, path


def test_transparent_parts_are_white(tmp_path):
    Image.new("RGBA", (4, 4), (10, 20, 30, 0)).save(tmp_path / "a.png")
    assert (joined(opened(tmp_path, labelled=False), "images") == 255).all()


def test_unreadable_files_are_named_and_shift_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(images, "MOST_PIXELS", 2000)
    write_class_folders(tmp_path, 3)
    flags = {"model": source(3), "sample_order": "stored", "batch_size": 2}
    whole = joined(opened(tmp_path, **flags), "images")
    (tmp_path / "0/0.png").write_bytes((tmp_path / "0/0.png").read_bytes()[:200])
    (tmp_path / "2/0.png").write_bytes(b"")
    write_image(tmp_path / "2/1.png", size=(50, 50))
    data = opened(tmp_path, **flags)
    assert torch.equal(joined(data, "images"), whole[1:4])
    assert joined(data, "labels").tolist() == [0, 1, 1]
    skipped = dict(joined(data, "skipped"))
    assert list(skipped) == ["0/0.png", "2/0.png", "2/1.png"]
    assert "megapixels" in skipped["2/1.png"]
    last = list(data.test_dataloader())[-1]
    assert (last.images.shape, last.finished) == ((0, 3, 32, 32), [0])


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_odd_bytes_in_names_stay_text(tmp_path):
    write_class_folders(tmp_path, ["a", "b", "c"], 1, [os.fsdecode(b"caf\xe9\x1b[2J")])
    data = opened(tmp_path, source(3))
    assert r"caf\xe9\x1b[2J" in data.describe()
    assert all(path.encode().startswith(rb"caf\xe9") for path in joined(data, "paths"))


@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic"])
def test_the_models_own_resize_and_crop_match_torchvision(tmp_path, interpolation):
    sizes = np.random.default_rng(0).integers(10, 150, (12, 2)).tolist()
    paths = [write_image(tmp_path / f"{i}.png", i, tuple(size)) for i, size in enumerate(sizes)]
    model = source(input_size=36, crop_fraction=0.9, interpolation=interpolation)
    resize = transforms.Resize(40, transforms.InterpolationMode(interpolation))
    expected = np.stack([transforms.CenterCrop(36)(resize(Image.open(path))) for path in paths])
    read = joined(opened(tmp_path, model, labelled=False), "images").permute(0, 2, 3, 1)
    assert np.abs(read.numpy().astype(int) - expected).max() <= 1


def test_with_no_input_size_the_commonest_is_taken_up_to_a_limit(tmp_path):
    write_unlabelled(tmp_path / "small", 3, (20, 30))
    write_image(tmp_path / "small/a.png", size=(1, 900))
    assert joined(opened(tmp_path / "small", labelled=False), "images").shape == (4, 3, 20, 30)
    Image.new("L", (1100, 1000)).save(tmp_path / "large.png")
    shutil.rmtree(tmp_path / "small")
    with pytest.raises(InputError, match="--model.input_size"):
        opened(tmp_path, labelled=False)


def test_a_folder_without_readable_images_is_refused(tmp_path):
    for root, message in ((tmp_path / "absent", "does not exist"), (tmp_path, "holds no images")):
        with pytest.raises(InputError, match=message):
            opened(root, labelled=False)
    (tmp_path / "a.heic").write_bytes(b"\0" * 99)
    with pytest.raises(InputError, match="None of the 1 images"):
        opened(tmp_path, labelled=False)


@pytest.mark.parametrize(
    ("model", "expected", "flags"),
    [
        (source(5, **PETS), {"Tabby_Cat": 0, "great-dane": 1, "hoist": 3, "cafe\u0301": 4}, {}),
        (source(5, **PETS), {"n00000002": 2, "n00000003_crane": 3, "tabby": 0, "4": 4}, {}),
        (source(20), {"3": 3, "011": 11}, {}),
        (source(3), {"Zebra": 0, "ant": 1, "bee": 2}, {}),
        (source(3), {"1": 0, "2": 1, "3": 2}, {}),
        (source(1000), {"n01443537": 1, "n15075141": 999}, {}),
        (source(3, class_names=["1", "2", "3"]), {"1": 0, "3": 2}, {}),
        (source(3, class_names=["1", "2", "3"]), {"1": 0, "2": 1}, {"class_mapping": "name"}),
        (source(11), {str(i): i for i in range(11)}, {"class_mapping": "index"}),
        (source(2, class_names=["b", "a"]), {"x": 0, "y": 1}, {"class_mapping": "sorted"}),
    ],
)
def test_folders_map_to_classes(tmp_path, model, expected, flags):
    write_class_folders(tmp_path, expected, 1)
    assert folder_labels(opened(tmp_path, model, **flags)) == expected


@pytest.mark.parametrize(
    ("model", "names", "message"),
    [
        (source(5, **PETS), ["crane"], "could be class 2 or 3"),
        (source(5, **PETS), ["taby"], "Did you mean 'tabby'"),
        (source(2, class_names=["cat", "dog"]), ["a", "b"], "not a class"),
        (source(3), ["ant", "bee"], "has 2 classes .* has 3"),
        (source(3), ["a b", "a_b", "c"], "one class or two"),
        (source(11), list(map(str, range(11))), "--data.class_mapping index"),
        (source(10), list(map(str, range(1, 11))), "not tiny's class indices"),
        (source(3, class_names=["1", "2", "3"]), ["1", "2"], "--data.class_mapping name"),
        (source(2), ["a", "b", ""], "has no label"),
        (source(2), ["a/x", "a/y", "b/x", "b/y"], "--data.layout"),
        (source(3), ["d/x", "d/y", "d/z", "d"], "has no label"),
    ],
)
def test_an_ambiguous_mapping_is_never_guessed(tmp_path, model, names, message):
    with pytest.raises(InputError, match=message):
        opened(write_class_folders(tmp_path, names, 1), model)


def test_an_empty_class_folder_keeps_its_place(tmp_path):
    (write_class_folders(tmp_path, ["a", "c"]) / "b").mkdir()
    assert folder_labels(opened(tmp_path, source(3))) == {"a": 0, "c": 2}


def test_domains_share_one_mapping(tmp_path):
    write_class_folders(tmp_path, ["a", "b", "c"], 1, ["day10", "clean"])
    write_class_folders(tmp_path, ["c"], 2, ["day2"])
    data = opened(tmp_path, source(3), layout="domain/class", sample_order="stored")
    found = [(segment.name, segment.severity) for segment in data.segments]
    assert found == [("clean", 0), ("day2", None), ("day10", None)]
    assert joined(data, "labels").tolist() == [0, 1, 2, 2, 2, 0, 1, 2]


def test_a_few_images_of_class_folders_span_the_classes_whatever_the_seed(tmp_path):
    model = source(4)
    data = opened(write_class_folders(tmp_path, 4, 10), model, samples_per_domain=10)
    first = joined(data, "paths")
    assert len({path[0] for path in first}) > 2
    assert not set(first) & set(joined(opened(tmp_path, model, skip=10), "paths"))
    write_image(tmp_path / "0/late.png")  # Opening again does not list the folder again.
    data.open(model, seed=1)
    assert joined(data, "paths") != first and set(joined(data, "paths")) == set(first)


def test_a_listing_holds_little_more_than_the_names(tmp_path):
    first = write_image(tmp_path / "first.png")
    for number in range(3000):
        os.link(first, tmp_path / f"frame_{number:06}.png")
    opened(tmp_path, labelled=False)
    tracemalloc.start()
    data = opened(tmp_path, labelled=False)
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held < 80 * data.images


MANIFEST = "path,label,domain\nimg/café 1.png,great dane,été\nimg/b.png,0,night\nimg/c.png,4,été\n"


@pytest.fixture
def manifest(tmp_path):
    for name in ("café 1", "b", "c"):
        write_image(tmp_path / f"img/{name}.png")
    return tmp_path / "list.csv"


@pytest.mark.parametrize(
    "content",
    [
        MANIFEST.encode(),
        MANIFEST.replace("\n", "\r\n").replace("/", "\\").encode("utf-8-sig"),
        MANIFEST.replace(",", "\t").encode("utf-16"),
        ("sep=;\n" + MANIFEST.replace(",", ";")).encode("cp1252"),
        ("My photos,,\n\n" + MANIFEST.replace("\n", ",\n,,\n")).encode(),
        MANIFEST.replace(",", " , ").replace("path", '"File Name"').replace("4", "4.0").encode(),
        MANIFEST.replace("4,été", "4.00E+00,Été").encode(),
        unicodedata.normalize("NFD", MANIFEST).replace("\n", "\r").encode(),
    ],
)
def test_a_manifest_reads_the_same_however_it_was_saved(manifest, content):
    manifest.write_bytes(content)
    data = opened(manifest, source(5, **PETS), sample_order="stored")
    assert [(one.name, one.samples) for one in data.segments] == [("été", 2), ("night", 1)]
    assert joined(data, "paths") == ["img/café 1.png", "img/c.png", "img/b.png"]
    assert joined(data, "labels").tolist() == [1, 4, 0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (MANIFEST.replace("b.png", "x.png"), "line 3: there is no file 'img/x.png'"),
        (MANIFEST.replace(",0,", ",,"), "line 3 has no label"),
        (MANIFEST.replace("great dane", "tabby, tabby cat"), "line 2 has more cells"),
        ("path,domain\nimg/b.png,night", "no label column"),
        (MANIFEST.replace("domain", "Label"), "2 label columns"),
        (MANIFEST.partition("\n")[2], "no label column that stands out"),
        ("some notes", "path,label,domain"),
        ("path,label\n", "lists no images"),
    ],
)
def test_a_bad_manifest_is_refused_with_its_line(manifest, text, message):
    manifest.write_text(text, encoding="utf-8")
    with pytest.raises(InputError, match=message):
        opened(manifest, source(5, **PETS))


@pytest.mark.parametrize("name", CORRUPTIONS)
def test_a_corruption_grows_with_its_severity(tmp_path, name):
    write_class_folders(tmp_path, 2, size=(40, 48))
    flags = {"corruptions": ["clean", name], "gradual": True, "sample_order": "stored"}
    data = opened(tmp_path, source(2), **flags)
    clean, *levels = joined(data, "images").float().split(4)
    damage = [(level - clean).abs().mean() for level in levels]
    assert 0 < damage[0] < damage[2] < damage[4]
    assert torch.equal(levels[0], levels[-1])
    assert data.protocol()["kind"] == "generated" and "generated" in data.describe()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"corruptions": ["fogg"]}, "Did you mean 'fog'"),
        ({"corruptions": ["fog"]}, "holds 2 domains"),
        ({"gradual": True}, "needs severities"),
        ({"domains": ["clean"]}, "no domain 'clean'"),
        ({"sample_order": "by_class", "labelled": False}, "needs labels"),
    ],
)
def test_flags_that_do_not_fit_the_folder_are_refused(tmp_path, flags, message):
    with pytest.raises(InputError, match=message):
        opened(write_class_folders(tmp_path, ["a", "b", "c"], 1, ["x", "y"]), source(3), **flags)


def test_valid_utf8_is_never_taken_for_another_encoding(tmp_path):
    for name in ("猫", "ж", "é", "犬1", "ß"):
        write_image(tmp_path / name / "a.png")
        (tmp_path / "list.csv").write_bytes(f"path,label\n{name}/a.png,0\n".encode())
        assert joined(opened(tmp_path / "list.csv"), "paths") == [f"{name}/a.png"]


def test_what_a_link_leads_to_counts_once_and_under_its_own_name(tmp_path):
    root = tmp_path / "root"
    for name in ("root/monday/a.png", "root/.store/b.png", "outside/deep/c.png", "d.png"):
        write_image(tmp_path / name)
    links = {"latest": "monday", "last.png": "monday/a.png", "b.png": ".store/b.png"}
    links |= {"x": "../outside/deep", "y": "../outside", "z": "../outside", "d.png": "../d.png"}
    links |= {"monday/d.png": "../../d.png", "disk": "/unmounted"}
    for name, target in links.items():
        (root / name).symlink_to(target)
    data = opened(root, labelled=False)
    assert joined(data, "paths") == ["b.png", "d.png", "monday/a.png", "x/c.png"]
    assert "listed anyway: 5, such as last.png" in data.describe()
    assert "lead nowhere: disk" in data.describe()


@pytest.mark.parametrize(
    ("bits", "kind", "suffix"),
    [(10, np.uint16, "png"), (12, np.uint16, "tif"), (8, np.int32, "tif"), (8, np.float32, "tif")],
)
def test_part_of_a_types_range_is_refused_until_the_bit_depth_is_given(
    tmp_path, bits, kind, suffix
):
    greys = np.stack([pixels(0)[..., 0], pixels(1)[..., 0] // 8])  # The dark one must stay dark.
    for row, grey in enumerate(greys):
        Image.fromarray(grey.astype(kind) * 2 ** (bits - 8)).save(tmp_path / f"{row}.{suffix}")
    for wrong in ({}, {"bit_depth": 6}):
        with pytest.raises(InputError, match=rf"--data.bit_depth {bits}\."):
            opened(tmp_path, labelled=False, **wrong)
    read = joined(opened(tmp_path, labelled=False, bit_depth=bits), "images")
    assert np.abs(read[:, 0].numpy().astype(int) - greys).max() <= 1


def write_deep(root, greys):
    for row, grey in enumerate(greys):
        Image.fromarray(grey).save(root / f"{row}.tif")
    return root


GREYS = np.stack([pixels(seed)[..., 0] for seed in range(4)]).astype(np.uint16)
HOT = GREYS * 16
HOT[0, 0, 0] = 65535
DIVISORS = np.array([1, 1, 1, 8], np.uint16)[:, None, None]


@pytest.mark.parametrize(
    ("stored", "bit_depth", "expected"),
    [
        (GREYS // DIVISORS * 257, None, GREYS // DIVISORS),
        (np.float32(GREYS * 257), None, GREYS),
        (np.float32(GREYS / 255 * 1.2 - 0.1).clip(-0.01, 1.01), None, GREYS * 1.2 - 25.5),
        (np.float32(GREYS / 255 / 3), None, GREYS / 3),
        (GREYS * 64 + 32768, 16, GREYS / 4 + 127.5),
        (HOT, 12, HOT / 16),
        (np.float32(GREYS * 16 / 65535), 12, GREYS),
        (GREYS * 16 + 32768, 16, GREYS / 16 + 127.5),
        (
            np.concatenate([GREYS[:2] * 16, GREYS[2:] * 257]),
            16,
            GREYS / [[[16]], [[16]], [[1]], [[1]]],
        ),
    ],
)
def test_only_a_stream_that_plainly_fills_its_range_needs_no_depth(
    tmp_path, stored, bit_depth, expected
):
    if bit_depth:
        with pytest.raises(InputError, match=f"--data.bit_depth {bit_depth}"):
            opened(write_deep(tmp_path, stored), labelled=False)
    read = joined(
        opened(write_deep(tmp_path, stored), labelled=False, bit_depth=bit_depth), "images"
    )
    assert np.abs(read[:, 0].numpy() - expected.clip(0, 255).astype(float)).max() <= 1.5


def test_16_bit_colour_that_uses_part_of_its_range_is_refused(tmp_path):
    def chunk(kind, body):
        return (
            struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))
        )

    def write(value):
        header = chunk(b"IHDR", struct.pack(">IIBBBBB", 1, 1, 16, 2, 0, 0, 0))
        data = chunk(b"IDAT", zlib.compress(struct.pack(">BHHH", 0, *[value] * 3)))
        (tmp_path / "a.png").write_bytes(b"\x89PNG\r\n\x1a\n" + header + data + chunk(b"IEND", b""))

    write(4000)
    for flags in ({}, {"bit_depth": 12}):
        with pytest.raises(InputError, match="rescale the files"):
            opened(tmp_path, labelled=False, **flags)
    write(0xC000)
    assert (joined(opened(tmp_path, labelled=False, bit_depth=16), "images") == 0xC0).all()
    (tmp_path / "a.png").write_bytes(b"P6 1 1 65535 " + struct.pack(">HHH", *[4000] * 3))
    with pytest.raises(InputError, match="rescale the files"):
        opened(tmp_path, labelled=False)


@pytest.mark.parametrize("crop", ["center", "squash", "border"])
@pytest.mark.parametrize("fraction", [1.0, 0.9])
def test_each_crop_mode_matches_timm(tmp_path, crop, fraction):
    sizes = np.random.default_rng(1).integers(20, 150, (12, 2)).tolist()
    paths = [write_image(tmp_path / f"{i}.png", i, tuple(size)) for i, size in enumerate(sizes)]
    shared = {"mean": (0.4, 0.5, 0.6), "interpolation": "bicubic"}
    theirs = create_transform(36, crop_pct=fraction, crop_mode=crop, normalize=False, **shared)
    model = source(input_size=36, crop_fraction=fraction, crop=crop, **shared)
    data = opened(tmp_path, model, labelled=False)
    expected = torch.stack([theirs(Image.open(path)) for path in paths])
    assert (joined(data, "images").int() - expected).abs().max() <= 2
    assert data.protocol()["crop"] == crop


def test_files_of_two_depths_are_noticed_however_they_alternate(tmp_path):
    write_deep(tmp_path, [GREYS[0] * (16 if row % 2 else 257) for row in range(128)])
    with pytest.raises(InputError, match="bit depth"):
        opened(tmp_path, labelled=False)


def test_signed_floats_are_refused_and_a_pixel_that_is_no_number_is_black(tmp_path):
    with pytest.raises(InputError, match="rescale the files"):
        opened(write_deep(tmp_path, np.float32(GREYS / 128 - 1)), labelled=False)
    write_deep(tmp_path, np.float32(np.where(HOT == 65535, np.nan, GREYS / 255)))
    read = joined(opened(tmp_path, labelled=False), "images")[:, 0].numpy()
    assert (read == np.where(HOT == 65535, 0, GREYS)).all()


def test_a_heic_photo_is_read_upright():
    found = np.asarray(images.read_image(Path(__file__).with_name("turned.heic")), float)
    assert np.abs(found - pixels(0, (64, 96))).mean() < 8
