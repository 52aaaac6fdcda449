"""Generate the scenes of the speed benchmark: dense ones at 0.3 m, paved with chips, and other kinds cut from those.

usage: python benchmarks/make_scenes.py CHIP_DIRECTORY OUTPUT_DIRECTORY

CHIP_DIRECTORY holds 8-bit images, of which those of 512 px are used. The manual's are iSAID's validation chips.
"""

import sys
from pathlib import Path

import numpy as np
import rasterio
from affine import Affine
from PIL import Image
from rasterio.enums import Resampling
from rasterio.windows import Window

JPEG_OPTIONS = {"tiled": True, "blockxsize": 512, "blockysize": 512, "compress": "jpeg", "photometric": "ycbcr"}
CHIP_SIZE_PX = 512
DENSE_SIZES_PX = (1024, 8192, 16_384)


def pave_raster(raster, chips, rng):
    """Fill each block of `raster` with a random chip, rotated by a random multiple of 90°."""
    for _, window in raster.block_windows(1):
        raster.write(np.rot90(chips[rng.integers(len(chips))], rng.integers(4)).transpose(2, 0, 1), window=window)


def main(chip_directory, directory):
    crs, grid = "EPSG:32633", Affine(0.3, 0, 500_000, 0, -0.3, 5_000_000)

    def create_raster(name, size_px, transform=grid, dtype="uint8", **options):
        return rasterio.open(directory / name, "w", "GTiff", size_px, size_px, 3, crs, transform, dtype, **options)

    (directory / "chips").mkdir(parents=True, exist_ok=True)
    images = (np.asarray(Image.open(path).convert("RGB")) for path in sorted(chip_directory.iterdir()))
    chips = [image for image in images if image.shape[:2] == (CHIP_SIZE_PX, CHIP_SIZE_PX)]
    for size_px in DENSE_SIZES_PX:
        with create_raster(f"dense-{size_px}.tif", size_px, jpeg_quality=90, **JPEG_OPTIONS) as raster:
            pave_raster(raster, chips, np.random.default_rng(size_px))
    with rasterio.open(directory / "dense-8192.tif") as raster:
        pixels = raster.read(window=Window(0, 0, 4096, 4096))
    with create_raster("striped-16-bit.tif", 4096, dtype="uint16", compress="deflate", photometric="rgb") as raster:
        raster.write(pixels.astype(np.uint16) * 8)
    with create_raster("open-sea.tif", 4096, **JPEG_OPTIONS) as raster:
        waves = np.random.default_rng(0).normal(0, 3, (4096, 4096))
        raster.write((waves + np.reshape([30, 55, 70], (3, 1, 1))).astype(np.uint8))
    with create_raster("uav-5-cm.tif", 12_288, grid * Affine.scale(1 / 6), **JPEG_OPTIONS) as raster:
        for y in range(0, 2048, 256):
            raster.write(pixels[:, y : y + 256, :2048].repeat(6, 1).repeat(6, 2), window=Window(0, 6 * y, 12_288, 1536))
        raster.build_overviews([2, 4, 8], Resampling.average)
    with create_raster("sparse-100000.tif", 100_000, sparse_ok=True, bigtiff="yes", **JPEG_OPTIONS) as raster:
        raster.write(pixels[:, :2048, :2048], window=Window(51_200, 51_200, 2048, 2048))
    for index in range(1000):
        x, y = 89 * (index % 40), 143 * (index // 40)
        with create_raster(f"chips/{index}.tif", 512, grid * Affine.translation(x, y), **JPEG_OPTIONS) as raster:
            raster.write(pixels[:, y : y + 512, x : x + 512])


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
