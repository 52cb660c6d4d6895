"""Which arithmetic runs where."""

import torch

from lttta.errors import InputError

PRECISIONS = ("32-true", "bf16-mixed", "64-true")


def default_precision(device_type: str) -> str:
    """bf16 on GPUs that have it. CPUs stay on float32: see docs/speed.md."""
    native = device_type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    return "bf16-mixed" if native else "32-true"


def check_precision(precision: str) -> None:
    if precision not in PRECISIONS:
        raise InputError(
            f"Precision {precision!r} would lose the small updates that adaptation is made of. "
            f"Choose from: {', '.join(PRECISIONS)}."
        )
