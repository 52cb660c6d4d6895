"""What is added to the source model."""

from lttta.adapters.ecotta import EcoTTA
from lttta.adapters.feather import Feather
from lttta.core.parts import Adapters

__all__ = ["Adapters", "EcoTTA", "Feather"]
