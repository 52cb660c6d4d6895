"""Make small tasks and models that none of `auto`'s settings were chosen on, for the measure.

    python benchmarks/auto/unseen.py --images DIR/cifar100/test --data DIR [--seed 1]

Each task has 8 of the folder's classes. Half of their images train five models, and the rest are
saved as they are and under three shifts. Give this file to the measure's --models too.
"""

import argparse
from functools import partial
from pathlib import Path

import timm
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torchvision.io import decode_image, write_png
from torchvision.transforms import v2

TASKS, CLASSES, SIDE, BATCH = 3, 8, 64, 32
SHIFTS = {
    "clean": lambda images: images,
    "noise": lambda images: images + 0.1 * torch.randn_like(images),
    "blur": v2.GaussianBlur(9, 1.5),
    "faint": lambda images: 0.3 * images + 0.2 + 0.01 * torch.randn_like(images),
}


def pretrained(name: str, **options: int) -> nn.Module:
    model = timm.create_model(name, pretrained=True, num_classes=CLASSES, **options)
    return nn.Sequential(v2.Normalize(*map(model.pretrained_cfg.get, ("mean", "std"))), model)


def unseen_shallow() -> nn.Module:
    layers: list[nn.Module] = [v2.Normalize([0.5] * 3, [0.25] * 3)]
    for before, after in ((3, 16), (16, 32), (32, 64)):
        layers += [nn.Conv2d(before, after, 3, 1, 1), nn.BatchNorm2d(after), nn.ReLU()]
        layers += [nn.MaxPool2d(2)]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, CLASSES))


unseen_regnet = partial(pretrained, "regnety_002.pycls_in1k")
unseen_mobilenet = partial(pretrained, "mobilenetv3_small_100.lamb_in1k")
unseen_convnext = partial(pretrained, "convnext_atto.d2_in1k")
unseen_deit = partial(pretrained, "deit_tiny_patch16_224.fb_in1k", img_size=SIDE)
# Each model's learning rate and steps.
RECIPES = {
    "regnet": (unseen_regnet, 1e-3, 100),
    "mobilenet": (unseen_mobilenet, 1e-3, 100),
    "convnext": (unseen_convnext, 1e-4, 100),
    "deit": (unseen_deit, 1e-4, 100),
    "shallow": (unseen_shallow, 5e-3, 500),
}


def train(model: nn.Module, images: Tensor, labels: Tensor, rate: float, steps: int) -> None:
    optimizer = torch.optim.AdamW(model.train().parameters(), rate, weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, rate, steps)
    for _ in range(steps):
        rows = torch.randperm(len(labels))[:BATCH]
        batch = images[rows].where(torch.rand(BATCH, 1, 1, 1) < 0.5, images[rows].flip(3))
        optimizer.zero_grad()
        F.cross_entropy(model(batch), labels[rows]).backward()
        optimizer.step()
        schedule.step()


def save(images: Tensor, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for index, image in enumerate(images.clamp(0, 1)):
        write_png((255 * image).round().byte(), str(folder / f"{index}.png"))


def make_task(classes: list[Path], output: Path) -> None:
    training = []
    for folder in classes:
        images = torch.stack([decode_image(str(file), "RGB") for file in sorted(folder.iterdir())])
        first, second = F.interpolate(images / 255, SIDE, mode="bicubic").clamp(0, 1).chunk(2)
        training.append(first)
        save(first, output / "train" / folder.name)
        for domain, shift in SHIFTS.items():
            save(shift(second), output / "images" / domain / folder.name)
    labels = torch.arange(CLASSES).repeat_interleave(torch.tensor(list(map(len, training))))
    for name, (build, rate, steps) in RECIPES.items():
        train(model := build(), torch.cat(training), labels, rate, steps)
        torch.save(model.state_dict(), output / f"{name}.pt")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--images", type=Path, required=True, help="a folder for each class")
    parser.add_argument("--data", type=Path, required=True, help="the measure's --data")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    torch.manual_seed(options.seed)
    folders = sorted(path for path in options.images.iterdir() if path.is_dir())
    for task, chosen in enumerate(torch.randperm(len(folders)).split(CLASSES)[:TASKS]):
        make_task(sorted(folders[index] for index in chosen), options.data / f"unseen{task}")


if __name__ == "__main__":
    main()
