"""A wrong argument raises `SemageoError` that names the parameter and the value."""

import inspect
import math
import re

import numpy as np
import pandas as pd
import pytest
from scenes import EXAMPLE, EXAMPLE_LABELS, paint_scene, write_raster

import semageo

REQUIRED_ARGUMENTS = {
    "detect": {"inputs": EXAMPLE},
    "detect_to_file": {"inputs": EXAMPLE, "output": "out.gpkg"},
    "inspect": {"inputs": EXAMPLE},
    "evaluate": {"data": EXAMPLE_LABELS, "labels": EXAMPLE_LABELS},
    "count": {"layers": EXAMPLE_LABELS, "grid": 100},
    "compare": {"before": EXAMPLE, "after": EXAMPLE},
    "plot": {"layers": EXAMPLE_LABELS, "output": "out.png"},
    "train": {"data": EXAMPLE, "output": "out.safetensors"},
}


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    assert not list(tmp_path.iterdir())


def capture_error(function_name, **keywords):
    with pytest.raises(semageo.SemageoError) as caught:
        getattr(semageo, function_name)(**REQUIRED_ARGUMENTS[function_name] | keywords)
    message = str(caught.value)
    assert "\n" not in message
    assert "--" not in message
    return message


@pytest.mark.parametrize("function_name", REQUIRED_ARGUMENTS)
@pytest.mark.parametrize(
    ("value", "text"),
    [(math.nan, "nan"), (-math.inf, "-inf"), (3j, "3j"), (b"abc", "abc"), (pd.DataFrame({"a": [1]}), "DataFrame")],
)
def test_every_parameter_rejects_foreign_value(function_name, value, text):
    for name in inspect.signature(getattr(semageo, function_name)).parameters:
        message = capture_error(function_name, **{name: value})
        assert re.search(rf"\b{name}\b", message), message
        assert text in message or name == "score", message


@pytest.mark.parametrize(
    ("function_name", "name", "value", "text"),
    [
        ("detect", "score", True, "True"),
        ("detect", "score", "0.5", "'0.5'"),
        ("detect", "score", 1.5, "1.5"),
        ("detect", "score", {"ship": 2}, "2"),
        ("detect", "score", {"boat": 0.5}, "boat"),
        ("detect", "score", {2: 0.5}, "2"),
        ("detect", "score", {"ship": 0.5, "SHIP": 0.6}, "SHIP"),
        ("detect", "classes", ["boat"], "boat"),
        ("detect", "classes", [1], "1"),
        ("detect", "tile_size", 500, "500"),
        ("detect", "tile_size", 512.5, "512.5"),
        ("detect", "overlap", 400, "400"),
        ("detect", "batch_size", True, "True"),
        ("detect", "bands", "321", "321"),
        ("detect", "bands", [0, 1, 2], "[0, 1, 2]"),
        ("detect", "bands", [1, 2], "[1, 2]"),
        ("detect", "bands", [1, 2, 9], "9"),
        ("detect", "boxes", "round", "round"),
        ("detect", "device", "gpu", "gpu"),
        ("detect", "elevation", True, "True"),
        ("detect", "crs", "EPSG:0", "EPSG:0"),
        ("detect", "mosaic", "no", "no"),
        ("detect", "aoi", (3, 2, 1, 4), "(3, 2, 1, 4)"),
        ("detect", "aoi", (1, 2, 3), "(1, 2, 3)"),
        ("detect", "aoi", [], "[]"),
        ("detect", "inputs", None, "None"),
        ("detect", "inputs", [EXAMPLE, 7], "7"),
        ("detect_to_file", "format", "gpkg", "gpkg"),
        ("evaluate", "iou", 0, "0"),
        ("evaluate", "merge", ["car"], "car"),
        ("train", "steps", 0, "0"),
        ("train", "crop_size", 100, "100"),
        ("train", "recipe", "fast", "fast"),
        ("train", "weight", [1, -1], "-1"),
        ("train", "data", [], "[]"),
    ],
)
def test_error_names_parameter_and_value(function_name, name, value, text):
    message = capture_error(function_name, **{name: value})
    assert name in message
    assert text in message


def test_unknown_keyword_is_also_a_type_error():
    assert capture_error("detect", tilesize=256).endswith("tilesize=256; did you mean tile_size?")
    with pytest.raises(TypeError, match="output"):
        semageo.detect_to_file(EXAMPLE)


def test_numpy_values_are_accepted():
    keywords = {"bands": np.array([3, 2, 1]), "tile_size": np.int64(256), "resolution": np.float32(0.5)}
    (scene,) = semageo.inspect(EXAMPLE, ignore_masks=np.True_, classes={"ship"}, **keywords).scenes
    assert (scene.bands, scene.classes, round(scene.resolution, 2)) == ((3, 2, 1), ("ship",), 0.5)


def test_failures_and_warnings_name_parameters(tmp_path_factory, fake_detector):
    output = tmp_path_factory.mktemp("output") / "out.gpkg"
    gray = write_raster(output.with_name("gray.tif"), paint_scene()[:1])
    with pytest.warns(semageo.SemageoWarning, match="which crs replaces"):
        summary = semageo.detect_to_file([EXAMPLE, gray], output, bands=[3, 2, 1], crs=32632)
    assert summary.failures[0][1].startswith("bands takes")


def test_command_names_option(cli):
    assert "--tile-size must" in cli.run_expecting_error("detect", EXAMPLE, "-o", "out.gpkg", "--tile-size", 500)


def test_value_is_redacted():
    assert "hunter2" not in capture_error("detect", score="https://user:hunter2@example.com/a.tif?sig=hunter2")
    assert "hunter2" not in capture_error("detect", score=["https://u:hunter2@example.com/a.tif?sig=hunter2"])
