"""The parts of the default method, `auto`."""

from lttta.auto.lookalike import Lookalikes
from lttta.auto.refereed import Refereed

__all__ = ["Lookalikes", "Refereed"]
