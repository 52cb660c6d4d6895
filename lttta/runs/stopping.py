"""Stopping between two batches, on Ctrl-C or SIGTERM."""

import signal
import threading
from typing import Any

import torch

from lttta.core.learner import Learner


class StopRequest:
    """Notes a signal, in place of Lightning's handler, which hangs amid our exchanges."""

    def __init__(self) -> None:
        self.received = 0
        self.previous: dict[signal.Signals, Any] = {}

    def listen(self) -> None:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                self.previous[number] = signal.signal(number, self._note)

    def release(self) -> None:
        while self.previous:
            signal.signal(*self.previous.popitem())

    def agreed(self, learner: Learner) -> int:
        """The signal that stops every process after this batch, or 0."""
        if learner.network.processes.size == 1:
            return self.received
        number = torch.tensor(self.received, device=learner.network.device)
        torch.distributed.all_reduce(number, torch.distributed.ReduceOp.MAX)
        return int(number)

    def _note(self, number: int, frame: Any) -> None:
        if self.received == number == signal.SIGINT:  # A second Ctrl-C does not wait.
            raise SystemExit(128 + number)
        self.received = number
