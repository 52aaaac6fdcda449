"""The map's own coordinates, and the window of them that a panel shows.

The frame is a stereographic projection centered on the data, so it is conformal, and has no seam at the antimeridian
or a pole. It is rotated by up to 45 degrees to align with the imagery. Without a geodetic CRS, it is the layer's.
"""

import math
from dataclasses import dataclass

import numpy as np
import shapely
from pyproj import CRS, Geod, Proj

from semageo.geo.crs import WGS84, get_transformer
from semageo.types import Array, Boxes, Geometries, Points

MAX_SAMPLE_POINTS = 2000
GEOMETRIES_PER_BATCH = 100_000
GEOD = Geod(ellps="WGS84")


def _compute_mean_position(longitudes: Array, latitudes: Array) -> tuple[float, float]:
    """Return the longitude and latitude of the mean unit vector."""
    is_finite = np.isfinite(longitudes) & np.isfinite(latitudes)
    longitudes, latitudes = np.radians(longitudes[is_finite]), np.radians(latitudes[is_finite])
    x, y = (np.cos(latitudes) * [np.cos(longitudes), np.sin(longitudes)]).sum(1)
    return math.degrees(math.atan2(y, x)), math.degrees(math.atan2(np.sin(latitudes).sum(), math.hypot(x, y)))


class MapFrame:
    """Frame coordinates have x to the right and y up."""

    def __init__(self, geometries: Geometries, crs: CRS | None) -> None:
        """Center the frame on `geometries`, which are in `crs`."""
        self._projection = None
        self._rotation = np.eye(2)
        self.meters_per_unit = crs.axis_info[0].unit_conversion_factor if crs and not crs.geodetic_crs else None
        """The size of a unit, unless it is measured on the ellipsoid or unknown."""
        if crs and crs.geodetic_crs:
            points = shapely.get_coordinates(geometries[:: 1 + len(geometries) // MAX_SAMPLE_POINTS])
            longitude, latitude = _compute_mean_position(*get_transformer(crs, WGS84).transform(*points.T))
            self._projection = Proj(proj="stere", lon_0=longitude, lat_0=latitude, ellps="WGS84")

    def align_with(self, points: Points, crs: CRS | None) -> None:
        """Rotate by at most 45 degrees, so that the line through two `points` becomes horizontal or vertical."""
        x, y = np.diff(self.project(points, crs), axis=0)[0]
        angle = (math.atan2(y, x) + math.pi / 4) % (math.pi / 2) - math.pi / 4
        if math.isfinite(angle):
            self._rotation = self._rotation @ [[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]]

    def project(self, points: Points, crs: CRS | None) -> Points:
        """Return `points` in the frame, with NaN for those outside the domain of `crs`."""
        if self._projection:
            points = np.column_stack(self._projection(*get_transformer(crs, WGS84).transform(*points.T)))
        return np.where(np.isfinite(points), points, np.nan) @ self._rotation

    def unproject(self, points: Points, crs: CRS | None) -> Points:
        points = points @ self._rotation.T
        if not self._projection:
            return points
        return np.column_stack(
            get_transformer(WGS84, crs).transform(*self._projection(points[:, 0], points[:, 1], inverse=True))
        )

    def project_bounds(self, geometries: Geometries, crs: CRS | None) -> Boxes:
        """Return the bounds of each geometry's vertices in the frame, with NaN for an empty one."""
        bounds = np.full((len(geometries), 4), np.nan)
        for start in range(0, len(geometries), GEOMETRIES_PER_BATCH):
            points, indices = shapely.get_coordinates(
                geometries[start : start + GEOMETRIES_PER_BATCH], return_index=True
            )
            if len(points):
                points, firsts = self.project(points, crs), np.flatnonzero(np.diff(indices, prepend=-1))
                corners = np.minimum.reduceat(points, firsts), np.maximum.reduceat(points, firsts)
                bounds[start + indices[firsts]] = np.hstack(corners)
        return bounds

    def locate(self, point: Array) -> tuple[float, float] | None:
        """Return the longitude and latitude of a point of the frame, if it has them."""
        return tuple(self.unproject(point[None], WGS84)[0].tolist()) if self._projection else None

    def measure_unit_m(self, point: Array) -> float | None:
        """Return the length on the ground of one unit at `point`, if it is known."""
        start, end = self.locate(point), self.locate(np.add(point, (1, 0)))
        return self.meters_per_unit or (GEOD.inv(*start, *end)[2] if start and end else None)

    def compute_north(self, point: Array) -> Array:
        """Return the unit vector toward true north at `point`, or zeros if there is none."""
        if not (position := self.locate(point)):
            return np.zeros(2)
        direction = self.project(np.array([GEOD.fwd(*position, 0, 0.01)[:2]]), WGS84)[0] - point
        return direction / np.hypot(*direction)


@dataclass(frozen=True)
class Viewport:
    """A window of the frame. Panel coordinates are typographic points from its lower left corner."""

    frame: MapFrame
    bounds: Array
    """x0, y0, x1, y1 in the frame."""
    points_per_unit: float

    @property
    def size_pt(self) -> Array:
        return (self.bounds[2:] - self.bounds[:2]) * self.points_per_unit

    def to_panel(self, points: Points) -> Points:
        return (points - self.bounds[:2]) * self.points_per_unit

    def to_frame(self, points: Points) -> Points:
        return points / self.points_per_unit + self.bounds[:2]

    def bounds_to_panel(self, bounds: Boxes) -> Boxes:
        return self.to_panel(bounds.reshape(-1, 2)).reshape(bounds.shape)
