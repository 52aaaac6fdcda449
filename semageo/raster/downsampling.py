"""Reducing an image for the coarse pass."""

import numpy as np
from PIL import Image

from semageo.raster.image import MaskedImage
from semageo.types import ImageCHW


def _average_4x4_cells(pixels: ImageCHW) -> ImageCHW:
    """Return the same values as Pillow's `reduce(4)`, in half its time. Both sides must be multiples of 4."""
    band_count, height, width = pixels.shape
    column_sums = pixels.reshape(band_count, height // 4, 4, width).sum(2, dtype=np.uint16)
    # The multiplication adds the four 16-bit lanes of each 64-bit word into its highest lane.
    sums = np.ascontiguousarray(column_sums).view(np.uint64) * np.uint64(0x0001_0001_0001_0001)
    sums += np.uint64(8 << 48)
    sums >>= np.uint64(52)
    return sums.astype(np.uint8)


def downsample(image: MaskedImage, factor: int) -> MaskedImage:
    """Reduce `image` by an integer `factor`. A factor of 1 returns `image` itself."""
    if factor == 1:
        return image
    if factor == 4 and not any(side % 4 for side in image.valid.shape):
        pixels = _average_4x4_cells(image.pixels)
    else:
        pixels = np.stack([np.asarray(Image.fromarray(band).reduce(factor)) for band in image.pixels])
    return MaskedImage(pixels, image.valid[::factor, ::factor].copy())
