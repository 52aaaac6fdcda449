"""`semageo:compare`."""

from pathlib import Path

import pytest
from scenes import CARS, UTM, paint_scene, read_layer, to_map_boxes, write_raster

import semageo

EXPECTED_CHANGES = ["arrived", "left", "stayed", "stayed"]


def list_changes(outcome):
    return sorted(read_layer(Path(outcome.output))["change"])


@pytest.mark.parametrize("later_crs", [None, UTM])
def test_rasters_with_assigned_crs_give_styled_changes(tmp_path, qgis, later_crs):
    before = write_raster(tmp_path / "-may.tif", paint_scene(boxes=CARS[:3]), crs=None)
    after = write_raster(tmp_path / "june.tif", paint_scene(boxes=CARS[1:]), crs=later_crs)
    to_map_boxes([[0, 0, 700, 600]]).to_file(tmp_path / "zones.geojson")
    rasters = {"BEFORE": {"raster": before, "crs": UTM}, "AFTER": {"raster": after, "crs": UTM}}
    output = tmp_path / ("out.gpkg" if later_crs else "out.geojson")
    outcome = qgis.run("compare", ZONES=tmp_path / "zones.geojson", OUTPUT=output, **rasters)
    assert list_changes(outcome) == EXPECTED_CHANGES
    assert set(outcome.layers[0]["outlines"]) == {"arrived", "left", "stayed", "unknown"}
    assert any(message.startswith("zone") for message in outcome.messages)


def test_layer_with_unsaved_edits_is_compared_as_if_saved(tmp_path, qgis, fake_detector, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, cars in (("may", CARS[:3]), ("june", CARS[1:])):
        semageo.detect_to_file(write_raster(f"{name}.tif", paint_scene(boxes=cars)), f"{name}.gpkg")
    truck = (to_map_boxes([[500, 100, 530, 110]])[0].wkt, {"class": "large-vehicle"})
    after = {"vector": tmp_path / "june.gpkg", "unsaved_features": [truck]}
    outcome = qgis.run("compare", BEFORE={"vector": tmp_path / "may.gpkg"}, AFTER=after)
    assert "measured from the imagery" in "".join(outcome.messages)
    assert len(list_changes(outcome)) == len(CARS) + 1
