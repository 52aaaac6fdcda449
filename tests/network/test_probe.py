"""Fitting of probes, on synthetic pyramids."""

import pytest
import torch
from torch.nn import functional as F

from semageo.modelfile.calibration import PROBE_LOGIT
from semageo.network import probe
from semageo.network.probe import fit_probe, sample_blocks

WIDTHS = (2, 3, 4)


@pytest.fixture(autouse=True)
def short_training(monkeypatch):
    monkeypatch.setattr(probe, "STEP_COUNT", 300)


def create_batch(generator, noise):
    """Return levels, and logits that depend on all three of them and on `noise`."""
    levels = [torch.randn(16, width, 32 >> i, 32 >> i, generator=generator) for i, width in enumerate(WIDTHS)]
    signal = sum(F.interpolate(x[:, :1], 32) for x in levels)[:, 0]
    logits = 2 * (signal + noise * torch.randn(signal.shape, generator=generator)) / (3 + noise**2) ** 0.5 - 6
    return levels, logits[..., None]


def fit_on_batches(batch_count, noise):
    generator = torch.Generator().manual_seed(0)
    samples = [sample_blocks(*create_batch(generator, noise), generator) for _ in range(batch_count)]
    return fit_probe(samples, WIDTHS)


def test_probe_selects_candidates_and_few_other_anchors_in_new_images():
    tensors = {name: torch.from_numpy(array) for name, array in fit_on_batches(15, 0.3).items()}
    levels, logits = create_batch(torch.Generator().manual_seed(1), 0.3)
    hidden = F.conv2d(levels[0], tensors["input0"], tensors["input_bias"], 2) + F.conv2d(levels[1], tensors["input1"])
    hidden += F.interpolate(F.conv2d(levels[2], tensors["input2"]), 16)
    outputs = F.pixel_shuffle(F.conv2d(hidden.relu(), tensors["output"], tensors["output_bias"]), 2)
    selected_mask = outputs[:, 0] >= PROBE_LOGIT
    assert selected_mask[logits[..., 0] >= PROBE_LOGIT].float().mean() > 0.96
    assert selected_mask.float().mean() < 0.1


def test_too_few_candidates_give_no_probe():
    assert fit_on_batches(1, 0.3) == {}


def test_unpredictable_scores_give_no_probe():
    assert fit_on_batches(15, 30) == {}
