"""Fitting of the approximations of SiLU, and of a whole calibration."""

import itertools

import numpy as np
import rasterio
import torch
from scenes import EXAMPLE
from torch.nn import functional as F

from semageo.modelfile.calibration import Calibration
from semageo.modelfile.file import open_model
from semageo.network import calibration, probe
from semageo.network.activations import approximate_silu, compute_histograms, fit_activations
from semageo.network.weights import load_network


def test_approximation_fits_each_channel_and_extrapolates():
    means, deviations = torch.tensor([(-2, 1), (0, 1.5), (2, 1), (0.5, 0)]).T[..., None, None]
    x = means + deviations * torch.randn(4, 4, 60, 60, generator=torch.Generator().manual_seed(0))
    parameters = torch.from_numpy(fit_activations({"layer": compute_histograms(x)})["layer"])[..., None, None]
    assert (approximate_silu(x, parameters) - F.silu(x)).square().mean((0, 2, 3)).sqrt().max() < 0.025
    extremes = torch.tensor([-40.0, 40.0])
    assert torch.allclose(approximate_silu(extremes, parameters), F.silu(extremes), rtol=0.1, atol=0.2)


def test_calibration_stops_on_endless_batches_and_has_every_part(monkeypatch):
    monkeypatch.setattr(calibration, "MAX_PIXEL_COUNT", 0)
    monkeypatch.setattr(calibration, "MIN_ACTIVATION_PIXEL_COUNT", 0)
    monkeypatch.setattr(calibration, "MIN_BATCH_COUNT", 1)
    monkeypatch.setattr(probe, "STEP_COUNT", 100)
    monkeypatch.setattr(probe, "MIN_CANDIDATE_COUNT", 10)
    with rasterio.open(EXAMPLE) as raster:
        batch = raster.read()[None, :, :384, :384].transpose(0, 2, 3, 1).copy()
    model = open_model()
    network, expected = load_network(model), model.load_calibration()
    result = calibration.calibrate_network(network, itertools.repeat(batch))
    tensors = Calibration.from_tensors(result.to_tensors()).to_tensors()
    assert result.probes.keys() == expected.probes.keys()
    assert result.activations.keys() == expected.activations.keys()
    assert result.ranges.keys() == expected.ranges.keys()
    assert all(np.isfinite(tensor).all() for tensor in tensors.values())
    assert network.state_dict().keys() == model.load_weights().keys()
