"""Shorthands for OpenVINO nodes. Channels are axis 1, both in maps `(1, C, H, W)` and in rows `(count, C)`."""

import functools
import operator
from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np

from semageo.backends.openvino.runtime import ov

ops = ov.opset13
Node: TypeAlias = Any
"""An OpenVINO node with one output."""


def create_constant(values: Any) -> Node:
    return ops.constant(np.ascontiguousarray(values, np.float32))


def create_indices(values: Any) -> Node:
    return ops.constant(np.array(values, np.int32))


def create_channel_constant(values: Any, x: Node) -> Node:
    """Return one value per channel, shaped to broadcast against `x`."""
    return create_constant(np.reshape(values, (1, -1, 1, 1)[: len(x.get_output_partial_shape(0))]))


def get_channel_count(x: Node) -> int:
    return x.get_output_partial_shape(0)[1].get_length()


def get_side(feature_map: Node) -> int:
    return feature_map.get_output_shape(0)[2]


def add_all(terms: Iterable[Node]) -> Node:
    return functools.reduce(operator.add, terms)


def reshape(x: Node, *shape: int) -> Node:
    return ops.reshape(x, create_indices(shape), special_zero=False)


def slice_channels(x: Node, start: int, stop: int) -> Node:
    return ops.slice(x, *(create_indices([value]) for value in (start, stop, 1, 1)))


def gather_rows(rows: Node, indices: Node) -> Node:
    """Return `rows[indices]`. As the Gather operation specifies, an index past the end gives zeros."""
    return ops.gather(rows, indices, create_indices(0))


def convert_to_rows(feature_map: Node) -> Node:
    """Return a row per position, in row-major order. This is free: the CPU plugin stores maps channels last."""
    return reshape(ops.transpose(feature_map, create_indices([0, 2, 3, 1])), -1, get_channel_count(feature_map))


def convert_to_map(rows: Node, side: int) -> Node:
    return ops.transpose(reshape(rows, 1, side, side, -1), create_indices([0, 3, 1, 2]))


def upsample(feature_map: Node, factor: int) -> Node:
    if factor == 1:
        return feature_map
    sizes, axes = create_indices([factor * get_side(feature_map)] * 2), create_indices([2, 3])
    return ops.interpolate(
        feature_map,
        sizes,
        "nearest",
        "sizes",
        coordinate_transformation_mode="asymmetric",
        nearest_mode="floor",
        axes=axes,
    )


def apply_kernel(feature_map: Node, kernel: Node, stride: int = 1) -> Node:
    """Convolve with zero padding. A kernel with one input channel is depthwise."""
    out_channels, in_channels, size, _ = kernel.get_output_shape(0)
    padding = [(size - 1) // 2] * 2
    geometry = [stride] * 2, padding, padding, [1, 1]
    if in_channels == 1:
        return ops.group_convolution(feature_map, reshape(kernel, out_channels, 1, 1, size, size), *geometry)
    return ops.convolution(feature_map, kernel, *geometry)


def apply_average_pool(feature_map: Node, kernel_size: int, stride: int = 1) -> Node:
    padding = [(kernel_size - 1) // 2] * 2
    return ops.avg_pool(feature_map, [stride] * 2, padding, padding, [kernel_size] * 2, exclude_pad=False)


def apply_max_pool(feature_map: Node, kernel_size: int, stride: int = 1) -> Node:
    padding = [kernel_size // 2] * 2
    return ov.opset1.max_pool(feature_map, [stride] * 2, padding, padding, [kernel_size] * 2)
