"""The upright and rotated boxes of a layer's features, in the box frame."""

from collections.abc import Sequence

import numpy as np
import shapely
from pyproj import CRS

from semageo.datasets.annotations import PolygonAnnotations
from semageo.datasets.layer_shapes import GEOMETRIES_PER_BATCH, ShapeInfo, classify_shapes
from semageo.datasets.orientation import OrientationTargets, fit_rotated_boxes, get_default_shape
from semageo.evaluation.box_frame import rotate_geometries
from semageo.geometry.boxes import compute_box_centers, compute_box_sizes, intersect_boxes
from semageo.geometry.detections import Detections
from semageo.types import Array, Boxes, Geometries, Indices, Mask, RotatedBoxes
from semageo.vector.columns import read_numbers
from semageo.vector.features import Features

FITTING_SIZE_PX = 200
"""Each polygon is scaled to this size for fitting, since map coordinates have any unit and exceed float32."""
MAX_ASPECT_MISMATCH = 0.05
"""A rectangle whose aspect ratio differs more from that of its size fields has been edited."""


def _fit_geometries(
    geometries: Geometries, class_ids: Indices, class_names: Sequence[str], info: ShapeInfo
) -> OrientationTargets:
    envelopes = shapely.bounds(geometries)
    origins = compute_box_centers(envelopes)
    scales = compute_box_sizes(envelopes).max(1, keepdims=True).clip(1e-9) / FITTING_SIZE_PX
    points, rows = shapely.get_coordinates(geometries, return_index=True)
    points = ((points - origins[rows]) / scales[rows] + FITTING_SIZE_PX).astype(np.float32)
    starts = np.searchsorted(rows, np.arange(len(geometries)))
    outlines = PolygonAnnotations(class_ids, points, starts, info.box_mask, info.axes)
    targets = fit_rotated_boxes(outlines, list(map(get_default_shape, class_names)), [2 * FITTING_SIZE_PX] * 2)
    centers, sizes, angles = np.split(targets.rotated_boxes, [2, 4], 1)
    rotated_boxes = np.hstack([(centers - FITTING_SIZE_PX) * scales + origins, sizes * scales, angles])
    rotated_boxes[info.box_mask] = np.nan
    return OrientationTargets(rotated_boxes, targets.weights * ~info.truncated_mask[:, None])


def _tighten_envelopes(envelopes: Boxes, rotated_boxes: RotatedBoxes, features: Features, indices: Indices) -> Boxes:
    """Reduce the envelopes of unedited rotated detections to their `width_m` and `height_m`.

    The envelope of a slanted rectangle has up to twice the area of the envelope of the object within it.
    """
    sizes_m, rotated_sizes_m = (
        np.column_stack([read_numbers(features, name)[indices] for name in names])
        for names in (("width_m", "height_m"), ("length_m", "breadth_m"))
    )
    scales = np.sort(rotated_boxes[:, 2:4]) / np.sort(rotated_sizes_m).clip(1e-9)
    sizes, envelope_sizes = sizes_m * scales[:, 1:], compute_box_sizes(envelopes)
    # The box frame gives the raster's axes only up to a quarter turn.
    is_swapped = np.diff(sizes) * np.diff(envelope_sizes) < 0
    sizes, centers = np.where(is_swapped, sizes[:, ::-1], sizes), compute_box_centers(envelopes)
    is_unedited = (np.abs(np.diff(scales)) < MAX_ASPECT_MISMATCH * scales[:, 1:]) & (sizes > 0).all(1, keepdims=True)
    boxes = intersect_boxes(envelopes, np.hstack([centers - sizes / 2, centers + sizes / 2]))
    return np.where(is_unedited, boxes, envelopes)


def fit_layer_boxes(
    features: Features,
    indices: Indices,
    geometries: Geometries,
    class_ids: Indices,
    class_names: Sequence[str],
    crs: CRS | None,
    rotation: Array,
) -> tuple[Detections, Array, Mask]:
    """Return the features at `indices` with a score of 1, their `OrientationTargets.weights`, and which are truncated.

    `geometries` are those features' in `crs`, and `rotation` takes them to the box frame.
    """
    geometries = rotate_geometries(geometries, rotation)
    info = classify_shapes(features, indices, geometries, class_ids, lambda points: points @ rotation.T, crs)
    parts = []
    for rows in np.array_split(np.arange(len(indices)), 1 + len(indices) // GEOMETRIES_PER_BATCH):
        batch_info = ShapeInfo(*(column[rows] for column in vars(info).values()))
        parts.append(_fit_geometries(geometries[rows], class_ids[rows], class_names, batch_info))
    rotated_boxes = np.vstack([part.rotated_boxes for part in parts])
    boxes = _tighten_envelopes(shapely.bounds(geometries), rotated_boxes, features, indices)
    detections = Detections(boxes, class_ids, np.ones(len(indices)), rotated_boxes=rotated_boxes)
    return detections, np.vstack([part.weights for part in parts]), info.truncated_mask
