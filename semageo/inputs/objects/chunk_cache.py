"""Reading windows of a lazy array, so that each of its chunks is computed about once, in bounded memory."""

import itertools
import threading
from collections.abc import Iterator, Sequence

import numpy as np

from semageo.raster.array_dataset import WindowReader
from semageo.types import Array

MIN_BLOCK_SIZE_PX = 1024
"""Smaller chunks are joined, since each computation has a cost that grows with the task graph."""
MAX_CACHE_BYTES = 256 * 2**20


def _plan_edges(chunk_sizes: Sequence[int], max_size: int) -> list[int]:
    """Return the edges of blocks along one axis: those of the chunks, joined if they are small and split if large."""
    edges, length = [0], sum(chunk_sizes)
    for edge in itertools.accumulate(chunk_sizes):
        if edge - edges[-1] >= MIN_BLOCK_SIZE_PX or edge == length:
            part_count = -(-(edge - edges[-1]) // max_size)
            edges += np.linspace(edges[-1], edge, part_count + 1)[1:].round().astype(int).tolist()
    return edges


def _iter_overlaps(edges: list[int], span: slice) -> Iterator[tuple[slice, slice]]:
    """Yield the extent of each block that `span` overlaps, and the overlap within that block."""
    for index in range(np.searchsorted(edges, span.start, "right") - 1, np.searchsorted(edges, span.stop)):
        start, stop = edges[index : index + 2]
        yield slice(start, stop), slice(max(span.start - start, 0), span.stop - start)


class ChunkCache:
    """A `WindowReader` that calls `read_block` for whole blocks, and keeps the most recent two rows of them."""

    def __init__(
        self, read_block: WindowReader, row_chunks: Sequence[int], column_chunks: Sequence[int], pixel_bytes: int
    ) -> None:
        row_bytes = sum(column_chunks) * pixel_bytes
        self._read_block = read_block
        self._row_edges = _plan_edges(row_chunks, max(MAX_CACHE_BYTES // (2 * row_bytes), MIN_BLOCK_SIZE_PX))
        self._column_edges = _plan_edges(column_chunks, sum(column_chunks))
        self._capacity_bytes = min(2 * int(np.diff(self._row_edges).max()) * row_bytes, MAX_CACHE_BYTES)
        self._blocks: dict[tuple[tuple[int, ...], int, int], Array] = {}
        self._lock = threading.Lock()

    def _get_block(self, bands: tuple[int, ...], rows: slice, columns: slice) -> Array:
        key = bands, rows.start, columns.start
        with self._lock:
            block = self._blocks.pop(key, None)
            block = self._blocks[key] = self._read_block(bands, rows, columns) if block is None else block
            while len(self._blocks) > 1 and sum(item.nbytes for item in self._blocks.values()) > self._capacity_bytes:
                del self._blocks[next(iter(self._blocks))]
            return block

    def __call__(self, bands: tuple[int, ...], rows: slice, columns: slice) -> Array:
        parts = [
            [
                self._get_block(bands, block_rows, block_columns)[:, part_rows, part_columns]
                for block_columns, part_columns in _iter_overlaps(self._column_edges, columns)
            ]
            for block_rows, part_rows in _iter_overlaps(self._row_edges, rows)
        ]
        return np.concatenate([np.concatenate(row, 2) for row in parts], 1)
