"""The box frame: a conformal CRS, rotated to the axes of the searched raster. Layers are compared in it."""

import numpy as np
import shapely
from pyproj import CRS

from semageo.analysis.detection_layer import DetectionLayer
from semageo.analysis.reprojection import can_transform
from semageo.errors import SemageoError
from semageo.geo.antimeridian import reproject
from semageo.types import Array, Geometries
from semageo.vector.columns import read_numbers
from semageo.vector.features import Features

MIN_ORIENTATION_AGREEMENT = 0.99
"""The mean resultant length of the edges' orientations above which they share one orientation."""


def select_conformal_crs(layer: DetectionLayer, labels: Features) -> CRS | None:
    """Return a CRS in which a square on the ground is square."""
    if (layer.crs is None) != (labels.crs is None):
        name = layer.name if layer.crs is None else labels.name
        raise SemageoError(f"{name} has no CRS, and the other layer has one; assign it one")
    if layer.crs != labels.crs and not can_transform(layer.crs, labels.crs):
        raise SemageoError(f"the CRS of {labels.name} cannot be converted to the detections'; save it in that CRS")
    if not (layer.crs and layer.crs.is_geographic):
        return layer.crs
    if labels.crs and labels.crs.is_projected:
        return labels.crs
    # A central meridian near the labels keeps boxes contiguous across the antimeridian.
    longitude = np.nanmax(shapely.bounds(labels.shapes)[:, 0])
    return CRS(proj="merc", lon_0=round(longitude), datum="WGS84")


def transform_if_needed(geometries: Geometries, source: CRS | None, target: CRS | None) -> Geometries:
    return reproject(geometries, source, target) if target and source != target else geometries


def estimate_box_rotation(geometries: Geometries) -> Array | None:
    """Return the `(2, 2)` matrix for which `xy @ rotation` makes the polygons' edges axis-aligned, if there is one.

    Upright boxes and footprints are rotated if their raster is, or after reprojection.
    """
    rings = shapely.get_exterior_ring(shapely.get_parts(geometries))
    points, ring_indices = shapely.get_coordinates(rings, return_index=True)
    edges = np.diff(points @ [1, 1j])[np.diff(ring_indices) == 0]
    edges = edges[np.isfinite(edges)]
    # A box's orientation has a period of 90 degrees, so the circular mean is taken of four times the angle.
    resultant = (np.abs(edges) * np.exp(4j * np.angle(edges))).sum()
    if abs(resultant) <= MIN_ORIENTATION_AGREEMENT * np.abs(edges).sum():
        return None
    angle = np.angle(resultant) / 4
    return np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])


def estimate_grid_rotation(layer: DetectionLayer, features: Features, geometries: Geometries, crs: CRS | None) -> Array:
    """Return the rotation of the searched rasters' pixel grid in `crs`, or the identity if the layer does not show it.

    `geometries` are the layer's, in `crs`. The grid shows in the upright boxes of `detect`, and in its footprints.
    """
    widths, lengths = (read_numbers(features, name)[layer.feature_indices] for name in ("width_m", "length_m"))
    footprints = np.array([view.footprint for view in layer.views if view.footprint is not None], object)
    for polygons in (
        geometries[~np.isnan(widths) & np.isnan(lengths)],
        transform_if_needed(footprints, layer.crs, crs),
    ):
        if (rotation := estimate_box_rotation(polygons)) is not None:
            return rotation
    return np.eye(2)


def rotate_geometries(geometries: Geometries, rotation: Array) -> Geometries:
    """Return `geometries` in the box frame."""
    if np.array_equal(rotation, np.eye(2)):
        return geometries
    return shapely.transform(geometries, lambda xy: xy @ rotation)
