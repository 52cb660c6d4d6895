"""Benchmarks, the user's folders, the stream plan, and the DataModule that serves them."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lttta.data.stream import StreamData

__all__ = ["StreamData"]


def __getattr__(name: str) -> Any:
    # Imported on demand, so that `lttta download` starts without torch and Lightning.
    if name == "StreamData":
        from lttta.data.stream import StreamData

        return StreamData
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
