"""Reading an AOI, and projecting it onto a scene's resampled grid."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import shapely
from pyproj import CRS

from semageo.aoi import AoiGeometry
from semageo.geo.crs import WGS84, parse_crs
from semageo.raster.georeference import Georeference
from semageo.raster.grid import ResampledGrid
from semageo.raster.vector_projection import project_nearby_polygons
from semageo.vector.features import Features
from semageo.vector.read import read_features
from semageo.vector.validation import check_coordinates

GEOMETRY_NAME = "the aoi argument"


@dataclass(frozen=True)
class UnreferencedAoi(Features):
    """Polygons that were given without a CRS.

    They are in the raster's CRS. If they miss the raster there and `fits_lon_lat`, they are in WGS 84.
    """

    @property
    def fits_lon_lat(self) -> bool:
        return bool((np.abs(shapely.total_bounds(self.shapes)) <= [180, 90, 180, 90]).all())


def read_aoi(aoi: str | Path | AoiGeometry) -> Features:
    if not isinstance(aoi, AoiGeometry):
        return read_features(aoi)
    shapes, crs = shapely.from_wkb(aoi.wkb), parse_crs(aoi.crs) if aoi.crs else None
    check_coordinates(GEOMETRY_NAME, shapes, crs)
    return (Features if crs else UnreferencedAoi)(GEOMETRY_NAME, "", shapes, {}, crs)


def project_aoi(aoi: Features, georeference: Georeference, grid: ResampledGrid) -> shapely.Geometry:
    """Return the part of `aoi` that lies on the raster, in grid pixels."""

    def project_from(crs: CRS | None) -> shapely.Geometry:
        polygons = project_nearby_polygons(aoi, crs, georeference, grid)
        area = shapely.union_all(polygons) if len(polygons) else shapely.Polygon()
        return area.intersection(shapely.box(0, 0, grid.width, grid.height))

    if not isinstance(aoi, UnreferencedAoi):
        return project_from(aoi.crs)
    area = project_from(georeference.crs)
    return project_from(WGS84) if not area.area and aoi.fits_lon_lat and georeference.has_geodetic_crs else area
