"""`semageo:detect` on XYZ and WMS layers of a loopback server."""

from pathlib import Path

import geopandas
import numpy as np
import pytest
import shapely
from map_server import serve_map
from onnx_graphs import write_detector
from scenes import CARS, UTM, assert_detections_match, read_layer, to_map_boxes

EXTENT = f"500000,500210,4999820,5000000 [{UTM}]"
SECRETS = ("hunter2", "s3cretkey")


@pytest.fixture
def server(scene):
    with serve_map(scene) as server:
        yield server


def create_xyz_layer(server, options=""):
    uri = f"type=xyz&url={server.url}/s3cretkey/%7Bz%7D/%7Bx%7D/%7By%7D.png?key%3Ds3cretkey&zmax=21{options}"
    return {"raster": uri, "provider": "wms", "name": "Aerial"}


def create_wms_layer(server, crs=UTM):
    uri = f"url={server.url}/wms&layers=ortho&styles=&format=image/png&crs={crs}"
    return {"raster": uri, "provider": "wms", "name": "Aerial"}


def assert_cars_found(outcome, cars=CARS):
    assert_detections_match(read_layer(Path(outcome.output)), to_map_boxes(cars), tolerance_m=0.7)


def test_tiles_are_fetched_at_the_resolution_of_the_model(server, qgis):
    outcome = qgis.run("detect", INPUT=create_xyz_layer(server), EXTENT=EXTENT)
    assert_cars_found(outcome)
    assert not any("has no imagery" in message for message in outcome.messages)
    # At 45° of latitude, zoom levels 18 and 19 have 0.42 and 0.21 m per pixel.
    assert {zoom for zoom, _ in server.requests} == {19}


def test_missing_zoom_levels_fall_back_to_a_coarser_one(server, qgis):
    server.get_status = lambda zoom, bounds: 200 if zoom <= 19 else 404
    assert_cars_found(qgis.run("detect", INPUT=create_xyz_layer(server), EXTENT=EXTENT, PIXEL_SIZE=0.1))
    assert max(zoom for zoom, _ in server.requests) == 20


@pytest.mark.parametrize("crs", [UTM, "EPSG:4326"])
def test_wms_is_fetched_only_around_distant_polygons(tmp_path, server, qgis, crs):
    to_map_boxes([[280, 180, 520, 360], [90_000, 90_000, 90_100, 90_100]]).to_file(tmp_path / "lots.gpkg")
    assert_cars_found(qgis.run("detect", INPUT=create_wms_layer(server, crs), AREA=tmp_path / "lots.gpkg"), CARS[1:3])
    assert len(server.requests) <= 5


def test_onnx_model_without_class_names_runs_on_a_web_map(tmp_path, server, qgis):
    model = write_detector(tmp_path / "my model.onnx", names=None)
    parameters = {"MODEL": model, "CLASS_NAMES": "van,bus,boat", "LAYOUT": "yolov8"}
    outcome = qgis.run("detect", INPUT=create_wms_layer(server), EXTENT=EXTENT, **parameters)
    assert_cars_found(outcome)
    assert set(outcome.layers[0]["outlines"]) == {"van", "bus", "boat"}


def test_missing_tiles_are_outside_the_footprint(server, qgis):
    first_car = to_map_boxes(CARS).to_crs(3857)[0]
    server.get_status = lambda zoom, bounds: 404 if first_car.intersects(shapely.box(*bounds)) else 200
    outcome = qgis.run("detect", INPUT=create_xyz_layer(server), EXTENT=EXTENT)
    assert_cars_found(outcome, CARS[1:])
    (footprint,) = geopandas.read_file(outcome.output, layer=1).to_crs(UTM).geometry
    assert to_map_boxes(CARS).intersects(footprint).tolist() == [False, True, True, True]
    assert any("has no imagery" in message for message in outcome.messages)


def test_transient_server_error_is_retried(server, qgis):
    server.get_status = lambda zoom, bounds: 503 if len(server.requests) == 1 else 200
    assert_cars_found(qgis.run("detect", INPUT=create_wms_layer(server), EXTENT=EXTENT))


@pytest.mark.parametrize("create_layer", [create_wms_layer, create_xyz_layer])
def test_persistent_server_error_fails_the_run(server, qgis, create_layer):
    server.get_status = lambda zoom, bounds: 200 if len(server.requests) == 1 else 500
    error = qgis.run_expecting_error("detect", INPUT=create_layer(server), EXTENT=EXTENT, PIXEL_SIZE=0.15)
    assert error.startswith("Cannot fetch Aerial in this area (HTTP 500)")


@pytest.mark.parametrize("password", ["hunter2", "hunter2-expired"])
def test_credentials_reach_only_the_server(tmp_path, server, qgis, password):
    server.credentials = "me:hunter2"
    layer = create_xyz_layer(server, f"&username=me&password={password}")
    output = tmp_path / "out.gpkg"
    outcome = qgis.try_run("detect", INPUT=layer | {"name": layer["raster"]}, EXTENT=EXTENT, OUTPUT=output)
    if password == "hunter2":
        assert_cars_found(outcome)
    else:
        assert "HTTP 403" in outcome.errors[0]
    text = repr(outcome) + (output.read_bytes().decode("latin-1") if output.exists() else "")
    assert not any(secret in text for secret in SECRETS)


@pytest.mark.parametrize(
    ("parameters", "expected"),
    [
        ({}, "give an extent or an area"),
        ({"EXTENT": f"500000,520000,4980000,5000000 [{UTM}]"}, "past the limit of 1,000,000,000"),
        ({"EXTENT": "-170,170,-80,80 [EPSG:4326]"}, "past the limit"),
    ],
)
def test_unbounded_area_is_refused_before_any_request(server, qgis, parameters, expected):
    assert expected in qgis.run_expecting_error("detect", INPUT=create_xyz_layer(server), **parameters)
    assert server.requests == []


def test_cancellation_stops_the_fetch(tmp_path, server, qgis):
    parameters = {"INPUT": create_wms_layer(server), "EXTENT": f"500000,502000,4998000,5000000 [{UTM}]"}
    outcome = qgis.try_run("detect", cancel_at_percent=1, OUTPUT=tmp_path / "out.gpkg", **parameters)
    assert (outcome.output, outcome.errors) == (None, [])
    assert len(server.requests) < np.ceil(2000 / 0.3 / 1024) ** 2
