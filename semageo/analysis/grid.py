"""A grid of square zones whose size is given in meters."""

import numpy as np
import pyarrow as pa
import shapely
from geopandas import GeoSeries
from pyproj import CRS, Proj

from semageo.analysis.ground_area import EQUAL_AREA_CRS
from semageo.analysis.zones import Zones
from semageo.errors import SemageoError
from semageo.types import Array, Boxes, Geometries, Mask

MAX_CELLS = 5_000_000
MAX_SCALE_ERROR = 0.01
MAX_SAMPLE_POINTS = 1000


def _is_true_to_scale(crs: CRS, lon_lat_points: GeoSeries) -> bool:
    if not crs.is_projected or crs.axis_info[0].unit_conversion_factor != 1:
        return False
    factors = Proj(crs).get_factors(lon_lat_points.x, lon_lat_points.y)
    return bool(np.abs(np.array([factors.meridional_scale, factors.parallel_scale]) - 1).max() < MAX_SCALE_ERROR)


def _select_metric_crs(geometries: GeoSeries) -> CRS:
    """Return the CRS of `geometries` if it is in meters and true to scale, else a UTM zone, else an equal-area CRS."""
    if geometries.crs is None:
        raise SemageoError("--grid is in meters, but the detections have no CRS; use --zones")
    if geometries.crs.geodetic_crs is None:
        return geometries.crs
    points = geometries.iloc[:: 1 + len(geometries) // MAX_SAMPLE_POINTS].representative_point().to_crs(4326)
    utm_zone = int((points.x.iloc[0] + 180) // 6) % 60 + 1
    utm_crs = CRS.from_epsg((32600 if points.y.iloc[0] >= 0 else 32700) + utm_zone)
    return next((crs for crs in (geometries.crs, utm_crs) if _is_true_to_scale(crs, points)), EQUAL_AREA_CRS)


def _merge_cell_indices(blocks: list[Array]) -> Array:
    """Return the distinct rows of `blocks`, sorted. `np.unique(axis=0)` is too slow for millions of rows."""
    indices = np.concatenate(blocks)
    indices = indices[np.lexsort(indices.T[::-1])]
    is_first = np.ones(len(indices), bool)
    is_first[1:] = (indices[1:] != indices[:-1]).any(1)
    return indices[is_first]


def _list_cell_indices(bounds: Boxes, cell_size_m: float) -> Array:
    """Return the column and row `(count, 2)` of each cell that any of `bounds`, in units of cells, intersects."""
    starts = np.floor(bounds[:, :2])
    sizes = np.maximum(np.ceil(bounds[:, 2:]) - starts, 1)
    # The cells of objects, which span at most 2 × 2, are those of their four corners.
    is_small = sizes.max(1) <= 2
    small_starts, extra_sizes = starts[is_small], sizes[is_small] - 1
    corners = [small_starts[(extra_sizes >= step).all(1)] + step for step in ((0, 0), (0, 1), (1, 0), (1, 1))]
    blocks = [_merge_cell_indices(corners)]
    pending_count = 0
    limit_error = SemageoError(
        f"a {cell_size_m:g} m grid would have over {MAX_CELLS:,} cells, the limit; use a larger --grid"
    )
    for column, row, width, height in _merge_cell_indices([np.hstack([starts, sizes])[~is_small]]):
        # Overlapping footprints share their cells, which count once toward the limit.
        if pending_count > MAX_CELLS:
            blocks = [_merge_cell_indices(blocks)]
            pending_count = 0
        if not max(width * height, len(blocks[0])) <= MAX_CELLS:
            raise limit_error
        columns, rows = np.meshgrid(column + np.arange(width), row + np.arange(height), indexing="ij")
        blocks.append(np.column_stack([columns.ravel(), rows.ravel()]))
        pending_count += len(blocks[-1])
    indices = _merge_cell_indices(blocks)
    if len(indices) > MAX_CELLS:
        raise limit_error
    return indices


def _compute_intersected_mask(cells: Geometries, cell_indices: Array, parts: Geometries, bounds: Boxes) -> Mask:
    """Mask the `cells` that intersect any of `parts`, whose `bounds` are in units of cells."""
    starts = np.floor(bounds[:, :2])
    is_in_one_cell = (np.ceil(bounds[:, 2:]) - starts <= 1).all(1)
    # A cell that contains the bounds of a part needs no predicate. Rows are compared as complex numbers.
    mask = np.isin(cell_indices @ [1, 1j], starts[is_in_one_cell] @ [1, 1j])
    remaining = np.flatnonzero(~mask)
    mask[remaining[shapely.STRtree(cells[remaining]).query(parts, "intersects")[1]]] = True
    return mask


def create_grid(geometries: Geometries, crs: CRS | None, cell_size_m: float) -> Zones:
    """Return the square cells that `geometries` intersect, in a metric CRS and aligned to its origin.

    The fields `x` and `y` are each cell's lower-left corner in that CRS.
    """
    corners = np.empty((0, 2))
    cells = np.empty(0, object)
    if len(geometries):
        series = GeoSeries(geometries, crs=crs)
        crs = _select_metric_crs(series)
        projected = geometries if crs == series.crs else series.to_crs(crs).to_numpy()
        # `get_parts` would copy every geometry.
        is_multipart = shapely.get_type_id(projected) >= shapely.GeometryType.MULTIPOINT
        parts = np.concatenate([projected[~is_multipart], shapely.get_parts(projected[is_multipart])])
        cell_size = cell_size_m / crs.axis_info[0].unit_conversion_factor
        bounds = shapely.bounds(parts) / cell_size
        indices = _list_cell_indices(bounds, cell_size_m)
        cells = shapely.box(*(indices * cell_size).T, *((indices + 1) * cell_size).T)
        intersected = _compute_intersected_mask(cells, indices, parts, bounds)
        corners = indices[intersected] * cell_size
        cells = cells[intersected]
    return Zones(pa.table({"x": corners[:, 0], "y": corners[:, 1]}), cells, crs)
