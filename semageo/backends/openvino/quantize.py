"""Quantization of convolutions to 8 bits.

Each input channel gets its own scale, which is folded into the kernel, so any two quantized tensors can be
concatenated. Quantization therefore moves up past concatenation, upsampling and max-pooling, to the layer that produces
the values. OpenVINO fuses it into that layer, and the tensors in between stay one byte wide.
"""

import numpy as np

from semageo.backends.openvino.nodes import (
    Node,
    create_channel_constant,
    create_constant,
    get_channel_count,
    get_side,
    ops,
    upsample,
)
from semageo.types import Array

SILU_ZERO_POINT = 16
"""For inputs that stay above `MIN_SILU_VALUE`, as the outputs of SiLU do."""
SIGNED_ZERO_POINT = 128
MIN_SILU_VALUE = -1.0
RANGE_HEADROOM = 1.15
MIN_SCALE = 1e-4
TYPICAL_MAX_VALUE = 10.0
MAX_WEIGHT_FOR_LARGE_INPUTS = 63
"""Without VNNI, two products are summed in 16 bits. Inputs of 128 and more would overflow that with 8-bit weights."""


def compute_scales(input_range: Array, zero_point: int) -> Array:
    minima, maxima = input_range
    scales = np.maximum(RANGE_HEADROOM * maxima / (255 - zero_point), -minima / max(zero_point, 1))
    # A channel that responds to rare objects has a small range on average, and would clip exactly on those objects.
    return np.maximum(scales, np.clip(np.median(scales), MIN_SCALE, TYPICAL_MAX_VALUE / (255 - zero_point)))


def round_to_bytes(x: Node, scales: Array | None, zero_point: int) -> Node:
    """Return `round(x / scales)`, clipped to the 256 integers from `-zero_point` on."""
    low, high = -zero_point, 255 - zero_point
    input_limits = [
        create_constant(limit) if scales is None else create_channel_constant(limit * scales, x)
        for limit in (low, high)
    ]
    return ops.fake_quantize(x, *input_limits, create_constant(low), create_constant(high), 256)


def quantize_kernel(kernel: Array, max_weight: int = 127, *, preserve_sums: bool = False) -> Node:
    """Return the kernel as 8-bit weights, times a scale per output channel.

    `preserve_sums` carries each rounding error to the next weight, which keeps the response to a uniform input.
    """
    weight_scales = np.abs(kernel).max((1, 2, 3), keepdims=True).clip(1e-12) / max_weight
    weights = (kernel / weight_scales).reshape(len(kernel), -1)
    weights = np.diff(weights.cumsum(1).round(), prepend=0) if preserve_sums else weights.round()
    constant = ops.constant(weights.reshape(kernel.shape).astype(np.int8, order="C"))
    return ops.convert(constant, np.float32) * create_constant(weight_scales)


class Quantizer:
    def __init__(self) -> None:
        self._cache: dict[tuple[str, int], tuple[Node, Array]] = {}
        self._ranges: dict[str, Array] = {}

    def quantize_operands(self, x: Node, kernel: Array, input_range: Array) -> tuple[Node, Node]:
        """Return the 8-bit input and kernel of a convolution."""
        self._ranges.setdefault(x.name, input_range)
        zero_point = SIGNED_ZERO_POINT if input_range[0].min() < MIN_SILU_VALUE else SILU_ZERO_POINT
        quantized, scales = self._quantize(x, compute_scales(input_range, zero_point), zero_point)
        max_weight = MAX_WEIGHT_FOR_LARGE_INPUTS if zero_point == SIGNED_ZERO_POINT else 127
        return quantized, quantize_kernel(kernel * scales.reshape(1, -1, 1, 1), max_weight)

    def get_range(self, x: Node) -> Array | None:
        """Return the range with which `x` was first the input of an 8-bit convolution, if it was."""
        return self._ranges.get(x.name)

    def _quantize(self, x: Node, scales: Array, zero_point: int) -> tuple[Node, Array]:
        """Return `round(x / scales)` and the per-channel scales used. A shared tensor keeps its first scales."""
        key = (x.name, zero_point)
        if key not in self._cache:
            self._cache[key] = self._create_node(x, scales, zero_point)
        return self._cache[key]

    def _create_node(self, x: Node, scales: Array, zero_point: int) -> tuple[Node, Array]:
        inputs = [value.node for value in x.input_values()]
        if x.get_type_name() == "Concat":
            part_scales = np.split(scales, np.cumsum([get_channel_count(part) for part in inputs[:-1]]))
            results = [self._quantize(*pair, zero_point) for pair in zip(inputs, part_scales, strict=True)]
            parts, used_scales = zip(*results, strict=True)
            return ops.concat(list(parts), 1), np.concatenate(used_scales)
        if x.get_type_name() == "Interpolate":
            source, scales = self._quantize(inputs[0], scales, zero_point)
            return upsample(source, get_side(x) // get_side(source)), scales
        return round_to_bytes(x, scales, zero_point), scales
