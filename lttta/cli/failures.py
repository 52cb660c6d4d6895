"""One message, with the cause and the next step, for each failure that is no bug."""

import errno
import os
import re
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from lttta.errors import InputError

RESUME = "`--resume DIR` carries on a run that had started."
# torch has no types for most of these, only its messages.
MEMORY = re.compile(
    r"out of memory|can't allocate memory|Cannot allocate memory|bad_alloc|_ALLOC_FAILED"
)
SHARED_MEMORY = re.compile(r"[Bb]us error|shared memory|unable to \w+ (to )?file </torch_")
LOADER = re.compile(r"DataLoader worker \(pid")
PEER = re.compile(r"Connection (closed|reset) by peer|Broken pipe|NCCL error|remote process exited")
# How long another process leaves the first to report a failure that they may share.
SECONDS_FOR_THE_FIRST = 2


def explain(error: BaseException) -> str | None:
    """None for a bug, whose traceback is wanted."""
    # A library's failure to allocate may have been taken for bad input on the way up.
    cause: BaseException | None = error
    while cause is not None:
        failed = isinstance(cause, RuntimeError | OSError) and MEMORY.search(str(cause))
        if failed or isinstance(cause, MemoryError):
            return (
                "There is too little memory. Free some, or start again with a lower "
                f"--data.batch_size or a method that needs less. {RESUME}"
            )
        cause = cause.__cause__
    if isinstance(error, InputError):
        return str(error)
    if isinstance(error.__cause__, OSError) and not LOADER.search(str(error)):
        error = error.__cause__  # As loggers wrap it.
    if isinstance(error, OSError):
        full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        remedy = "Free some space" if full else "Check the path and its permissions"
        return f"{error}. {remedy}, then run again; {RESUME}"
    text = str(error) if isinstance(error, RuntimeError) else ""
    if SHARED_MEMORY.search(text):
        return f"/dev/shm is too small. Enlarge it, or give --data.workers 0. {RESUME}"
    if LOADER.search(text):
        return (
            "A process that reads images was killed, perhaps for lack of memory. Free some, or "
            f"lower --data.workers. {RESUME}"
        )
    if PEER.search(text):
        return (
            "Another process of this run has ended. If it gave no reason, it was killed, perhaps "
            f"for lack of memory. {RESUME}"
        )
    return None


def report(message: str) -> int:
    """If all processes fail alike, the first says so and ends the others while they wait."""
    if (rank := os.environ.get("LOCAL_RANK", "0")) != "0":
        time.sleep(SECONDS_FOR_THE_FIRST)
        message = f"In process {rank}: {message}"
    print(f"error: {message}", file=sys.stderr, flush=True)
    return 2


@contextmanager
def quiet_writers() -> Iterator[None]:
    """TensorBoard's thread prints a failed write, which it also raises at the next."""

    def hook(failure: threading.ExceptHookArgs) -> None:
        writer = type(failure.thread).__module__.startswith("tensorboard.")
        if not (writer and issubclass(failure.exc_type, OSError)):
            before(failure)

    before, threading.excepthook = threading.excepthook, hook
    try:
        yield
    finally:
        threading.excepthook = before
