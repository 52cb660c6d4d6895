"""What is predicted, and what the loss is."""

from lttta.core.parts import Objective, Outcome
from lttta.objectives.entropy import DiverseEntropy, Entropy, PseudoLabel, SharpnessAwareEntropy
from lttta.objectives.mean_teacher import MeanTeacher
from lttta.objectives.note import BalancedReplay
from lttta.objectives.roid import Roid

__all__ = [
    "BalancedReplay",
    "DiverseEntropy",
    "Entropy",
    "MeanTeacher",
    "Objective",
    "Outcome",
    "PseudoLabel",
    "Roid",
    "SharpnessAwareEntropy",
]
