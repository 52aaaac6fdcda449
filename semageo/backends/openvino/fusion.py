"""`semageo.network.fusion.ASFF` as OpenVINO nodes, at any anchors.

With aligned maps a, fusion weights w and the context convolution L·a + g, where g depends on the map's mean, the fused
map is L·Σ w a + Σ w g. So L runs once instead of three times, and elsewhere folds into the layers that compute w. Every
1×1 layer commutes with upsampling, and runs at its input's own size.
"""

import functools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from semageo.backends.openvino.anchors import Anchors
from semageo.backends.openvino.layers import Layer, LayerBuilder, apply_linear
from semageo.backends.openvino.nodes import (
    Node,
    add_all,
    apply_max_pool,
    create_indices,
    get_channel_count,
    get_side,
    ops,
    reshape,
    slice_channels,
)


def _align_level(builder: LayerBuilder, name: str, x: Node, level_offset: int) -> Node:
    """Return `x` with the target level's channels, and downsampled if it is finer."""
    if level_offset == -2:
        return builder.apply_conv(apply_max_pool(x, 3, 2), f"{name}.1", 2)
    return x if level_offset == 0 else builder.apply_conv(x, name, 2 if level_offset < 0 else 1)


def _compute_softmax(logits: Node) -> list[Node]:
    """Return one node per channel. The softmax is written out, because CPU kernels are slow over an axis of three."""
    channels = [slice_channels(logits, index, index + 1) for index in range(get_channel_count(logits))]
    max_logit = functools.reduce(ops.maximum, channels)
    exponentials = [ops.exp(logit - max_logit) for logit in channels]
    normalizer = add_all(exponentials)
    return [exponential / normalizer for exponential in exponentials]


def _broadcast_row(row: Node, x: Node) -> Node:
    return reshape(row, *(1, -1, 1, 1)[: len(x.get_output_partial_shape(0))])


def fuse_levels(builder: LayerBuilder, name: str, levels: Sequence[Node], target: int, anchors: Anchors) -> Node:
    """Return the input of the module's output convolution at `anchors`, which are those of `levels[target]`."""
    maps = [_align_level(builder, f"{name}.align.{index}", x, index - target) for index, x in enumerate(levels)]
    factors = [get_side(levels[target]) // get_side(x) for x in maps]
    samples = [anchors.sample(x, factor) for x, factor in zip(maps, factors, strict=True)]
    weight_layers = [builder.load_layer(f"{name}.weight_convs.{index}") for index in range(3)]
    has_context = builder.has_module(f"{name}.context")
    if has_context:
        context = builder.load_layer(f"{name}.context")
        local_kernel, global_kernel = np.split(context.kernel, 2, 1)
        local = Layer(local_kernel, None, builder.calibration.ranges.get(name))
        means = [ops.reduce_mean(x, create_indices([2, 3])) for x in maps]
        offsets = [apply_linear(mean, Layer(global_kernel, context.bias)) for mean in means]

    weight_features = []
    for index, (layer, x, factor) in enumerate(zip(weight_layers, maps, factors, strict=True)):
        local_layer = replace(local, kernel=(layer.matrix @ local.matrix)[..., None, None]) if has_context else layer
        features = (
            builder.convolve(x, local_layer) if factor > 1 else anchors.apply_pointwise(samples[index], local_layer)
        )
        if has_context:
            features = features + _broadcast_row(apply_linear(offsets[index], layer), features)
        features = ops.swish(features)
        weight_features.append(anchors.sample(features, factor) if factor > 1 else features)
    logits = anchors.apply_pointwise(ops.concat(weight_features, 1), builder.load_layer(f"{name}.weight_logits"))
    weights = _compute_softmax(logits)

    fused = add_all(x * weight for x, weight in zip(samples, weights, strict=True))
    if not has_context:
        return fused
    offset = add_all(_broadcast_row(row, fused) * weight for row, weight in zip(offsets, weights, strict=True))
    return anchors.apply_pointwise(fused, local) + offset
