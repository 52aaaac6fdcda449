"""The rotated box of each labelled outline, for training and for evaluation.

A rotated box is a row of center x, center y, length, breadth and angle. The length lies along the object's axis, and
the angle of that axis runs from x towards y, in radians.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np

from semageo.datasets.annotations import PolygonAnnotations
from semageo.datasets.chips import Chip
from semageo.geometry.rotated_boxes import compute_axis_differences
from semageo.modelfile.class_names import normalize_class_name
from semageo.modelfile.metadata import Shape
from semageo.types import (
    Array,
    Boxes,
    Mask,
    Points,
)

SHAPES_BY_NAME: dict[str, Shape] = {
    **dict.fromkeys(("airplane", "aeroplane", "aircraft", "plane", "jet", "glider"), "winged"),
    **dict.fromkeys(("storage-tank", "oil-tank", "silo"), "round"),
}
SYMMETRY_DIRECTION_COUNT = 180
MIN_AXIS_SEPARATION_DEGREES = 18
MIN_ASPECT_RATIO = 1.1
"""The axis of an outline that is less elongated than this is noise."""
MIN_CLEAR_ANISOTROPY = 0.38
"""The difference of the principal moments over their sum, for an aspect ratio of 1.5. No near-square reaches it."""
MIN_RECTANGULARITY = 0.9
"""An outline whose hull fills this fraction of its minimum rotated rectangle is a rotated box."""
MAX_DECLARED_AXIS_ERROR_DEGREES = 20
"""A declared axis that is farther than this from both sides of its rectangle predates an edit of the rectangle."""
BORDER_PX = 1.0
MIN_LONG_PART_PX = 64
MIN_LONG_PART_ASPECT_RATIO = 1.5
MIN_OUTLINED_FRACTION = 0.2
SUFFICIENT_OUTLINE_COUNT = 30
"""A class is outlined if `MIN_OUTLINED_FRACTION` of its labels, or this many, are not plain boxes."""


@dataclass(frozen=True)
class OrientationTargets:
    rotated_boxes: Array
    """Shaped (objects, 5)."""
    weights: Array
    """Shaped (objects, 3): the loss weights of the angle, and of the size and center, with 0 where they are unknown.

    The third column is 1 where either side of the box may be the object's axis.
    """

    def transform(self, matrix: Array) -> "OrientationTargets":
        """Return the targets after a 2×3 similarity transform."""
        centers, sizes, angles = np.split(self.rotated_boxes, [2, 4], 1)
        directions = np.hstack([np.cos(angles), np.sin(angles)]) @ matrix[:, :2].T
        columns = [
            centers @ matrix[:, :2].T + matrix[:, 2],
            sizes * np.hypot(*matrix[:, 0]),
            np.arctan2(directions[:, 1], directions[:, 0]),
        ]
        return OrientationTargets(np.column_stack(columns), self.weights)


def get_default_shape(class_name: str) -> Shape:
    return SHAPES_BY_NAME.get(normalize_class_name(class_name), "elongated")


def _find_mirror_axis(hull: Points, centroid: Array) -> tuple[float, float]:
    """Return the angle about which a convex polygon is most symmetric, and a confidence from 0 to 1."""
    indices = np.arange(SYMMETRY_DIRECTION_COUNT)
    angles = indices * 2 * np.pi / SYMMETRY_DIRECTION_COUNT
    support = ((hull - centroid) @ np.array([np.cos(angles), np.sin(angles)])).max(0)
    # Mirroring about the angle a / 2 takes the direction b to a - b.
    asymmetries = np.abs(support[indices[:, None] - indices] - support).mean(1)
    best = asymmetries.argmin()
    is_distinct_axis = np.cos(angles - angles[best]) < np.cos(np.radians(2 * MIN_AXIS_SEPARATION_DEGREES))
    margin = asymmetries[is_distinct_axis].min() / (asymmetries[best] + 1e-3 * support.mean())
    return angles[best] / 2, float(np.clip(margin - 1.2, 0, 1))


def _find_rectangle_axis(angle: float, declared_axis: Array) -> tuple[float, bool]:
    """Return the angle of the side nearest to `declared_axis` and False, or else `angle` and True for ambiguous."""
    sides = angle + np.array([0, np.pi / 2])
    errors = np.abs(compute_axis_differences(sides, np.arctan2(declared_axis[1], declared_axis[0])))
    if declared_axis.any() and errors.min() < np.radians(MAX_DECLARED_AXIS_ERROR_DEGREES):
        return sides[errors.argmin()], False
    return angle, True


def _find_axis(points: Points, shape: Shape | None, declared_axis: Array) -> tuple[float, float, bool]:
    """Return the angle of an outline's axis, a confidence from 0 to 1, and whether it is known only modulo 90°."""
    hull = cv2.convexHull(points)[:, 0]
    moments = cv2.moments(hull)
    if moments["m00"] < 1:
        return 0.0, 0.0, False
    _, (width, height), degrees = cv2.minAreaRect(hull)
    is_square = max(width, height) < MIN_ASPECT_RATIO * min(width, height)
    if moments["m00"] > MIN_RECTANGULARITY * width * height and (shape != "elongated" or is_square):
        angle, is_ambiguous = _find_rectangle_axis(np.radians(degrees + 90 * (height > width)), declared_axis)
        return angle, 1.0, is_ambiguous
    if shape == "round":
        return 0.0, 1.0, False
    if shape == "winged":
        return *_find_mirror_axis(hull, np.array([moments["m10"], moments["m01"]]) / moments["m00"]), False
    return np.arctan2(2 * moments["mu11"], moments["mu20"] - moments["mu02"]) / 2, 1.0, False


