"""The functions return what the commands print, and print nothing."""

import json
import logging
import subprocess
import sys

import geopandas
import pytest
from chip_data import SMALL_RUN
from scenes import CARS, SHIP, TRUCK, add_objects, paint_scene, to_map_boxes, write_raster

import semageo


@pytest.fixture
def mixed_scene(tmp_path):
    pixels = add_objects(paint_scene(), [[100, 100, 130, 110]], TRUCK)
    return write_raster(tmp_path / "mixed.tif", add_objects(pixels, [[200, 400, 260, 420]], SHIP))


def test_inspect_matches_command(scene, cli, capfd):
    inspection = semageo.inspect(scene, acquired="2024-05-01")
    assert capfd.readouterr() == ("", "")
    (info,) = inspection.scenes
    assert (info.size, info.crs, info.acquired.year) == ((700, 600), "EPSG:32633", 2024)
    command = ["inspect", scene, "--acquired", "2024-05-01"]
    assert json.loads(cli(*command, "--json").out) == json.loads(json.dumps(inspection.to_dict()))
    assert cli(*command).out == f"{inspection}\n".replace("from acquired", "from --acquired")


def test_evaluate_takes_files_and_frames(scene, fake_detector, tmp_path, cli, capfd):
    labels = geopandas.GeoDataFrame({"class": ["small-vehicle"] * 3}, geometry=to_map_boxes(CARS[:3]))
    labels.to_file(tmp_path / "labels.gpkg")
    semageo.detect_to_file(scene, tmp_path / "out.gpkg")
    evaluation = semageo.evaluate(semageo.detect(scene), labels.to_crs(4326))
    assert capfd.readouterr() == ("", "")
    assert (evaluation["Small Vehicle"].precision, evaluation["small-vehicle"].recall) == (0.75, 1)
    assert evaluation.to_frame().loc["small-vehicle", "labels"] == 3
    printed = json.loads(cli("evaluate", tmp_path / "out.gpkg", tmp_path / "labels.gpkg", "--json").out)
    assert printed["all"]["ap50"] == evaluation.map50
    assert semageo.evaluate(tmp_path / "out.gpkg", labels, score={"small-vehicle": 1})["small-vehicle"].recall == 0


def test_train_returns_model_and_metrics(bar_dataset, tmp_path, capfd, monkeypatch):
    monkeypatch.setattr("semageo.training.run.CALIBRATION_BATCH_COUNT", 1)
    level = logging.getLogger("semageo").level
    monkeypatch.setattr(logging.getLogger("semageo"), "handlers", [])  # An earlier command leaves its handler.
    result = semageo.train(bar_dataset, tmp_path / "bars.safetensors", steps=1, batch_size=2, crop_size=64)
    assert capfd.readouterr() == ("", "")
    assert logging.getLogger("semageo").level == level
    assert result.output.is_file()
    assert result.metrics["bar"].label_count > 0
    assert "bar" in semageo.inspect(write_raster(tmp_path / "a.tif", paint_scene()), model=result).scenes[0].classes


def test_training_on_chips_needs_no_geospatial_library(bar_dataset, tmp_path):
    script = """
import sys
sys.modules.update(dict.fromkeys(["rasterio", "pyogrio", "shapely", "openvino", "geopandas", "pyproj"]))
from semageo.cli.main import run
from semageo.training import run as training_run
training_run.CALIBRATION_BATCH_COUNT = 1
sys.exit(run(sys.argv[1:]))
"""
    arguments = ["train", bar_dataset, "-o", tmp_path / "m.safetensors", "--steps", 1, *SMALL_RUN]
    process = subprocess.run([sys.executable, "-c", script, *map(str, arguments)], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr


@pytest.mark.parametrize(
    ("score", "arguments", "expected"),
    [
        ({"ship": 0.99}, ["ship=0.99"], {"small-vehicle", "large-vehicle"}),
        ({"Ship": 0.5, "*": 0.99}, ["ship=0.5", "0.99"], {"ship"}),
        ({"*": 0.99, "large vehicle": 0.5}, ["0.99, large_vehicle = 0.5"], {"large-vehicle"}),
        (0.5, ["0.99", "0.5"], {"ship", "small-vehicle", "large-vehicle"}),
    ],
)
def test_score_per_class(mixed_scene, fake_detector, cli, tmp_path, score, arguments, expected):
    assert set(semageo.detect(mixed_scene, score=score)["class"]) == expected
    options = [f"--score={argument}" for argument in arguments]
    counts = json.loads(cli("detect", mixed_scene, "-o", tmp_path / "out.gpkg", "--json", *options).out)["counts"]
    assert {name for name, count in counts.items() if count} == expected


@pytest.mark.parametrize("text", ["0,5", "ship=", "ship", "=0.5", "boat=0.5", "ship=nan", "ship=0,5", "ship=2"])
def test_malformed_score_is_rejected(scene, cli, tmp_path, text):
    assert "--score" in cli.run_expecting_error("detect", scene, "-o", tmp_path / "out.gpkg", "--score", text)


def test_changed_class_score_is_not_resumed(mixed_scene, fake_detector, tmp_path):
    for ship_score, expected_count in [(0.5, 1), (0.99, 0)]:
        summary = semageo.detect_to_file(mixed_scene, f"{tmp_path}/out/", score={"ship": ship_score}, overwrite=True)
        assert summary.counts["ship"] == expected_count


def test_none_is_false_for_a_flag(tmp_path, scene, fake_detector):
    assert semageo.detect_to_file(scene, tmp_path / "out.gpkg", mosaic=None, overwrite=None).scenes == 1
