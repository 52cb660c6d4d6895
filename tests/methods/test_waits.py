"""How often the host waits for a GPU, and that waiting less changes no result."""

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from lttta.core.transfers import download
from lttta.methods import presets
from tests.methods.test_conformance import PRESETS, adapt, flags
from tests.models import tiny
from tests.pretend_gpu import DEVICE, FLAGS, PretendGPU, on_device

IMAGES = torch.rand(6, 4, 3, 32, 32, generator=torch.Generator().manual_seed(0))


def most_waits(method):
    return 4 if method.startswith("auto") else 2


@pytest.mark.parametrize(
    "wait",
    [
        lambda there: bool(there[0]),
        lambda there: there.cpu(),
        lambda there: there[there > 0],
        lambda there: there[torch.tensor([0])],
        lambda there: there.new_tensor([1]),
        lambda there: torch.ones(2).to(DEVICE),
        lambda there: there.copy_(torch.ones(2)),
    ],
)
def test_the_device_counts_each_kind_of_wait(wait):
    with PretendGPU() as device:
        wait(torch.ones(2).to(DEVICE, non_blocking=True) * 2)
    assert device.waits.total() == 1


@pytest.mark.parametrize(
    "method",
    [each for each in PRESETS if each.task == "classification" or each in ("auto", "feather")],
    ids=lambda each: f"{each}-{each.task}",
)
def test_a_step_of_the_api(method, fitted):
    with PretendGPU() as device:
        adapted, there = adapt(method, fitted).to(DEVICE), IMAGES.to(DEVICE)
        list(map(adapted, there[:3]))
        device.waits.clear()
        list(map(adapted, [there[3], IMAGES[4], there[5]]))
    # A reset makes a new optimizer, whose first update is checked on the host.
    resets = "reset" in presets.load(method)["model"]
    assert device.waits.total() <= 3 * most_waits(method) + resets, +device.waits


@pytest.mark.parametrize("method", ["feather", "auto"])
def test_a_step_of_the_command_and_the_curves_that_come_late(method, run, fitted, tmp_path):
    chosen = [*flags(method, fitted), "--baseline=true", "--data.domains=[fog]"]
    chosen += ["--data.batch_size=2"]
    waits = []
    for images in (6, 40):
        with PretendGPU() as device:
            late = tmp_path / f"late{images}"
            run(*chosen, *FLAGS, f"--data.samples_per_domain={images}", output=late)
        waits += [device.waits.total()]
    assert (waits[1] - waits[0]) / 17 <= most_waits(method) - 0.5
    run(*chosen, "--data.samples_per_domain=40", output=tmp_path / "prompt")

    def curves(folder):
        events = EventAccumulator(str(folder)).Reload()
        tags = (tag for tag in events.Tags()["scalars"] if not tag.startswith("speed/"))
        return {(tag, point.step): point.value for tag in tags for point in events.Scalars(tag)}

    assert curves(late) == pytest.approx(curves(tmp_path / "prompt"), rel=1e-3, abs=1e-5)


@pytest.mark.parametrize("method", ["cotta", "petal_fim", "roid"])
@pytest.mark.parametrize("optimizer", ["torch.optim.Adam", "torch.optim.SGD"])
def test_an_update_that_is_not_finite_is_undone_there(method, optimizer, fitted):
    def stream(device):
        scale = [1.0]
        model = tiny()
        # Finite logits, whose gradient is not.
        model[-1].register_forward_hook(
            lambda layer, inputs, z: (
                z.register_hook(lambda g: g * scale[0]) and z if z.requires_grad else z
            )
        )
        changes = {"optimizer": optimizer}
        adapted = adapt(method, fitted, model, overrides=changes).to(device)
        logits = []
        for images, scale[0] in zip(IMAGES, [torch.nan, 1, 1, torch.nan, 1, 1], strict=True):  # noqa: B020
            logits += [adapted(images)]
        return logits, adapted.health()["skipped_updates"]

    expected = stream("cpu")
    with PretendGPU():
        found = stream(DEVICE)
    assert expected[1] == 2
    torch.testing.assert_close(found, expected)


def test_a_download_keeps_every_type_and_shape_for_one_wait():
    values = {
        "flags": torch.tensor([True, False, True]),
        "turned": torch.arange(6).view(2, 3).T,
        "more": [torch.tensor(0.5), torch.ones(0, 3), torch.ones(3, dtype=torch.bfloat16)],
    }
    with PretendGPU() as device:
        there = torch.utils._pytree.tree_map(lambda each: each.to(DEVICE), values)
        device.waits.clear()
        back = download(there | {"number": 3, "one": there["turned"][:1, 0]})
    assert device.waits.total() == 1 and not on_device(back["flags"])
    torch.testing.assert_close(
        back, values | {"number": 3, "one": torch.tensor([0])}, rtol=0, atol=0
    )
