"""Pretrained models and their preprocessing.

`--model.source KIND:NAME` calls `load(NAME, request)` in this folder's `from_KIND.py`.
"""

from lttta.core.source import Source
from lttta.sources.checkpoints import Checkpoint
from lttta.sources.loading import load_source
from lttta.sources.request import Request

__all__ = ["Checkpoint", "Request", "Source", "load_source"]
