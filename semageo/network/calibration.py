"""Calibration: fitting what the CPU backend needs to run a network in 8 bits and only where objects may be."""

import contextlib
import copy
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from semageo.modelfile.calibration import PROBE_LOGIT, Calibration
from semageo.network.activations import compute_histograms, fit_activations
from semageo.network.blocks import Conv
from semageo.network.devices import normalize_images
from semageo.network.fusion import ASFF
from semageo.network.model import SemaYolo
from semageo.network.probe import fit_probe, sample_blocks
from semageo.network.rfa import RFAConv
from semageo.network.weights import fold_batch_norms
from semageo.types import Array

MIN_QUANTIZED_CHANNEL_COUNT = 8
"""Convolutions with fewer input channels, and the head, get no range."""
BATCH_SIZE = 8
"""A range is the mean over batches of their extremes, so it grows with the batch size."""
MIN_BATCH_COUNT = 8
MAX_PIXEL_COUNT = 640 * 320**2
MIN_ACTIVATION_PIXEL_COUNT = 32 * 320**2
"""With fewer pixels, the histograms miss the rare values, and the model keeps the exact SiLU."""
ATTENTION_BATCH_COUNT = 4
MAX_ATTENTION_ERROR = 0.06
"""The RMS change of the candidates' logits up to which attention is pooled. Quantization changes them by about 0.1."""


@contextlib.contextmanager
def _record_ranges(network: SemaYolo) -> Iterator[dict[str, Tensor]]:
    """Record, by module name, the per-channel minimum and maximum of the input of each layer that runs in 8 bits."""
    ranges: dict[str, Tensor] = {}

    def record(name: str, use_output: bool, _: nn.Module, inputs: tuple[Tensor], output: Tensor) -> None:
        x = output if use_output else inputs[0]
        minima, maxima = x.amin((0, 2, 3)), x.amax((0, 2, 3))
        if name in ranges:
            minima, maxima = minima.minimum(ranges[name][0]), maxima.maximum(ranges[name][1])
        ranges[name] = torch.stack([minima, maxima])

    with contextlib.ExitStack() as hooks:
        for name, layer in network.named_modules():
            is_wide = isinstance(layer, Conv) and layer.conv.weight.shape[1] >= MIN_QUANTIZED_CHANNEL_COUNT
            if (is_wide and not name.startswith("head.")) or isinstance(layer, RFAConv):
                hooks.enter_context(layer.register_forward_hook(partial(record, name, False)))
            elif isinstance(layer, ASFF) and layer.context is not None:
                for align in layer.align:
                    hooks.enter_context(align.register_forward_hook(partial(record, name, True)))
        yield ranges


@contextlib.contextmanager
def _record_histograms(network: SemaYolo, histograms: dict[str, Tensor]) -> Iterator[None]:
    """Add to `histograms`, by module name, the inputs of each SiLU in the pyramid. Batch norms must be folded."""

    def record(name: str, _: nn.Module, __: tuple[Tensor], output: Tensor) -> None:
        histograms[name] = histograms.get(name, 0) + compute_histograms(output)

    with contextlib.ExitStack() as hooks:
        for name, layer in network.pyramid.named_modules(prefix="pyramid"):
            if isinstance(layer, Conv) and not layer.linear:
                hooks.enter_context(layer.conv.register_forward_hook(partial(record, name)))
        yield


class _AttentionPooling(TorchFunctionMode):
    """Averages the keys and values of attention on a square map over 2×2 positions."""

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is F.scaled_dot_product_attention:
            half_side = round(args[0].shape[2] ** 0.5) // 2
            pooled = [x.unflatten(2, (half_side, 2, half_side, 2)).mean((3, 5)).flatten(2, 3) for x in args[1:]]
            args = (args[0], *pooled)
        return func(*args, **(kwargs or {}))


def _measure_pooling_errors(network: SemaYolo, images: Tensor, logits: list[Tensor]) -> Tensor:
    """Return the change that pooled attention makes to each of `logits` that belongs to a candidate."""
    with _AttentionPooling():
        _, pooled_logits = network.forward_dense(images)
    pairs = zip(logits, pooled_logits, strict=True)
    return torch.cat([(pooled - exact)[exact.maximum(pooled) >= PROBE_LOGIT] for exact, pooled in pairs])


@torch.no_grad()
def calibrate_network(network: SemaYolo, batches: Iterable[Array]) -> Calibration:
    """Fit a calibration on `batches` of square uint8 NHWC training images, of which it takes as many as it needs.

    With fewer than a few hundred images, the result may have no probes.
    """
    network = fold_batch_norms(copy.deepcopy(network).eval())
    device, generator = next(network.parameters()).device, torch.Generator().manual_seed(0)
    batch_ranges, pooling_errors, samples = [], [], []
    histograms: dict[str, Tensor] = {}
    pixel_count = 0
    for index, batch in enumerate(batches):
        images = normalize_images(torch.from_numpy(batch[:BATCH_SIZE]).to(device))
        with _record_ranges(network) as ranges, _record_histograms(network, histograms):
            levels = network.pyramid(images)
            logits = network.head.compute_class_logits(network.fuse_levels(levels))
        batch_ranges.append(ranges)
        # The baseline's attention has a quarter of the positions, and costs little.
        if index < ATTENTION_BATCH_COUNT and len(levels) == 4:
            pooling_errors.append(_measure_pooling_errors(network, images, logits))
        samples.append(sample_blocks(levels[:3], logits[0], generator))
        pixel_count += images[:, 0].numel()
        if index >= MIN_BATCH_COUNT and pixel_count >= MAX_PIXEL_COUNT:
            break

    mean_ranges = {
        name: torch.stack([ranges[name] for ranges in batch_ranges]).mean(0).cpu().numpy() for name in batch_ranges[0]
    }
    # On coarser levels, objects cover too much of a busy tile, or are too rare to fit a reliable probe.
    probes = {f"0.{name}": tensor for name, tensor in fit_probe(samples, network.pyramid.widths[:3]).items()}
    # Without candidates, the mean is NaN.
    pools_attention = bool(pooling_errors and torch.cat(pooling_errors).square().mean() <= MAX_ATTENTION_ERROR**2)
    activations = fit_activations(histograms) if pixel_count >= MIN_ACTIVATION_PIXEL_COUNT else {}
    return Calibration(mean_ranges, probes, activations, pools_attention)
