"""Reading a scene in chunks that suit its layout, in parallel and in order, so that each block is decoded once."""

import math
import threading
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future
from contextlib import AbstractContextManager, ExitStack
from types import TracebackType
from typing import Self

import numpy as np

from semageo.raster.block_cache import limit_block_cache
from semageo.raster.downsampling import downsample
from semageo.raster.image import MaskedImage
from semageo.raster.resample import MAX_SOURCE_PIXELS, Rectangle, read_rectangle
from semageo.raster.scene import Scene
from semageo.raster.sheets import SheetReader
from semageo.raster.thread_pool import create_reader_pool

CHUNK_ALIGNMENT_PX = 16
"""Chunk sizes are multiples of this, so that the downsampling factor divides them."""
MAX_CHUNK_SIZE_PX = 512
MAX_PREFETCH_CHUNKS = 64
PREFETCH_CHUNKS_PER_THREAD = 4


def _align_chunk_size(length: float) -> int:
    return int(np.clip(length // CHUNK_ALIGNMENT_PX * CHUNK_ALIGNMENT_PX, CHUNK_ALIGNMENT_PX, MAX_CHUNK_SIZE_PX))


def is_small_scene(scene: Scene) -> bool:
    """Return whether the scene is read on the calling thread: a new one takes longer to load PROJ's database."""
    grid = scene.grid
    return max(grid.source_width * grid.source_height, grid.width * grid.height) <= MAX_SOURCE_PIXELS


def _has_whole_blocks(scene: Scene, chunk_shape: tuple[int, int]) -> bool:
    """Return whether each stored block belongs to one chunk, so that none needs to stay in GDAL's cache."""
    sheet, grid = scene.sheets[0], scene.grid
    is_plain = sheet.layout.is_geotiff and not (scene.source.sheets or sheet.masks or sheet.pixel_format.has_mask)
    is_unchanged = bool((grid.scale == 1).all()) and not grid.flipped
    is_tiled = not sheet.layout.is_striped and not np.mod(chunk_shape, sheet.layout.block_shape).any()
    return is_plain and is_unchanged and is_tiled


class ChunkReader:
    """Owns the reader threads and their file handles. `shape` is a chunk's height and width in grid pixels."""

    def __init__(self, scene: Scene, thread_count: int) -> None:
        self._scene = scene
        self._local = threading.local()
        self._sheet_readers: list[SheetReader] = []
        layouts = [sheet.layout for sheet in scene.sheets]
        self._thread_count = 1 if any(layout.is_sequential for layout in layouts) else thread_count

        scale = (scene.grid.scale / scene.overview).clip(1)
        if len(layouts) == 1 and layouts[0].is_striped:
            width = math.ceil(scene.grid.width / CHUNK_ALIGNMENT_PX) * CHUNK_ALIGNMENT_PX
            self.shape = (_align_chunk_size(MAX_SOURCE_PIXELS / scale.prod() / width), width)
        else:
            self.shape = (_align_chunk_size(math.sqrt(MAX_SOURCE_PIXELS / scale.prod())),) * 2

    def _limit_cache(self) -> AbstractContextManager[None]:
        scene = self._scene
        layouts = [sheet.layout for sheet in scene.sheets]
        if _has_whole_blocks(scene, self.shape) and not is_small_scene(scene):
            return limit_block_cache(0, 4 * self._thread_count * math.prod(self.shape) * layouts[0].bytes_per_pixel)
        # Blocks that straddle two rows of chunks must stay cached for one row.
        row_count = self.shape[0] * max(scene.grid.scale[1] / scene.overview, 1)
        column_bytes = max(layout.compute_cache_bytes(row_count) / layout.shape[1] for layout in layouts)
        return limit_block_cache(column_bytes * scene.grid.source_width / scene.overview)

    def __enter__(self) -> Self:
        self._exit_stack = ExitStack()
        self._exit_stack.enter_context(self._limit_cache())
        self._pool = create_reader_pool(self._thread_count)
        return self

    def __exit__(self, error_type: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        with self._exit_stack:
            self._pool.shutdown(cancel_futures=True)
            for reader in self._sheet_readers:
                reader.close()

    def _read_chunk(self, rectangle: Rectangle) -> list[MaskedImage] | None:
        scene = self._scene
        if not hasattr(self._local, "reader"):
            self._local.reader = SheetReader(scene.sheets)
            self._sheet_readers.append(self._local.reader)
        image = read_rectangle(self._local.reader, scene.rendering, scene.grid, scene.overview, rectangle)
        return [downsample(image, tile_grid.factor) for tile_grid in scene.tile_grids] if image else None

    def read(self, rectangles: Iterable[Rectangle]) -> Iterator[list[MaskedImage] | None]:
        """Yield each rectangle in order, downsampled for each tile grid, or None if it has no valid pixel.

        Prefetching covers the rows of chunks that complete no tile, so that the detector does not wait for them.
        """
        grid = self._scene.grid
        if is_small_scene(self._scene):
            yield from map(self._read_chunk, rectangles)
            return
        height, width = self.shape
        idle_chunk_count = math.ceil(grid.width * (MAX_CHUNK_SIZE_PX - height) / (height * width))
        thread_chunk_count = PREFETCH_CHUNKS_PER_THREAD if width <= MAX_CHUNK_SIZE_PX else 1
        prefetch_count = min(idle_chunk_count, MAX_PREFETCH_CHUNKS) + thread_chunk_count * self._thread_count
        pending: deque[Future[list[MaskedImage] | None]] = deque()
        for rectangle in rectangles:
            pending.append(self._pool.submit(self._read_chunk, rectangle))
            if len(pending) > prefetch_count:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
