"""The offset between the epochs at any location, interpolated from noisy samples that include outliers."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from semageo.types import Array, Indices, Mask, Points

NEIGHBOR_COUNT = 8
MAX_RESIDUAL_M = 1.5
"""A sample that differs by more from its neighbors is an outlier, such as a tall building or a cloud."""
CELL_SIZE_M = 25.0
"""The field is evaluated once per cell."""
SMOOTHING_M = 50.0
SLOPE_PENALTY_M2 = 20.0**2
"""Shrinks the local slope along a direction in which the samples have a variance below this."""
QUERY_CHUNK_SIZE = 512


@dataclass(frozen=True)
class OffsetSample:
    point: Array
    offset: Array
    """Meters to the east and north from the position in the earlier epoch to that in the later one."""
    view_ids: tuple[int, int]
    """The views of both epochs. Each pair of scenes has an offset of its own."""


def _iter_neighbors(queries: Points, points: Points) -> Iterator[tuple[slice, Indices]]:
    """Yield a slice of `queries`, and the indices `(query_count, neighbor_count)` of their nearest `points`."""
    count = min(NEIGHBOR_COUNT, len(points))
    for start in range(0, len(queries), QUERY_CHUNK_SIZE):
        rows = slice(start, start + QUERY_CHUNK_SIZE)
        distances = np.abs((queries[rows] @ [1, 1j])[:, None] - points @ [1, 1j])
        yield rows, np.argpartition(distances, count - 1, axis=1)[:, :count]


def _find_inliers(points: Points, offsets: Array) -> Mask:
    """Return the samples near the median of their neighbors, with a tolerance that grows with the local variation."""
    is_inlier = np.zeros(len(points), bool)
    for rows, neighbors in _iter_neighbors(points, points):
        medians = np.median(offsets[neighbors], axis=1)
        spreads = np.quantile(np.linalg.norm(offsets[neighbors] - medians[:, None], axis=2), 0.4, axis=1)
        is_inlier[rows] = np.linalg.norm(offsets[rows] - medians, axis=1) <= np.maximum(MAX_RESIDUAL_M, 3 * spreads)
    return is_inlier


def _interpolate_offsets(queries: Points, points: Points, offsets: Array) -> Array:
    """Fit a plane to the nearest samples of each query, weighted by inverse distance."""
    result = np.empty_like(queries)
    for rows, neighbors in _iter_neighbors(queries, points):
        deltas, values = points[neighbors] - queries[rows, None], offsets[neighbors]
        weights = 1 / ((deltas**2).sum(2, keepdims=True) + SMOOTHING_M**2)
        weights /= weights.sum(1, keepdims=True)
        mean_deltas, means = (weights * deltas).sum(1, keepdims=True), (weights * values).sum(1, keepdims=True)
        weighted_deltas = (weights * (deltas - mean_deltas)).transpose(0, 2, 1)
        covariances = weighted_deltas @ (deltas - mean_deltas) + SLOPE_PENALTY_M2 * np.eye(2)
        fitted = (means - mean_deltas @ np.linalg.solve(covariances, weighted_deltas @ (values - means)))[:, 0]
        # Extrapolation far from the samples would amplify their noise.
        ranges = np.ptp(values, axis=1) / 2
        result[rows] = fitted.clip(values.min(1) - ranges, values.max(1) + ranges)
    return result


class OffsetField:
    def __init__(self, samples: Sequence[OffsetSample]) -> None:
        points = np.reshape([sample.point for sample in samples], (-1, 2))
        offsets = np.reshape([sample.offset for sample in samples], (-1, 2))
        view_ids = np.reshape([sample.view_ids for sample in samples], (-1, 2))
        is_inlier = np.zeros(len(samples), bool)
        for pair in np.unique(view_ids, axis=0):
            is_member = (view_ids == pair).all(1)
            is_inlier[is_member] = _find_inliers(points[is_member], offsets[is_member])
        self._points, self._view_ids = points[is_inlier], view_ids[is_inlier]
        self.offsets = offsets[is_inlier]
        """`(sample_count, 2)`, without outliers."""

    def compute_offsets(self, points: Points, view_ids: Array) -> tuple[Array, Mask]:
        """Return the offset at each point, and whether it was measured; otherwise it is zero.

        `view_ids` is `(count, 2)`. A pair of views without samples uses those of the pairs that share a view with it.
        """
        offsets, is_measured = np.zeros((len(points), 2)), np.zeros(len(points), bool)
        for pair in np.unique(view_ids, axis=0):
            shared_view_counts = (self._view_ids == pair).sum(1)
            is_used = shared_view_counts == shared_view_counts.max(initial=1)
            if is_used.any():
                is_member = (view_ids == pair).all(1)
                cells, cell_indices = np.unique(np.floor(points[is_member] / CELL_SIZE_M), axis=0, return_inverse=True)
                values = _interpolate_offsets((cells + 0.5) * CELL_SIZE_M, self._points[is_used], self.offsets[is_used])
                offsets[is_member], is_measured[is_member] = values[cell_indices.ravel()], True
        return offsets, is_measured
