"""What lies at a model's two ends: its channels and normalization, and the form of its output."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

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
        ruled_out: Tensor | None = None,
    ) -> None:
        super().__init__()
        self.task, self.channels, self.route = task, channels, route
        for name, values in (("mean", mean), ("std", std)):
            exact = None if values is None else torch.tensor(values, dtype=torch.float64)
            self.register_buffer(name, None if exact is None else exact.view(-1, 1, 1))
        self.register_buffer("ruled_out", ruled_out)

    def before(self, images: Tensor) -> Tensor:
        if self.mean is not None:
            images = images - self.mean
        if self.std is not None:
            images = images / self.std
        if self.channels == "grey":  # Pillow's weights, arranged to leave a grey image exact.
            red, green, blue = images.split(1, 1)
            return green + 0.299 * (red - green) + 0.114 * (blue - green)
        return images.flip(1) if self.channels == "bgr" else images

    def after(self, output: object, images: Tensor) -> Tensor:
        logits = self.task.decisions(at_least_float32(follow(output, self.route)), images)
        return logits if self.ruled_out is None else logits.masked_fill(self.ruled_out, RULED_OUT)
