"""Seeded property tests of the resampled grid and its tiling."""

import numpy as np
import pytest

from semageo.config import DetectionConfig
from semageo.raster.grid import ResampledGrid, compute_tile_starts, plan_tile_grids


@pytest.mark.parametrize("seed", range(30))
def test_tiles_cover_any_length_with_the_overlap(seed):
    rng = np.random.default_rng(seed)
    length, overlap = int(np.exp(rng.uniform(0, 11))), rng.integers(16, 257)
    starts = compute_tile_starts(length, 512, overlap)
    assert starts[0] == 0
    assert starts[-1] + 512 == max(length, 512)
    assert (np.diff(starts) <= 512 - overlap).all()
    assert len(starts) == 1 or (len(starts) - 1) * (512 - overlap) + overlap < length


@pytest.mark.parametrize("seed", range(10))
def test_grid_coordinates_round_trip(seed):
    rng = np.random.default_rng(seed)
    grid = ResampledGrid(*rng.integers(1, 10**5, 4).tolist(), flipped=bool(seed % 2))
    points = rng.uniform(0, 1000, (20, 2))
    np.testing.assert_allclose(grid.from_source(grid.to_source(points)), points, atol=1e-6)


@pytest.mark.parametrize(
    ("overlap", "has_coarse_pass", "expected"), [(None, True, [30, 48]), (None, False, [48]), (64, True, [64, 64])]
)
def test_only_a_fine_pass_under_a_coarse_one_has_a_narrow_overlap(overlap, has_coarse_pass, expected):
    config = DetectionConfig(overlap=overlap).resolve_tiling(512, has_coarse_pass=has_coarse_pass)
    grid = ResampledGrid(10**6, 100, 10**6, 100)
    tile_grids = plan_tile_grids(grid, 512, config.min_overlap, coarse_pass=has_coarse_pass)
    assert [512 - np.diff(tile_grid.columns).max() for tile_grid in tile_grids] == expected
