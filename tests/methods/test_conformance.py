"""The promises that every preset keeps, in every task that it has.

A new file in configs/methods is covered at once.
"""

import copy
import multiprocessing
import os
import signal
import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
import torch
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch.utils._pytree import tree_leaves

import lttta
from lttta.cli import main
from lttta.core.learner import Learner
from lttta.core.network import Network
from lttta.methods import presets
from lttta.runs import state
from tests.auto.streams import EAGER
from tests.conftest import MODELS, built, read_results
from tests.models import segmenter, squeezing, squeezing_inside, tiny

MODELS_BY_TASK = {"classification": tiny, "multilabel": tiny, "segmentation": segmenter}


class Preset(str):
    """A preset's name, which knows the task that it is tried in."""

    task = "classification"

    def doing(self, task):
        self.task = task
        return self


PRESETS = [
    Preset(name).doing(task)
    for name in presets.names()
    for task in ("classification", *presets.load(name)["tasks"])
]
pytestmark = pytest.mark.parametrize("method", PRESETS, ids=lambda each: f"{each}-{each.task}")


def task_of(method):
    return getattr(method, "task", Preset.task)


def overrides(method):
    """Settings under which every part acts within a few tiny batches."""
    model, changes = presets.load(method, [task_of(method)])["model"], {}
    objective = model.get("objective", {}).get("class_path")
    if objective == "MeanTeacher":
        changes = {"objective.views": 4, "objective.gate": 0.99, "teacher.decay": 0.9}
    elif objective == "BalancedReplay":
        changes = {"objective.capacity": 6}
    elif objective == "lttta.auto.EvidenceGate":
        changes = EAGER
    elif objective == "lttta.auto.MismatchGate":
        changes = {
            "objective.fewest_images": 1,
            "objective.least_repair": -9,
            "objective.least_share": -99,
        }
    if model.get("reset", {}).get("class_path") == "PeriodicReset":
        changes["reset.every"] = 4
    return changes


def flags(method, fitted):
    settings = overrides(method) | ({"fitted": fitted(method)} if fitted(method) else {})
    return [f"--method={method}", *(f"--model.{key}={value}" for key, value in settings.items())]


def adapt(method, fitted, model=None, **options):
    options |= {
        "fitted": fitted(method),
        "overrides": overrides(method) | options.get("overrides", {}),
    }
    task = task_of(method)
    model = model or MODELS_BY_TASK[task]()
    return lttta.adapt(model, str(method), task=task, benchmark="cifar10c", **options)


def batches(cifar):
    """The batches of the `stream` fixture, and whether each opens a domain."""
    for domain in ("fog", "snow"):
        rows = np.load(cifar / "CIFAR-10-C" / f"{domain}.npy")[160:170]
        for index, images in enumerate(torch.from_numpy(rows).permute(0, 3, 1, 2).split(4)):
            yield images, index == 0


