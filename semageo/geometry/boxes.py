"""Geometry of axis-aligned boxes. Functions of two box arrays work row by row."""

import numpy as np

from semageo.types import Array, Boxes, Indices, Mask, Points


def compute_box_sizes(boxes: Boxes) -> Array:
    """Return widths and heights, `(N, 2)`."""
    return boxes[:, 2:] - boxes[:, :2]


def compute_box_centers(boxes: Boxes) -> Points:
    return (boxes[:, :2] + boxes[:, 2:]) / 2


def compute_box_areas(boxes: Boxes) -> Array:
    """Return areas `(N,)`; 0 for a box with a negative side."""
    return np.maximum(boxes[:, 2] - boxes[:, 0], 0) * np.maximum(boxes[:, 3] - boxes[:, 1], 0)


def intersects_bounds(boxes: Boxes, start: Array, end: Array) -> Mask:
    """Return which boxes overlap the rectangle with the x, y corners `start` and `end`."""
    return np.all((boxes[:, 2:] > start) & (boxes[:, :2] < end), axis=1)


def intersect_boxes(first: Boxes, second: Boxes) -> Boxes:
    """Return the intersections. That of disjoint boxes has a negative side."""
    return np.hstack([np.maximum(first[:, :2], second[:, :2]), np.minimum(first[:, 2:], second[:, 2:])])


def compute_intersection_areas(first: Boxes, second: Boxes) -> Array:
    widths = np.minimum(first[:, 2], second[:, 2]) - np.maximum(first[:, 0], second[:, 0])
    heights = np.minimum(first[:, 3], second[:, 3]) - np.maximum(first[:, 1], second[:, 1])
    return np.maximum(widths, 0) * np.maximum(heights, 0)


def compute_iou(first: Boxes, second: Boxes) -> Array:
    """Return intersection over union, `(N,)`."""
    intersection = compute_intersection_areas(first, second)
    union = compute_box_areas(first) + compute_box_areas(second) - intersection
    return intersection / np.maximum(union, np.finfo(float).tiny)


def _expand_ranges(starts: Indices, lengths: Indices) -> Indices:
    """Concatenate the ranges of `lengths` consecutive integers from `starts`."""
    return np.repeat(starts - (np.cumsum(lengths) - lengths), lengths) + np.arange(lengths.sum())


def find_overlapping_pairs(boxes: Boxes, group_ids: Indices | None = None) -> tuple[Indices, Indices]:
    """Return the indices i < j of all overlapping boxes, or of those with equal `group_ids`, which count from 0.

    The pairs are in no particular order. The plane is split into horizontal bands of twice the mean box height,
    and each band is swept along x.
    """
    if len(boxes) < 2:
        return np.empty(0, np.int64), np.empty(0, np.int64)
    x0, y0, x1, y1 = np.ascontiguousarray(boxes.T)
    band_height = 2 * float(np.mean(y1 - y0)) or 1.0
    first_bands, last_bands = (y0 // band_height).astype(np.int64), (y1 // band_height).astype(np.int64)
    if group_ids is not None:
        group_offsets = group_ids * (last_bands.max() - first_bands.min() + 1)
        first_bands, last_bands = first_bands + group_offsets, last_bands + group_offsets

    # A box has one entry in each band that it crosses.
    band_counts = last_bands - first_bands + 1
    box_indices, bands = np.repeat(np.arange(len(boxes)), band_counts), _expand_ranges(first_bands, band_counts)

    # With the bands laid end to end along x, one key orders the entries by band, then by x.
    band_offsets = (bands - bands.min()) * 2.0 * (x1.max() - x0.min() + 1)
    start_keys, end_keys = band_offsets + x0[box_indices], band_offsets + x1[box_indices]
    order = np.argsort(start_keys)
    box_indices, bands = box_indices[order], bands[order]

    # Pair each entry with the following entries that do not start after it ends.
    next_entries = np.arange(1, len(order) + 1)
    pair_counts = np.maximum(np.searchsorted(start_keys[order], end_keys[order], "right") - next_entries, 0)
    second_entries = _expand_ranges(next_entries, pair_counts)
    # A pair is reported in the first band of either box, which is the first that they share.
    is_first_band = first_bands[box_indices] == bands
    is_first_shared_band = is_first_band.repeat(pair_counts) | is_first_band[second_entries]
    pairs = np.flatnonzero(is_first_shared_band)
    i, j = box_indices.repeat(pair_counts)[pairs], box_indices[second_entries[pairs]]

    for starts, ends in ((y0, y1), (x0, x1)):
        pairs = np.flatnonzero(np.minimum(ends[i], ends[j]) > np.maximum(starts[i], starts[j]))
        i, j = i[pairs], j[pairs]
    return np.minimum(i, j), np.maximum(i, j)
