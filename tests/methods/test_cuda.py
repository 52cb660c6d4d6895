"""What only a GPU can show. These tests skip without one."""

import socket
import subprocess
import sys

import numpy as np
import pytest
import torch

import lttta
from lttta.methods import presets
from tests.conftest import read_results
from tests.methods.test_conformance import adapt, batches, flags
from tests.methods.test_processes import ENVIRONMENT
from tests.methods.test_waits import most_waits
from tests.models import tiny

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


@pytest.mark.parametrize("method", presets.names())
def test_every_preset_gives_the_apis_error_in_bf16(method, run, fitted, cifar):
    results = run(*flags(method, fitted), "--trainer.accelerator=auto", "--baseline=true")
    assert results["complete"] and results["protocol"]["precision"] == "bf16-mixed"
    adapted = adapt(method, fitted, tiny().cuda())
    logits = torch.cat([adapted(images.cuda(), first) for images, first in batches(cifar)]).cpu()
    labels = (
        torch.from_numpy(np.load(cifar / "CIFAR-10-C" / "labels.npy")[160:170]).long().repeat(2)
    )
    nll = torch.nn.functional.cross_entropy(logits, labels)
    assert results["mean"]["nll"] == pytest.approx(float(nll), rel=0.02)
    loaded = adapt(method, fitted, tiny().cuda())
    loaded.load_state_dict(adapted.state_dict())
    images = next(batches(cifar))[0]
    torch.testing.assert_close(loaded(images), adapted(images), rtol=0.02, atol=0.02)


@pytest.mark.parametrize("method", ["feather", "petal_fim", "tent", "roid", "sar", "auto"])
def test_a_step_seldom_waits(method, fitted, recwarn):
    adapted, stream = adapt(method, fitted, tiny().cuda()), torch.rand(6, 4, 3, 32, 32).cuda()
    list(map(adapted, stream[:3]))
    torch.cuda.set_sync_debug_mode("warn")
    try:
        list(map(adapted, stream[3:]))
    finally:
        torch.cuda.set_sync_debug_mode("default")
    waits = [each for each in recwarn if "called a synchronizing" in str(each.message)]
    assert 3 <= len(waits) <= 3 * most_waits(method)


@pytest.mark.parametrize("method", ["feather_fast", "roid", "sar"])
def test_compiling_keeps_the_result(method, cifar):
    options = {"precision": "32-true", "overrides": {"optimizer": "torch.optim.SGD"}}
    eager, compiled = (
        lttta.adapt(tiny().cuda(), method, compile=choice, **options) for choice in (False, True)
    )
    for images, _ in [*batches(cifar)] * 2:
        torch.testing.assert_close(compiled(images), eager(images), rtol=0.03, atol=0.03)


@pytest.mark.parametrize("method", ["feather", "roid"])
def test_two_processes_share_the_gpu(method, run, stream, fitted, tmp_path):
    common = [*flags(method, fitted), "--trainer.accelerator=cuda", "--trainer.precision=64-true"]
    gloo = ["--trainer.strategy=DDPStrategy", "--trainer.strategy.process_group_backend=gloo"]
    command = [sys.executable, "-m", "lttta", "test", *stream, *common, *gloo]
    command += ["--trainer.num_nodes=2", f"--output={tmp_path / 'two'}"]
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free.getsockname()[1])}
    nodes = [
        subprocess.Popen(command, env={**ENVIRONMENT, **address, "NODE_RANK": str(rank)})
        for rank in range(2)
    ]
    assert [node.wait(timeout=300) for node in nodes] == [0, 0]
    two = read_results(tmp_path / "two")
    assert two["cost"]["processes"] == 2 and two["mean"] == pytest.approx(run(*common)["mean"])
