"""The `aoi` argument: a vector file, or polygons that are given in memory."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from semageo.arguments import check_path, is_finite_number, reject_argument

EXPECTED_AOI = "a path, a GeoDataFrame, a GeoSeries, polygons, or bounds (left, bottom, right, top)"


@dataclass(frozen=True)
class AoiGeometry:
    """Polygons in memory, in types that pickle and compare."""

    wkb: tuple[bytes, ...]
    crs: str | None
    """WKT. Without one, the coordinates are the raster's: see `semageo.raster.aoi`."""


def _list_geometries(aoi: Any) -> list[Any]:
    """Return the Shapely geometries of a geometry, a GeoJSON mapping, bounds, or an iterable of geometries."""
    import shapely.geometry

    if isinstance(aoi, shapely.Geometry):
        return [aoi]
    aoi = getattr(aoi, "__geo_interface__", aoi)
    if isinstance(aoi, Mapping):
        if "features" in aoi:
            return [shapely.geometry.shape(feature) for feature in aoi["features"] if feature["geometry"]]
        return [shapely.geometry.shape(aoi)]
    if isinstance(aoi, str | bytes | set) or not isinstance(aoi, Iterable):
        raise TypeError
    items = list(aoi)
    if len(items) == 4 and all(map(is_finite_number, items)):
        if items[0] >= items[2] or items[1] >= items[3]:
            reject_argument("aoi", "bounds (left, bottom, right, top) with left < right and bottom < top", aoi)
        return [shapely.box(*items)]
    return [item if isinstance(item, shapely.Geometry) else shapely.geometry.shape(item) for item in items]


def check_aoi(aoi: Any) -> str | AoiGeometry | None:
    if aoi is None or isinstance(aoi, AoiGeometry):
        return aoi
    if isinstance(aoi, str | os.PathLike):
        return check_path("--aoi", aoi)
    import shapely
    from shapely.errors import ShapelyError

    try:
        # This covers a GeoDataFrame, a GeoSeries, and one row of a GeoDataFrame.
        geometry = getattr(aoi, "geometry", aoi)
        crs = getattr(geometry, "crs", None)
        shapes = list(geometry.dropna()) if hasattr(geometry, "dropna") and crs else _list_geometries(geometry)
    except (AttributeError, LookupError, TypeError, ValueError, ShapelyError):
        reject_argument("aoi", EXPECTED_AOI, aoi)
    if shapely.is_empty(shapes).all() if shapes else True:
        reject_argument("aoi", "at least one polygon", aoi)
    return AoiGeometry(tuple(shapely.to_wkb(shapely.force_2d(shapes)).tolist()), crs and crs.to_wkt())
