"""GDAL's global and thread-local state, when several threads read."""

import warnings

import numpy as np
import rasterio
from rasterio.env import get_gdal_config, getenv

from semageo.raster.block_cache import MAX_CACHE_BYTES, MIN_CACHE_BYTES, limit_block_cache
from semageo.raster.footprint import polygonize_valid_area
from semageo.raster.thread_pool import create_reader_pool


def test_block_cache_is_restored_after_limits_that_do_not_nest(monkeypatch):
    monkeypatch.delenv("GDAL_CACHEMAX", raising=False)
    original_bytes = get_gdal_config("GDAL_CACHEMAX")
    large, small = limit_block_cache(MAX_CACHE_BYTES), limit_block_cache(0)
    large.__enter__()
    with small:
        assert get_gdal_config("GDAL_CACHEMAX") == MAX_CACHE_BYTES
        large.__exit__(None, None, None)
        assert get_gdal_config("GDAL_CACHEMAX") == MIN_CACHE_BYTES
    assert get_gdal_config("GDAL_CACHEMAX") == original_bytes


def test_reader_threads_inherit_the_rasterio_environment():
    with rasterio.Env(AWS_NO_SIGN_REQUEST="YES"), create_reader_pool(1) as pool:
        assert pool.submit(getenv).result()["AWS_NO_SIGN_REQUEST"] == "YES"


def test_polygonizing_neither_warns_nor_changes_the_warning_filters(monkeypatch):
    with warnings.catch_warnings(action="error"), monkeypatch.context() as patch:
        patch.delattr(warnings, "catch_warnings")
        patch.delattr(warnings, "simplefilter")
        area = polygonize_valid_area(np.eye(8, dtype=bool), np.array([0, 0, 8, 8])).area
    assert area == 32
