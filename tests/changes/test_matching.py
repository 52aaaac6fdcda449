"""Pairing objects by their geometry."""

import numpy as np
import pyarrow as pa
import shapely

from semageo.changes.matching import POSITION_TOLERANCE_M, find_overlaps
from semageo.changes.objects import Objects
from semageo.geometry.rotated_boxes import compute_corners

OBJECT_COUNT = 100


def create_objects(rng):
    """Return a row of rotated rectangles, of which every third is cut to a triangle."""
    boxes = rng.uniform([0, 0, 4, 2, 0], [1, 1, 8, 3, 1], (OBJECT_COUNT, 5))
    boxes[:, 0] += 20 * np.arange(OBJECT_COUNT)
    corners = compute_corners(boxes)
    polygons = shapely.polygons(corners)
    polygons[::3] = shapely.polygons(corners[::3, :3])
    return Objects(
        pa.table({"confident": [True] * OBJECT_COUNT, "class_id": [0] * OBJECT_COUNT}), polygons, boxes[:, :2]
    )


def test_ious_are_those_of_the_buffered_polygons():
    rng = np.random.default_rng(0)
    before, after = create_objects(rng).shift(rng.normal(0, 0.3, (OBJECT_COUNT, 2))), create_objects(rng)
    overlaps = find_overlaps(before, after)
    pairs = [before.polygons[overlaps.before_indices], after.polygons[overlaps.after_indices]]
    first, second = shapely.buffer(pairs, POSITION_TOLERANCE_M, join_style="mitre")
    expected = shapely.area(shapely.intersection(first, second)) / shapely.area(shapely.union(first, second))
    assert len(expected) > OBJECT_COUNT / 2
    np.testing.assert_allclose(overlaps.ious, expected, atol=1e-9)
