"""Turns the plan's steps into batches, in this process or ahead of it in workers."""

import os
import signal
import sys
import threading
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

from lttta.data.batch import Batch
from lttta.data.images import Unreadable
from lttta.data.items import Item, collate, read_items
from lttta.data.plan import Plan
from lttta.data.visits import Visit


class Batches(Dataset):
    """The stream's batches by index. `visits` are those of one pass."""

    def __init__(self, plan: Plan, visits: Sequence[Visit]) -> None:
        self.plan, self.visits = plan, visits

    def __len__(self) -> int:
        return len(self.plan)

    def paths(self, batches: int) -> Iterator[str]:
        """Of the images in the first so many batches, readable or not."""
        for step in map(self.plan.__getitem__, range(batches)):
            for segment, position in zip(step.segments, step.positions, strict=True):
                visit = self.visits[segment % len(self.visits)]
                yield visit.pool.path(int(visit.rows[position]))

    def __getitem__(self, index: int) -> Batch:
        step = self.plan[index]
        items: dict[int, Item] = {}
        for segment in np.unique(step.segments):
            visit = self.visits[segment % len(self.visits)]
            places = np.flatnonzero(step.segments == segment).tolist()
            rows = visit.rows[step.positions[places]].tolist()
            items.update(zip(places, read_items(visit.pool, rows), strict=True))
        ordered = [items[place] for place in range(len(items))]
        kept = [not isinstance(item.pixels, Unreadable) for item in ordered]
        return replace(
            collate(ordered, self.visits[0].pool.geometry, index),
            segments=step.segments[kept].tolist(),
            positions=step.positions[kept].tolist(),
            new_domain=step.new_domain,
            finished=step.finished,
        )


class Loader:
    """Not itself a DataLoader, which Lightning would share out among processes, with padding."""

    def __init__(self, batches: Batches, start: int, workers: int, pin_memory: bool) -> None:
        self.batches, self.start = batches, start
        self.workers, self.pin_memory = workers, pin_memory

    def __len__(self) -> int:
        return len(self.batches) - self.start

    def __iter__(self) -> Iterator[Batch]:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "This DataLoader will create")
            loader = DataLoader(
                self.batches,
                batch_size=None,
                sampler=range(self.start, len(self.batches)),
                num_workers=min(self.workers, len(self)),
                pin_memory=self.pin_memory,
                worker_init_fn=_leave_signals_to_parent,
                generator=torch.Generator(),  # Otherwise it draws from the global one.
            )
            batches = iter(loader)
        try:
            yield from batches
        except (ConnectionError, EOFError) as error:  # It died with a batch still in its hands.
            raise RuntimeError("DataLoader worker (pid unknown) was killed.") from error


def _leave_signals_to_parent(worker: int) -> None:
    """Ctrl-C and schedulers signal every process, but the parent needs time to save its state."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if sys.platform == "linux":
        # Not simply ignored: the parent ends its workers with SIGTERM, and waits for them.
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
        threading.Thread(target=_exit_when_parent_asks, daemon=True).start()
    elif sys.platform != "win32":
        os.setpgid(0, 0)


def _exit_when_parent_asks() -> None:
    while signal.sigwaitinfo({signal.SIGTERM}).si_pid != os.getppid():
        pass
    os._exit(0)