@pytest.fixture(scope="module")
def streams(stream, cifar, tmp_path_factory):
    """For each task, flags for the images of the `stream` fixture, with labels of its kind."""
    root, rows = tmp_path_factory.mktemp("tasks"), ["path,domain,tags"]
    for number, image in enumerate(torch.cat([images for images, _ in batches(cifar)])):
        domain = ("fog", "snow")[number // 10]
        for kind, pixels in (("images", image.permute(1, 2, 0)), ("masks", image[0] // 26)):
            (root / domain / kind).mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels.numpy()).save(root / domain / kind / f"{number}.png")
        rows += [f"{domain}/images/{number}.png,{domain},{number % 3} {number % 10}"]
    (root / "tags.csv").write_text("\n".join(rows))
    return {"classification": stream} | {
        task: [
            *(f"--model.task={task}", f"--model.source={MODELS}:{MODELS_BY_TASK[task].__name__}"),
            *(f"--data.root={place}", "--data.batch_size=4", "--data.sample_order=stored"),
        ]
        for task, place in (("multilabel", root / "tags.csv"), ("segmentation", root))
    }


@pytest.fixture(scope="module")
def unbroken(streams, fitted, tmp_path_factory):
    """A function from a preset to the folder and the logits of one whole run."""
    runs = {}

    def run(method):
        if (key := (method, method.task)) not in runs:
            stream = streams[method.task]
            folder, logits, step = tmp_path_factory.mktemp(method), [], Learner.step
            arguments = ["test", *stream, *flags(method, fitted), f"--output={folder}"]
            with pytest.MonkeyPatch.context() as patch:
                patch.setattr(Learner, "step", lambda *a: logits.append(step(*a)) or logits[-1])
                assert main(arguments) == 0
            runs[key] = folder, torch.cat(logits)
        return runs[key]

    return run


def test_the_api_gives_the_command_lines_logits_with_no_labels(method, unbroken, fitted, cifar):
    adapted = adapt(method, fitted)
    with torch.inference_mode():
        logits = torch.cat([adapted(images.clone(), first) for images, first in batches(cifar)])
    expected = adapted._lazy.learner.trial.as_returned(unbroken(method)[1])
    torch.testing.assert_close(logits, expected, rtol=0, atol=0)


def test_results_state_the_cost_and_the_use_of_source_data(method, unbroken):
    results, preset = read_results(unbroken(method)[0]), presets.load(method)
    assert results["complete"] and [domain["samples"] for domain in results["domains"]] == [10, 10]
    assert results["protocol"]["source_data"] == ("source_data" in preset)
    assert results["status"] is None or "adapted 0 of" not in results["status"]
    assert 6 <= results["cost"]["forwards"] <= 6 * preset["forwards"]
    assert results["cost"]["backwards"] <= 6 * preset["backwards"]


def test_only_what_is_declared_moves(method, fitted, cifar):
    model = MODELS_BY_TASK[method.task]()
    original = copy.deepcopy(model.state_dict())
    adapted = adapt(method, fitted, model)
    learner = built(adapted)
    before = {name: value.clone() for name, value in learner.network.model.named_parameters()}
    moved = set()
    for images, _ in [*batches(cifar)] * 2:
        adapted(images)
        now = learner.network.model.named_parameters()
        moved |= {name for name, value in now if not torch.equal(value, before[name])}
    # From the preset and the model, not from what the learner says that it trains.
    added = {name for name in before if name not in original}
    norms = {name for name in before if name.startswith("1.") or ".bn1." in name} - added
    declared = {"norms": norms, "adapters": norms | added, "adapters_only": added}
    declared |= {"nothing": set(), "everything": set(before)}
    expected = declared[presets.load(method)["model"].get("trainable", "nothing")]
    # Batch statistics cancel a convolution's bias, which then has no gradient.
    assert {name for name in expected if ".adapter." not in name or "bias" not in name} <= moved
    assert moved <= expected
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
    assert (
        adapted(images).isfinite().all() and adapted._lazy.learner.weights.values.isfinite().all()
    )


def signalled(arguments, number):
    """In a child process: run, and receive a signal during the fifth batch."""
    torch.set_num_threads(1)
    step = Learner.step

    def interrupted(learner, *arguments):
        if learner.steps == 4:
            os.kill(os.getpid(), number)
        return step(learner, *arguments)

    Learner.step = interrupted
    os._exit(main(arguments))


@pytest.mark.parametrize(("number", "code"), [(signal.SIGTERM, 143), (signal.SIGKILL, -9)])
def test_a_stopped_run_resumes_exactly(method, number, code, unbroken, streams, fitted, tmp_path):
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["lttta.cli.commands", __name__])
    arguments = ["test", *streams[method.task], *flags(method, fitted), f"--output={tmp_path}"]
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


def test_compiled_and_eager_runs_agree(method, fitted, cifar, monkeypatch):
    graphs = []

    def backend(graph, inputs):
        graphs.append(graph)
        return graph

    torch.compiler.reset()
    compiler = partial(torch.compile, backend=backend, dynamic=False)
    monkeypatch.setattr("lttta.core.network._compiled", lambda _: compiler(Network.eagerly))
    monkeypatch.setattr("lttta.views._compiled", lambda function: function)
    eager, compiled = (adapt(method, fitted, compile=choice) for choice in (False, True))
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        for images, first in batches(cifar):
            torch.testing.assert_close(compiled(images, first), eager(images, first))
    torch.testing.assert_close(*(each._lazy.learner.weights.values for each in (compiled, eager)))
    assert bool(graphs) != any("`compile` has no effect" in str(each.message) for each in said)


def test_calls_from_several_threads_act_as_if_made_in_turn(method, fitted, cifar):
    images = next(batches(cifar))[0]
    shared, alone = adapt(method, fitted), adapt(method, fitted)
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(lambda _: shared(images).tolist(), range(6)))
    assert sorted(together) == sorted(alone(images).tolist() for _ in range(6))
    assert torch.equal(shared._lazy.learner.weights.values, alone._lazy.learner.weights.values)


def test_a_state_holds_images_only_if_the_run_said_so(method, unbroken, fitted, cifar):
    adapted = adapt(method, fitted)
    adapted(next(batches(cifar))[0])
    said = any("of your images" in note for note in read_results(unbroken(method)[0])["notes"])
    assert said == (method == "note")
    for saved in (adapted.state_dict(), state.read(unbroken(method)[0])):
        shapes = {tuple(leaf.shape[-3:]) for leaf in tree_leaves(saved) if torch.is_tensor(leaf)}
        assert ((3, 32, 32) in shapes) == said


def test_a_squeezing_model_takes_a_batch_of_one(method, fitted, cifar):
    if fitted(method) or method.task == "segmentation":
        pytest.skip("what was fitted belongs to other weights, and the models do not segment")
    plain, outside, inside = (
        adapt(method, fitted, m()) for m in (tiny, squeezing, squeezing_inside)
    )
    for count in (4, 1, 1):
        images = next(batches(cifar))[0][:count]
        torch.testing.assert_close(outside(images), plain(images), rtol=1e-3, atol=1e-3)
        assert inside(images).shape == (count, 10)
