import json
import os
import signal
from importlib.util import find_spec
from pathlib import Path

import pytest
import torch

from lttta.cli import main
from lttta.core.learner import Learner
from lttta.methods import presets
from tests.layouts import write_cifar_c, write_class_folders

MODELS = Path(__file__).with_name("models.py")
torch.set_num_threads(1)
# A shell's background jobs ignore Ctrl-C, which some tests send.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_runtest_setup(item):
    if item.get_closest_marker("robustbench") and not find_spec("robustbench"):
        pytest.skip("needs the extra `robustbench`")


def built(adapted, size=(32, 32), batch_size=4):
    """The learner of an adapted model, before its first batch."""
    return adapted._lazy.learner or adapted._lazy.keep(adapted._lazy.build(size, batch_size))


def interrupt_at(step_number, monkeypatch):
    """Press Ctrl-C during that batch."""
    step = Learner.step

    def interrupted(learner, *arguments):
        if learner.steps == step_number:
            os.kill(os.getpid(), signal.SIGINT)
        return step(learner, *arguments)

    monkeypatch.setattr(Learner, "step", interrupted)


def read_results(folder):
    return json.loads((Path(folder) / "results.json").read_text())


@pytest.fixture(scope="session")
def cifar(tmp_path_factory):
    """A miniature CIFAR-10-C, of 40 images a domain."""
    return write_cifar_c(tmp_path_factory.mktemp("cifar"), count=40)


@pytest.fixture(scope="session")
def stream(cifar):
    """Flags for a tiny model on two domains of 10 images, in batches of 4, 4 and 2."""
    return [
        "--config=configs/cifar10c.yaml",
        f"--model.source={MODELS}:tiny",
        f"--data.root={cifar}",
        "--data.domains=[fog,snow]",
        "--data.samples_per_domain=10",
        "--data.batch_size=4",
        "--trainer.accelerator=cpu",
    ]


@pytest.fixture(scope="session")
def fitted(tmp_path_factory):
    """A function from a preset to what `lttta fit` made for it and the tiny model, or None."""
    root = tmp_path_factory.mktemp("fitted")
    images = write_class_folders(root / "images", per_class=2)

    def folder(method):
        kind = presets.load(method).get("source_data")
        if kind is None:
            return None
        output = root / (kind if kind == "posterior" else method)
        flags = [f"--model.source={MODELS}:tiny", f"--data.root={images}", f"--output={output}"]
        if not output.exists():
            assert (
                main(["fit", "--config=configs/cifar10c.yaml", f"--method={method}", *flags]) == 0
            )
        return output

    return folder


@pytest.fixture
def run(stream, tmp_path):
    """Run `lttta test` on the miniature stream with more flags, and return its results."""

    def run(*flags, output=None):
        output = output or tmp_path / f"run{len(list(tmp_path.iterdir()))}"
        assert main(["test", *stream, *map(str, flags), f"--output={output}"]) == 0
        return read_results(output)

    return run
