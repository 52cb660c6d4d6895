import multiprocessing
import os
import signal
import subprocess
import sys

import pytest
import torch

from tests.layouts import write_cifar_c, write_image, write_unlabelled
from tests.streams import joined, opened, source


def test_neither_workers_nor_the_order_of_creation_change_a_batch(tmp_path):
    names = [f"{label}/{number}.png" for label in "abc" for number in range(3)]
    streams = []
    for workers, created in ((0, names), (2, names[::-1])):
        for name in created:
            write_image(tmp_path / str(workers) / name, names.index(name))
        flags = {"corruptions": ["shot_noise", "fog"], "sample_order": "mixed_domains"}
        data = opened(tmp_path / str(workers), source(3), workers=workers, batch_size=4, **flags)
        state = torch.get_rng_state()
        streams.append((data.protocol(), joined(data, "paths"), joined(data, "images").tolist()))
        assert torch.equal(torch.get_rng_state(), state)
    assert streams[0] == streams[1]


def test_workers_are_only_for_long_streams_of_files(tmp_path):
    arrays = write_cifar_c(tmp_path / "arrays", domains=["fog"])
    files = write_unlabelled(tmp_path / "files")
    long = opened(arrays, benchmark="cifar10c", domains=["fog"], repeats=100)
    assert long.test_dataloader().workers == 0
    assert opened(files, labelled=False).test_dataloader().workers == 0
    assert opened(files, labelled=False, repeats=100).test_dataloader().workers >= 1


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere workers leave the process group")
def test_workers_outlive_signals_from_all_but_their_parent(tmp_path, capfd):
    others = set(multiprocessing.active_children())
    data = opened(write_unlabelled(tmp_path), labelled=False, batch_size=1, workers=1)
    batches = iter(data.test_dataloader())
    next(batches)
    (worker,) = set(multiprocessing.active_children()) - others
    subprocess.run(["sh", "-c", f"kill -INT {worker.pid}; kill -TERM {worker.pid}"], check=True)
    assert [next(batches).index for _ in range(7)] == list(range(1, 8))
    os.kill(worker.pid, signal.SIGTERM)
    worker.join(30)
    assert worker.exitcode == 0
    batches.close()
    assert capfd.readouterr().err == ""
