"""Choosing the windows of a map that are shown enlarged."""

from collections import Counter
from collections.abc import Iterable
from itertools import product

import numpy as np

from semageo.geometry.boxes import compute_box_centers, compute_box_sizes
from semageo.types import Array, Boxes, Indices

MAX_CLOSE_UPS = 3
MAX_CELLS_PER_CATEGORY = 50
WINDOW_SIZE_IN_OBJECTS = 2.5
MIN_WINDOW_DISTANCE = 0.8
"""Between two windows, as a fraction of the side of the larger one."""
PREFERRED_WINDOW_DISTANCE = 0.1
"""As a fraction of the side of the map."""


def select_close_up_windows(batches: Iterable[tuple[Boxes, Indices]], extent: Array, min_side: float) -> list[Array]:
    """Return distinct square windows within `extent`: the densest of each category, then the second densest, and so on.

    `batches` hold the bounds and the category of each object. Everything is in frame coordinates.
    """
    cells: dict[int, Counter[tuple[int, ...]]] = {}
    for boxes, category_ids in batches:
        sizes = (WINDOW_SIZE_IN_OBJECTS * compute_box_sizes(boxes).max(1) / min_side).clip(1)
        factors = 2 ** np.ceil(np.log2(sizes))[:, None]
        keys = np.hstack([(compute_box_centers(boxes) - extent[:2]) // (factors * min_side / 2), factors]).astype(int)
        for category_id in np.unique(category_ids).tolist():
            counts = cells.get(category_id, Counter()) + Counter(map(tuple, keys[category_ids == category_id].tolist()))
            cells[category_id] = Counter(dict(counts.most_common(MAX_CELLS_PER_CATEGORY)))
    ranked = sorted(
        (rank, -count, cell) for counter in cells.values() for rank, (cell, count) in enumerate(counter.most_common())
    )
    size = extent[2:] - extent[:2]
    windows: list[Array] = []
    # Windows that are far apart come first, so that each site of a wide map gets one.
    for min_distance, (_, _, (column, row, factor)) in product((PREFERRED_WINDOW_DISTANCE * size.max(), 0), ranked):
        side = min(factor * min_side, size.min())
        center = extent[:2] + ((np.array([column, row]) + 0.5) * factor * min_side / 2).clip(side / 2, size - side / 2)
        is_distinct = all(
            np.abs(center - (other[:2] + other[2:]) / 2).max()
            >= max(min_distance, MIN_WINDOW_DISTANCE * max(side, other[2] - other[0]))
            for other in windows
        )
        if is_distinct and len(windows) < MAX_CLOSE_UPS:
            windows.append(np.r_[center - side / 2, center + side / 2])
    return windows
