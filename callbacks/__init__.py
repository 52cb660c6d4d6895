"""What follows the step."""

from lttta.callbacks.base import StepCallback
from lttta.callbacks.reset import DomainReset, PeriodicReset, Recovery, Reset
from lttta.callbacks.restoration import (
    FisherRestoration,
    PullToSource,
    Restoration,
    StochasticRestoration,
)
from lttta.callbacks.teacher import EMATeacher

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
