"""`semageo.network.rfa.RFAConv` as OpenVINO nodes.

Its 9c channels are reordered by tap, so that a map of c channels broadcasts against them in whole vectors. A channel's
nine attention weights are the softmax of nine slopes times one number: its input, averaged over 3×3 positions.
"""

from dataclasses import replace

import numpy as np

from semageo.backends.openvino.layers import LayerBuilder, add_bias, apply_activation
from semageo.backends.openvino.nodes import (
    Node,
    add_all,
    apply_average_pool,
    apply_kernel,
    convert_to_map,
    convert_to_rows,
    create_channel_constant,
    create_constant,
    get_channel_count,
    get_side,
    ops,
    reshape,
)
from semageo.backends.openvino.quantize import compute_scales, quantize_kernel, round_to_bytes
from semageo.types import Array

TAP_COUNT = 9
POOLED_RANGE = (-0.28, 8.0)
"""The input is a SiLU's output, which never falls below the first value and rarely exceeds the second."""
VARIABLE_DECAY = 0.25
POLYNOMIAL_DEGREE = 5
MAX_POLYNOMIAL_ERROR = 0.015


def _convert_to_taps(feature_map: Node, tap_count: int = 1) -> Node:
    """Return the map as `(1, positions, tap_count, c)`."""
    return reshape(convert_to_rows(feature_map), 1, -1, tap_count, get_channel_count(feature_map) // tap_count)


def _compute_exact_attention(slopes: Array, pooled: Node) -> Node:
    normalizer = add_all(ops.exp(pooled * create_channel_constant(tap_slopes, pooled)) for tap_slopes in slopes)
    reciprocal = ops.power(normalizer, create_constant(-1))
    return ops.exp(_convert_to_taps(pooled) * create_constant(slopes)) * _convert_to_taps(reciprocal)


def _approximate_attention(slopes: Array, pooled: Node) -> Node | None:
    """Return the attention as polynomials of `exp(-VARIABLE_DECAY × pooled) - 0.5`, which is bounded, if they fit."""
    first_decay, last_decay = np.exp(-VARIABLE_DECAY * np.array(POOLED_RANGE))
    decays = np.linspace(first_decay, last_decay, 100)
    exponentials = np.exp(np.multiply.outer(np.log(decays) / -VARIABLE_DECAY, slopes))
    targets = (exponentials / exponentials.sum(1, keepdims=True)).reshape(len(decays), -1)
    powers = np.vander(decays - 0.5, POLYNOMIAL_DEGREE + 1)
    coefficients = np.linalg.lstsq(powers, targets)[0]
    if np.abs(powers @ coefficients - targets).max() > MAX_POLYNOMIAL_ERROR:
        return None
    variable = _convert_to_taps(ops.exp(pooled * create_constant(-VARIABLE_DECAY)) - create_constant(0.5))
    attention, *constants = map(create_constant, coefficients.reshape(-1, *slopes.shape))
    for constant in constants:
        attention = attention * variable + constant
    return attention


def apply_rfa(builder: LayerBuilder, name: str, x: Node) -> Node:
    channel_count = get_channel_count(x)
    order = np.arange(TAP_COUNT * channel_count).reshape(channel_count, TAP_COUNT).T.ravel()
    pointwise = builder.load_layer(f"{name}.pointwise_conv")
    input_range = pointwise.input_range
    scales = np.ones(len(order)) if input_range is None else compute_scales(input_range, 0)
    features = builder.load_normalized_layer(name, "features").scale_outputs(1 / scales).select_outputs(order)
    taps = ops.relu(builder.convolve(ops.concat([x] * TAP_COUNT, 1), replace(features, input_range=None)))

    slopes = builder.load_layer(f"{name}.attention").kernel.reshape(channel_count, TAP_COUNT).T
    # With no positive slope, no exponential overflows.
    slopes, pooled = slopes - slopes.max(0), apply_average_pool(x, 3)
    attention = None if input_range is None else _approximate_attention(slopes, pooled)
    if attention is None:
        attention = _compute_exact_attention(slopes, pooled)
    weighted = _convert_to_taps(taps, TAP_COUNT) * attention

    kernel = (pointwise.kernel * scales.reshape(1, -1, 1, 1))[:, order]
    if input_range is None:
        weights = create_constant(kernel)
    else:
        weighted, weights = round_to_bytes(weighted, None, 0), quantize_kernel(kernel)
    return apply_activation(
        add_bias(apply_kernel(convert_to_map(weighted, get_side(x)), weights), pointwise), pointwise
    )
