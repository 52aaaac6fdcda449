"""Fetching an area of an XYZ, WMS or other raster service into a GeoTIFF.

QGIS's data provider makes the requests, so its proxy and authentication settings apply, and semageo sees no URL.
"""

from __future__ import annotations

import math
import time
from dataclasses import dataclass
from typing import Any

import numpy as np
from osgeo import gdal
from qgis.core import (
    Qgis,
    QgsCoordinateReferenceSystem,
    QgsCoordinateTransform,
    QgsProcessingException,
    QgsRasterBlockFeedback,
    QgsRectangle,
)
from qgis.PyQt.QtCore import Qt

from .area import Area
from .invocation import Invocation
from .layers import get_display_name
from .program import check_not_canceled
from .reply_monitor import ReplyMonitor

MAX_PIXEL_COUNT = 10**9
MAX_SIDE_PX = 1_000_000
BLOCK_SIZE_PX = 1024
MARGIN_PX = 128
"""Fetched around the area, so that an object on its edge is whole."""
RESOLUTION_TOLERANCE = 1.1
"""A zoom level may be coarser than the requested pixel size by this factor."""
METERS_PER_DEGREE = 111_200
FALLBACK_LEVEL_COUNT = 3
PROBE_BLOCK_COUNT = 4
RETRY_DELAYS_S = (0.5, 2.0)
MISSING_TILE_STATUSES = (400, 403, 404, 410)
"""What servers answer for a tile that does not exist. Object stores answer 403."""
GEOTIFF_OPTIONS = ["TILED=YES", "SPARSE_OK=YES", "BIGTIFF=YES", "COMPRESS=DEFLATE", "ZLEVEL=1", "PREDICTOR=2"]
COLOR_TYPES = (Qgis.DataType.ARGB32, Qgis.DataType.ARGB32_Premultiplied)


@dataclass
class BlockGrid:
    """The blocks of `BLOCK_SIZE_PX` to fetch, each as the (row, column) of its first pixel."""

    left: float
    top: float
    resolution: float
    """Map units per pixel."""
    width: int
    height: int
    blocks: list[tuple[int, int]]
    area_windows: Any
    """The start and stop (column, row) of each part of the area, without its margin: `(part_count, 2, 2)`."""

    def compute_area_mask(self, row: int, column: int, width: int, height: int) -> Any:
        mask = np.zeros((height, width), bool)
        windows = np.clip(self.area_windows - [column, row], 0, [width, height])
        for (left, top), (right, bottom) in windows[(windows[:, 1] > windows[:, 0]).all(1)]:
            mask[top:bottom, left:right] = True
        return mask

    def get_window(self, row: int, column: int) -> tuple[Any, int, int]:
        """Return the map extent, width and height of a block."""
        width, height = min(BLOCK_SIZE_PX, self.width - column), min(BLOCK_SIZE_PX, self.height - row)
        left, top = self.left + column * self.resolution, self.top - row * self.resolution
        return QgsRectangle(left, top - height * self.resolution, left + width * self.resolution, top), width, height


