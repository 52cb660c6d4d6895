"""Pretrained models and their preprocessing: from RobustBench, timm or a Python file."""

from lttta.core.source import Source
from lttta.sources.loading import load_source

__all__ = ["Source", "load_source"]
