"""Timing work on a device without waiting for it."""

import time
from typing import Any

import torch


class Stopwatch:
    """Times a device's work from now until `stop`. Only `seconds` waits for it."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.start = self.end = self._now()

    def stop(self) -> "Stopwatch":
        self.end = self._now()
        return self

    def seconds(self) -> float:
        if self.device.type == "cpu":
            return self.end - self.start
        self.end.synchronize()
        return self.start.elapsed_time(self.end) / 1000

    def _now(self) -> Any:
        if self.device.type == "cpu":
            return time.perf_counter()
        event = torch.get_device_module(self.device).Event(enable_timing=True)
        event.record()
        return event
