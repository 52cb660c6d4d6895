"""What lies at a model's two ends: its channels and normalization, and the form of its output."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from lttta.core.outputs import Route, follow
from lttta.core.parallel import at_least_float32
from lttta.core.task import Task

# The logit of a class that is ruled out. Minus infinity would make an entropy NaN.
RULED_OUT = -1e4


class Ends(nn.Module):
    """Takes RGB in [0, 1] to a model's input, and its output to one tensor of logits.

    Args:
        task: What the logits mean.
        channels: What the model takes: "rgb", "bgr" or "grey".
        route: Where the logits lie in its output.
        multiple: The sides of its input must be multiples of this, as a U-Net's often must.
        ruled_out: A mask of the classes that are never to be predicted.
    """

    mean: Tensor | None
    std: Tensor | None
    ruled_out: Tensor | None

    def __init__(
        self,
        mean: Sequence[float] | None,
        std: Sequence[float] | None,
        task: Task,
        channels: str = "rgb",
        route: Route = (),
        multiple: int = 1,
        ruled_out: Tensor | None = None,
    ) -> None:
        super().__init__()
        self.task, self.channels, self.route = task, channels, route
        self.multiple = multiple
        for name, values in (("mean", mean), ("std", std)):
            exact = None if values is None else torch.tensor(values, dtype=torch.float64)
            self.register_buffer(name, None if exact is None else exact.view(-1, 1, 1))
        self.register_buffer("ruled_out", ruled_out)

    def before(self, images: Tensor) -> Tensor:
        if self.multiple > 1:
            below, right = (-side % self.multiple for side in images.shape[2:])
            images = F.pad(images, (0, right, 0, below), "replicate")
        if self.mean is not None:
            images = images - self.mean
        if self.std is not None:
            images = images / self.std
        if self.channels == "grey":  # Pillow's weights, arranged to leave a grey image exact.
            red, green, blue = images.split(1, 1)
            return green + 0.299 * (red - green) + 0.114 * (blue - green)
        return images.flip(1) if self.channels == "bgr" else images

    def after(self, output: object, images: Tensor) -> Tensor:
        """`images` are as `before` got them."""
        size = images.shape[2:]
        logits = at_least_float32(follow(output, self.route))
        logits = self.task.decisions(logits, rounded_up(size, self.multiple))
        if self.multiple > 1:
            logits = logits[:, :, : size[0], : size[1]]
        return logits if self.ruled_out is None else logits.masked_fill(self.ruled_out, RULED_OUT)


def rounded_up(size: Sequence[int], multiple: int) -> tuple[int, int]:
    return size[0] + -size[0] % multiple, size[1] + -size[1] % multiple
