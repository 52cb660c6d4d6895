"""`adapted` where the model stood: the images that programs hold, and the module's habits."""

import io
import re
import threading

import httpx
import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn
from torch.utils._pytree import tree_leaves

import lttta
from lttta.errors import InputError
from lttta.methods import presets
from tests.auto.streams import error, stream_of
from tests.conftest import MODELS
from tests.layouts import pixels
from tests.methods.test_conformance import overrides
from tests.models import Then, digits, tiny
from tests.pretend_gpu import DEVICE, PretendGPU

MEAN, STD = [0.4, 0.5, 0.6], [0.2, 0.3, 0.25]
ARRAYS = np.stack([pixels(seed) for seed in range(8)])
TENSOR = torch.from_numpy(ARRAYS).permute(0, 3, 1, 2)
NORMALIZED = (TENSOR / 255 - torch.tensor(MEAN)[:, None, None]) / torch.tensor(STD)[:, None, None]
OPAQUE = np.concatenate([ARRAYS, np.full((8, 32, 32, 1), 255, np.uint8)], 3)


def adapt(method="tent", **options):
    return lttta.adapt(tiny(), method, check=False, **options)


@pytest.mark.parametrize(
    ("images", "options"),
    [
        (NORMALIZED, {"normalized": True}),
        (NORMALIZED.numpy(), {"normalized": True}),
        (ARRAYS, {"normalized": True}),
        (ARRAYS / 255, {}),
        (list(ARRAYS), {}),
        (list(TENSOR), {}),
        (ARRAYS[..., ::-1], {"bgr": True}),
        (OPAQUE[..., [2, 1, 0, 3]], {"bgr": True}),
        (TENSOR.flip(1), {"bgr": True}),
        ([Image.fromarray(each) for each in ARRAYS], {"bgr": True}),
    ],
)
def test_every_form_of_a_batch_adapts_alike(images, options):
    adapted, expected = adapt(mean=MEAN, std=STD, **options), adapt(mean=MEAN, std=STD)
    for _ in range(2):
        torch.testing.assert_close(adapted(images), expected(TENSOR), atol=1e-3, rtol=0)


def test_single_grey_and_unequal_images():
    adapted, grey = adapt("source", input_size=32), ARRAYS[0, :, :, 0]
    expected = tiny()(TENSOR[:1, :1].expand(1, 3, 32, 32) / 255)
    for image in (grey, grey[..., None], Image.fromarray(grey), TENSOR[:1, :1]):
        torch.testing.assert_close(adapted(image), expected)
    unequal = [pixels(0, (50, 70)), Image.fromarray(pixels(1, (90, 40)))]
    assert adapted(unequal).shape == (2, 10)
    with pytest.raises(InputError, match="input_size"):
        adapt("source")(unequal)


def test_normalized_needs_the_normalization():
    with pytest.raises(InputError, match="needs the `mean` and `std`"):
        adapt(normalized=True)
    with pytest.raises(InputError, match="normalized=True"):
        adapt(mean=MEAN, std=STD)(NORMALIZED)


@pytest.mark.parametrize("method", presets.names())
def test_predict_gives_what_a_call_would_and_changes_nothing(method, fitted):
    options = {"overrides": overrides(method), "fitted": fitted(method), "benchmark": "cifar10c"}
    adapted, plain = adapt(method, **options), adapt(method, **options)
    adapted.predict(TENSOR[:3])
    for images in (TENSOR, TENSOR // 2):
        adapted.predict(255 - images)
        assert torch.equal(adapted.predict(images), expected := plain(images))
        assert torch.equal(adapted(images), expected)
    for ours, theirs in zip(
        *(tree_leaves(each.state_dict()) for each in (adapted, plain)), strict=True
    ):
        assert torch.equal(ours, theirs) if torch.is_tensor(ours) else ours == theirs


@pytest.mark.parametrize("method", ["auto", "feather", "petal_fim"])
def test_it_moves_between_devices_mid_stream(method, fitted):
    options = {"overrides": overrides(method), "fitted": fitted(method), "benchmark": "cifar10c"}
    moved, plain = adapt(method, **options), adapt(method, **options)
    with PretendGPU():
        for device in ("cpu", DEVICE, "cpu"):
            assert moved.to(device).eval() is moved
            assert next(moved.parameters()).device == moved.device == torch.device(device)
            logits = moved(TENSOR.to(device))
            assert logits.device == torch.device(device)
            torch.testing.assert_close(logits.cpu(), plain(TENSOR), atol=1e-3, rtol=0)


def test_it_is_a_module_that_goes_on_adapting_in_eval_mode():
    pipeline, stream = nn.Sequential(lttta.adapt(digits()), nn.Softmax(1)), stream_of("blur")
    with torch.inference_mode():
        assert error(pipeline.eval().float(), *stream) < error(digits(), *stream) - 15
    with pytest.raises(AttributeError, match="Use your own model's"):
        pipeline[0].fc  # noqa: B018


def test_a_parents_state_holds_what_has_adapted():
    first, second = (nn.Sequential(adapt()) for _ in range(2))
    first(TENSOR)
    second.load_state_dict(first.state_dict())
    assert torch.equal(first(TENSOR), second(TENSOR)) and not torch.equal(
        first(TENSOR), adapt()(TENSOR)
    )


@pytest.mark.parametrize("finish", [nn.LogSoftmax(1), lambda logits: logits[..., None, None]])
def test_log_probabilities_and_spare_dimensions_stay(finish):
    model, (images, labels) = Then(digits(), finish), stream_of("blur", count=96)
    output = lttta.adapt(model)(x=images)
    assert output.shape == model(images).shape
    assert (
        error(lambda same: same.flatten(1), output, labels) < error(digits(), images, labels) - 15
    )
    assert output.ndim == 4 or torch.allclose(output.exp().sum(1), torch.ones(()))


def example(name):
    page = (MODELS.parents[1] / "docs/api.md").read_text()
    return re.search(rf"```python\n(# {name}\n.*?)```", page, re.DOTALL)[1]


def test_the_documented_evaluation_loop():
    mean, std = (
        torch.tensor(each)[:, None, None] for each in ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
    )
    model, (images, labels) = digits(), stream_of("blur")
    frozen = error(model, images, labels)
    model.register_forward_pre_hook(lambda _, given: given[0] * std + mean)
    loader = torch.utils.data.DataLoader(list(zip((images - mean) / std, labels, strict=True)), 32)
    exec(example("evaluate.py"), names := {"model": model, "loader": loader, "device": "cpu"})
    assert 100 - 100 * names["right"] / len(labels) < frozen - 15


def test_the_documented_endpoint():
    source = example("serve.py").replace("8000", "0").replace("server.serve_forever()", "")
    exec(source, names := {"model": digits(), "class_names": "0123456789"})
    threading.Thread(target=names["server"].serve_forever, daemon=True).start()
    images, labels = stream_of("contrast", count=300)
    address, said = "http://{}:{}".format(*names["server"].server_address), []
    with httpx.Client(trust_env=False) as client:
        for image in (255 * images).round().byte():
            Image.fromarray(image[0].numpy()).save(file := io.BytesIO(), "PNG")
            said.append(int(client.post(address, content=file.getvalue()).json()["label"]))
        assert client.post(address, content=b"no image").status_code == 400
    names["server"].shutdown()
    assert 100 * np.mean(np.array(said) != labels.numpy()) < error(digits(), images, labels) - 10
