"""Stopping between two batches, on Ctrl-C or SIGTERM."""

import signal
import threading
import time
from typing import Any

import torch

from lttta.core.learner import Learner
from lttta.core.transfers import upload

# Asking the other processes is a wait, so it is done about this often, in seconds or batches.
SECONDS, MOST_BATCHES = 2, 16


class StopRequest:
    """Notes a signal, in place of Lightning's handler, which hangs amid our exchanges."""

    def __init__(self) -> None:
        self.received = 0
        self.previous: dict[signal.Signals, Any] = {}
        self._batches, self._interval, self._asked = 0, 1.0, time.perf_counter()

    def listen(self) -> None:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                self.previous[number] = signal.signal(number, self._note)

    def release(self) -> None:
        while self.previous:
            signal.signal(*self.previous.popitem())

    def agreed(self, learner: Learner, saving: bool) -> int:
        """The signal that stops every process after this batch, or 0.

        Args:
            saving: Whether a domain ends here, so that there is a wait anyway.
        """
        if learner.network.processes.size == 1:
            return self.received
        self._batches += 1
        if self._batches < self._interval and not saving:
            return 0
        pace = (time.perf_counter() - self._asked) / self._batches
        ours = upload(torch.tensor([self.received, pace]), learner.network.device)
        torch.distributed.all_reduce(ours, torch.distributed.ReduceOp.MAX)
        number, pace = ours.tolist()
        self._interval = min(MOST_BATCHES, SECONDS / pace)
        self._batches, self._asked = 0, time.perf_counter()
        return int(number)

    def _note(self, number: int, frame: Any) -> None:
        if self.received == number == signal.SIGINT:  # A second Ctrl-C does not wait.
            raise SystemExit(128 + number)
        self.received = number
