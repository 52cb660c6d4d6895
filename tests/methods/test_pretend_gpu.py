"""Every preset, resuming, fitting and exporting, on a device that has CUDA's rules."""

import pytest
import torch
from safetensors.torch import load_file

from lttta.cli import main
from lttta.methods import presets
from tests.conftest import MODELS, read_results
from tests.layouts import write_class_folders
from tests.methods.test_conformance import adapt, batches, flags
from tests.models import tiny
from tests.pretend_gpu import DEVICE, FLAGS, PretendGPU, on_device


@pytest.mark.parametrize(
    "mistake",
    [
        lambda there: there + torch.ones(2),
        lambda there: torch.stack([there[0], torch.tensor(1.0)]),
        lambda there: torch.ones(2)[there.long()],
        lambda there: there.numpy(),
        lambda there: there.double().cpu(),
    ],
)
def test_the_device_refuses_what_a_gpu_would(mistake):
    with PretendGPU():
        there = torch.ones(2).to(DEVICE)
        assert (there * torch.tensor(2.0)).cpu().double().numpy().sum() == 4
        with pytest.raises((RuntimeError, TypeError), match="device"):
            mistake(there)


@pytest.mark.parametrize("method", presets.names())
def test_every_preset_stops_and_resumes_there_with_the_cpus_result(method, run, fitted, tmp_path):
    chosen = [*flags(method, fitted), "--baseline=true"]
    with PretendGPU() as device:
        run(*chosen, *FLAGS, "--trainer.limit_test_batches=4", output=tmp_path / "there")
        assert main(["test", f"--resume={tmp_path / 'there'}"]) == 0
    assert device.operations > 100
    # Views' noise is each process's own. Masks must be alike on devices of every kind.
    assert device.draws <= {"normal_"}
    assert read_results(tmp_path / "there")["mean"] == pytest.approx(run(*chosen)["mean"], rel=1e-4)


@pytest.mark.parametrize("method", ["auto", "feather", "note"])
def test_the_api_takes_and_returns_images_on_either_device(method, fitted, cifar):
    images = next(batches(cifar))[0]
    with PretendGPU():
        adapted = adapt(method, fitted, tiny().to(DEVICE))
        assert on_device(adapted(images.to(DEVICE))) and not on_device(adapted(images))
        adapted.load_state_dict(adapted.state_dict())
        assert on_device(adapted._lazy.learner.weights.values) and adapted(images).isfinite().all()


@pytest.mark.parametrize("method", ["petal_fim", "eata", "ecotta"])
def test_fitting_there_gives_the_cpus_file(method, fitted, run, tmp_path):
    root, expected = write_class_folders(tmp_path / "images", per_class=2), fitted(method)
    chosen = [f"--method={method}", f"--model.source={MODELS}:tiny", f"--data.root={root}"]
    with PretendGPU() as device:
        arguments = ["--config=configs/cifar10c.yaml", *chosen, f"--output={tmp_path / 'fit'}"]
        assert main(["fit", *arguments, *FLAGS]) == 0
    ours, theirs = (load_file(each / "fitted.safetensors") for each in (tmp_path / "fit", expected))
    assert device.operations > 100
    torch.testing.assert_close(ours, theirs)


@pytest.mark.parametrize("method", ["feather_tent", "auto", "note", "ecotta"])
def test_a_run_from_there_exports_and_the_export_moves_there(method, run, fitted, cifar, tmp_path):
    with PretendGPU():
        run(*flags(method, fitted), *FLAGS, output=tmp_path / "run")
    assert main(["export", str(tmp_path / "run"), f"--output={tmp_path / 'served'}"]) == 0
    program = torch.export.load(tmp_path / "served/model.pt2")
    assert not [node for node in program.graph.nodes if node.kwargs.get("device")]
    images = next(batches(cifar))[0] / 255
    expected = program.module()(images)
    with PretendGPU():
        logits = program.module().to(DEVICE)(images.to(DEVICE))
        assert on_device(logits) and torch.equal(logits.cpu(), expected)


@pytest.mark.parametrize("method", ["auto", "feather"])
@pytest.mark.parametrize("precision", ["bf16-mixed", "32-true"])
def test_a_bf16_run_from_there_resumes_on_the_cpu(method, precision, run, fitted, tmp_path):
    chosen = [*flags(method, fitted), "--trainer.precision=bf16-mixed"]
    with PretendGPU():
        run(*chosen, *FLAGS, "--trainer.limit_test_batches=2", output=tmp_path)
    here = ["test", f"--resume={tmp_path}", "--trainer.strategy=auto"]
    assert main([*here, f"--trainer.precision={precision}", "--trainer.limit_test_batches=2"]) == 0
    assert main(here) == 0
    results = read_results(tmp_path)
    assert results["complete"] and results["protocol"]["precision"].startswith("bf16-mixed")
    assert results["protocol"]["precision"].endswith(precision)
