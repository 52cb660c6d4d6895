"""The scores, against their definitions and torchmetrics."""

import pytest
import torch
from torch import nn
from torchmetrics.functional.classification import multiclass_calibration_error

from lttta.callbacks.metrics import Scores


@pytest.mark.parametrize("seed", range(3))
def test_scores(seed):
    generator = torch.Generator().manual_seed(seed)
    logits = 3 * torch.randn(50, 7, generator=generator)
    labels, scores = torch.randint(7, (50,), generator=generator), Scores()
    for rows in torch.arange(50).split(16):
        scores.update(logits[rows], labels[rows])
    expected = {
        "error": 100 * (logits.argmax(1) != labels).float().mean(),
        "nll": nn.functional.cross_entropy(logits, labels),
        "brier": (logits.softmax(1) - torch.eye(7)[labels]).square().sum(1).mean(),
        "ece": 100 * multiclass_calibration_error(logits, labels, 7, n_bins=15),
    }
    torch.testing.assert_close(scores.compute(), expected, check_dtype=False, rtol=1e-5, atol=1e-5)
