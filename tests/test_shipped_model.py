"""The shipped weights, on the example and on real scenes."""

import json

import numpy as np
import onnxruntime
import pytest
import rasterio
import rasterio.features
from scenes import (
    EXAMPLE,
    EXAMPLE_LABELS,
    assert_detections_match,
    assert_same_features,
    detect_tiles,
    read_layer,
    to_map_boxes,
)

import semageo
from semageo.backends.pytorch import TorchDetector
from semageo.evaluation.metrics import match_detections
from semageo.geometry.detections import Detections
from semageo.geometry.nms import apply_nms
from semageo.geometry.rotated_boxes import compute_rotated_iou
from semageo.modelfile.file import open_model


@pytest.mark.parametrize("model", ["sema-yolo-n", "sema-yolo-fast"])
def test_model_finds_every_class_in_example(tmp_path, model):
    semageo.detect_to_file(EXAMPLE, tmp_path / "out.gpkg", model=model)
    scores = semageo.evaluate(tmp_path / "out.gpkg", EXAMPLE_LABELS)
    assert min(score.f1 for score in scores.classes) > 0.8


@pytest.mark.parametrize("score", [0.05, 0.2, 0.6])
def test_filtering_by_score_equals_a_run_with_that_score(score):
    unfiltered = semageo.detect(EXAMPLE, score=0.01)
    filtered, direct = unfiltered[unfiltered["score"] >= score], semageo.detect(EXAMPLE, score=score)
    assert filtered["score"].tolist() == direct["score"].tolist()
    assert_detections_match(direct, filtered.geometry, tolerance_m=0.001)


def test_filtering_by_class_equals_a_run_with_that_class():
    unfiltered = semageo.detect(EXAMPLE)
    assert_same_features(unfiltered[unfiltered["class"] == "ship"], semageo.detect(EXAMPLE, classes=["ship"]))


def test_models_lists_metadata(cli):
    listed = cli("models").out
    assert all(words in listed for words in ("sema-yolo-n", "storage-tank", "0.3 m", "MB", "Non-commercial research"))


def test_onnx_export_matches_torch(tmp_path, cli):
    cli("export", "-o", tmp_path / "model.onnx")
    onnxruntime.disable_telemetry_events()
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx", providers=["CPUExecutionProvider"])
    metadata = json.loads(session.get_modelmeta().custom_metadata_map["semageo"])
    assert [entry["name"] for entry in metadata["classes"]] == open_model().metadata.class_names
    with rasterio.open(EXAMPLE) as raster:
        tiles = [raster.read(window=((100, 612), (x, x + 512))) for x in (0, 400)]
    outputs = zip(*session.run(None, {"images": np.stack(tiles).astype(np.float32) / 255}), strict=True)
    for (boxes, scores, *rotated_boxes), expected in zip(
        outputs, detect_tiles(TorchDetector(open_model(), 512, "cpu"), tiles, 0.3), strict=True
    ):
        candidates = Detections(boxes, scores.argmax(1), scores.max(1), rotated_boxes=next(iter(rotated_boxes), None))
        detections = apply_nms(candidates[candidates.scores >= 0.3])
        assert len(detections) == len(apply_nms(expected)) > 5
        assert match_detections(detections, apply_nms(expected)).all()
        if open_model().metadata.oriented:
            assert compute_rotated_iou(detections.rotated_boxes, apply_nms(expected).rotated_boxes).min() > 0.99


def test_heat_map_is_highest_on_requested_class(tmp_path, cli):
    tanks = read_layer(EXAMPLE_LABELS).query("`class` == 'storage-tank'")
    tanks.dissolve().envelope.buffer(15).to_file(tmp_path / "area.gpkg")
    cli("explain", EXAMPLE, "--aoi", tmp_path / "area.gpkg", "--classes", "storage-tank", "-o", tmp_path / "heat.tif")
    with rasterio.open(tmp_path / "heat.tif") as raster:
        heat, outside_mask = (
            raster.read(1),
            rasterio.features.geometry_mask(tanks.geometry, raster.shape, raster.transform),
        )
    assert 0.5 < heat.max() <= 1
    assert heat[~outside_mask].mean() > 2 * heat[outside_mask].mean()


def detect_vehicles(path):
    return semageo.detect(path, classes=["small-vehicle", "large-vehicle"])


def test_vehicle_count_and_size_in_us_feet_crs(shared):
    """It has 28 whole cars and 5 cut ones."""
    detections = detect_vehicles(shared / "scenes" / "indiana_stateplane_ft_cars.tif")
    assert 24 <= len(detections) <= 36
    assert detections[["width_m", "height_m"]].max(axis=1).median() == pytest.approx(4.8, abs=0.8)


def test_vehicle_count_in_uav_imagery(shared):
    """It has about 70 cars. The roads are left out, since many of their vehicles are stitching artifacts."""
    path = shared / "scenes" / "manila_uav_cars.tif"
    with rasterio.open(path) as raster:
        car_park = to_map_boxes([(1400, 280, 2048, 1030)], raster.transform, raster.crs)[0]
    assert 64 <= detect_vehicles(path).centroid.within(car_park).sum() <= 78


def test_every_real_file_gives_layer_or_one_line_error(shared, tmp_path, cli):
    rejected_names = []
    for path in sorted([*shared.glob("scenes/*.tif"), *shared.glob("formats/*")]):
        outcome = cli.run("detect", path, "-o", tmp_path / "out.gpkg", "--overwrite", "-q")
        if outcome.status:
            assert len(outcome.err.splitlines()) == 1
            rejected_names.append(path.name)
        else:
            assert all(line.startswith("Warning: ") for line in outcome.err.splitlines())
            assert read_layer(tmp_path / "out.gpkg").is_valid.all()
    assert rejected_names == ["index.csv", "mars.tif", "worldfile_no_crs.jgw"]
