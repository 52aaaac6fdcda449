"""Checks for geometries that GDAL reads wrongly, or drops without an error."""

import json
import mmap
import re
from contextlib import suppress
from pathlib import Path

import numpy as np
import shapely
from pyproj import CRS

from semageo.errors import SemageoError
from semageo.types import Array, Geometries

MAX_LATITUDE = 100
"""The pole in grads, the smallest angular unit of a geographic CRS in common use."""


def _create_geometry_error(path: Path | str, index: int) -> SemageoError:
    return SemageoError(f"feature {index + 1} of {path} has a malformed geometry or type; correct or delete it")


def check_coordinates(path: Path | str, geometries: Geometries, crs: CRS | None) -> None:
    """Reject coordinates that are not finite, and projected coordinates in a layer whose CRS is geographic."""
    coordinates, geometry_indices = shapely.get_coordinates(geometries, return_index=True)
    is_finite = np.isfinite(coordinates).all(1)
    if not is_finite.all():
        raise _create_geometry_error(path, geometry_indices[is_finite.argmin()])
    is_out_of_range = np.abs(coordinates[:, 1]) > MAX_LATITUDE
    if crs and crs.is_geographic and is_out_of_range.any():
        index = is_out_of_range.argmax()
        raise SemageoError(
            f"feature {geometry_indices[index] + 1} of {path} has the latitude {coordinates[index, 1]:.10g}; "
            f"its coordinates are not in {crs.name}, so assign the layer its true CRS"
        )


def check_wkt_column(path: Path, geometries: Geometries, wkt: Array) -> None:
    """Reject a CSV row whose text in the column `wkt` did not parse."""
    for index in np.flatnonzero(shapely.is_missing(geometries)).tolist():
        if str(wkt[index] or "").strip():
            raise _create_geometry_error(path, index)


def check_geojson_features(path: Path, geometries: Geometries) -> None:
    """Reject a GeoJSON feature that has coordinates, but that GDAL skipped or read without a geometry."""
    has_geometry = ~shapely.is_missing(geometries) & ~shapely.is_empty(geometries)
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        if sum(1 for _ in re.finditer(b'"coordinates"', content)) == has_geometry.sum():
            return
    features = []
    # GDAL also reads JSON that Python does not, and documents other than a FeatureCollection.
    with suppress(ValueError, KeyError, TypeError):
        features = [dict(feature) for feature in json.loads(path.read_bytes())["features"]]
    for index, feature in enumerate(features):
        geometry = feature.get("geometry")
        if isinstance(geometry, dict) and geometry.get("coordinates"):
            is_skipped = len(features) > len(geometries) and feature.get("type") != "Feature"
            if is_skipped or (index < len(geometries) and not has_geometry[index]):
                raise _create_geometry_error(path, index)
