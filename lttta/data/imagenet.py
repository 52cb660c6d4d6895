"""ImageNet's classes, and the images that the corruption benchmarks take from it."""

from functools import cache
from pathlib import Path

# RobustBench's choice and order (Croce et al., 2021, MIT licence) of ILSVRC 2012's validation set.
PUBLISHED_LIST = Path(__file__).with_name("imagenet_5000.txt")


def imagenet_classes(subset: str = "imagenet-1k") -> tuple[list[str], list[str]]:
    """The names and WordNet ids of ImageNet's classes."""
    from timm.data import ImageNetInfo  # It takes a second or two.

    info = ImageNetInfo(subset)
    return list(info.label_descriptions()), list(info.label_names())


@cache
def imagenet_wnids() -> dict[str, int]:
    """ImageNet's label for each of its 1,000 WordNet ids: the rank among them all."""
    return {wnid: rank for rank, wnid in enumerate(sorted(imagenet_classes()[1]))}
