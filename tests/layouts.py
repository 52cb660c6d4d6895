"""Writers of miniature data sets in the real layouts. Each returns the folder for --data.root."""

from pathlib import Path

import numpy as np
from PIL import Image

from lttta.data import digits
from lttta.data.orders import CORRUPTIONS, CORRUPTIONS_3D

# ImageNet's classes 0, 1, 2, 500 and 999.
WNIDS = {"n01440764": 0, "n01443537": 1, "n01484850": 2, "n03042490": 500, "n15075141": 999}


def pixels(seed, size=(32, 32)):
    """A random picture with some structure, uint8 (height, width, 3)."""
    rng = np.random.default_rng(seed)
    coarse = Image.fromarray(rng.integers(0, 256, (4, 4, 3), dtype=np.uint8))
    smooth = np.asarray(coarse.resize(size[::-1], Image.Resampling.BILINEAR))
    return (smooth * 0.9 + rng.integers(0, 25, smooth.shape)).astype(np.uint8)


def write_image(path, seed=0, size=(32, 32), **options):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels(seed, size)).save(path, **options)
    return path


def write_cifar_c(root, classes=10, count=10, domains=CORRUPTIONS, seed=0):
    """CIFAR-10-C or CIFAR-100-C under `root`, with `count` images at each severity."""
    folder = Path(root) / f"CIFAR-{classes}-C"
    folder.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(seed)
    labels = rng.permutation(np.arange(count) % classes).astype(np.uint8)
    np.save(folder / "labels.npy", np.tile(labels, 5))
    clean = np.stack([pixels([seed, row]) for row in range(count)])
    for domain in domains:
        noise = rng.integers(-12, 13, clean.shape)
        levels = [(clean + level * noise).clip(0, 255) for level in range(1, 6)]
        np.save(folder / f"{domain}.npy", np.concatenate(levels).astype(np.uint8))
    return Path(root)


def write_imagenet_c(root, count=6, domains=None, severities=(5,), name="ImageNet-C", size=224):
    """ImageNet-C or ImageNet-3DCC under `root`. Its list is `root`/`name`/image_list.txt."""
    folder = Path(root) / name
    wnids = list(WNIDS)[::-1]
    files = [f"{wnids[i % len(wnids)]}/ILSVRC2012_val_{i + 1:08}.JPEG" for i in range(count)]
    domains = domains or (CORRUPTIONS if name == "ImageNet-C" else CORRUPTIONS_3D)
    for number, domain in enumerate(domains):
        for severity in severities:
            for row, file in enumerate(files):
                path = folder / domain / str(severity) / file
                write_image(path, [number, severity, row], (size, size))
    (folder / "image_list.txt").write_text("".join(f"{file}\n" for file in files))
    return Path(root)


def write_class_folders(root, classes=10, per_class=2, domains=("",), size=(32, 32)):
    """class/ or domain/class/ folders. `classes` is their names, or a count for 0, 1, 2..."""
    if isinstance(classes, int):
        classes = [f"{index:0{len(str(classes - 1))}}" for index in range(classes)]
    for number, domain in enumerate(domains):
        for index, name in enumerate(classes):
            for row in range(per_class):
                write_image(Path(root) / domain / name / f"{row}.png", [number, index, row], size)
    return Path(root)


def write_unlabelled(root, count=10, size=(32, 32)):
    """img0.png, img1.png and so on."""
    for row in range(count):
        write_image(Path(root) / f"img{row}.png", row, size)
    return Path(root)


def write_digits(root, names="0123456789", per_class=12, domain="clean"):
    """Real digits, with digit i in the folder `names[i]`. An empty name leaves it out."""
    images, labels = digits.stream_set(domain, 5)
    for label, name in enumerate(names):
        for row, image in enumerate(images[labels == label][: per_class if name else 0]):
            (Path(root) / name).mkdir(parents=True, exist_ok=True)
            Image.fromarray(image[0].numpy()).save(Path(root) / name / f"{label}_{row}.png")
    return Path(root)
