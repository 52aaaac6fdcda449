"""Telling a vector layer's plain boxes from its rotated boxes and outlines, and reading its declared axes.

Angles are measured in a working space that is conformal, such as a scene's grid.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import shapely
from pyproj import CRS

from semageo.geo.crs import get_transformer
from semageo.geometry.boxes import compute_box_sizes
from semageo.types import Array, Geometries, Indices, Mask, Points
from semageo.vector.columns import read_flags, read_numbers
from semageo.vector.features import Features

MIN_QUADRILATERAL_RECTANGULARITY = 0.9
MIN_POLYGON_RECTANGULARITY = 0.995
"""The fraction of its bounding rectangle that a box fills, if it has four vertices and if it has more."""
PARALLEL_TOLERANCE_DEG = 1.5
MAX_CONVERGENCE_DEG = 8
"""Boxes drawn upright in a CRS other than the layer's share an angle, within this of the layer's axes."""
MIN_SHARED_ANGLE_FRACTION = 0.9
DERIVATIVE_STEP = 0.01
GEOMETRIES_PER_BATCH = 10_000


@dataclass(frozen=True)
class ShapeInfo:
    box_mask: Mask
    """Which features are plain boxes."""
    axes: Points
    """`(N, 2)`: the direction of each feature's `azimuth` in the working space; zero where it has none."""
    truncated_mask: Mask


def _compute_directions(
    points: Points, to_map: Callable[[Points], Points], map_crs: CRS | None, crs: CRS | None
) -> tuple[Array, Array]:
    """Return the directions of the x and y axes of `crs` at `points` of the working space, as unit complex numbers."""

    def transform_points(offset: tuple[float, float]) -> Array:
        x, y = to_map(points + offset).T
        return np.array(get_transformer(map_crs, crs).transform(x, y) if crs != map_crs else (x, y))

    origins = transform_points((0, 0))
    (a, c), (b, d) = transform_points((DERIVATIVE_STEP, 0)) - origins, transform_points((0, DERIVATIVE_STEP)) - origins
    # The columns of the inverse of the Jacobian [[a, b], [c, d]], up to a positive factor.
    x_axes, y_axes = np.exp(1j * np.angle(np.array([d - 1j * c, 1j * a - b]) * np.sign(a * d - b * c)))
    return x_axes, y_axes


def _compute_side_offsets(angles: Array, reference_angles: Array | float) -> Array:
    """Return the signed angles in degrees from `reference_angles` to the nearest side of rectangles at `angles`."""
    return (np.degrees(angles - reference_angles) + 45) % 90 - 45


def _is_parallel(angles: Array, reference_angles: Array | float) -> Mask:
    return np.abs(_compute_side_offsets(angles, reference_angles)) < PARALLEL_TOLERANCE_DEG


def _find_upright_rectangles(angles: Array, reference_angles: Array, is_candidate: Mask) -> Mask:
    """Mask the rectangles that are parallel to a row of `reference_angles`, or that share an angle near one."""
    is_upright: Mask = np.logical_or.reduce(_is_parallel(angles, reference_angles))
    if is_candidate.any():
        shared_angle = float(np.angle(np.exp(4j * angles[is_candidate]).sum()) / 4)
        is_shared = _is_parallel(angles, shared_angle)
        if is_shared[is_candidate].mean() >= MIN_SHARED_ANGLE_FRACTION:
            is_near = (np.abs(_compute_side_offsets(angles, reference_angles)) < MAX_CONVERGENCE_DEG).any(0)
            is_upright |= is_shared & is_near
    return is_upright


def _measure_rectangle_sides(geometries: Geometries) -> Array:
    """Return two adjacent sides of each minimum rotated rectangle, complex `(2, N)`. They are 0 if it has no area."""
    rectangles = shapely.oriented_envelope(geometries)
    is_polygon = shapely.get_num_coordinates(rectangles) == 5
    sides = np.zeros((2, len(geometries)), complex)
    corners = shapely.get_coordinates(rectangles[is_polygon]).reshape(-1, 5, 2)[:, :3] @ [1, 1j]
    sides[:, is_polygon] = np.nan_to_num(np.diff(corners).T)
    return sides


def classify_shapes(
    features: Features,
    indices: Indices,
    geometries: Geometries,
    class_ids: Indices,
    to_map: Callable[[Points], Points],
    map_crs: CRS | None,
) -> ShapeInfo:
    """Classify the features at `indices`, whose `geometries` are in a working space that `to_map` takes to `map_crs`.

    A rectangle is a plain box if it is upright in the working space, in the layer's CRS or towards true north, unless
    its fields are those of a rotated box or most rectangles of its class are rotated.
    """
    if not len(indices):
        return ShapeInfo(np.zeros(0, bool), np.zeros((0, 2)), np.zeros(0, bool))
    source_shapes = features.shapes[indices]
    batches = np.array_split(geometries, 1 + len(geometries) // GEOMETRIES_PER_BATCH)
    first_sides, second_sides = np.hstack(list(map(_measure_rectangle_sides, batches)))
    angles = np.angle(np.where(np.abs(first_sides) > np.abs(second_sides), first_sides, second_sides))
    is_quadrilateral = shapely.get_num_coordinates(source_shapes) == 5
    min_rectangularity = np.where(is_quadrilateral, MIN_QUADRILATERAL_RECTANGULARITY, MIN_POLYGON_RECTANGULARITY)
    envelope_areas = np.nan_to_num(compute_box_sizes(shapely.bounds(source_shapes)).prod(1))
    is_envelope = shapely.area(source_shapes) >= MIN_POLYGON_RECTANGULARITY * envelope_areas
    is_rectangle = is_envelope | (shapely.area(geometries) >= min_rectangularity * np.abs(first_sides * second_sides))

    centers = shapely.bounds(geometries).reshape(-1, 2, 2).mean(1)
    east, north = _compute_directions(centers, to_map, map_crs, (map_crs and map_crs.geodetic_crs) or map_crs)
    layer_axes, _ = _compute_directions(centers, to_map, map_crs, features.crs)
    azimuths = np.radians(read_numbers(features, "azimuth")[indices])
    has_azimuth = np.isfinite(azimuths)
    axes = np.nan_to_num(north * np.cos(azimuths) + east * np.sin(azimuths))

    # The rectangles of a layer of envelopes do not follow their azimuths.
    follows_azimuth = has_azimuth & _is_parallel(angles, np.angle(axes))
    is_declared = follows_azimuth | (~has_azimuth & np.isfinite(read_numbers(features, "length_m")[indices]))
    is_declared &= 2 * follows_azimuth.sum() >= has_azimuth.sum()
    is_undeclared = is_rectangle & ~is_declared
    reference_angles = np.angle([np.ones(len(indices)), north, layer_axes])
    is_upright = is_undeclared & (is_envelope | _find_upright_rectangles(angles, reference_angles, is_undeclared))
    is_box_class = 2 * np.bincount(class_ids, is_upright) >= np.bincount(class_ids, is_undeclared)
    return ShapeInfo(
        is_upright & is_box_class[class_ids],
        np.column_stack([axes.real, axes.imag]),
        read_flags(features, "truncated")[indices],
    )
