"""Refusing --data.* flags that are out of range, or do not go together."""

from collections.abc import Mapping
from typing import Any, Literal, get_args

from lttta.data.plan import SampleOrder
from lttta.errors import InputError, suggest

Benchmark = Literal["cifar10c", "cifar100c", "imagenetc", "imagenet3dcc", "digits"]
# What only a stream that is known beforehand can have, and the value that changes nothing.
PLANNING = {"repeats": 1, "skip": 0, "sample_order": "stored"} | dict.fromkeys(
    ("benchmark", "domains", "samples_per_domain", "corruptions")
)


def check_flags(flags: Mapping[str, Any]) -> None:
    for flag, options in (("benchmark", Benchmark), ("sample_order", SampleOrder)):
        if (value := flags[flag]) not in (None, *get_args(options)):
            raise InputError(f"There is no {flag} {value!r}. {suggest(value, get_args(options))}")
    for flag, low, high in (("severity", 1, 5), ("order", 0, 9), ("bit_depth", 1, 32)):
        if (value := flags[flag]) is not None and not low <= value <= high:
            raise InputError(f"--data.{flag} is {value}. Choose from {low} to {high}.")
    least = {"repeats": 1, "samples_per_domain": 1, "batch_size": 1, "skip": 0, "workers": 0}
    for flag, low in least.items():
        if (value := flags[flag]) is not None and value < low:
            raise InputError(f"--data.{flag} is {value}. Give {low} or more.")
    if not 0 < flags["concentration"] < float("inf"):
        raise InputError(
            f"--data.concentration is {flags['concentration']}. Give a number above 0."
        )
    imagenet, own = ("imagenetc", "imagenet3dcc"), (None,)
    for flag, benchmarks, use in (
        ("image_list", imagenet, "ImageNet-C and ImageNet-3DCC"),
        ("order", (*imagenet, "cifar10c", "cifar100c"), "the four published benchmarks"),
        ("corruptions", own, "your own images, with configs/folder.yaml"),
        ("bit_depth", own, "your own images, with configs/folder.yaml"),
        ("layout", own, "your own images, with configs/folder.yaml"),
        ("class_mapping", own, "your own images, with configs/folder.yaml"),
    ):
        if flags[flag] is not None and flags["benchmark"] not in benchmarks:
            raise InputError(f"--data.{flag} is only for {use}. Leave it out here.")
    if flags["class_subset"] and flags["benchmark"]:
        raise InputError("--data.class_subset is only for your own images. Leave it out here.")
    planned = [flag for flag in PLANNING if flags[flag] not in (None, PLANNING[flag])]
    if flags["follow"] and planned:
        raise InputError(f"--follow takes images as they come. Leave out --data.{planned[0]}.")
