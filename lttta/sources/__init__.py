"""Pretrained models and their preprocessing: from RobustBench, timm or a Python file."""

from lttta.sources.loading import load_source
from lttta.sources.source import Source

__all__ = ["Source", "load_source"]
