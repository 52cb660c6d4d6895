"""What a model's logits mean.

Every task brings them to one form: a softmax over dimension 1 for each *decision*. An image holds
one decision, or one for each tag or pixel. So probabilities, entropy and agreement are each written
once.
"""

from collections.abc import Sequence

from torch import Tensor
from torch.nn import functional as F


class Task:
    """One class an image. `lttta.tasks` adds how each task is scored and written, and the others.

    Attributes:
        unit: What its decisions are called.
        labels: The kind of its labels, by which the data set is read.
        shape: What the model must return, in words.
        profile: The section of a preset with its settings. With none, they go by the model.
        dense: Whether it decides for each pixel. Images then stay whole, and one is a batch.
    """

    name, unit, labels, shape = "classification", "predictions", "class", "(images, classes)"
    profile: str | None = None
    dense = False

    def fits(self, returned: Tensor) -> bool:
        return returned.shape[2:].numel() == 1

    def count_classes(self, returned: Tensor) -> int:
        """How many names the model's classes need."""
        return max(2, returned.shape[1:].numel())

    def decisions(self, returned: Tensor, size: Sequence[int]) -> Tensor:
        """From the logits as the model returned them, for an input of that height and width."""
        return both_classes(
            returned if returned.ndim == 2 else returned.reshape(returned.shape[0], -1)
        )

    def as_returned(self, logits: Tensor, like: Tensor) -> Tensor:
        """Back, to the form of what the model returned for other images."""
        if like.shape[1:].numel() == 1:
            logits = logits[:, 1] - logits[:, 0]
        return logits.reshape(-1, *like.shape[1:])

    def served(self, logits: Tensor) -> Tensor:
        """As an export returns them."""
        return logits


def both_classes(logits: Tensor) -> Tensor:
    """One logit is that of the second of two classes."""
    return logits if logits.shape[1] > 1 else F.pad(logits, (0, 0) * (logits.ndim - 2) + (1, 0))


def per_image(values: Tensor) -> Tensor:
    """The mean over each image's decisions."""
    return values.reshape(len(values), -1).float().mean(1)
