"""The storage properties of a raster that decide how it is best read."""

from dataclasses import dataclass

import numpy as np
from rasterio.io import DatasetReader

from semageo.raster.sparse import is_single_strip

SEQUENTIAL_DRIVERS = ("GIF", "JPEG", "PNG", "WEBP")


@dataclass(frozen=True)
class Layout:
    shape: tuple[int, int]
    block_shape: tuple[int, int]
    bytes_per_pixel: int
    is_sequential: bool
    """Whether a row can only be reached by decoding all rows above it."""
    is_geotiff: bool
    """Whether `block_shape` is that of the stored blocks, unlike a VRT's."""

    @property
    def is_striped(self) -> bool:
        return self.block_shape[1] >= self.shape[1]

    def compute_cache_bytes(self, row_count: float) -> float:
        """Return the size of the blocks that `row_count` full rows touch."""
        return self.shape[1] * self.bytes_per_pixel * (self.block_shape[0] + row_count)


def read_layout(dataset: DatasetReader) -> Layout:
    bytes_per_pixel = sum(np.dtype(dtype).itemsize for dtype in dataset.dtypes)
    is_sequential = dataset.driver in SEQUENTIAL_DRIVERS or is_single_strip(dataset)
    return Layout(dataset.shape, dataset.block_shapes[0], bytes_per_pixel, is_sequential, dataset.driver == "GTiff")
