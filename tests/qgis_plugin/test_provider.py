"""Installed plugins, the loading of results, cancellation and errors, in headless QGIS."""

import shlex
import zipfile

import geopandas
import pytest
from qgis_session import FAKE_PROGRAM, start_qgis
from scenes import CARS, EXAMPLE, EXAMPLE_LABELS, paint_scene, to_map_boxes, write_raster

import semageo

CAR_OUTLINE = ["#ffe600", "no"]


def write_script(path, body):
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return path


def test_geopackage_opens_styled_and_indexed(tmp_path, scene, fake_detector, qgis):
    semageo.detect_to_file(scene, tmp_path / "out.gpkg")
    layer = qgis.call("describe_layer", tmp_path / "out.gpkg")
    assert (layer["features"], layer["indexed"], layer["gdal_messages"]) == (4, True, [])
    assert layer["outlines"]["small-vehicle"] == CAR_OUTLINE
    assert len({color for color, _ in layer["outlines"].values()}) == 5


def test_layer_aligns_with_non_georeferenced_image(tmp_path, fake_detector, qgis):
    image = write_raster(tmp_path / "scene.png", paint_scene(), crs=None, transform=None, driver="PNG")
    semageo.detect_to_file(image, tmp_path / "out.gpkg")
    assert qgis.call("is_inside_raster", tmp_path / "out.gpkg", image)


def test_installed_provider_runs_bundled_model_from_clean_profile(tmp_path, cli, monkeypatch):
    monkeypatch.setenv("QGIS_CUSTOM_CONFIG_PATH", str(tmp_path))
    cli("qgis")
    labels = geopandas.read_file(EXAMPLE_LABELS)
    labels[labels["class"] == "storage-tank"][:3].to_crs(4326).to_file(tmp_path / "area.geojson")
    with start_qgis(tmp_path, tmp_path / "profiles/default/python/plugins") as qgis:
        outcome = qgis.run("detect", INPUT=EXAMPLE, AREA=tmp_path / "area.geojson", CLASSES="storage-tank", SCORE=0.3)
    assert outcome.layers[0]["features"] == 3


def test_zipped_provider_runs_configured_program_also_from_flatpak(tmp_path, scene, cli):
    cli("qgis", "--zip", tmp_path / "plugin.zip")
    zipfile.ZipFile(tmp_path / "plugin.zip").extractall(tmp_path / "plugins")
    program = write_script(tmp_path / "my semageo", f'exec {shlex.join(FAKE_PROGRAM)} "$@"')
    # Without permission, flatpak-spawn fails. With it, the host reaches the sandbox's /tmp under XDG_RUNTIME_DIR.
    write_script(
        tmp_path / "flatpak-spawn", '[ -d "$XDG_RUNTIME_DIR/.flatpak" ] && [ "$1" = --host ] && shift 3 && exec "$@"'
    )
    variables = {"FLATPAK_ID": "org.qgis.qgis", "XDG_RUNTIME_DIR": tmp_path, "XDG_CACHE_HOME": tmp_path}
    with start_qgis(tmp_path, tmp_path / "plugins") as qgis:
        qgis.call("set_program", tmp_path / "missing")
        assert "program was not found" in qgis.run_expecting_error("detect", INPUT=scene)
        qgis.call("set_program", f'"{program}"')
        assert qgis.run("detect", INPUT=scene).layers[0]["features"] == 4
        qgis.call("update_environment", variables | {"PATH": tmp_path})
        assert "flatpak override" in qgis.run_expecting_error("detect", INPUT=scene)
        (tmp_path / ".flatpak/org.qgis.qgis").mkdir(parents=True)
        (tmp_path / ".flatpak/org.qgis.qgis/tmp").symlink_to("/tmp")
        assert qgis.run("detect", INPUT=scene).layers[0]["features"] == 4


@pytest.mark.parametrize("name", ["TEMPORARY_OUTPUT", "out.geojson", "-my cars.shp"])
def test_result_is_loaded_with_style(tmp_path, scene, qgis, name):
    (layer,) = qgis.run("detect", INPUT=scene, OUTPUT=tmp_path / name if "." in name else name).layers
    assert (layer["features"], layer["outlines"]["small-vehicle"]) == (4, CAR_OUTLINE)


def test_result_is_loaded_from_geopackage_with_other_layers(tmp_path, scene, qgis):
    output = tmp_path / "project.gpkg"
    to_map_boxes([[0, 0, 400, 300]]).to_file(output, layer="lots")
    outcome = qgis.run("detect", INPUT=scene, AREA={"vector": f"{output}|layername=lots"}, OUTPUT=output)
    assert outcome.output == f"{output}|layername=project"
    assert outcome.layers[0]["outlines"]["small-vehicle"] == CAR_OUTLINE


def test_output_does_not_replace_exported_input(tmp_path, scene, qgis):
    area = tmp_path / "area.geojson"
    to_map_boxes(CARS).to_file(area)
    original_content = area.read_bytes()
    assert "is also an input" in qgis.run_expecting_error("detect", INPUT=scene, AREA=area, OUTPUT=area)
    assert area.read_bytes() == original_content


def test_error_is_the_line_of_the_command(scene, qgis, cli):
    expected = cli.run_expecting_error("detect", scene, "--classes=yeti", "-o", scene.with_suffix(".gpkg"))
    assert qgis.run_expecting_error("detect", INPUT=scene, CLASSES="yeti") == expected


def test_cancellation_stops_the_program_without_output(tmp_path, qgis):
    scene = write_raster(tmp_path / "slow.tif", paint_scene(3000, 3000))
    outcome = qgis.try_run("detect", cancel_at_percent=5, INPUT=scene, OUTPUT=tmp_path / "out.gpkg")
    assert 5 <= max(outcome.progress) < 100
    assert (outcome.output, outcome.errors) == (None, [])
    assert not (tmp_path / "out.gpkg").exists()
