"""Each output layout of an ONNX detector is decoded correctly, or refused."""

import json

import numpy as np
import pytest
from onnx_graphs import ANGLE, CLASS_NAMES, SCORE, write_detector, write_zero_graph
from scenes import CAR, SHIP, TRUCK, add_objects, detect_tiles, paint_scene

from semageo import SemageoError
from semageo.backends.factory import load_detector, open_detection_model
from semageo.backends.onnx.gpu import OnnxRuntimeDetector
from semageo.config import LAYOUTS, DetectionConfig

BOXES = np.array([[10, 20, 40, 32], [60, 50, 70, 90], [90, 100, 120, 110]])
DYNAMIC = ("batch", 3, "height", "width")
NAMES = dict(enumerate(CLASS_NAMES))
IMAGENET = [[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]]


def paint_tiles(size=128):
    """Return a tile with an object of each class, an empty one, and one with the first object only."""
    tiles = [paint_scene(size, size, boxes) for boxes in ([], [], BOXES[:1])]
    for box, color in zip(BOXES, (CAR, TRUCK, SHIP), strict=True):
        add_objects(tiles[0], [box], color)
    return tiles


def open_onnx(path, **options):
    return open_detection_model(DetectionConfig(model=path, **options))


def run_model(path, backend="openvino", **options):
    model = open_onnx(path, **options)
    config = DetectionConfig(device="cpu")
    detector = load_detector(model, config) if backend == "openvino" else OnnxRuntimeDetector(model, "cpu", 2)
    return model, detect_tiles(detector, paint_tiles(model.tile_size_px), 0.1)


def assert_finds_boxes(results, class_count=3, score=SCORE):
    for detections, count in zip(results, (class_count, 0, 1), strict=True):
        detections = detections[np.argsort(detections.class_ids)]
        assert detections.class_ids.tolist() == list(range(count))
        np.testing.assert_allclose(detections.scores, score, atol=1e-3)
        if detections.rotated_boxes is None:
            np.testing.assert_allclose(detections.boxes, BOXES[:count], atol=1e-3)
        else:
            starts, ends = BOXES[:count, :2], BOXES[:count, 2:]
            expected = np.column_stack([(starts + ends) / 2, ends - starts, np.full(count, np.pi + ANGLE)])
            np.testing.assert_allclose(detections.rotated_boxes, expected, atol=1e-3)


@pytest.mark.parametrize("backend", ["openvino", "onnxruntime"])
@pytest.mark.parametrize(
    ("layout", "options"),
    [
        ("yolov5", {"stride": 32}),
        ("yolov5", {"raw_outputs": True}),
        ("yolov5", {"row_count": 336, "det_type": '"YOLO_v6"'}),
        ("yolov7-end-to-end", {}),
        ("yolov7-end-to-end", {"input_shape": (2, 3, 128, 128)}),
        ("yolov8", {"task": "detect"}),
        ("yolov8", {"transposed": False}),
        ("yolov8", {"half": True}),
        ("yolov8", {"external_data": True}),
        ("yolov8", {"input_shape": (2, 3, 128, 128)}),
        ("yolov8", {"input_shape": (1, 3, 128, 192)}),
        ("yolov8", {"input_shape": (1, 3, 160, 128)}),
        ("yolov8", {"input_shape": DYNAMIC, "imgsz": [160, 160]}),
        (
            "yolov8",
            {"standardization": IMAGENET, "standardization_mean": IMAGENET[0], "standardization_std": IMAGENET[1]},
        ),
        ("yolov8-obb", {"task": "obb"}),
        ("yolov8-obb", {"det_type": '"YOLO_Ultralytics_obb"'}),
        ("end-to-end", {"task": "detect", "end2end": True}),
        ("end-to-end", {"top_k": True, "input_shape": DYNAMIC, "imgsz": 128}),
        ("end-to-end-obb", {"task": "obb", "end2end": False, "args": {"nms": True}}),
    ],
    ids=str,
)
def test_layout_is_identified_and_decoded(tmp_path, backend, layout, options):
    model, results = run_model(write_detector(tmp_path / "model.onnx", layout, **options), backend)
    assert (model.decoder.layout.name, model.metadata.class_names) == (layout, CLASS_NAMES)
    assert model.metadata.oriented == layout.endswith("obb")
    assert_finds_boxes(results)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_options_replace_missing_metadata(tmp_path, layout):
    path = write_detector(tmp_path / "model.onnx", layout, names=None)
    with pytest.raises(SemageoError, match=r"no class names.*--class-names"):
        open_onnx(path)
    assert_finds_boxes(run_model(path, class_names="a, b, c", layout=layout)[1])


