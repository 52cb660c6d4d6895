"""The promises that every preset keeps. A new file in configs/methods is covered at once."""

import copy
import multiprocessing
import os
import signal

import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import lttta
from lttta.cli import main
from lttta.core.learner import Learner
from lttta.methods import presets
from lttta.runs import state
from tests.conftest import read_results
from tests.models import tiny

pytestmark = pytest.mark.parametrize("method", presets.names())


def overrides(method):
    """Settings under which every part acts within a few tiny batches."""
    model, changes = presets.load(method)["model"], {}
    objective = model.get("objective", {}).get("class_path")
    if objective == "MeanTeacher":
        changes = {"objective.views": 4, "objective.gate": 0.99, "teacher.decay": 0.9}
    elif objective == "BalancedReplay":
        changes = {"objective.capacity": 6}
    elif objective == "lttta.auto.Refereed":
        changes = {"objective.learn_every": 6, "objective.learn_from": 5}
    if model.get("reset", {}).get("class_path") == "PeriodicReset":
        changes["reset.every"] = 4
    return changes


def flags(method, fitted):
    settings = overrides(method) | ({"fitted": fitted(method)} if fitted(method) else {})
    return [f"--method={method}", *(f"--model.{key}={value}" for key, value in settings.items())]


def adapt(method, fitted, model=None):
    options = {"benchmark": "cifar10c", "fitted": fitted(method), "overrides": overrides(method)}
    return lttta.adapt(model or tiny(), method, **options)


def batches(cifar):
    """The batches of the `stream` fixture, and whether each opens a domain."""
    for domain in ("fog", "snow"):
        rows = np.load(cifar / "CIFAR-10-C" / f"{domain}.npy")[160:170]
        for index, images in enumerate(torch.from_numpy(rows).permute(0, 3, 1, 2).split(4)):
            yield images, index == 0


@pytest.fixture(scope="module")
def unbroken(stream, fitted, tmp_path_factory):
    """A function from a preset to the folder and the logits of one whole run."""
    runs = {}

    def run(method):
        if method not in runs:
            folder, logits, step = tmp_path_factory.mktemp(method), [], Learner.step
            arguments = ["test", *stream, *flags(method, fitted), f"--output={folder}"]
            with pytest.MonkeyPatch.context() as patch:
                patch.setattr(Learner, "step", lambda *a: logits.append(step(*a)) or logits[-1])
                assert main(arguments) == 0
            runs[method] = folder, torch.cat(logits)
        return runs[method]

    return run


def test_the_api_gives_the_command_lines_logits_with_no_labels(method, unbroken, fitted, cifar):
    adapted = adapt(method, fitted)
    with torch.inference_mode():
        logits = torch.cat([adapted(images.clone(), first) for images, first in batches(cifar)])
    torch.testing.assert_close(logits, unbroken(method)[1], rtol=0, atol=1e-5)


def test_results_state_the_cost_and_the_use_of_source_data(method, unbroken):
    results, preset = read_results(unbroken(method)[0]), presets.load(method)
    assert results["complete"] and [domain["samples"] for domain in results["domains"]] == [10, 10]
    assert results["protocol"]["source_data"] == ("source_data" in preset)
    assert 6 <= results["cost"]["forwards"] <= 6 * preset["forwards"]
    assert results["cost"]["backwards"] <= 6 * preset["backwards"]


def test_only_what_is_declared_moves(method, fitted, cifar):
    model = tiny()
    original = copy.deepcopy(model.state_dict())
    adapted = adapt(method, fitted, model)
    learner = adapted._built((32, 32), 4)
    before = {name: value.clone() for name, value in learner.network.model.named_parameters()}
    for images, _ in list(batches(cifar))[:3]:
        adapted(images)
    gradients = learner.weights.split(learner.weights.gradient)
    restores = learner.method.restoration is not None or learner.events["resets"]
    for name, value in learner.network.model.named_parameters():
        if name not in gradients:
            assert torch.equal(value, before[name]), name
        elif gradients[name].abs().max() > 1e-2 and not restores:
            assert not torch.equal(value, before[name]), name
    torch.testing.assert_close(model.state_dict(), original, rtol=0, atol=0)
    assert all(parameter.requires_grad for parameter in model.parameters())


def test_a_reset_and_a_saved_state_are_complete(method, fitted, cifar):
    stream, adapted = [images for images, _ in batches(cifar)], adapt(method, fitted)
    first = [adapted(images) for images in stream[:3]]
    saved = adapted.state_dict()
    rest = [adapted(images) for images in stream[3:]]
    adapted.reset()
    torch.testing.assert_close([adapted(images) for images in stream[:3]], first, rtol=0, atol=0)
    loaded = adapt(method, fitted)
    loaded.load_state_dict(saved)
    torch.testing.assert_close([loaded(images) for images in stream[3:]], rest, rtol=0, atol=0)


def test_odd_batches_do_no_damage(method, fitted, cifar):
    adapted, images = adapt(method, fitted), next(batches(cifar))[0]
    for batch in (images, images[:1], torch.zeros_like(images), images[:1].expand(4, -1, -1, -1)):
        assert adapted(batch).isfinite().all()
    with pytest.raises(ValueError, match="NaN"):
        adapted(torch.full((4, 3, 32, 32), torch.nan))
    assert adapted(images).isfinite().all() and adapted._learner.weights.values.isfinite().all()


def signalled(arguments, number):
    """In a child process: run, and receive a signal during the fifth batch."""
    torch.set_num_threads(1)
    step = Learner.step

    def interrupted(learner, images):
        if learner.steps == 4:
            os.kill(os.getpid(), number)
        return step(learner, images)

    Learner.step = interrupted
    os._exit(main(arguments))


@pytest.mark.parametrize(("number", "code"), [(signal.SIGTERM, 143), (signal.SIGKILL, -9)])
def test_a_stopped_run_resumes_exactly(method, number, code, unbroken, stream, fitted, tmp_path):
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["lttta.cli.stream", __name__])
    arguments = ["test", *stream, *flags(method, fitted), f"--output={tmp_path}"]
    child = context.Process(target=signalled, args=(arguments, number))
    child.start()
    child.join()
    stopped = read_results(tmp_path)
    assert child.exitcode == code and not stopped["complete"] and len(stopped["domains"]) == 1

    assert main(["test", "--resume", str(tmp_path)]) == 0
    resumed, whole = read_results(tmp_path), read_results(unbroken(method)[0])
    for key in ("complete", "protocol", "domains", "mean", "health"):
        assert resumed[key] == whole[key]
    students = (
        state.read(folder)["learner"]["student"] for folder in (tmp_path, unbroken(method)[0])
    )
    torch.testing.assert_close(*students, rtol=0, atol=0)
    curve = EventAccumulator(str(tmp_path)).Reload().Scalars("batch/error")
    assert [point.step for point in curve] == list(range(6))
