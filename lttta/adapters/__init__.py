"""What is added to the source model."""

from lttta.adapters.base import Adapters
from lttta.adapters.ecotta import EcoTTA
from lttta.adapters.feather import Feather

__all__ = ["Adapters", "EcoTTA", "Feather"]
