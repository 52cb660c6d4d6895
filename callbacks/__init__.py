"""The callbacks that end a step: the teacher, restoration and resets; and the metrics."""

from lttta.callbacks.reset import DomainReset, PeriodicReset, Recovery
from lttta.callbacks.restoration import (
    FisherRestoration,
    PullToSource,
    StochasticRestoration,
)
from lttta.callbacks.teacher import EMATeacher
from lttta.core.parts import Reset, Restoration, StepCallback

__all__ = [
    "DomainReset",
    "EMATeacher",
    "FisherRestoration",
    "PeriodicReset",
    "PullToSource",
    "Recovery",
    "Reset",
    "Restoration",
    "StepCallback",
    "StochasticRestoration",
]
