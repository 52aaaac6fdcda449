"""Bounding GDAL's block cache, whose default grows with the machine's memory."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from rasterio.env import get_gdal_config, set_gdal_config

MIN_CACHE_BYTES = 32 * 2**20
MAX_CACHE_BYTES = 384 * 2**20

_lock = threading.Lock()
_active_limits: list[int] = []
_original_limits: list[int] = []
"""The limit to restore, while `_active_limits` is not empty."""


@contextmanager
def limit_block_cache(required_bytes: float, min_bytes: int = MIN_CACHE_BYTES) -> Iterator[None]:
    """Set the cache to `required_bytes`, within bounds, unless the environment sets `GDAL_CACHEMAX`.

    The cache is global, so the largest limit of all blocks that are active on any thread applies.
    """
    if "GDAL_CACHEMAX" in os.environ:
        yield
        return
    limit = int(min(max(required_bytes, min_bytes), MAX_CACHE_BYTES))
    with _lock:
        if not _active_limits:
            _original_limits[:] = [get_gdal_config("GDAL_CACHEMAX")]
        _active_limits.append(limit)
        set_gdal_config("GDAL_CACHEMAX", max(_active_limits))
    try:
        yield
    finally:
        with _lock:
            _active_limits.remove(limit)
            set_gdal_config("GDAL_CACHEMAX", max(_active_limits or _original_limits))
