import geopandas
import pytest
import shapely
from scenes import CARS, assert_detections_match, paint_scene, read_layer, to_map_boxes, write_raster

import semageo

AREA = to_map_boxes([[0, 0, 400, 300]])
LON_LAT_AREA = AREA.to_crs(4326)
AOIS = {
    "frame": geopandas.GeoDataFrame({"name": ["a"]}, geometry=AREA.to_crs(3857)).rename_geometry("outline"),
    "series_with_missing": geopandas.GeoSeries([LON_LAT_AREA[0], None], crs=4326),
    "series_without_crs": geopandas.GeoSeries([AREA[0], None]),
    "row": geopandas.GeoDataFrame(geometry=AREA).iloc[0],
    "geometry": AREA[0],
    "geometry_3d": shapely.force_3d(AREA[0]),
    "geometries": [AREA[0]],
    "geojson": LON_LAT_AREA.__geo_interface__,
    "bounds": AREA[0].bounds,
    "bounds_array": AREA.total_bounds,
    "lon_lat_bounds": LON_LAT_AREA[0].bounds,
}


@pytest.mark.parametrize("kind", AOIS)
def test_aoi_in_memory(scene, fake_detector, kind):
    assert_detections_match(semageo.detect(scene, aoi=AOIS[kind]), to_map_boxes(CARS[:2]))


def test_changed_aoi_is_not_resumed(scene, fake_detector, tmp_path):
    for aoi, expected in [(AREA, CARS[:2]), (to_map_boxes([[400, 300, 700, 600]]), CARS[2:])]:
        semageo.detect_to_file(scene, f"{tmp_path}/out/", aoi=aoi, overwrite=True)
        assert_detections_match(read_layer(tmp_path / "out" / "scene.gpkg"), to_map_boxes(expected))


@pytest.mark.parametrize(
    ("aoi", "message"),
    [
        (AREA[0].centroid, "is a Point"),
        ((0, 0, 1, 1), "does not overlap"),
        (AREA.iloc[:0], "at least one polygon"),
        (AREA.set_crs(4326, allow_override=True), "true CRS"),
    ],
)
def test_unusable_aoi_is_rejected(scene, fake_detector, aoi, message):
    with pytest.raises(semageo.SemageoError, match=f"aoi.*{message}"):
        semageo.detect(scene, aoi=aoi)


def test_projected_aoi_without_crs_needs_one_raster_crs(scene, fake_detector, tmp_path):
    other_zone = write_raster(tmp_path / "other.tif", paint_scene(), crs="EPSG:32634")
    with pytest.raises(semageo.SemageoError, match="aoi has no CRS"):
        semageo.detect([scene, other_zone], aoi=AREA[0])
    assert len(semageo.detect([scene, other_zone], aoi=LON_LAT_AREA[0])) == 2
