"""The area of polygons on the ellipsoid, in any CRS."""

import numpy as np
import shapely
from pyproj import CRS

from semageo.geo.antimeridian import LONGITUDE_PERIOD_DEG
from semageo.geo.crs import WGS84, get_transformer
from semageo.types import Array, Geometries

EQUAL_AREA_CRS = CRS.from_epsg(6933)
GEOCENTRIC_CRS = CRS.from_epsg(4978)
MAX_PLANAR_PERIMETER_M = 50_000
"""A ring up to this length is measured as a planar one, with a relative error under 1e-5."""
LONG_RING_SEGMENT_COUNT = 2000
POLYGONS_PER_BATCH = 100_000


def _measure_long_ring_m2(ring: shapely.LinearRing, crs: CRS) -> float:
    """Integrate on a cylindrical equal-area projection. A ring around a pole encloses the nearer one."""
    points = shapely.get_coordinates(shapely.segmentize(ring, ring.length / LONG_RING_SEGMENT_COUNT))
    longitudes, latitudes = get_transformer(crs, WGS84).transform(*points.T)
    latitudes = np.append(latitudes, np.copysign(90, latitudes.mean()))
    x, y = get_transformer(WGS84, EQUAL_AREA_CRS).transform(np.ones(len(latitudes)), latitudes)
    meters_per_degree = x[0]
    return abs(np.trapezoid(y[:-1] - y[-1], np.unwrap(longitudes, period=LONGITUDE_PERIOD_DEG) * meters_per_degree))


def _measure_rings_m2(rings: Geometries, crs: CRS) -> Array:
    points, ring_ids = shapely.get_coordinates(rings, return_index=True)
    longitudes, latitudes = get_transformer(crs, WGS84).transform(*points.T)
    to_geocentric = get_transformer(WGS84, GEOCENTRIC_CRS)
    vectors = np.column_stack(to_geocentric.transform(longitudes, latitudes, np.zeros(len(points))))
    starts = np.searchsorted(ring_ids, np.arange(len(rings)))
    # Each closed ring now starts and ends at zero, so the step from one ring to the next adds nothing.
    vectors -= vectors[starts][ring_ids]
    next_vectors = np.roll(vectors, -1, axis=0)
    areas = np.linalg.norm(np.add.reduceat(np.cross(vectors, next_vectors), starts), axis=1) / 2
    perimeters = np.add.reduceat(np.linalg.norm(next_vectors - vectors, axis=1), starts)
    for index in np.flatnonzero(perimeters > MAX_PLANAR_PERIMETER_M):
        areas[index] = _measure_long_ring_m2(rings[index], crs)
    return areas


def measure_areas(geometries: Geometries, crs: CRS | None) -> Array:
    """Return each geometry's area on the ground in square meters. Without a `crs`, the unit is the coordinates'."""
    if crs is None:
        return shapely.area(geometries)
    if crs.geodetic_crs is None:
        return shapely.area(geometries) * crs.axis_info[0].unit_conversion_factor ** 2
    areas = np.zeros(len(geometries))
    for start in range(0, len(geometries), POLYGONS_PER_BATCH):
        parts, geometry_ids = shapely.get_parts(geometries[start : start + POLYGONS_PER_BATCH], return_index=True)
        rings, part_ids = shapely.get_rings(parts, return_index=True)
        if len(rings):
            signs = np.where(np.diff(part_ids, prepend=-1) > 0, 1, -1)
            with np.errstate(invalid="ignore"):
                np.add.at(areas, start + geometry_ids[part_ids], signs * _measure_rings_m2(rings, crs))
    return areas
