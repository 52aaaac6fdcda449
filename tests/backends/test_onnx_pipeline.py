"""ONNX detectors in the commands and the Python API."""

import json
import shutil
import subprocess
import sys
from dataclasses import replace
from xml.etree.ElementTree import fromstring

import numpy as np
import onnx
import pytest
from onnx_graphs import ANGLE, CLASS_NAMES, write_detector
from PIL import Image
from scenes import (
    CARS,
    EXAMPLE,
    assert_detections_match,
    assert_same_features,
    detect_tiles,
    paint_scene,
    read_layer,
    render_raster,
    to_map_boxes,
    write_raster,
)

import semageo
from semageo.backends.factory import create_spec, load_detector, open_detection_model
from semageo.backends.onnx import gpu
from semageo.backends.onnx.detector import OnnxDetector
from semageo.config import DetectionConfig
from semageo.geometry.detections import Detections
from semageo.modelfile.file import open_model
from semageo.network import device_choice
from semageo.vector.style import build_detection_style


@pytest.fixture
def model(tmp_path):
    return write_detector(tmp_path / "model.onnx", task="detect", license="AGPL-3.0")


@pytest.mark.parametrize("input_shape", [(1, 3, 128, 128), (3, 3, 64, 96), (1, 3, 150, 150)])
def test_each_object_is_found_once_across_seams(tmp_path, input_shape):
    boxes = [(x, y, x + 25, y + 9) for x in range(7, 700, 183) for y in range(20, 1100, 171)] + [(20, 1250, 400, 1270)]
    scene = write_raster(tmp_path / "scene.tif", paint_scene(760, 1300, boxes))
    detections = semageo.detect(scene, model=write_detector(tmp_path / "model.onnx", input_shape=input_shape))
    assert_detections_match(detections, to_map_boxes(boxes))
    assert set(detections["class"]) == {"car"}
    assert detections["azimuth"].isna().all()


def test_rotated_box_has_length_and_azimuth(tmp_path):
    scene = write_raster(tmp_path / "scene.tif", paint_scene(128, 128, [(60, 40, 70, 80)]))
    (row,) = semageo.detect(scene, model=write_detector(tmp_path / "m.onnx", "yolov8-obb", task="obb")).itertuples()
    assert (row.length_m, row.breadth_m, row.azimuth) == pytest.approx((12, 3, 180 + np.degrees(ANGLE)), abs=0.1)


def test_models_and_inspect_describe_the_model(tmp_path, scene, model, cli):
    assert "yolov8, upright boxes" in cli("models", model).out
    (values,) = json.loads(cli("models", model, "--json").out)
    assert [entry["name"] for entry in values["classes"]] == CLASS_NAMES
    assert (values["layout"], values["input_size"], values["licence"]) == ("yolov8", [128, 128], "AGPL-3.0")
    assert "of 128 px, 0 of them coarse" in cli("inspect", scene, "--model", model).out
    assert "4 of them coarse" in cli("inspect", scene, "--model", model, "--coarse-pass").out
    coarse_model = write_detector(tmp_path / "coarse.onnx", resolution=60)
    assert json.loads(cli("inspect", scene, "--model", coarse_model, "--json").out)["working_size"] == [350, 300]


def test_evaluate_scores_the_model_on_a_dataset(tmp_path, cli):
    for directory in ("images", "labels"):
        (tmp_path / directory).mkdir()
    Image.fromarray(paint_scene(200, 100, [(150, 40, 170, 50)]).transpose(1, 2, 0)).save(tmp_path / "images/a.png")
    (tmp_path / "labels/a.txt").write_text("0 0.8 0.45 0.1 0.1\n")
    (tmp_path / "data.yaml").write_text("val: images\nnames: [sedan]\n")
    model = write_detector(tmp_path / "model.onnx", input_shape=(1, 3, 64, 64))
    evaluation = semageo.evaluate(tmp_path / "data.yaml", model=model, class_names=["sedan", "truck", "boat"])
    assert evaluation.map50 == pytest.approx(1)
    assert "are not the data set's" in cli.run_expecting_error("evaluate", tmp_path / "data.yaml", "--model", model)


