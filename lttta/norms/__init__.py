"""Which statistics the BatchNorm layers use."""

from lttta.core.statistics import NORM_LAYERS, Statistics, StreamNorm
from lttta.norms.batch import BatchStatistics
from lttta.norms.instance_aware import InstanceAware

__all__ = [
    "NORM_LAYERS",
    "BatchStatistics",
    "InstanceAware",
    "Statistics",
    "StreamNorm",
]
