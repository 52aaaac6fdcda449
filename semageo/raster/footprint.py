"""The footprint of a scene: the union of its tiles' valid areas."""

from collections.abc import Sequence

import numpy as np
import rasterio.features
import shapely
import shapely.geometry
from affine import Affine

from semageo.raster.gdal_warnings import capture_gdal_warnings
from semageo.raster.scene import Scene
from semageo.types import Array, Mask

CELL_SIZE_PX = 4


def polygonize_valid_area(valid: Mask, window: Array) -> shapely.Geometry:
    """Return the cells of `CELL_SIZE_PX` × `CELL_SIZE_PX` tile pixels that have a valid pixel, in grid pixels.

    `valid` is the tile's square mask, and `window` its x0, y0, x1, y1 in grid pixels.
    """
    rows = np.logical_or.reduce(valid.reshape(-1, CELL_SIZE_PX, valid.shape[1]), 1)
    cells = np.logical_or.reduce([rows[:, offset::CELL_SIZE_PX] for offset in range(CELL_SIZE_PX)])
    if cells.all():
        return shapely.box(*window)
    cell_size = (window[2] - window[0]) / len(cells)
    transform = Affine(cell_size, 0, window[0], 0, cell_size, window[1])
    with capture_gdal_warnings():
        shapes = rasterio.features.shapes(cells.view(np.uint8), cells, transform=transform)
        return shapely.MultiPolygon([shapely.geometry.shape(shape) for shape, _ in shapes])


def compute_footprint(scene: Scene, valid_areas: Sequence[shapely.Geometry]) -> shapely.MultiPolygon:
    """Return the union of `valid_areas`, given in grid pixels, clipped to the AOI and in map coordinates."""
    bounds = shapely.box(0, 0, scene.grid.width, scene.grid.height) if scene.aoi is None else scene.aoi
    parts = shapely.get_parts(shapely.union_all(valid_areas).intersection(bounds).simplify(0))
    # Vertices along straight edges keep them accurate under reprojection.
    parts = shapely.segmentize(parts[shapely.area(parts) > 0], max(scene.grid.width, scene.grid.height, 4096) / 16)
    return shapely.MultiPolygon(shapely.transform(parts, scene.to_map).tolist())
