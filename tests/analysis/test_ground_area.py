import geopandas
import numpy as np
import pytest
import shapely
from pyproj import CRS, Geod

from semageo.analysis.ground_area import measure_areas


def measure_geodesic_area(polygon):
    return abs(Geod(ellps="WGS84").geometry_area_perimeter(shapely.orient_polygons(polygon))[0])


@pytest.mark.parametrize("crs", [4326, 3857, 32633, 3413, 4807])
def test_area_equals_geodesic_area_in_any_crs(crs):
    rng = np.random.default_rng(crs)
    centers = shapely.points(rng.uniform(12, 18, 30), rng.uniform(40, 80, 30))
    radii = 10 ** rng.uniform(-4, 0, 30)
    rings = shapely.difference(
        shapely.buffer(centers, radii, quad_segs=64), shapely.buffer(centers, radii / 2, quad_segs=64)
    )
    polygons = geopandas.GeoSeries([*rings, shapely.union_all(rings[np.argsort(radii)[:3]])], crs=4326)
    areas = measure_areas(polygons.to_crs(crs).to_numpy(), CRS(crs))
    assert areas == pytest.approx(list(map(measure_geodesic_area, polygons)), rel=1e-4)


def test_area_across_antimeridian_and_around_pole():
    boxes = shapely.box([179.99, -0.01], 10, [180.01, 0.01], 10.01)
    assert measure_areas(boxes, CRS(4326)) == pytest.approx(measure_geodesic_area(boxes[1]), rel=1e-5)
    # EPSG:3031 has the scale 0.97277 at the pole.
    areas = measure_areas(np.array([shapely.box(-500, -500, 500, 500), shapely.Polygon()]), CRS(3031))
    assert areas == pytest.approx([1e6 / 0.97277**2, 0], rel=1e-4)


def test_area_of_whole_earth_and_of_polar_cap():
    assert measure_areas(np.array([shapely.box(-180, -90, 180, 90)]), CRS(4326)) == pytest.approx(510.0656e12, rel=1e-5)
    # EPSG:6932 is equal-area.
    cap = shapely.box(-1e6, -1e5, 2e6, 1e6)
    assert measure_areas(np.array([cap]), CRS(6932)) == pytest.approx(cap.area, rel=1e-4)
