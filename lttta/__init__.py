"""Lifelong test-time adaptation of pretrained image classifiers."""

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lttta.core.version import __version__ as __version__

if TYPE_CHECKING:
    from lttta.api import AdaptedModel, adapt, confidence_gate

__all__ = ["AdaptedModel", "adapt", "confidence_gate"]

# In a checkout, callbacks/ and configs/ lie beside this package, not inside it.
_root = Path(__file__).resolve().parent.parent
if (_root / "setup.cfg").is_file() and (_root / "callbacks").is_dir():
    __path__.append(str(_root))


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `lttta --help` and `lttta report` need not wait for torch.
    if name in __all__:
        return getattr(import_module("lttta.api"), name)
    raise AttributeError(f"module 'lttta' has no attribute {name!r}")
