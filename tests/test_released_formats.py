"""Files written by semageo 0.1.0 still work, and `--json` keeps its keys."""

import csv
import json
import lzma
import sqlite3
from contextlib import closing
from pathlib import Path

import geopandas
import numpy as np
import pytest
import released
import safetensors.numpy
from scenes import CARS, assert_detections_match, read_layer, to_map_boxes
from server import get_s3_environment, serve_directory

from semageo.modelfile.file import open_model, save_model
from semageo.network.model import SemaYolo
from semageo.network.weights import export_weights


def extract_fixture(name, path):
    Path(path).write_bytes(lzma.decompress((released.FIXTURE_DIRECTORY / f"{name}.xz").read_bytes()))


def read_json_fixture(name):
    return json.loads((released.FIXTURE_DIRECTORY / name).read_text())


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch, fake_detector):
    monkeypatch.chdir(tmp_path)
    released.write_chips()
    released.write_scenes()
    extract_fixture("model-v1.safetensors", "model.safetensors")
    extract_fixture("detections-v1.gpkg", "detections.gpkg")


@pytest.fixture
def resume_state(tmp_path, monkeypatch):
    extract_fixture("resume-v1", ".all.gpkg.semageo-resume")
    extract_fixture("incomplete-v1.gpkg", "all.gpkg")
    output = Path("all.gpkg").resolve()
    signature = f"{output.stat().st_size} {output.stat().st_mtime_ns}"
    with closing(sqlite3.connect(".all.gpkg.semageo-resume")) as database, database:
        assert database.execute("PRAGMA user_version").fetchone() == (1,)
        database.execute("UPDATE outputs SET name = ?, written = ?", (str(output), signature))
    for name in ("good.tif", "late.tif"):
        released.write_bucket_scene(name)
    with serve_directory(tmp_path) as host:
        for key, value in get_s3_environment(host).items():
            monkeypatch.setenv(key, value)
        yield


def test_model_v1_keeps_metadata_and_outputs(cli):
    (model,) = json.loads(cli("models", "model.safetensors", "--json").out)
    assert [entry["name"] for entry in model["classes"]] == ["small-vehicle", "large-vehicle"]
    assert (model["resolution"], model["licence"], model["classes"][0]["size_m"]) == (0.3, "CC0-1.0", [1.5, 12])
    cli("export", "model.safetensors", "-o", "model.onnx", "--tile-size", 128)
    expected = np.loadtxt(read_json_fixture("model-v1-outputs.json"))
    np.testing.assert_allclose(released.sample_onnx_outputs("model.onnx"), expected, rtol=1e-3, atol=1e-6)


def test_checkpoint_v1_resumes_with_same_command(cli):
    extract_fixture("checkpoint-v1", "trained.safetensors.checkpoint")
    assert "resuming at step 2" in cli(*released.TRAIN_COMMAND.split()).err
    # Two warm-up steps leave the checkpoint's periodic weights almost unchanged; random weights have no period.
    kernel = max(safetensors.numpy.load_file("trained.safetensors").values(), key=np.size).ravel()
    assert np.corrcoef(kernel, np.resize(kernel[: released.TENSOR_PERIOD], kernel.shape))[0, 1] > 0.99
    assert not Path("trained.safetensors.checkpoint").exists()


def read_tensor_names(path):
    with safetensors.safe_open(path, "numpy") as file:
        return set(file.keys())


def test_written_files_keep_v1_tensor_names(cli):
    extract_fixture("checkpoint-v1", "v1.checkpoint")
    cli(*released.TRAIN_COMMAND.split(), "--steps", 1, "--checkpoint", "new.checkpoint")
    assert read_tensor_names("new.checkpoint") == read_tensor_names("v1.checkpoint")
    assert read_tensor_names("trained.safetensors") == read_tensor_names("model.safetensors")


def test_oriented_model_adds_only_orientation_tensors_to_v1():
    model = open_model("model.safetensors")
    network = SemaYolo(model.metadata.architecture, len(model.metadata.classes), oriented=True)
    save_model(Path("oriented.safetensors"), model.metadata, export_weights(network), model.load_calibration())
    added_names = {f"head.locate.{level}.orientation.{name}" for level in range(4) for name in ("weight", "bias")}
    assert read_tensor_names("oriented.safetensors") == read_tensor_names("model.safetensors") | added_names


def test_resume_state_v1_retries_only_failed_scene(cli, resume_state):
    """Fails if the scene key changes. A new setting must be left out of the key while it has its default value."""
    summary = json.loads(cli(*released.RESUME_COMMAND.split()).out)
    assert (summary["reused"], summary["total"], summary["output"]) == (1, 8, "all.gpkg")
    detections = read_layer(Path("all.gpkg"))
    for name in ("good.tif", "late.tif"):
        assert_detections_match(detections[detections["source"] == f"s3://bucket/{name}"], to_map_boxes(CARS))
    assert not Path(".all.gpkg.semageo-resume").exists()


def test_resume_state_v1_protects_output_from_other_command(cli, resume_state):
    assert "--overwrite" in cli.run_expecting_error(
        *released.RESUME_COMMAND.replace("s3://bucket/good.tif", "").split()
    )
    assert json.loads(cli(*released.RESUME_COMMAND.split()).out)["reused"] == 1


def test_geopackage_v1_is_counted_by_date(cli):
    to_map_boxes([(0, 0, 700, 600)]).to_file("zones.gpkg")
    rows = csv.DictReader(cli("count", "detections.gpkg", "--zones", "zones.gpkg").out.splitlines())
    assert [(row["date"], row["small-vehicle"], row["ship"]) for row in rows] == [
        ("2020-03-04", "4", "0"),
        ("2021-03-04", "3", "0"),
    ]


def test_geopackage_v1_is_updated_in_place(cli):
    to_map_boxes(CARS[:1]).to_file("detections.gpkg", layer="notes")
    cli("detect", "2021.tif", "-o", "detections.gpkg", "--overwrite")
    layers = ("detections", "detections_footprint", "notes")
    assert [len(geopandas.read_file("detections.gpkg", layer=layer)) for layer in layers] == [3, 1, 1]


@pytest.mark.parametrize("name", released.JSON_COMMANDS)
def test_json_keeps_released_keys(cli, name):
    keys = released.list_json_keys(cli.run(*released.JSON_COMMANDS[name].split()).out)
    assert set(read_json_fixture("json-keys-v1.json")[name]) - set(keys) == set()
