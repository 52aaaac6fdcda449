"""Selecting a scene's tiles, and streaming them top to bottom with about one row in memory."""

import itertools
import math
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import shapely

from semageo.raster.chunk_buffer import ChunkBuffer, Tile
from semageo.raster.chunk_reader import ChunkReader
from semageo.raster.grid import TileGrid
from semageo.raster.image import MaskedImage
from semageo.raster.resample import Rectangle
from semageo.raster.scene import Scene
from semageo.types import GridBoxes, Mask

FINE_AOI_BUFFER_PX = 128
"""Tiles within this distance of the AOI are selected, so that objects on its boundary are not truncated."""
COARSE_AOI_BUFFER_PX = 832
"""Chunks within this distance of the AOI are read for the coarse pass: half of the longest ship at 0.3 m."""

TileMasks = Sequence[Mask]
"""For each tile grid of a scene, a mask `(row_count, column_count)` of the selected tiles."""


@dataclass(frozen=True)
class TileIndex:
    """Identifies one tile of a scene."""

    grid_index: int
    """An index into `Scene.tile_grids`."""
    row: int
    column: int


def _intersects_aoi(scene: Scene, rectangles: GridBoxes, buffer_px: int) -> Mask:
    """Return a mask of the `rectangles` that intersect the AOI when expanded by `buffer_px`; all without an AOI."""
    if scene.aoi is None:
        return np.ones(len(rectangles), bool)
    shapely.prepare(scene.aoi)
    return shapely.intersects(scene.aoi, shapely.box(*(rectangles + np.repeat([-buffer_px, buffer_px], 2)).T))


def select_tiles(scene: Scene) -> TileMasks:
    """Return the tiles to run, including those that have no valid pixel."""
    tile_masks = []
    for tile_grid in scene.tile_grids:
        column_offsets = np.outer(tile_grid.columns * tile_grid.factor, [1, 0, 1, 0])
        row_windows = (tile_grid.get_window(row, 0) + column_offsets for row in range(len(tile_grid.rows)))
        tile_masks.append(np.array([_intersects_aoi(scene, windows, FINE_AOI_BUFFER_PX) for windows in row_windows]))
    return tile_masks


def count_tiles(tile_masks: TileMasks) -> int:
    return sum(int(mask.sum()) for mask in tile_masks)


def _iter_chunk_rectangles(scene: Scene, tile_masks: TileMasks, height: int, width: int) -> Iterator[Rectangle]:
    """Yield the chunks that the selected tiles overlap, in row-major order."""
    lefts = np.arange(0, scene.grid.width, width)
    for top in range(0, scene.grid.height, height):
        is_needed = np.zeros(len(lefts), bool)
        for tile_grid, mask in zip(scene.tile_grids, tile_masks, strict=True):
            tops, size = tile_grid.rows * tile_grid.factor, tile_grid.size * tile_grid.factor
            starts = tile_grid.columns[mask[(tops < top + height) & (tops + size > top)].any(0)] * tile_grid.factor
            is_needed |= np.searchsorted(starts, lefts + width) > np.searchsorted(starts, lefts - size, "right")
        row = np.column_stack(np.broadcast_arrays(lefts, top, lefts + width, top + height))[is_needed]
        row = np.minimum(row, [scene.grid.width, scene.grid.height] * 2)
        yield from map(
            tuple,
            row[
                _intersects_aoi(scene, row, max(COARSE_AOI_BUFFER_PX, FINE_AOI_BUFFER_PX + scene.tile_grids[0].size))
            ].tolist(),
        )


class _TileAssembler:
    """Assembles the tiles of one tile grid in row-major order, and drops each chunk after its last tile."""

    def __init__(self, grid_index: int, tile_grid: TileGrid, mask: Mask, chunk_shape: tuple[int, int]) -> None:
        self._grid_index, self._tile_grid, self._mask, self._row = grid_index, tile_grid, mask, 0
        self._buffer = ChunkBuffer(*(size // tile_grid.factor for size in chunk_shape))
        self._rows: list[int] = tile_grid.rows.tolist()
        self._columns: list[int] = tile_grid.columns.tolist()
        self._pending_columns = self._list_selected_columns()

    def add_chunk(self, x: int, y: int, images: Sequence[MaskedImage]) -> None:
        """`images` has the chunk at the resolution of each tile grid."""
        factor = self._tile_grid.factor
        self._buffer.add_chunk(x // factor, y // factor, images[self._grid_index])

    def iter_ready_tiles(self, x: float, top: float, bottom: float) -> Iterator[tuple[TileIndex, Tile | None]]:
        """Yield the next tiles, given all chunks above `top`, and those left of `x` down to `bottom`."""
        rows, columns, size = self._rows, self._columns, self._tile_grid.size
        x, top, bottom = (edge / self._tile_grid.factor for edge in (x, top, bottom))
        while self._row < len(rows) and rows[self._row] + size <= bottom:
            y = rows[self._row]
            next_y = rows[self._row + 1] if self._row + 1 < len(rows) else math.inf
            while self._pending_columns:
                column = self._pending_columns[0]
                self._buffer.evict_chunks(columns[column], next_y)
                if y + size > top and columns[column] + size > x:
                    return
                self._pending_columns.popleft()
                yield TileIndex(self._grid_index, self._row, column), self._buffer.get_tile(columns[column], y, size)
            self._buffer.evict_chunks(math.inf, next_y)
            self._row += 1
            self._pending_columns = self._list_selected_columns()

    def _list_selected_columns(self) -> deque[int]:
        return deque(np.flatnonzero(self._mask[self._row : self._row + 1]).tolist())


def iter_tiles(
    scene: Scene, tile_masks: TileMasks, reader_count: int
) -> Generator[tuple[TileIndex, Tile | None], None, None]:
    """Yield each selected tile with its index; the tile is None if it has no valid pixel."""
    with ChunkReader(scene, reader_count) as reader:
        assemblers = [
            _TileAssembler(grid_index, tile_grid, tile_masks[grid_index], reader.shape)
            for grid_index, tile_grid in enumerate(scene.tile_grids)
        ]
        rectangles, prefetch_rectangles = itertools.tee(_iter_chunk_rectangles(scene, tile_masks, *reader.shape))
        for (x, y, right, _), images in zip(rectangles, reader.read(prefetch_rectangles), strict=True):
            for assembler in assemblers:
                if images:
                    assembler.add_chunk(x, y, images)
                yield from assembler.iter_ready_tiles(right, y, y + reader.shape[0])
        for assembler in assemblers:
            yield from assembler.iter_ready_tiles(math.inf, math.inf, math.inf)
