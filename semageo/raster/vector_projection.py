"""Projecting vector geometries onto a scene's resampled grid."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import shapely
from pyproj import CRS
from pyproj.exceptions import ProjError

from semageo.errors import SemageoError
from semageo.geo.antimeridian import LONGITUDE_SHIFTS_DEG, wrap_longitudes
from semageo.geo.crs import get_transformer
from semageo.raster.georeference import Georeference
from semageo.raster.grid import ResampledGrid
from semageo.types import Geometries, GridPoints, MapPoints, Points
from semageo.vector.features import Features

MIN_POLAR_LONGITUDE_SPAN_DEG = 300
"""A raster whose outline spans more longitude than this contains a pole."""


def _compute_outline(grid: ResampledGrid) -> GridPoints:
    """Return points along the boundary of `grid`, buffered by 2% of its size."""
    margin = max(grid.width, grid.height) / 50
    ring = shapely.box(-margin, -margin, grid.width + margin, grid.height + margin).segmentize(2 * margin)
    return shapely.get_coordinates(ring)


def _wrap_points(points: MapPoints, longitude: float) -> MapPoints:
    return np.column_stack([wrap_longitudes(points[:, 0], longitude), points[:, 1]])


def project_onto_grid(
    geometries: Geometries, crs: CRS | None, georeference: Georeference, grid: ResampledGrid, name: str | Path
) -> Geometries:
    """Return `geometries` in grid pixels. Those far from the raster are empty, and large ones are clipped near it."""
    _, project_geometries = _plan_projection(crs, georeference, grid, name)
    return project_geometries(geometries)


def project_nearby_polygons(
    features: Features, crs: CRS | None, georeference: Georeference, grid: ResampledGrid
) -> Geometries:
    """Return the polygons of `features`, which are in `crs`, that lie near the raster, in grid pixels."""
    clip_area, project_geometries = _plan_projection(crs, georeference, grid, features.name)
    index = features.polygon_index
    candidates = index.geometries[np.unique(index.query(shapely.get_parts(clip_area))[1])]
    return project_geometries(candidates) if len(candidates) else candidates


def _plan_projection(
    crs: CRS | None, georeference: Georeference, grid: ResampledGrid, name: str | Path
) -> tuple[shapely.Geometry, Callable[[Geometries], Geometries]]:
    """Return the raster's buffered bounds in `crs`, and a function that clips geometries to them and projects them.

    Clipping comes first, since a country's far corners may lie outside the raster's projection.
    """
    if (crs is None) != (georeference.crs is None):
        subject, option = (name, "") if crs is None else ("the raster", " with --crs")
        raise SemageoError(f"{subject} has no CRS, so {name} cannot be placed on the raster; assign it one{option}")
    outline = georeference.to_map(grid.to_source(_compute_outline(grid)))
    try:
        transformer = get_transformer(crs, georeference.crs) if crs != georeference.crs else None
    except ProjError as error:
        raise SemageoError(f"the CRS of {name} cannot be converted to the raster's; save it in that CRS") from error

    def to_grid(points: Points) -> GridPoints:
        points = np.column_stack(transformer.transform(*points.T)) if transformer else points
        if georeference.crs and georeference.crs.is_geographic:
            points = _wrap_points(points, outline[0, 0])
        return grid.from_source(georeference.to_pixels(points))

    outline_in_crs = (
        np.column_stack(transformer.transform(outline[:, 0], outline[:, 1], direction="INVERSE"))
        if transformer
        else outline
    )
    outline_in_crs = outline_in_crs[np.isfinite(outline_in_crs).all(1)]
    if not len(outline_in_crs):
        return shapely.Polygon(), lambda geometries: np.full(len(geometries), shapely.Polygon())
    x_shifts = [0]
    if crs and crs.is_geographic:
        outline_in_crs, x_shifts = (
            _wrap_points(outline_in_crs, outline_in_crs[0, 0]),
            sorted([0, *LONGITUDE_SHIFTS_DEG]),
        )
        if np.ptp(outline_in_crs[:, 0]) > MIN_POLAR_LONGITUDE_SPAN_DEG:
            outline_in_crs = np.vstack(
                [
                    outline_in_crs,
                    [outline_in_crs[0, 0] - 180, 90 * np.sign(outline_in_crs[0, 1])],
                    [outline_in_crs[0, 0] + 180, outline_in_crs[0, 1]],
                ]
            )
    (x0, y0), (x1, y1) = outline_in_crs.min(0), outline_in_crs.max(0)
    clip_area = shapely.union_all([shapely.box(x0 + shift, y0, x1 + shift, y1) for shift in x_shifts])

    def project_geometries(geometries: Geometries) -> Geometries:
        clipped = shapely.segmentize(shapely.intersection(geometries, clip_area), max(x1 - x0, y1 - y0) / 100)
        return shapely.make_valid(shapely.transform(clipped, to_grid), method="structure", keep_collapsed=False)

    return clip_area, project_geometries
