"""The anchors of one pyramid level at which a layer is computed: all of them, as a map, or a subset, as rows."""

from dataclasses import replace
from functools import cached_property
from typing import TypeAlias

import numpy as np

from semageo.backends.openvino.layers import Layer, LayerBuilder, apply_linear
from semageo.backends.openvino.nodes import (
    Node,
    apply_max_pool,
    convert_to_rows,
    create_indices,
    gather_rows,
    get_channel_count,
    ops,
    reshape,
    upsample,
)
from semageo.types import Array

NO_INDEX = 2**23
"""Past the end of any rows, so that `gather_rows` gives zeros, and exact in float32."""
BUCKET_SIZES = [8 * round(1.3**power) for power in range(42)]
"""The row counts that subsets are padded to, because the CPU plugin generates code for each distinct shape.

The smallest is not 0: the plugin skips a Gather from no rows, and leaves its output uninitialized.
"""


def _compute_mask(values: Node, min_value: Node) -> Node:
    return ops.convert(ops.greater_equal(reshape(values, -1), min_value), np.float32)


class AnchorGrid:
    """Every anchor of a level of `side` × `side`. Values are maps."""

    def __init__(self, builder: LayerBuilder, side: int) -> None:
        self._builder = builder
        self.side = side

    @cached_property
    def positions(self) -> Array:
        """The row and column of each anchor, `(side², 2)`."""
        return np.indices((self.side, self.side)).reshape(2, -1).T

    @cached_property
    def neighbor_table(self) -> Node:
        """The flat indices of each anchor's 3×3 neighborhood, `(side², 9)`, with `side²` beyond the border."""
        indices = np.pad(np.arange(self.side**2).reshape(self.side, -1), 1, constant_values=self.side**2)
        return create_indices(np.lib.stride_tricks.sliding_window_view(indices, (3, 3)).reshape(-1, 9))

    def dilate(self) -> "AnchorGrid":
        return self

    def sample(self, feature_map: Node, factor: int = 1) -> Node:
        """Return the values of a map that is `factor` times coarser."""
        return upsample(feature_map, factor)

    def apply_pointwise(self, x: Node, layer: Layer) -> Node:
        return self._builder.convolve(x, layer)

    def convolve(self, x: Node, source: "Anchors", layer: Layer) -> Node:
        return self._builder.convolve(x, layer)

    def find_rows(self, indices: Node) -> Node:
        """Return the rows of `to_rows` that hold the anchors with the flat `indices`."""
        return indices

    def to_rows(self, x: Node) -> Node:
        return convert_to_rows(x)

    def select(self, values: Node, min_value: Node) -> "AnchorSubset":
        """Return the anchors where `values`, of which there is one per row, reach `min_value`."""
        return AnchorSubset(self, _compute_mask(values, min_value))


class AnchorSubset:
    """The anchors of `grid` where `mask` `(side²,)` is 1. Values are rows, followed by arbitrary padding rows."""

    def __init__(self, grid: AnchorGrid, mask: Node) -> None:
        self.grid = grid
        self._mask = mask
        self._integer_mask = ops.convert(mask, np.int32)

    @cached_property
    def indices(self) -> Node:
        """The flat index of each row's anchor. Those of padding rows are at least `side²`."""
        anchor_count, axis = self.grid.side**2, create_indices(0)
        sizes = np.unique(np.minimum(BUCKET_SIZES, anchor_count))
        count = ops.reduce_sum(self._integer_mask, axis)
        paddings = create_indices(sizes) - count
        padding = ops.reduce_min(
            ops.select(ops.greater_equal(paddings, axis), paddings, create_indices(NO_INDEX)), axis
        )
        padding_mask = ops.convert(
            ops.less(create_indices(np.arange(np.diff(sizes, prepend=0).max())), padding), np.int32
        )
        return reshape(ops.non_zero(ops.concat([self._integer_mask, padding_mask], 0), "i32"), -1)

    @cached_property
    def _row_table(self) -> Node:
        """The row of each anchor, and of the index beyond the border: `(side² + 1,)`."""
        rows = ops.cum_sum(self._integer_mask, create_indices(0), exclusive=True)
        rows = ops.select(ops.greater(self._integer_mask, create_indices(0)), rows, create_indices(NO_INDEX))
        return ops.concat([rows, create_indices([NO_INDEX])], 0)

    def dilate(self) -> "AnchorSubset":
        """Return the anchors that a 3×3 convolution at these anchors reads."""
        mask = reshape(self._mask, 1, 1, self.grid.side, self.grid.side)
        return AnchorSubset(self.grid, reshape(apply_max_pool(mask, 3), -1))

    def sample(self, feature_map: Node, factor: int = 1) -> Node:
        indices = self.indices
        if factor > 1:
            coarse_indices = self.grid.positions // factor @ (self.grid.side // factor, 1)
            indices = gather_rows(create_indices(coarse_indices), indices)
        return gather_rows(convert_to_rows(feature_map), indices)

    def apply_pointwise(self, x: Node, layer: Layer) -> Node:
        return apply_linear(x, layer)

    def convolve(self, x: Node, source: "Anchors", layer: Layer) -> Node:
        """Apply a 3×3 layer to `x`, the values at `source`, which must include `dilate()`."""
        channel_count = get_channel_count(x)
        patches = gather_rows(source.to_rows(x), source.find_rows(gather_rows(self.grid.neighbor_table, self.indices)))
        if layer.kernel.shape[1] < channel_count:
            # A depthwise layer as a diagonal matrix is as fast as a product and a sum, and needs no second buffer.
            layer = replace(layer, kernel=layer.kernel * np.eye(channel_count)[..., None, None])
        return apply_linear(reshape(patches, -1, 9 * channel_count), layer)

    def find_rows(self, indices: Node) -> Node:
        return gather_rows(self._row_table, indices)

    def to_rows(self, x: Node) -> Node:
        return x

    def select(self, values: Node, min_value: Node) -> "AnchorSubset":
        rows = self.find_rows(create_indices(np.arange(self.grid.side**2)))
        return AnchorSubset(self.grid, gather_rows(_compute_mask(values, min_value), rows))


Anchors: TypeAlias = AnchorGrid | AnchorSubset
