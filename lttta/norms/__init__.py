"""Which statistics the BatchNorm layers use."""

from lttta.norms.base import NORM_LAYERS, Statistics, StreamNorm
from lttta.norms.batch import BatchStatistics
from lttta.norms.instance_aware import InstanceAware
from lttta.norms.lookalike import Lookalikes

__all__ = [
    "NORM_LAYERS",
    "BatchStatistics",
    "InstanceAware",
    "Lookalikes",
    "Statistics",
    "StreamNorm",
]
