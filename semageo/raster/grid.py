"""The resampled grid, whose pixels are square in meters, and the tile grids that cover it."""

import math
from dataclasses import dataclass

import numpy as np

from semageo.config import WIDE_OVERLAP_PX, fit_overlap
from semageo.types import Array, GridPoints, SourcePoints

COARSE_FACTOR = 4
"""The downsampling factor of the coarse pass, in whose tiles large objects are not truncated."""


@dataclass(frozen=True)
class ResampledGrid:
    """The raster resampled along its own axes. A mirrored raster is flipped top to bottom."""

    source_width: int
    source_height: int
    width: int
    height: int
    flipped: bool = False

    @property
    def scale(self) -> Array:
        """Source pixels per grid pixel, in x and y."""
        return np.array([self.source_width / self.width, self.source_height / self.height])

    def _flip(self, points: SourcePoints) -> SourcePoints:
        return points * [1, -1] + [0, self.source_height] if self.flipped else points

    def to_source(self, points: GridPoints) -> SourcePoints:
        return self._flip(points * self.scale)

    def from_source(self, points: SourcePoints) -> GridPoints:
        return self._flip(points) / self.scale


def compute_tile_starts(length: int, size: int, overlap: int) -> Array:
    """Return the evenly spaced int64 offsets of the fewest tiles that cover `length` with at least `overlap` px."""
    count = max(1, math.ceil((length - overlap) / (size - overlap)))
    return np.linspace(0, max(length - size, 0), count).round().astype(np.int64)


@dataclass(frozen=True)
class TileBounds:
    """The extent of a tile, in grid pixels."""

    factor: int
    window: Array
    """x0, y0, x1, y1."""
    neighbor_edges: Array
    """The edges of the left, upper, right and lower neighbors that lie inside this tile; NaN without a neighbor."""


@dataclass(frozen=True)
class TileGrid:
    """The tiles of one pass, downsampled by `factor`. `columns` and `rows` are offsets in downsampled pixels."""

    factor: int
    size: int
    columns: Array
    rows: Array

    @classmethod
    def from_grid(cls, grid: ResampledGrid, factor: int, size: int, overlap: int) -> "TileGrid":
        columns, rows = (
            compute_tile_starts(math.ceil(length / factor), size, overlap) for length in (grid.width, grid.height)
        )
        return cls(factor, size, columns, rows)

    def get_window(self, row: int, column: int) -> Array:
        """Return a tile's x0, y0, x1, y1 in grid pixels."""
        x, y = self.columns[column], self.rows[row]
        return np.array([x, y, x + self.size, y + self.size]) * self.factor

    def get_bounds(self, row: int, column: int) -> TileBounds:
        def get_edge(starts: Array, index: int, offset: int) -> float:
            return float(starts[index] + offset) if 0 <= index < len(starts) else math.nan

        previous_edges = [get_edge(self.columns, column - 1, self.size), get_edge(self.rows, row - 1, self.size)]
        next_edges = [get_edge(self.columns, column + 1, 0), get_edge(self.rows, row + 1, 0)]
        return TileBounds(
            self.factor, self.get_window(row, column), np.array(previous_edges + next_edges) * self.factor
        )


def plan_tile_grids(grid: ResampledGrid, tile_size: int, overlap: int, *, coarse_pass: bool) -> tuple[TileGrid, ...]:
    """Return the fine tile grid and, with `coarse_pass`, a coarse one unless a single tile covers `grid`."""
    fine_grid = TileGrid.from_grid(grid, 1, tile_size, overlap)
    if not coarse_pass or max(grid.width, grid.height) <= tile_size:
        return (fine_grid,)
    coarse_overlap = max(overlap, fit_overlap(WIDE_OVERLAP_PX, tile_size))
    return fine_grid, TileGrid.from_grid(grid, COARSE_FACTOR, tile_size, coarse_overlap)
