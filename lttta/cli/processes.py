"""Ending the processes that Lightning starts when the one that started them is gone."""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

FIRST = "LTTTA_FIRST_PROCESS"


@contextmanager
def ending_together() -> Iterator[None]:
    """Otherwise they wait in an exchange for half an hour, and hold their devices."""
    if os.environ.get("LOCAL_RANK", "0") != "0":
        if FIRST in os.environ:
            threading.Thread(target=_end_after, args=[int(os.environ[FIRST])], daemon=True).start()
        yield
        return
    os.environ[FIRST] = str(os.getpid())
    try:
        yield
    finally:
        os.environ.pop(FIRST, None)


def _end_after(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.2)
    os._exit(1)