@pytest.mark.parametrize("change", [None, "class_names", "data"])
def test_stored_tiles_are_reused_only_for_the_same_model(tmp_path, scene, cli, monkeypatch, change):
    model, detect, calls = write_detector(tmp_path / "model.onnx", external_data=True), OnnxDetector.detect, []

    def detect_until_interrupted(*arguments):
        calls.append(None)
        if len(calls) == 40:
            raise KeyboardInterrupt
        return detect(*arguments)

    monkeypatch.setattr(OnnxDetector, "detect", detect_until_interrupted)
    command = ["detect", scene, "-o", tmp_path / "out.gpkg", "--model", model]
    assert cli.run(*command).status == 130
    if change == "data":
        data_path = tmp_path / "weights.data"
        data_path.write_bytes(data_path.read_bytes().replace(np.float32(0.9).tobytes(), np.float32(0.8).tobytes()))
    interrupted_count = len(calls)
    cli(*command, *(["--class-names", "truck,car,boat"] if change == "class_names" else []))
    detections = read_layer(tmp_path / "out.gpkg")
    assert_detections_match(detections, to_map_boxes(CARS))
    assert set(detections["class"]) == {"truck" if change == "class_names" else "car"}
    assert set(detections["score"]) == {0.8 if change == "data" else 0.9}
    assert (len(calls) - interrupted_count < semageo.inspect(scene, model=model).to_dict()["tiles"]) == (not change)


def test_cluster_workers_get_external_data_and_options(tmp_path, scene):
    distributed = pytest.importorskip("distributed")
    options = {"model": write_detector(tmp_path / "m.onnx", external_data=True, names=None), "class_names": "a,b,c"}
    with distributed.LocalCluster(n_workers=1, host="127.0.0.1", dashboard_address="127.0.0.1:0") as cluster:
        detections = semageo.detect(scene, scheduler=cluster.scheduler_address, **options)
    assert_same_features(detections, semageo.detect(scene, **options))


def test_run_with_warm_cache_imports_neither_torch_nor_onnx(scene, model):
    assert len(semageo.detect(scene, model=model)) == len(CARS)
    script = "import sys, semageo; semageo.detect(sys.argv[1], model=sys.argv[2], device='cpu'); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script, scene, model], text=True).split()
    assert "openvino" in modules
    assert not {"torch", "onnx", "onnxruntime"} & set(modules)


def test_own_export_runs_like_its_weights(tmp_path, cli):
    from semageo.backends.pytorch import TorchDetector

    cli("export", "-o", tmp_path / "model.onnx", "--tile-size", 128)
    config = DetectionConfig(model=tmp_path / "model.onnx", device="cpu")
    exported, weights = open_detection_model(config), open_model()
    expected_spec = create_spec(weights, DetectionConfig(tile_size=128))
    assert replace(create_spec(exported, config), decode_outputs=expected_spec.decode_outputs) == expected_spec
    tiles = [render_raster(EXAMPLE, (x, y, x + 128, y + 128)).pixels for x in (0, 256) for y in (0, 256)]
    detections, expected = (
        Detections.concatenate(detect_tiles(detector, tiles, 0.1))
        for detector in (load_detector(exported, config), TorchDetector(weights, 128, "cpu"))
    )
    assert len(detections) == len(expected) > 0
    for name, values in expected[np.argsort(expected.scores)].to_columns().items():
        np.testing.assert_allclose(detections[np.argsort(detections.scores)].to_columns()[name], values, atol=0.01)
    assert "semageo's own" in cli.run_expecting_error("models", tmp_path / "model.onnx", "--class-names", "a")


