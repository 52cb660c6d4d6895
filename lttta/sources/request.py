"""What the user asked of a provider of models, besides the model's name."""

from collections.abc import Sequence
from dataclasses import dataclass

from lttta.sources.checkpoints import Checkpoint


@dataclass
class Request:
    """`load_source` applies the mean, std, class names and size afterwards, for every provider.

    Attributes:
        weights: To be used in place of the provider's own, which are then not fetched.
        benchmark: Tells apart models of one name.
        input_size: For a model that must be built for its size.
        dense: Whether the model is to segment.
        prompt: For a model that is told its classes: the text, with {} for a name.
    """

    weights: Checkpoint | None = None
    benchmark: str | None = None
    input_size: int | Sequence[int] | None = None
    dense: bool = False
    prompt: str | None = None
