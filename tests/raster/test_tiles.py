"""Streamed tiles equal slices of the whole scene, and chunks are dropped after their last tile."""

import numpy as np
import pytest
from scenes import plan_raster, write_raster

from semageo.raster import chunk_reader
from semageo.raster.chunk_buffer import ChunkBuffer
from semageo.raster.downsampling import downsample
from semageo.raster.image import MaskedImage
from semageo.raster.tiles import count_tiles, iter_tiles, select_tiles


@pytest.mark.parametrize("seed", range(8))
def test_selected_tiles_equal_slices_of_the_scene(tmp_path, monkeypatch, seed):
    rng = np.random.default_rng(seed)
    monkeypatch.setattr(chunk_reader, "MAX_CHUNK_SIZE_PX", int(rng.choice([48, 128, 208])))
    pixels = rng.integers(2, 250, (3, *rng.integers(100, 800, 2)), np.uint8)
    path = write_raster(tmp_path / "scene.tif", pixels, tiled=seed > 1)
    scene = plan_raster(path, tile_size=128, overlap=int(rng.integers(16, 65)))
    tile_masks = [rng.random(mask.shape) < 0.7 for mask in select_tiles(scene)]
    image = MaskedImage(pixels, np.ones(pixels.shape[1:], bool))
    levels = [np.pad(downsample(image, grid.factor).pixels, [(0, 0), (0, 128), (0, 128)]) for grid in scene.tile_grids]

    tiles = list(iter_tiles(scene, tile_masks, 2))
    assert len(tiles) == len(dict(tiles)) == count_tiles(tile_masks)
    for index, tile in tiles:
        tile_grid = scene.tile_grids[index.grid_index]
        x, y = tile_grid.columns[index.column], tile_grid.rows[index.row]
        np.testing.assert_array_equal(tile.read_pixels(), levels[index.grid_index][:, y : y + 128, x : x + 128])


def test_about_one_row_of_chunks_is_buffered(tmp_path, monkeypatch):
    monkeypatch.setattr(chunk_reader, "MAX_CHUNK_SIZE_PX", 128)
    chunk_counts, add_chunk = [], ChunkBuffer.add_chunk

    def add_and_count(buffer, *arguments):
        add_chunk(buffer, *arguments)
        if buffer._width == 128:
            chunk_counts.append(sum(map(len, buffer._rows.values())))

    monkeypatch.setattr(ChunkBuffer, "add_chunk", add_and_count)
    path = write_raster(tmp_path / "scene.tif", np.full((3, 512, 20 * 128), 120, np.uint8), tiled=True)
    scene = plan_raster(path, tile_size=128, overlap=16)
    list(iter_tiles(scene, select_tiles(scene), 1))
    assert np.median(chunk_counts) <= 24
