"""Threads that read rasters with the caller's GDAL options and credentials."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

from rasterio import env

from semageo.raster.source import Source
from semageo.urls import is_remote

REMOTE_THREAD_COUNT = 8


def choose_thread_count(source: Source, local_thread_count: int) -> int:
    """Return how many files like `source` to read at once. A remote file spends its time waiting, not on a CPU."""
    return max(local_thread_count, REMOTE_THREAD_COUNT) if is_remote(source.uri) else local_thread_count


def _apply_options(options: dict[str, Any]) -> None:
    if options:
        env.defenv()
        env.setenv(**options)


def create_reader_pool(thread_count: int) -> ThreadPoolExecutor:
    """Return a pool whose threads inherit this thread's `rasterio.Env`, which is otherwise thread-local."""
    options = env.getenv() if env.hasenv() else {}
    return ThreadPoolExecutor(thread_count, "semageo-reader", _apply_options, (options,))
