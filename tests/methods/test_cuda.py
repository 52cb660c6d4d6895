"""What only a GPU can show. These tests skip without one."""

import socket
import subprocess
import sys
import warnings

import numpy as np
import pytest
import torch

import lttta
from lttta.cli import main
from lttta.methods import presets
from tests.auto.streams import EAGER, noise, stream_of
from tests.auto.test_auto import TRAJECTORIES, count_images, trajectory
from tests.auto.test_reference import FAMILIES
from tests.conftest import read_results
from tests.layouts import write_class_folders
from tests.methods.test_conformance import PRESETS, adapt, batches, flags
from tests.methods.test_processes import ENVIRONMENT
from tests.methods.test_waits import most_waits
from tests.models import digits, tiny

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
# A view's noise is drawn on its own device.
QUIET = {"blur_and_noise": False}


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


@pytest.mark.parametrize("method", PRESETS, ids=lambda each: f"{each}-{each.task}")
def test_every_preset_gives_the_cpus_logits_in_every_task(method, fitted, cifar):
    quiet = {"objective.augmentation": {"class_path": "lttta.views.Views", "init_args": QUIET}}
    model = presets.load(method, [method.task])["model"]
    noisy = "teacher" in model and method.task != "segmentation"
    options = {"precision": "64-true", "overrides": quiet if noisy else {}}
    here, there = (adapt(method, fitted, **options).to(device) for device in ("cpu", "cuda"))
    for images, first in batches(cifar):
        torch.testing.assert_close(there(images, first), here(images, first), rtol=0, atol=1e-4)


@pytest.mark.parametrize("method", ["auto", "auto_fast"])
def test_auto_follows_its_recorded_trajectory(method):
    with np.load(TRAJECTORIES) as recorded:
        np.testing.assert_allclose(trajectory(method, "cuda"), recorded[method], rtol=0, atol=1e-3)


@pytest.mark.parametrize("method", ["auto", "auto_fast"])
def test_autos_passes_take_few_sizes(method):
    adapted, images = lttta.adapt(digits(), method).cuda(), stream_of("blur", count=320)[0]
    adapted(images[:32])
    sizes = count_images(adapted)
    list(map(adapted, images[32:].split(32)))
    assert {size % 8 for size in sizes} == {0} and adapted.status().startswith("adapting")


@pytest.mark.parametrize("family", ["convnext", "vit"])
def test_a_reference_gives_the_cpus_logits(family):
    model, images = FAMILIES[family][0]().eval(), noise(16)
    options = {"reference": images, "overrides": EAGER, "check": False, "precision": "64-true"}
    here, there = (lttta.adapt(model, **options).to(device) for device in ("cpu", "cuda"))
    for batch in (images / 2, images / 3):
        torch.testing.assert_close(there(batch), here(batch), rtol=0, atol=1e-4)
    assert "statistics" in there.status()


@pytest.mark.parametrize("method", ["auto", "feather", "petal_fim", "note", "ecotta"])
def test_a_run_resumes_there_and_exports(method, run, fitted, tmp_path):
    chosen, stopped = [*flags(method, fitted), "--trainer.accelerator=cuda"], tmp_path / "stopped"
    run(*chosen, "--trainer.limit_test_batches=4", output=stopped)
    assert main(["test", f"--resume={stopped}"]) == 0
    assert read_results(stopped)["mean"] == pytest.approx(run(*chosen)["mean"], rel=1e-3)
    assert main(["export", str(stopped), f"--output={tmp_path / 'served'}"]) == 0
    served = torch.export.load(tmp_path / "served/model.pt2").module()
    expected = served(noise(4))
    torch.testing.assert_close(served.cuda()(noise(4).cuda()).cpu(), expected, rtol=0, atol=0.02)


def test_a_sweep_fits_and_runs_there(stream, tmp_path):
    images, output = write_class_folders(tmp_path / "images", per_class=2), tmp_path / "sweep"
    chosen = [*stream[:-1], "--methods", "eata", "--source_data", str(images)]
    assert main(["sweep", *chosen, "--output", str(output)]) == 0
    (results,) = output.rglob("results.json")
    assert read_results(results.parent)["cost"]["device"] == torch.cuda.get_device_name()


@pytest.mark.parametrize("method", ["feather", "petal_fim", "tent", "roid", "sar", "auto"])
def test_a_step_seldom_waits(method, fitted, recwarn):
    adapted, stream = adapt(method, fitted, tiny().cuda()), torch.rand(6, 4, 3, 32, 32).cuda()
    list(map(adapted, stream[:3]))
    warnings.simplefilter("always")  # Otherwise a line that waits again is not reported again.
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
