"""The parameters of `semageo:detect`, with rasters in files."""

from pathlib import Path

import geopandas
import numpy as np
import pytest
from scenes import CARS, UTM, assert_detections_match, paint_scene, read_layer, to_map_boxes, write_raster

LOTS = to_map_boxes(CARS + np.array([-10, -10, 10, 10]))


def run_detect(qgis, **parameters):
    return read_layer(Path(qgis.run("detect", **parameters).output))


def write_lots(path):
    """Write a GeoPackage whose second layer has a polygon around each car."""
    to_map_boxes([[0, 0, 700, 600]]).to_file(path, layer="everything")
    geopandas.GeoDataFrame({"number": range(len(LOTS))}, geometry=LOTS).to_file(path, layer="my lots")
    return f"{path}|layername=my lots"


@pytest.mark.parametrize("bands", ["3,2,1", [3, 2, 1]])
def test_bands_pixel_size_and_date_are_passed_on(tmp_path, qgis, bands):
    image = write_raster(tmp_path / "-my scene.png", paint_scene()[::-1], crs=None, transform=None, driver="PNG")
    detections = run_detect(qgis, INPUT=image, BANDS=bands, PIXEL_SIZE=0.32, ACQUIRED="2024-05-31")
    assert detections["class"].tolist() == ["small-vehicle"] * len(CARS)
    assert detections["width_m"].max() == pytest.approx(15 * 0.32, abs=0.02)
    assert str(detections["acquired"][0]).startswith("2024-05-31")


@pytest.mark.parametrize("has_world_file", [True, False])
def test_assigned_crs_is_passed_on_only_with_map_coordinates(tmp_path, qgis, has_world_file):
    image = write_raster(tmp_path / "scene.png", paint_scene(), crs=None, transform=None, driver="PNG")
    if has_world_file:
        (tmp_path / "scene.pgw").write_text("0.3\n0\n0\n-0.3\n500000.15\n4999999.85\n")
    detections = run_detect(qgis, INPUT={"raster": image, "crs": UTM})
    assert len(detections) == len(CARS)
    assert (detections.crs == UTM) == detections["width_m"].notna().all() == has_world_file


@pytest.mark.parametrize(
    ("state", "car_indices"),
    [
        ({"filter": "number > 0", "selection": "number < 3", "selected_only": True}, [1, 2]),
        ({"unsaved_deletion": "number > 0", "unsaved_features": [(LOTS[3].wkt, {})]}, [0, 3]),
    ],
)
def test_area_is_the_layer_as_qgis_shows_it(tmp_path, scene, qgis, state, car_indices):
    detections = run_detect(qgis, INPUT=scene, AREA={"vector": write_lots(tmp_path / "-a b.gpkg"), **state})
    assert_detections_match(detections, to_map_boxes(CARS[car_indices]))


def test_extent_in_another_crs_clips_the_area(tmp_path, scene, qgis):
    west, south, east, north = LOTS[1:].to_crs(4326).total_bounds
    area = {"vector": write_lots(tmp_path / "lots.gpkg"), "filter": "number < 3"}
    detections = run_detect(qgis, INPUT=scene, AREA=area, EXTENT=f"{west},{east},{south},{north} [EPSG:4326]")
    assert_detections_match(detections, to_map_boxes(CARS[1:3]))


def test_empty_selection_is_refused(tmp_path, scene, qgis):
    area = {"vector": write_lots(tmp_path / "lots.gpkg"), "name": "Lots", "selected_only": True}
    assert qgis.run_expecting_error("detect", INPUT=scene, AREA=area).startswith("Lots has no polygons")


def test_additional_options_are_passed_on(tmp_path, scene, qgis):
    LOTS[:1].to_file(tmp_path / "my clouds.geojson")
    detections = run_detect(qgis, INPUT=scene, EXTRA=f'--mask "{tmp_path}/my clouds.geojson"')
    assert_detections_match(detections, to_map_boxes(CARS[1:]))
