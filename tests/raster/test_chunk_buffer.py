"""Seeded property tests of tiles, strips and downsampling, against slices of a whole image."""

import numpy as np
import pytest
import torch
from PIL import Image

from semageo.backends.pytorch import cut_tiles
from semageo.raster.chunk_buffer import ChunkBuffer, compute_strip_offsets, fill_strip, stack_pixels, stack_valid_masks
from semageo.raster.downsampling import downsample
from semageo.raster.image import MaskedImage

SIZE = 16


def create_tiles(rng):
    """Return rows of tiles of a sparse image, and the expected pixels and masks."""
    chunk_height, chunk_width = rng.integers(3, 30, 2).tolist()
    pixels, valid = np.zeros((3, 120, 120), np.uint8), np.zeros((120, 120), bool)
    buffer = ChunkBuffer(chunk_height, chunk_width)
    for y in range(0, 50, chunk_height):
        for x in filter(lambda _: rng.random() < 0.8, range(0, 80, chunk_width)):
            shape = (chunk_height, chunk_width)
            chunk = MaskedImage(rng.integers(0, 256, (3, *shape), np.uint8), rng.random(shape) < 0.9)
            area = np.s_[y : y + chunk_height, x : x + chunk_width]
            pixels[:, *area], valid[area] = chunk.pixels, chunk.valid
            buffer.add_chunk(x, y, chunk)
    corners = [(x, y) for y in (0, 11, 40) for x in (0, 12, 20, 23, 39, 60, 75)]
    tiles = [tile for x, y in corners if (tile := buffer.get_tile(x, y, SIZE))]
    areas = [area for x, y in corners if valid[area := np.s_[y : y + SIZE, x : x + SIZE]].any()]
    return tiles, [pixels[:, *area] for area in areas], [valid[area] for area in areas]


@pytest.mark.parametrize("seed", range(10))
def test_tiles_equal_slices_of_the_image(seed):
    tiles, expected_pixels, expected_valid = create_tiles(np.random.default_rng(seed))
    np.testing.assert_array_equal(stack_pixels(tiles), expected_pixels)
    np.testing.assert_array_equal(stack_valid_masks(tiles), expected_valid)


@pytest.mark.parametrize("seed", range(10))
def test_tiles_cut_by_torch_equal_slices_of_the_image(seed):
    rng = np.random.default_rng(seed)
    (tiles, expected, _), (other_tiles, other_expected, _) = create_tiles(rng), create_tiles(rng)
    # The second tile lies where the first one's neighbor would, but in another image.
    tiles, expected = other_tiles[:1] + tiles[1:], other_expected[:1] + expected[1:]
    offsets = compute_strip_offsets(tiles)
    strip = np.full((3, SIZE, offsets[-1] + SIZE), 7, np.uint8)
    fill_strip(strip, tiles, offsets)
    assert strip.shape[2] < SIZE * len(tiles)
    for start in (0, 2):
        pixels = cut_tiles(torch.from_numpy(strip), offsets[start:], torch.device("cpu"))
        np.testing.assert_array_equal(pixels.numpy(), expected[start:])


@pytest.mark.parametrize("shape", [(4, 4), (32, 64), (30, 64), (32, 61)])
@pytest.mark.parametrize("layout", ["planar", "interleaved", "flipped", "gray"])
def test_downsampling_equals_pillow(shape, layout):
    values = np.random.default_rng(0).integers(0, 256, (3, *shape), np.uint8)
    values[:, :4, :4] = 255
    pixels = {
        "planar": values,
        "interleaved": values.transpose(1, 2, 0).copy().transpose(2, 0, 1),
        "flipped": values[:, ::-1],
        "gray": np.broadcast_to(values[0], values.shape),
    }[layout]
    expected = [np.asarray(Image.fromarray(band).reduce(4)) for band in pixels]
    np.testing.assert_array_equal(downsample(MaskedImage(pixels, np.ones(shape, bool)), 4).pixels, expected)
