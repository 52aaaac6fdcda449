"""The blocks of `semageo.network` as OpenVINO nodes, rearranged so that tensors stay in 8 bits between layers."""

from dataclasses import replace

import numpy as np

from semageo.backends.openvino.layers import LayerBuilder, add_bias, apply_activation
from semageo.backends.openvino.nodes import (
    Node,
    apply_average_pool,
    apply_kernel,
    apply_max_pool,
    convert_to_map,
    convert_to_rows,
    create_indices,
    get_channel_count,
    get_side,
    ops,
    reshape,
    upsample,
)
from semageo.backends.openvino.quantize import (
    MAX_WEIGHT_FOR_LARGE_INPUTS,
    quantize_kernel,
    round_to_bytes,
)
from semageo.backends.openvino.rfa import apply_rfa
from semageo.modelfile.architecture import KEY_CHANNELS, VALUE_CHANNELS


def _apply_split_conv(builder: LayerBuilder, name: str, x: Node, coarse: Node | None = None) -> list[Node]:
    """Return the two halves of a block's first layer. Two convolutions cost less than slicing the output of one.

    With `coarse`, the input is that map, upsampled, followed by `x`. Its part of the layer runs before the upsampling.
    """
    layer = builder.load_layer(f"{name}.split_conv")
    halves = [layer.select_outputs(indices) for indices in np.split(np.arange(len(layer.kernel)), 2)]
    if coarse is None:
        return [builder.apply_conv(x, half) for half in halves]
    outputs = []
    for half in halves:
        coarse_layer, fine_layer = half.split_inputs(get_channel_count(coarse))
        output = builder.convolve(x, fine_layer) + upsample(builder.convolve(coarse, coarse_layer), 2)
        outputs.append(apply_activation(output, half))
    return outputs


def apply_stem(builder: LayerBuilder, name: str, pixels: Node, pixel_divisor: float) -> Node:
    """Apply the first layer to float `pixels` from 0 to 255, which need no range to run in 8 bits."""
    layer = builder.load_layer(name)
    kernel = layer.kernel / pixel_divisor
    if not builder.calibration.ranges:
        return builder.apply_conv(pixels, replace(layer, kernel=kernel), 2)
    weights = quantize_kernel(kernel, MAX_WEIGHT_FOR_LARGE_INPUTS, preserve_sums=True)
    return apply_activation(add_bias(apply_kernel(round_to_bytes(pixels, None, 0), weights, 2), layer), layer)


def _apply_residual_branch(builder: LayerBuilder, name: str, x: Node) -> Node:
    """Apply a `Bottleneck` without adding its input."""
    x = builder.apply_conv(x, f"{name}.conv1")
    if builder.has_module(f"{name}.conv2.attention"):
        return apply_rfa(builder, f"{name}.conv2", x)
    return builder.apply_conv(x, f"{name}.conv2")


def _apply_c3k(builder: LayerBuilder, name: str, x: Node) -> Node:
    main = builder.apply_conv(x, f"{name}.main_branch.0")
    for index in (1, 2):
        main = main + _apply_residual_branch(builder, f"{name}.main_branch.{index}", main)
    shortcut = builder.apply_conv(x, f"{name}.shortcut_branch")
    return builder.apply_conv(ops.concat([main, shortcut], 1), f"{name}.merge_conv")


def apply_c3k2(builder: LayerBuilder, name: str, x: Node, coarse: Node | None = None) -> Node:
    shortcut, x = _apply_split_conv(builder, name, x, coarse)
    merge = builder.load_layer(f"{name}.merge_conv")
    if builder.has_module(f"{name}.block.main_branch"):
        output = _apply_c3k(builder, f"{name}.block", x)
    else:
        # The residual addition folds into the merge kernel, which has `x` among its inputs anyway.
        output = _apply_residual_branch(builder, f"{name}.block", x)
        shortcut_kernel, x_kernel, output_kernel = np.split(merge.kernel, 3, 1)
        merge = replace(merge, kernel=np.concatenate([shortcut_kernel, x_kernel + output_kernel, output_kernel], 1))
    return builder.apply_conv(ops.concat([shortcut, x, output], 1), merge)


def apply_sppf(builder: LayerBuilder, name: str, x: Node) -> Node:
    maps = [builder.apply_conv(x, f"{name}.reduce_conv", linear=True)]
    for _ in range(3):
        maps.append(apply_max_pool(maps[-1], 5))
    return builder.apply_conv(ops.concat(maps, 1), f"{name}.merge_conv")


def _apply_attention(builder: LayerBuilder, name: str, x: Node) -> Node:
    side, head_count = get_side(x), get_channel_count(x) // VALUE_CHANNELS
    qkv = builder.load_layer(f"{name}.qkv")
    channels = np.split(np.arange(len(qkv.kernel)).reshape(head_count, -1), [KEY_CHANNELS, 2 * KEY_CHANNELS], 1)
    maps = [builder.convolve(x, qkv.select_outputs(indices.ravel())) for indices in channels]
    position = builder.apply_conv(maps[2], f"{name}.position", linear=True)
    if builder.calibration.pools_attention:
        maps[1:] = [apply_average_pool(part, 2, 2) for part in maps[1:]]
    head_axis_order = create_indices([0, 2, 1, 3])
    query, key, value = (
        ops.transpose(reshape(convert_to_rows(part), 1, get_side(part) ** 2, head_count, -1), head_axis_order)
        for part in maps
    )
    attended = ops.transpose(ops.scaled_dot_product_attention(query, key, value), head_axis_order)
    return builder.apply_conv(convert_to_map(attended, side) + position, f"{name}.projection", linear=True)


def apply_c2psa(builder: LayerBuilder, name: str, x: Node) -> Node:
    shortcut, x = _apply_split_conv(builder, name, x)
    x = x + _apply_attention(builder, f"{name}.attention", x)
    hidden = builder.apply_conv(x, f"{name}.feed_forward.0")
    x = x + builder.apply_conv(hidden, f"{name}.feed_forward.1", linear=True)
    return builder.apply_conv(ops.concat([shortcut, x], 1), f"{name}.merge_conv")
