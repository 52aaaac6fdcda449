"""`semageo:count`."""

from pathlib import Path

import geopandas
import pytest
from scenes import CARS, paint_scene, read_layer, to_map_boxes, write_raster

import semageo

IS_SECOND_CAR = "height_m > 3"

pytestmark = pytest.mark.usefixtures("fake_detector")


@pytest.fixture
def zones(tmp_path):
    """A zone with the first two cars, one with the other two, and one outside the scene."""
    polygons = to_map_boxes([[0, 0, 400, 600], [400, 0, 700, 600], [900, 0, 999, 600]])
    geopandas.GeoDataFrame({"name": ["west", "east", "far"]}, geometry=polygons).to_file(tmp_path / "zones.gpkg")
    return tmp_path / "zones.gpkg"


def detect_cars(output, acquired="2024-05-01T23:30:00Z"):
    semageo.detect_to_file(write_raster(output.with_suffix(".tif"), paint_scene()), output, acquired=acquired)
    return output


def run_count(qgis, **parameters):
    return read_layer(Path(qgis.run("count", **parameters).output))


@pytest.mark.parametrize(
    ("name", "state", "selected_only"),
    [
        ("cars.gpkg", {"unsaved_deletion": f"NOT {IS_SECOND_CAR}"}, False),
        ("cars.gpkg", {"selection": IS_SECOND_CAR}, True),
        ("-my cars.geojson", {"selection": IS_SECOND_CAR}, True),
        ("cars.shp", {"filter": IS_SECOND_CAR}, False),
    ],
)
def test_changed_layer_keeps_its_footprints_and_date(tmp_path, qgis, zones, name, state, selected_only):
    layer = {"vector": detect_cars(tmp_path / name), **state}
    counts = run_count(qgis, INPUT=[layer], ZONES=zones, SELECTED=selected_only, BY=1)
    assert counts["total"].fillna(-1).tolist() == [1, 0, -1]
    assert str(counts["date"][0]).startswith("2024-05-01")


def test_layers_of_two_dates_give_a_styled_series_of_merged_classes(tmp_path, qgis, zones):
    may = detect_cars(tmp_path / "project.gpkg")
    to_map_boxes(CARS).to_file(may, layer="other")
    truck = (to_map_boxes([[500, 100, 530, 110]])[0].wkt, {"class": "large-vehicle"})
    june = {"vector": detect_cars(tmp_path / "june.gpkg", "2024-06-01"), "unsaved_features": [truck]}
    scratch_zones = {"vector": zones, "in_memory": True, "selection": "name = 'east'", "selected_only": True}
    merge = "vehicle=small-vehicle,large-vehicle; vessel=ship"
    outcome = qgis.run("count", INPUT=[may, june], ZONES=scratch_zones, MERGE=merge)
    counts = read_layer(Path(outcome.output))
    assert counts[["name", "vehicle", "vessel"]].to_numpy().tolist() == [["east", 2, 0], ["east", 3, 0]]
    assert outcome.layers[0]["drawn_labels"] == ["3"]


def test_scene_that_a_filter_excludes_is_not_counted_as_empty(tmp_path, qgis, zones):
    scenes = [write_raster(tmp_path / f"{date}.tif", paint_scene()) for date in ("2024-05-01", "2024-06-01")]
    semageo.detect_to_file(scenes, tmp_path / "cars.gpkg")
    layer = {"vector": f"{tmp_path / 'cars.gpkg'}|layername=cars", "filter": "source LIKE '%05-01.tif'"}
    assert run_count(qgis, INPUT=[layer], ZONES=zones)["total"].fillna(-1).tolist() == [2, 2, -1]


def test_exactly_one_of_zones_and_grid_is_required(tmp_path, qgis):
    layers = [detect_cars(tmp_path / "cars.gpkg")]
    assert "either zones or" in qgis.run_expecting_error("count", INPUT=layers)
    assert run_count(qgis, INPUT=layers, GRID=100)["total"].sum() == len(CARS)
