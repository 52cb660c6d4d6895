"""Which arithmetic runs where."""

import torch

from lttta.errors import InputError

PRECISIONS = ("32-true", "bf16-mixed", "64-true")
_SHORT_NAMES = {"32": "32-true", "64": "64-true", "bf16": "bf16-mixed"}


def default_precision(device_type: str) -> str:
    """bf16 on GPUs that have it. CPUs stay on float32: see docs/speed.md."""
    native = device_type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    return "bf16-mixed" if native else "32-true"


def checked_precision(precision: str | int) -> str:
    """The full name of a precision that adaptation can use."""
    name = _SHORT_NAMES.get(str(precision), str(precision))
    if name not in PRECISIONS:
        raise InputError(
            f"Precision {precision!r} is not one that keeps the small updates that adaptation is "
            f"made of. Choose from: {', '.join(PRECISIONS)}."
        )
    return name