@pytest.mark.parametrize(
    ("layout", "class_count", "options", "score"),
    [
        ("yolov5", 1, {"stride": 32}, SCORE),
        ("yolov5", 1, {}, SCORE / 0.95),  # YOLOv7: the objectness alone.
        ("yolov5", 2, {}, SCORE),
        ("yolov5", 1, {"stride": 32, "row_count": 50}, SCORE),
        ("yolov8", 2, {"transposed": False}, SCORE),
        ("end-to-end", 1, {"top_k": True}, SCORE),
        ("end-to-end", 1, {"task": "detect"}, SCORE),
        ("end-to-end", 2, {"task": "detect"}, SCORE),
        ("end-to-end-obb", 2, {"task": "obb"}, SCORE),
    ],
    ids=str,
)
def test_layouts_with_six_or_seven_values_are_distinguished(tmp_path, layout, class_count, options, score):
    model, results = run_model(write_detector(tmp_path / "model.onnx", layout, class_count=class_count, **options))
    assert model.decoder.layout.name == layout
    assert_finds_boxes(results, class_count, score)


@pytest.mark.parametrize(
    ("shapes", "properties", "message"),
    [
        ([(1, 39, 336), (1, 32, 32, 32)], {}, "segmentation"),
        ([(1, 300, 38), (1, 32, 32, 32)], {"task": "segment"}, "segmentation"),
        ([(1, 3, 128, 128)], {}, "segmentation"),
        ([(1, 7, 336)], {"model_type": '"Segmentor"'}, "segmentation"),
        ([(1, 7, 336)], {"det_type": '"YOLO_Ultralytics_segmentation"'}, "segmentation"),
        ([(1, 7, 336)], {"task": "pose"}, "pose"),
        ([(1, 7, 336)], {"kpt_shape": [1, 2]}, "pose"),
        ([(1, 58, 336)], {}, "unknown layout.*pose"),
        ([(1, 3)], {"task": "classify"}, "classification"),
        ([(1, 7)], {}, "classification"),
        ([(1, 1, 128, 128)], {"task": "depth"}, "depth model"),
        ([(1, 300, 6)], {"task": "detect", "head": "RTDETRDecoder"}, "DETR"),
        ([(1, 3, 16, 16, 8), (1, 3, 8, 8, 8)], {}, "raw feature maps.*--grid"),
        ([(1, 336, 4), (1, 336, 3)], {}, r"unknown output layout, \(1, 336, 4\), \(1, 336, 3\)"),
        ([(1, 8, 336)], {"task": "detect"}, "unknown layout for 3 classes"),
        ([(1, 7, 336)], {"task": "obb"}, "unknown layout for 3 classes"),
        ([(1, 1008, 7)], {}, "unknown layout for 3 classes"),  # YOLOv5 with two classes.
        ([(1, 8, 336)], {}, "ambiguous.*--layout yolov8-obb"),  # Or four classes.
        ([(1, 336, 8)], {}, "ambiguous.*yolov5"),  # Or YOLOX.
        ([(1, 50, 6)], {"names": ["car"]}, "ambiguous.*yolov5 or end-to-end"),
        ([(1, 300, 7)], {"names": ["car", "truck"]}, "ambiguous.*yolov5 or end-to-end-obb"),
        ([(1, 7, 336)], {"semageo": "{"}, "malformed semageo metadata"),
        ([(1, 7, 336)], {"input_shape": (1, 4, 128, 128)}, "input.*unknown layout"),
        ([(1, 7, 336)], {"input_shape": (1, 128, 128, 3)}, "input.*unknown layout"),
        ([(1, 7, 336)], {"input_shape": (1, 3, 4096, 4096)}, "4096 × 4096 px"),
        ([(1, 7, 336)], {"operator": "CustomOperator"}, "cannot load.*CustomOperator"),
    ],
    ids=str,
)
def test_unsupported_model_is_refused_by_name(tmp_path, shapes, properties, message):
    path = write_zero_graph(tmp_path / "model.onnx", *shapes, **{"names": NAMES} | properties)
    with pytest.raises(SemageoError, match=message) as error:
        open_onnx(path)
    assert "\n" not in str(error.value)