@pytest.mark.parametrize("suffix", ["gpkg", "csv", "geojson", "shp"])
def test_class_names_stay_text(tmp_path, scene, cli, suffix):
    name = '=1+1, \'); <b>"é"</b> $\\x$'
    model = write_detector(tmp_path / "model.onnx", names={0: f"{name}\0\n", 1: 7, 2: "\x1b[2J"})
    output, preview = tmp_path / f"out.{suffix}", tmp_path / "out.png"
    assert "\x1b" not in cli("detect", scene, "-o", output, "--model", model, "--preview", preview).out
    assert set(read_layer(output)["class"]) == {f"'{name}" if suffix == "csv" else name}
    names = [entry["name"] for entry in json.loads(cli("models", model, "--json").out)[0]["classes"]]
    assert [category.get("value") for category in fromstring(build_detection_style(names)).iter("category")] == names


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_class_names_are_read_from_a_file(tmp_path, model, cli, encoding):
    (tmp_path / "classes.txt").write_bytes("café\r\ntruck, long \r\nboat\r\n\r\n".encode(encoding))
    (values,) = json.loads(cli("models", model, "--class-names", tmp_path / "classes.txt", "--json").out)
    assert [entry["name"] for entry in values["classes"]] == ["café", "truck, long", "boat"]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train data.yaml --from model.onnx -o new.safetensors", "is an ONNX model"),
        ("export model.onnx -o new.onnx", "is an ONNX model"),
        ("explain scene.tif --model model.onnx -o heat.tif", "is an ONNX model"),
        ("models truncated.onnx", "not a whole ONNX model"),
        ("models empty.onnx", "not a whole ONNX model"),
        ("models best.pt", "convert it to ONNX"),
        ("models --class-names a,b", "semageo's own"),
        ("models model.onnx --class-names a,,c", "none of them empty"),
        ("models model.onnx --class-names missing.txt", "cannot read class names"),
        ("detect scene.tif --model model.onnx -o out.gpkg --overlap 100", "between 16 and 64 px"),
        ("detect scene.tif --model model.onnx -o out.gpkg --device mps", "--device cpu"),
    ],
)
def test_bad_input_gives_one_line(tmp_path, scene, model, cli, monkeypatch, command, message):
    monkeypatch.chdir(tmp_path)
    for name, content in {"truncated.onnx": model.read_bytes()[:900], "empty.onnx": b"", "best.pt": b"PK"}.items():
        (tmp_path / name).write_bytes(content)
    (tmp_path / "data.yaml").write_text("train: images\nnames: [car]\n")
    assert message in cli.run_expecting_error(*command.split())


def test_external_data_is_required_confined_and_never_replaced(tmp_path, scene, cli):
    model = write_detector(tmp_path / "model.onnx", external_data=True)
    (tmp_path / "data.csv").symlink_to("weights.data")
    command = ["detect", scene, "--model", model, "-o", tmp_path / "data.csv", "--overwrite"]
    assert "is also an input" in cli.run_expecting_error(*command)
    (tmp_path / "copy").mkdir()
    copy = shutil.copy(model, tmp_path / "copy")
    assert "copy 'weights.data' into its directory" in cli.run_expecting_error("models", copy)
    graph = onnx.load(copy, load_external_data=False)
    for tensor in graph.graph.initializer:
        if tensor.external_data:
            tensor.external_data[0].value = "../weights.data"
    (tmp_path / "copy/model.onnx").write_bytes(graph.SerializeToString())
    assert "cannot read the external data" in cli.run_expecting_error("models", copy)


@pytest.mark.parametrize(("has_extra", "message"), [(False, "needs ONNX Runtime"), (True, "cannot run on cuda")])
def test_unusable_gpu_is_skipped_by_auto_and_refused_by_name(scene, model, monkeypatch, has_extra, message):
    if gpu._has_cuda_provider():
        pytest.skip("ONNX Runtime has its CUDA provider")
    monkeypatch.setattr(device_choice, "count_cuda_devices", lambda: 1)
    monkeypatch.setattr(gpu, "_has_cuda_provider", lambda: has_extra)
    assert len(semageo.detect(scene, model=model)) == len(CARS)
    with pytest.raises(semageo.SemageoError, match=f"{message}.*onnx-gpu"):
        semageo.detect(scene, model=model, device="cuda")


def test_probe_graph_runs():
    assert gpu._find_cuda_error("cpu") is None
