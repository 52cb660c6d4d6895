"""The parts of the default method, `auto`."""

from lttta.auto.mismatch import MismatchGate
from lttta.auto.objective import EvidenceGate
from lttta.auto.statistics import SimilarImages

__all__ = ["EvidenceGate", "MismatchGate", "SimilarImages"]
