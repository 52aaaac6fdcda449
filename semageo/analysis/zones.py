"""The polygons that objects are counted in, and spatial queries against them."""

from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import shapely
from pyproj import CRS

from semageo.analysis.ground_area import measure_areas
from semageo.analysis.reprojection import can_transform
from semageo.errors import SemageoError
from semageo.geo.antimeridian import LONGITUDE_SHIFTS_DEG, reproject
from semageo.types import Array, Geometries, Indices
from semageo.vector.features import Features
from semageo.vector.read import read_attribute_table

MAX_SLIVER_FRACTION = 5e-5
"""An intersection under this fraction of both a zone and a footprint is a rounding error along a shared edge."""
MAX_UNIFORM_SCALE_PERIMETER_M = 5000
"""Across a zone up to this size, the scale of a CRS is taken as constant."""
POINTS_PER_BATCH = 200_000
"""Points are copied to be located. Each batch queries every zone, so smaller ones would be slower."""
POINT_OFFSET = np.array([3e-9, 7e-9])
"""Added to a point, so that one on the boundary between two zones lies in exactly one of them."""


@dataclass(frozen=True)
class Zones:
    """Polygons in `crs`, with a row of `table` each."""

    table: pa.Table
    polygons: Geometries
    crs: CRS | None
    metadata: dict[str, str] = field(default_factory=dict)


def read_zones(features: Features) -> Zones:
    """Read every feature as a zone, except blank rows, which have neither a geometry nor a value."""
    table, polygons = read_attribute_table(features), features.get_polygons()
    keep_mask = ~shapely.is_empty(polygons)
    if not keep_mask.all():
        rows = table.filter(~keep_mask).to_pylist() or [{}]
        keep_mask[~keep_mask] = [
            any(value is not None and str(value).strip() for value in row.values()) for row in rows
        ]
        table, polygons = table.filter(keep_mask), polygons[keep_mask]
    return Zones(table, polygons, features.crs)


class ZoneIndex:
    """Spatial queries of zones by geometries in `source_crs`."""

    def __init__(self, zones: Zones, source_crs: CRS | None) -> None:
        if (source_crs is None) != (zones.crs is None):
            raise SemageoError(f"the {'detections' if source_crs is None else 'zones'} have no CRS; assign them one")
        if zones.crs != source_crs and not can_transform(source_crs, zones.crs):
            raise SemageoError("the zones' CRS cannot be converted to that of the detections; save them in that CRS")
        self._polygons = zones.polygons
        self._crs = zones.crs
        self._source_crs = source_crs
        self._tree = shapely.STRtree(zones.polygons)
        self._is_geographic = bool(zones.crs and zones.crs.is_geographic)
        self._bounds = shapely.total_bounds(np.append(zones.polygons, shapely.Polygon()))
        self.areas = measure_areas(zones.polygons, zones.crs)
        """Each zone's area on the ground, as in `measure_areas`."""

    def transform(self, geometries: Geometries) -> Geometries:
        """Transform to the zones' CRS. A geometry outside its domain becomes empty."""
        if self._crs is None or (self._crs == self._source_crs and not self._is_geographic):
            return geometries
        with np.errstate(invalid="ignore"):
            geometries = reproject(geometries, self._source_crs, self._crs)
        coordinates, geometry_indices = shapely.get_coordinates(geometries, return_index=True)
        geometries[geometry_indices[~np.isfinite(coordinates).all(1)]] = shapely.Polygon()
        return geometries

    def _repeat_longitudes(self, geometries: Geometries) -> tuple[Geometries, Indices]:
        """Append the copies at +-360 degrees that intersect the zones. Return them with their original indices."""
        copies, indices = [geometries], [np.arange(len(geometries))]
        if self._is_geographic:
            west, _, east, _ = shapely.bounds(geometries).T
            for shift in LONGITUDE_SHIFTS_DEG:
                indices.append(np.flatnonzero((east + shift >= self._bounds[0]) & (west + shift <= self._bounds[2])))
                originals = geometries[indices[-1]]
                copies.append(
                    shapely.set_coordinates(originals, np.add(shapely.get_coordinates(originals), (shift, 0)))
                )
        return np.concatenate(copies), np.concatenate(indices)

    def locate_points(self, points: Geometries) -> tuple[Indices, Indices]:
        """Return the zone index and the point index of each point in a zone. `points` are in `source_crs`."""
        pairs = [np.empty((2, 0), np.int64)]
        for start in range(0, len(points), POINTS_PER_BATCH):
            zone_ids, point_ids = self._locate_batch(points[start : start + POINTS_PER_BATCH])
            pairs.append(np.array([zone_ids, start + point_ids]))
        zone_ids, point_ids = np.hstack(pairs)
        return zone_ids, point_ids

    def _locate_batch(self, points: Geometries) -> tuple[Indices, Indices]:
        points = shapely.transform(
            self.transform(points), lambda xy: xy + np.maximum(POINT_OFFSET, np.spacing(np.abs(xy)))
        )
        points, indices = self._repeat_longitudes(points)
        zone_ids, point_ids = shapely.STRtree(points).query(self._polygons, "contains")
        return zone_ids, indices[point_ids]

    def compute_covered_fractions(self, areas: Geometries) -> tuple[Indices, Array]:
        """Return the zones that `areas`, in the zones' CRS, intersect, and the fraction of each that they cover."""
        areas = shapely.make_valid(self._repeat_longitudes(areas)[0], method="structure", keep_collapsed=False)
        parts = shapely.get_parts(shapely.union_all(areas) if len(areas) > 1 else areas)
        shapely.prepare(parts)
        part_ids, zone_ids = self._tree.query(parts, "intersects")
        zones, parts = self._polygons[zone_ids], parts[part_ids]
        zone_areas, is_partial = shapely.area(zones), ~shapely.contains(parts, zones)
        intersections = shapely.intersection(zones[is_partial], parts[is_partial])
        shared_areas = zone_areas.copy()
        shared_areas[is_partial] = shapely.area(intersections)
        fractions, ground_areas = shared_areas / zone_areas, self.areas[zone_ids]
        perimeters_m = shapely.length(zones) * np.sqrt(ground_areas / zone_areas)
        is_measured = is_partial & (perimeters_m > MAX_UNIFORM_SCALE_PERIMETER_M)
        if is_measured.any():
            ground_shared_areas = measure_areas(intersections[is_measured[is_partial]], self._crs)
            fractions[is_measured] = ground_shared_areas / ground_areas[is_measured]
        is_intersected = shared_areas > MAX_SLIVER_FRACTION * np.minimum(zone_areas, shapely.area(parts))
        zone_ids, rows = np.unique(zone_ids[is_intersected], return_inverse=True)
        return zone_ids, np.bincount(rows, fractions[is_intersected]).clip(max=1)
