"""The cells of a grid."""

import numpy as np
import pytest
import shapely
from pyproj import CRS

from semageo.analysis.grid import create_grid

ORIGIN = np.array([500_000, 4_900_000])
CELL_SIZE_M = 10


@pytest.mark.parametrize("seed", range(3))
def test_grid_has_exactly_the_intersected_cells(seed):
    rng = np.random.default_rng(seed)
    vertices = ORIGIN + rng.uniform(0, 250, (60, 1, 2)) + rng.random((60, 3, 2)) * rng.choice([3, 15, 40], (60, 1, 1))
    triangles = shapely.polygons(vertices)
    geometries = np.append(triangles[2:], shapely.MultiPolygon(triangles[:2].tolist()))
    corners = ORIGIN + CELL_SIZE_M * np.indices((30, 30)).reshape(2, -1).T
    cells = shapely.box(*corners.T, *(corners + CELL_SIZE_M).T)
    expected = cells[shapely.intersects(cells, shapely.union_all(triangles))]
    assert create_grid(geometries, CRS.from_epsg(32631), CELL_SIZE_M).polygons.tolist() == expected.tolist()
