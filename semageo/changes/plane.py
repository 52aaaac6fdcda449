"""The coordinate space in which two epochs are compared: a conformal plane in meters, with y to the north."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import shapely
from pyproj import CRS

from semageo.geo.antimeridian import reproject, wrap_longitudes
from semageo.geo.crs import WGS84, get_transformer
from semageo.types import Geometries, MapPoints, Points


@dataclass(frozen=True)
class Plane:
    crs: CRS | None
    """A local stereographic projection. None if the epochs have no geodetic CRS, and share their map coordinates."""
    meters_per_unit: float = 1.0
    """The scale of the map coordinates if `crs` is None."""
    longitude: float = 0.0

    @classmethod
    def create_around(cls, area: shapely.Geometry, crs: CRS) -> Self:
        """Return a plane whose origin is in `area`, which is in the geodetic `crs`."""
        (point,) = reproject(np.array([area.representative_point()]), crs, WGS84)
        projection = CRS(f"+proj=stere +lat_0={point.y:.4f} +lon_0={point.x:.4f} +datum=WGS84")
        return cls(projection, longitude=point.x)

    def project_points(self, points: MapPoints, crs: CRS | None) -> Points:
        if self.crs is None:
            return points * self.meters_per_unit
        return np.column_stack(get_transformer(crs, self.crs).transform(*points.T))

    def unproject_points(self, points: Points, crs: CRS | None, center_longitude: float | None = None) -> MapPoints:
        """Invert `project_points`. Longitudes are continuous around `center_longitude`, or else around the origin."""
        if self.crs is None or crs is None:
            return points / self.meters_per_unit
        x, y = get_transformer(crs, self.crs).transform(points[:, 0], points[:, 1], direction="INVERSE")
        if crs.is_geographic:
            x = wrap_longitudes(x, self.longitude if center_longitude is None else center_longitude)
        return np.column_stack([x, y])

    def project(self, geometries: Geometries, crs: CRS | None) -> Geometries:
        return shapely.transform(geometries, lambda points: self.project_points(points, crs))

    def unproject(self, geometries: Geometries, crs: CRS | None) -> Geometries:
        return shapely.transform(geometries, lambda points: self.unproject_points(points, crs))
