"""Reading any rectangle of the resampled grid, so that adjacent rectangles join without a seam."""

import math

import numpy as np
from PIL import Image

from semageo.raster.grid import ResampledGrid
from semageo.raster.image import MaskedImage
from semageo.raster.rendering import Rendering
from semageo.raster.sheets import OverviewMismatchError, SheetReader
from semageo.types import Array, Mask

FILTER_RADIUS_PX = 2
MAX_SOURCE_PIXELS = 2**22
"""The maximum pixel count of one read, excluding the filter's margin."""

Rectangle = tuple[int, int, int, int]
"""x0, y0, x1, y1 in grid pixels."""


def _resample_mask(valid: Mask, box: Array, size: tuple[int, int]) -> Mask:
    """Sample `valid` at the pixel centers of an image of `size` that covers the corners in `box`."""
    for axis, length in zip((1, 0), size, strict=True):
        first, last = box[:, 1 - axis]
        centers = first + (np.arange(length) + 0.5) * (last - first) / length
        valid = valid.take(centers.round(6).astype(int), axis, mode="clip")
    return valid


def _read_level(
    reader: SheetReader, rendering: Rendering, grid: ResampledGrid, overview: int, rectangle: Rectangle
) -> MaskedImage | None:
    corners = np.reshape(rectangle, (2, 2))
    size = tuple((corners[1] - corners[0]).tolist())
    source_size = np.array([grid.source_width, grid.source_height])
    level_size = -(-source_size // overview)
    scale = level_size / [grid.width, grid.height]
    box = np.sort(grid.to_source(corners), axis=0) * level_size / source_size
    needs_resampling = (scale != 1).any()

    # A large reduction starts with a fast box filter, on cells that are fixed to the raster's origin.
    reduce_factors = np.maximum(scale // 2, 1).astype(int)
    margin = math.ceil(FILTER_RADIUS_PX * max(scale.max(), 1) + 1) if needs_resampling else 0
    start = (np.floor((box[0] - margin) / reduce_factors).clip(0) * reduce_factors).astype(int)
    stop = np.minimum(np.ceil((box[1] + margin) / reduce_factors) * reduce_factors, level_size).astype(int)
    image = rendering.read_image(reader, start, stop, source_size / level_size)
    if image is None:
        return None

    pixels, valid = image.pixels, image.valid
    if needs_resampling:
        part = tuple(((box - start).clip(0, stop - start) / reduce_factors).ravel().tolist())
        bands = (Image.fromarray(band).reduce(tuple(reduce_factors.tolist())) for band in pixels)
        pixels = np.stack([np.asarray(band.resize(size, Image.Resampling.BICUBIC, part)) for band in bands])
        valid = _resample_mask(valid, box - start, size)
    if grid.flipped:
        pixels, valid = pixels[:, ::-1], valid[::-1]
    return MaskedImage(np.broadcast_to(pixels, (3, *valid.shape)), valid)


def _read_full_resolution(
    reader: SheetReader, rendering: Rendering, grid: ResampledGrid, rectangle: Rectangle
) -> MaskedImage:
    """Read `rectangle` without overviews, in parts of at most `MAX_SOURCE_PIXELS`."""
    x0, y0, x1, y1 = rectangle
    image = MaskedImage(np.zeros((3, y1 - y0, x1 - x0), np.uint8), np.zeros((y1 - y0, x1 - x0), bool))
    part_size = math.ceil(math.sqrt(MAX_SOURCE_PIXELS / grid.scale.prod()))
    for top in range(y0, y1, part_size):
        for left in range(x0, x1, part_size):
            if part := _read_level(
                reader, rendering, grid, 1, (left, top, min(left + part_size, x1), min(top + part_size, y1))
            ):
                area = np.s_[top - y0 : top - y0 + part_size, left - x0 : left - x0 + part_size]
                image.pixels[:, *area], image.valid[area] = part.pixels, part.valid
    return image


def read_rectangle(
    reader: SheetReader, rendering: Rendering, grid: ResampledGrid, overview: int, rectangle: Rectangle
) -> MaskedImage | None:
    """Return three bands for `rectangle`, or None if no pixel there is valid.

    Reads at 1:`overview`, unless a spot check shows that the stored overview differs from the pixels there.
    GDAL only copies pixels here. Its own resampling would weigh them by masks that may be mis-tagged.
    """
    try:
        image = _read_level(reader, rendering, grid, overview, rectangle)
    except OverviewMismatchError:
        image = _read_full_resolution(reader, rendering, grid, rectangle)
    return image if image and image.valid.any() else None
