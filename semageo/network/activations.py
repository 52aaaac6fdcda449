"""Fitting of cheap approximations of SiLU, which costs a CPU as much as a narrow 8-bit convolution does.

An approximation is `a × hardswish(leaky_relu(leaky_relu(b × x + c, s) + d, t) + e) + f`, a chain that a convolution
kernel can apply to its accumulators. Each channel has its own parameters, which make the error least at the values of
x that are frequent in it. The error is then about that of rounding to 8 bits.
"""

from collections.abc import Mapping

import torch
from torch import Tensor
from torch.nn import functional as F

from semageo.modelfile.calibration import ActivationParameters
from semageo.types import Array

BIN_WIDTH = 0.2
MAX_BINNED_VALUE = 12
BIN_COUNT = round(2 * MAX_BINNED_VALUE / BIN_WIDTH) + 1
TAIL_VALUES = (16.0, 24.0, 32.0, 48.0)
"""Beyond the histogram, these values keep the slope near 1."""
INITIAL_PARAMETERS = ActivationParameters(1.42, 2.53, 0.26, -5.8, 0.9, 3.07, 0.72, -0.02)
FREQUENCY_EXPONENT = 0.8
"""Below 1, it favors rare values, which objects cause."""
MIN_BIN_WEIGHT = 2e-6
HISTOGRAM_STRIDE = 3
ITERATION_COUNT = 12
DIFFERENCE_STEP = 2e-3


def approximate_silu(x: Tensor, parameters: Tensor) -> Tensor:
    """Return the approximation at `x`. The first axis of `parameters` holds the fields of `ActivationParameters`."""
    fields = ActivationParameters(*parameters)
    x = x * fields.input_scale + fields.input_offset
    for slope, offset in ((fields.slope1, fields.offset1), (fields.slope2, fields.offset2)):
        x = torch.where(x > 0, x, slope * x) + offset
    return F.hardswish(x) * fields.output_scale + fields.output_offset


def compute_histograms(x: Tensor) -> Tensor:
    """Return the counts `(channels, BIN_COUNT)` of a sample of the values in `x` `(N, channels, h, w)`."""
    x = x[..., ::HISTOGRAM_STRIDE, ::HISTOGRAM_STRIDE].cpu()
    bins = ((x + MAX_BINNED_VALUE) / BIN_WIDTH).round().nan_to_num().clamp(0, BIN_COUNT - 1).long()
    indices = bins + BIN_COUNT * torch.arange(x.shape[1])[:, None, None]
    return indices.flatten().bincount(minlength=x.shape[1] * BIN_COUNT).reshape(-1, BIN_COUNT)


def _fit_parameters(bin_weights: Tensor) -> Tensor:
    """Return the parameters `(8, channels)` with the least squared error, by Levenberg-Marquardt.

    `bin_weights` `(channels, BIN_COUNT)` weighs the errors from `-MAX_BINNED_VALUE` to `MAX_BINNED_VALUE`.
    """
    x = torch.cat([torch.linspace(-MAX_BINNED_VALUE, MAX_BINNED_VALUE, BIN_COUNT), torch.tensor(TAIL_VALUES)])
    root_weights = (F.pad(bin_weights, (0, len(TAIL_VALUES))) + MIN_BIN_WEIGHT).sqrt()

    def compute_residuals(parameters: Tensor) -> Tensor:
        return (approximate_silu(x, parameters.T[..., None]) - F.silu(x)) * root_weights

    parameters, identity = torch.tensor(INITIAL_PARAMETERS).repeat(len(bin_weights), 1), torch.eye(8)
    damping = torch.full((len(parameters), 1, 1), 1e-3)
    for _ in range(ITERATION_COUNT):
        residuals = compute_residuals(parameters)
        differences = [compute_residuals(parameters + step) - residuals for step in DIFFERENCE_STEP * identity]
        jacobian = torch.stack(differences, 1) / DIFFERENCE_STEP
        step = torch.linalg.solve(jacobian @ jacobian.mT + damping * identity, jacobian @ residuals[..., None])[..., 0]
        is_better = compute_residuals(parameters - step).square().sum(1) < residuals.square().sum(1)
        parameters = torch.where(is_better[:, None], parameters - step, parameters)
        damping = damping * torch.where(is_better, 0.5, 8)[:, None, None]
    return parameters.T.contiguous()


def fit_activations(histograms: Mapping[str, Tensor]) -> dict[str, Array]:
    """Return the parameters `(8, channels)` of each layer, from the histograms of its SiLU's input."""
    parameters = _fit_parameters(F.normalize(torch.cat(list(histograms.values())) ** FREQUENCY_EXPONENT, 1))
    parts = parameters.split([len(histogram) for histogram in histograms.values()], 1)
    return {name: part.contiguous().numpy() for name, part in zip(histograms, parts, strict=True)}