@pytest.mark.parametrize(
    ("layout", "options", "message"),
    [
        ("yolov8", {"value_scales": [1 / 128] * 4 + [1] * 3}, "normalized coordinates"),
        ("yolov8", {"value_scales": [1] * 4 + [5] * 3}, "scores from 0 to 4.5"),
        ("yolov8-obb", {"names": list("abcd")}, "scores from -0.5"),
        ("end-to-end", {"top_k": True, "names": ["car"]}, "class id [12] for 1 class names"),
        ("end-to-end", {"top_k": True, "value_scales": [1] * 5 + [0.3]}, "class id 0.[36]"),
    ],
    ids=str,
)
def test_values_that_contradict_the_layout_are_refused(tmp_path, layout, options, message):
    with pytest.raises(SemageoError, match=message):
        run_model(write_detector(tmp_path / "model.onnx", layout, **options))


def test_requested_layout_must_fit_the_shape(tmp_path):
    with pytest.raises(SemageoError, match=r"\(1, 7, 336\).*does not fit --layout yolov5 with 3 classes"):
        open_onnx(write_detector(tmp_path / "model.onnx"), layout="yolov5")


def test_classes_with_one_name_are_merged(tmp_path):
    model, results = run_model(write_detector(tmp_path / "model.onnx"), class_names="vehicle,Vehicle,boat")
    assert (model.metadata.class_names, results[0].class_ids.tolist()) == (["vehicle", "boat"], [0, 0, 1])


def test_deepness_metadata_sets_resolution_and_thresholds(tmp_path):
    values = {"model_type": "Detector", "class_names": NAMES, "resolution": 50, "det_conf": 0.6, "det_iou_thresh": 0.3}
    properties = {key: json.dumps(value) for key, value in (values | {"tiles_size": 256}).items()}
    spec = open_onnx(write_detector(tmp_path / "m.onnx", input_shape=DYNAMIC, names=None, **properties)).create_spec()
    assert (spec.class_names, spec.resolution_m, spec.input_size_px) == (CLASS_NAMES, 0.5, 256)
    assert ({info.threshold for info in spec.classes}, spec.nms.iou_thresholds) == ({0.6}, (0.3, 0.3))


@pytest.mark.parametrize(
    ("options", "tile_size", "expected"),
    [
        ({"input_shape": (1, 3, 100, 100)}, None, 96),
        ({"input_shape": (1, 3, 384, 640)}, 384, 384),
        ({"input_shape": DYNAMIC}, None, 640),
        ({"input_shape": DYNAMIC, "imgsz": [300, 200], "stride": 64}, None, 320),
        ({"input_shape": DYNAMIC, "imgsz": [320, 320]}, 256, 256),
        ({"input_shape": DYNAMIC, "stride": 64}, 160, "multiple of 64"),
        ({}, 512, "--tile-size must be 128"),
    ],
    ids=str,
)
def test_tile_size_follows_the_input(tmp_path, options, tile_size, expected):
    path = write_detector(tmp_path / "model.onnx", **options)
    if isinstance(expected, str):
        with pytest.raises(SemageoError, match=expected):
            open_onnx(path, tile_size=tile_size)
    else:
        assert open_onnx(path, tile_size=tile_size).tile_size_px == expected
