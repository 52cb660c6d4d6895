"""The fused views against torchvision's separate operations."""

import numpy as np
import pytest
import torch
from torchvision.transforms import InterpolationMode
from torchvision.transforms import functional as reference

from lttta import views


def images(seed, size=(32, 32)):
    pixels = torch.rand(6, 3, *size, generator=torch.Generator().manual_seed(seed))
    # Coarse values make ties between channels, and grey pixels.
    return torch.cat([pixels, (pixels * 3).round() / 3]).double()


@pytest.mark.parametrize("change", views.COLOUR_CHANGES, ids=lambda change: change.__name__)
def test_colour_changes(change):
    for seed, factor in enumerate(np.linspace(*views.COLOUR_CHANGES[change], 7)):
        batch = images(seed)
        expected = getattr(reference, f"adjust_{change.__name__}")(batch.clamp(min=1e-8), factor)
        torch.testing.assert_close(change(batch, torch.tensor(factor)), expected, rtol=0, atol=1e-6)


@pytest.mark.parametrize(("padding", "mode"), [("border", "edge"), ("reflection", "reflect")])
@pytest.mark.parametrize("seed", range(6))
def test_one_warp_is_pad_affine_blur_crop_and_flip(seed, padding, mode):
    random, batch = np.random.default_rng(seed), images(seed)
    angle, scale, sigma = random.uniform(-15, 15), random.uniform(0.9, 1.1), random.uniform(0, 0.5)
    shift, mirror = random.integers(-4, 5, 2).tolist(), bool(seed % 2)
    expected = reference.pad(batch, 16, padding_mode=mode)
    expected = reference.affine(expected, angle, shift, scale, 0.0, InterpolationMode.BILINEAR)
    expected = reference.center_crop(reference.gaussian_blur(expected, 5, sigma), 32)
    matrix = torch.tensor(views.inverse_affine(angle, scale, shift, mirror)).view(2, 3).double()
    actual = views.blur(views.warp(batch, matrix, 2, padding), sigma)
    torch.testing.assert_close(actual, expected.flip(3) if mirror else expected, rtol=0, atol=1e-5)


@pytest.mark.parametrize("size", [(32, 32), (9, 20)])
def test_a_view_depends_only_on_its_generator(size):
    batch = images(0, size).float()
    before, state = batch.clone(), torch.get_rng_state()
    first, again, other = (views.Views()(batch, np.random.default_rng(seed)) for seed in (0, 0, 1))
    assert first.shape == batch.shape and 0 <= first.min() < first.max() <= 1
    assert torch.equal(first, again) and not torch.equal(first, other)
    assert torch.equal(batch, before) and torch.equal(state, torch.get_rng_state())
