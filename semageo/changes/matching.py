"""Pairing the objects of two aligned epochs by their geometry."""

from dataclasses import dataclass

import numpy as np
import shapely

from semageo.changes.objects import Objects
from semageo.geometry.rotated_boxes import compute_rotated_areas, compute_rotated_intersections
from semageo.types import Array, Geometries, Indices, Mask, RotatedBoxes

POSITION_TOLERANCE_M = 0.5
"""Boxes are buffered by this distance, which covers the residual offset and the detector's jitter."""
MIN_IOU = 0.3
MIN_CONTAINMENT = 0.7
"""Boxes of one class are also paired if this fraction of the smaller lies in the larger, as a part of it does."""
CONFIDENT_PAIR_BONUS = 0.2
"""Added to the IoU of two confident boxes, so that a weak duplicate does not separate them."""

MIN_SWING_ANGLE_DEG = 15.0
MAX_SWING_DISTANCE = 2.0
"""The distance that a ship at anchor can move, in ship lengths."""
MAX_DRIFT_DISTANCE = 0.25
"""The same limit for a ship whose heading has not changed. The next berth is farther away."""
MAX_SHIP_LENGTH_RATIO = 1.25


@dataclass(frozen=True)
class Overlaps:
    """Pairs of objects that may be the same one, best first."""

    before_indices: Indices
    after_indices: Indices
    ious: Array


def _measure_buffered_polygons(first_polygons: Geometries, second_polygons: Geometries) -> Array:
    """Return the area of each buffered polygon of the pairs, and that of their intersection: `(3, pair_count)`."""
    first, second = shapely.buffer([first_polygons, second_polygons], POSITION_TOLERANCE_M, join_style="mitre")
    return shapely.area([first, second, shapely.intersection(first, second)])


def _measure_buffered_rectangles(first_boxes: RotatedBoxes, second_boxes: RotatedBoxes) -> Array:
    """Like `_measure_buffered_polygons`, but without a geometry per pair."""
    first, second = np.add([first_boxes, second_boxes], 2 * POSITION_TOLERANCE_M * np.array([0, 0, 1, 1, 0]))
    return np.array([*map(compute_rotated_areas, (first, second)), compute_rotated_intersections(first, second)])


def find_overlaps(before: Objects, after: Objects) -> Overlaps:
    """Return the pairs that share their position, and of which at least one is confident. Classes may differ."""
    i, j = shapely.STRtree(after.polygons).query(before.polygons, "dwithin", 2 * POSITION_TOLERANCE_M)
    has_confident = before.is_confident[i] | after.is_confident[j]
    i, j = i[has_confident], j[has_confident]
    areas = _measure_buffered_rectangles(before.rotated_boxes[i], after.rotated_boxes[j])
    rows = np.flatnonzero(~(before.is_rectangle[i] & after.is_rectangle[j]))
    areas[:, rows] = _measure_buffered_polygons(before.polygons[i[rows]], after.polygons[j[rows]])
    first_areas, second_areas, shared_areas = areas
    ious = shared_areas / (first_areas + second_areas - shared_areas)
    is_part = shared_areas > MIN_CONTAINMENT * np.minimum(first_areas, second_areas)
    is_candidate = (ious >= MIN_IOU) | (is_part & (before.class_ids[i] == after.class_ids[j]))
    priorities = ious + CONFIDENT_PAIR_BONUS * (before.is_confident[i] & after.is_confident[j])
    order = np.lexsort((j, i, -priorities))
    order = order[is_candidate[order]]
    return Overlaps(i[order], j[order], ious[order])


def select_disjoint_pairs(before_indices: Indices, after_indices: Indices) -> Mask:
    """Select pairs greedily in the order given, so that each object is in at most one."""
    is_selected = np.zeros(len(before_indices), bool)
    used_before, used_after = set[int](), set[int]()
    for index, (i, j) in enumerate(zip(before_indices.tolist(), after_indices.tolist(), strict=True)):
        if i not in used_before and j not in used_after:
            used_before.add(i)
            used_after.add(j)
            is_selected[index] = True
    return is_selected


def match_anchored_ships(
    before: Objects, after: Objects, before_ships: Indices, after_ships: Indices, offset_errors_m: Array
) -> tuple[Indices, Indices]:
    """Pair the ships that have swung or drifted: of one length, and with no other of that length in range.

    `offset_errors_m` is the uncertainty of the position of each object of `before`.
    """
    lengths_m, errors_m = np.abs(before.axes[before_ships]), offset_errors_m[before_ships]
    i, j = shapely.STRtree(shapely.points(after.centers[after_ships])).query(
        shapely.points(before.centers[before_ships]), "dwithin", MAX_SWING_DISTANCE * lengths_m + errors_m
    )
    rotations = after.axes[after_ships[j]] / before.axes[before_ships[i]]
    has_same_length = np.abs(np.log(np.abs(rotations))) <= np.log(MAX_SHIP_LENGTH_RATIO)
    i, j, rotations = i[has_same_length], j[has_same_length], rotations[has_same_length]
    is_isolated = (np.bincount(i)[i] == 1) & (np.bincount(j)[j] == 1)
    has_turned = np.abs(np.sin(np.angle(rotations))) >= np.sin(np.radians(MIN_SWING_ANGLE_DEG))
    distances_m = np.hypot(*(after.centers[after_ships[j]] - before.centers[before_ships[i]]).T)
    is_same_ship = is_isolated & (has_turned | (distances_m <= MAX_DRIFT_DISTANCE * lengths_m[i] + errors_m[i]))
    return before_ships[i[is_same_ship]], after_ships[j[is_same_ship]]