def _plan_grid(rectangles: list[Any], extent: Any, resolution: float) -> BlockGrid:
    """Cover `rectangles` with pixels that are aligned with the corner of `extent`, as those of tiles are."""
    origin = np.array([extent.xMinimum(), extent.yMaximum()])
    corners = np.array([[[box.xMinimum(), box.yMaximum()], [box.xMaximum(), box.yMinimum()]] for box in rectangles])
    area_windows = np.floor((corners - origin) / [resolution, -resolution]) + np.array([[0], [1]])
    windows = area_windows + np.array([[-MARGIN_PX], [MARGIN_PX]])
    first, last = windows[:, 0].min(0), windows[:, 1].max(0)
    width, height = map(int, last - first + 1)
    limit_error = QgsProcessingException(
        f"The area spans {width:,} × {height:,} px of the web map, past the limit of {MAX_PIXEL_COUNT:,} fetched "
        f"pixels and {MAX_SIDE_PX:,} a side; choose a smaller area or a larger pixel size."
    )
    if max(width, height) > MAX_SIDE_PX:
        raise limit_error
    is_needed = np.zeros((math.ceil(height / BLOCK_SIZE_PX), math.ceil(width / BLOCK_SIZE_PX)), bool)
    for (left, top), (right, bottom) in ((windows - first) // BLOCK_SIZE_PX).astype(int):
        is_needed[top : bottom + 1, left : right + 1] = True
    if min(int(is_needed.sum()) * BLOCK_SIZE_PX**2, width * height) > MAX_PIXEL_COUNT:
        raise limit_error
    blocks = [(row, column) for row, column in (np.argwhere(is_needed) * BLOCK_SIZE_PX).tolist()]
    left, top = (origin + first * [resolution, -resolution]).tolist()
    return BlockGrid(left, top, resolution, width, height, blocks, (area_windows - first).astype(int))


def _measure_unit_m(crs: Any, point: Any, context: Any) -> float:
    """Return the ground length of one map unit at `point`, along the axis where it is longer."""
    # QgsDistanceArea returns NaN once the thread that first used its ellipsoid has ended.
    to_degrees = QgsCoordinateTransform(crs, QgsCoordinateReferenceSystem("EPSG:4326"), context.transformContext())
    step = 1e-4 if crs.isGeographic() else 10
    start, *ends = (to_degrees.transform(point.x() + x, point.y() + y) for x, y in ((0, 0), (step, 0), (0, step)))
    east_scale = math.cos(math.radians(start.y()))
    lengths_deg = [math.hypot((end.x() - start.x()) * east_scale, end.y() - start.y()) for end in ends]
    return max(lengths_deg) * METERS_PER_DEGREE / step


def _list_resolutions(provider: Any, target: float) -> list[float]:
    """Return the resolutions to try: `target`, or the coarsest zoom level that meets it and then coarser ones."""
    levels = sorted(provider.nativeResolutions())
    index = max(sum(level <= target * RESOLUTION_TOLERANCE for level in levels) - 1, 0)
    return levels[index : index + 1 + FALLBACK_LEVEL_COUNT] or [target]


class BlockFetcher:
    """Reads blocks from a provider, and retries those with failed requests."""

    def __init__(self, provider: Any, name: str, monitor: ReplyMonitor, feedback: Any) -> None:
        self._provider, self._name, self._monitor, self._feedback = provider, name, monitor, feedback
        self._block_feedback = QgsRasterBlockFeedback()
        feedback.canceled.connect(self._block_feedback.cancel, Qt.ConnectionType.DirectConnection)
        self.failure_statuses: set[int] = set()
        """The HTTP status of each failed request so far, or 0 if there was no response."""

    def create_error(self) -> Exception:
        # Qt's and QGIS's own messages quote the URL.
        causes = ", ".join(f"HTTP {status}" if status else "no response" for status in sorted(self.failure_statuses))
        return QgsProcessingException(
            f"Cannot fetch {self._name} in this area ({causes or 'the server returned no imagery'}); "
            "check that QGIS draws it there when zoomed in, and try again."
        )

    def fetch_block(self, extent: Any, width: int, height: int) -> Any:
        """Return RGBA pixels `(4, height, width)`, which are transparent where the service has no imagery."""
        for delay_s in (0, *RETRY_DELAYS_S):
            time.sleep(delay_s)
            check_not_canceled(self._feedback)
            block = self._provider.block(1, extent, width, height, self._block_feedback)
            data = bytes(block.data())  # data() does not keep the block's memory alive.
            check_not_canceled(self._feedback)
            argb = np.frombuffer(data or bytes(4 * width * height), np.uint32).reshape(height, width)
            pixels = np.stack([(argb >> shift).astype(np.uint8) for shift in (16, 8, 0, 24)])
            statuses = self._monitor.pop_failure_statuses()
            if pixels[3].all():
                return pixels
            self.failure_statuses |= statuses
            if statuses.issubset(MISSING_TILE_STATUSES):
                return pixels
        raise self.create_error()


def _choose_grid(fetcher: BlockFetcher, grids: list[BlockGrid]) -> BlockGrid:
    """Return the first grid with imagery in a sample of its blocks. Layers often list zoom levels that do not exist."""
    if len(grids) > 1:
        for grid in grids:
            sample = grid.blocks[:: math.ceil(len(grid.blocks) / PROBE_BLOCK_COUNT)]
            if any(fetcher.fetch_block(*grid.get_window(*block))[3].any() for block in sample):
                return grid
        if fetcher.failure_statuses - {404}:
            raise fetcher.create_error()
    return grids[0]


def _write_geotiff(path: str, crs: Any, grid: BlockGrid, fetcher: BlockFetcher, feedback: Any) -> float:
    """Fetch the blocks of `grid` into `path`, and return the fraction of the area that has imagery."""
    options = [*GEOTIFF_OPTIONS, "PHOTOMETRIC=RGB", "ALPHA=YES"]
    dataset = gdal.GetDriverByName("GTiff").Create(path, grid.width, grid.height, 4, gdal.GDT_Byte, options)
    imaged_count = pixel_count = 0
    try:
        dataset.SetGeoTransform((grid.left, grid.resolution, 0, grid.top, 0, -grid.resolution))
        dataset.SetProjection(crs.toWkt(QgsCoordinateReferenceSystem.WktVariant.WKT_PREFERRED))
        for index, (row, column) in enumerate(grid.blocks):
            extent, width, height = grid.get_window(row, column)
            pixels = fetcher.fetch_block(extent, width, height)
            area_alpha = pixels[3][grid.compute_area_mask(row, column, width, height)]
            imaged_count += int(np.count_nonzero(area_alpha))
            pixel_count += area_alpha.size
            if dataset.WriteRaster(column, row, width, height, pixels.tobytes()) or dataset.FlushCache():
                raise QgsProcessingException(f"Cannot write {path}; free some disk space.")
            feedback.setProgress(100 * (index + 1) / len(grid.blocks))
    finally:
        del dataset  # Closes the file.
    return imaged_count / pixel_count


def fetch_web_map(
    invocation: Invocation, layer: Any, area: Area | None, pixel_size_m: float, size_px: int | None = None
) -> str:
    """Return a temporary GeoTIFF of `layer` over `area`, at about `pixel_size_m` if the service has that detail.

    With `size_px`, the pixels are larger if the area would otherwise be wider than about that.
    """
    name, provider, feedback = get_display_name(layer), layer.dataProvider().clone(), invocation.feedback
    if provider.dataType(1) not in COLOR_TYPES:
        raise QgsProcessingException(f"{name} is neither a file nor a web map; export it to a GeoTIFF first.")
    if area is None:
        raise QgsProcessingException(f"{name} is a web map; give an extent or an area to fetch.")
    if not layer.crs().isValid():
        raise QgsProcessingException(f"{name} has no CRS; assign one in its properties.")
    geometries = area.transform(layer.crs(), invocation.context)
    parts = [part.boundingBox() for geometry in geometries for part in geometry.asGeometryCollection()]
    rectangles = [box.intersect(layer.extent()) for box in parts if box.intersects(layer.extent())]
    if not rectangles:
        raise QgsProcessingException(f"{area.name} lies outside {name}; check its CRS, or choose another area.")
    unit_m = _measure_unit_m(layer.crs(), rectangles[0].center(), invocation.context)
    resolutions = _list_resolutions(
        provider, max(pixel_size_m / unit_m, rectangles[0].width() / size_px if size_px else 0)
    )
    grids = [_plan_grid(rectangles, layer.extent(), resolution) for resolution in resolutions]
    path = invocation.create_temp_path(name, ".tif")
    with ReplyMonitor() as monitor:
        fetcher = BlockFetcher(provider, name, monitor, feedback)
        grid = _choose_grid(fetcher, grids)
        feedback.pushInfo(f"Fetching {name} at {grid.resolution * unit_m:.2f} m per pixel")
        fetcher.failure_statuses.clear()
        imaged_fraction = _write_geotiff(path, layer.crs(), grid, fetcher, feedback)
    if not imaged_fraction:
        raise fetcher.create_error()
    if imaged_fraction < 0.99:
        feedback.pushWarning(f"Warning: {1 - imaged_fraction:.0%} of the area has no imagery in {name}")
    return path
