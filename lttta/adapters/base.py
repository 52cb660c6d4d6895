"""What every kind of adapter provides."""

from abc import ABC, abstractmethod

from torch import Tensor

from lttta.core.network import Network


class Adapters(ABC):
    """Adds layers to a model without renaming its parameters."""

    # The kind of `lttta fit` output that holds the new layers' starting values, if they need one.
    fitted_kind: str | None = None

    @abstractmethod
    def inject(self, network: Network) -> None:
        """Add the layers to `network.model`, whose norms are already converted."""

    def loss(self, network: Network) -> Tensor | None:
        """The adapters' own loss for the latest forward pass, the same on every process."""
        return None