def _find_quadrilateral_axes(corners: Array) -> Array:
    """Return the angle of `_find_axis` for the convex, clearly elongated of `corners` `(N, 4, 2)`, and else NaN."""
    points = corners.astype(float) @ [1, 1j]
    points -= points.mean(1, keepdims=True)
    next_points = np.roll(points, -1, 1)
    edges = next_points - points
    is_convex = np.abs(np.sign((edges.conj() * np.roll(edges, -1, 1)).imag).sum(1)) == 4
    # The moments are sums over the triangles from the origin to each edge. That of z² has twice the axis's angle.
    areas = np.abs((points.conj() * next_points).imag) / 2
    weights = areas / areas.sum(1, keepdims=True).clip(1)
    centroids = (weights * (points + next_points)).sum(1) / 3
    moments = (weights * (points**2 + points * next_points + next_points**2)).sum(1) / 6 - centroids**2
    squared_norms = np.abs(points) ** 2 + (points.conj() * next_points).real + np.abs(next_points) ** 2
    polar_moments = (weights * squared_norms).sum(1) / 6 - np.abs(centroids) ** 2
    is_elongated = np.abs(moments) > MIN_CLEAR_ANISOTROPY * polar_moments
    return np.where(is_convex & is_elongated & (areas.sum(1) > 1), np.angle(moments) / 2, np.nan)


def compute_interior_mask(boxes: Boxes, size: Sequence[int]) -> Mask:
    """Return which boxes do not touch the border of an image of `size`."""
    return np.all((boxes[:, :2] > BORDER_PX) & (boxes[:, 2:] < np.subtract(size, BORDER_PX)), axis=1)


def is_long_part(sizes: Array) -> Mask:
    """Return which visible parts of cut objects, by length and breadth `(..., 2)`, have a rotated box of their own.

    Detection stitches a ship from the boxes of such parts, so they are training targets.
    """
    return sizes[..., 0] >= np.maximum(MIN_LONG_PART_PX, MIN_LONG_PART_ASPECT_RATIO * sizes[..., 1])


def fit_rotated_boxes(
    outlines: PolygonAnnotations, shapes: Sequence[Shape | None], size: Sequence[int], *, long_parts: bool = False
) -> OrientationTargets:
    """Fit outlines given in pixels of an image of `size`. Plain boxes and objects on the border get no weight.

    `shapes` has one entry per class. A round object's box is an upright square with its diameter.
    With `long_parts`, elongated objects on the border keep their weights if they pass `is_long_part`.
    """
    if not len(outlines):
        return OrientationTargets(np.empty((0, 5)), np.empty((0, 3)))
    extents, object_shapes = outlines.compute_boxes(), np.array(shapes, object)[outlines.class_ids]
    is_round, is_winged = object_shapes == "round", object_shapes == "winged"
    is_inside = compute_interior_mask(extents, size)
    declared_axes = np.zeros((len(outlines), 2)) if outlines.axes is None else outlines.axes

    angles, confidences, ambiguities = fits = np.zeros((3, len(outlines)))
    is_pending = ~outlines.compute_box_mask() & object_shapes.astype(bool)
    # Most features of a large layer are closed rings of four corners, which are fitted together.
    rows = np.flatnonzero(is_pending & (object_shapes == "elongated") & (outlines.point_counts == 5))
    rings = outlines.points[outlines.starts[rows, None] + np.arange(5)]
    ring_angles = _find_quadrilateral_axes(rings[:, :4])
    is_fitted = ~np.isnan(ring_angles) & (rings[:, 0] == rings[:, 4]).all(1)
    rows = rows[is_fitted]
    angles[rows], confidences[rows], is_pending[rows] = ring_angles[is_fitted], 1, False
    for index in np.flatnonzero(is_pending):
        fits[:, index] = _find_axis(outlines.get_polygon(int(index)), object_shapes[index], declared_axes[index])
    axes = np.stack([np.cos(angles), np.sin(angles), -np.sin(angles), np.cos(angles)], 1).reshape(-1, 2, 2)
    aligned_points = np.einsum("nij,nj->ni", np.repeat(axes, outlines.point_counts, 0), outlines.points)
    low, high = np.split(replace(outlines, points=aligned_points).compute_boxes(), 2, 1)
    centers, sizes = np.einsum("ni,nij->nj", (low + high) / 2, axes), (high - low).clip(1)
    sizes[is_round], angles[is_round] = sizes[is_round].mean(1, keepdims=True), 0

    elongations = (2 * (sizes[:, 0] / sizes[:, 1] - MIN_ASPECT_RATIO)).clip(0, 1)
    angle_weights = ~is_round * confidences * np.where(is_winged | (ambiguities > 0), 1, elongations)
    has_weight = is_inside | (long_parts & (object_shapes == "elongated") & is_long_part(sizes))
    weights = np.column_stack([angle_weights, confidences > 0, ambiguities * ~is_round]) * has_weight[:, None]
    return OrientationTargets(np.column_stack([centers, sizes, angles]), weights)


def find_outlined_classes(chips: Sequence[Chip]) -> set[int]:
    """Return the classes that have enough labels other than plain boxes."""
    counts = Counter(class_id for chip in chips for class_id in chip.outlines.class_ids.tolist())
    outline_counts = Counter(
        class_id for chip in chips for class_id in chip.outlines.class_ids[~chip.box_mask].tolist()
    )
    return {
        class_id
        for class_id, outline_count in outline_counts.items()
        if outline_count >= min(MIN_OUTLINED_FRACTION * counts[class_id], SUFFICIENT_OUTLINE_COUNT)
    }
