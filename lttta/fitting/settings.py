"""The `--fit.*` flags."""

from dataclasses import dataclass

from lttta.errors import InputError


@dataclass
class FitSettings:
    """Changes to the published recipe. Whatever is left out keeps the recipe's value.

    Args:
        epochs: Passes over the source images. The schedule stretches to fit them.
        lr: The highest learning rate of the schedule.
        batch_size: Images in a batch. A Fisher takes the stream's by default.
        images: How many source images to draw. By default all, or 2,000 for a Fisher.
    """

    epochs: int | None = None
    lr: float | None = None
    batch_size: int | None = None
    images: int | None = None

    def check(self) -> None:
        for flag, value in vars(self).items():
            if value is not None and not 0 < value < float("inf"):
                raise InputError(f"--fit.{flag} is {value}. Give a number above 0.")
