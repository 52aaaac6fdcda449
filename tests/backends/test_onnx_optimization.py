"""The rewrites for OpenVINO leave the candidates of a YOLOv8-style network unchanged."""

import numpy as np
import pytest
from onnx_graphs import CLASS_NAMES, GraphBuilder
from scenes import detect_tiles

from semageo.backends.factory import open_detection_model
from semageo.backends.onnx.cpu import OpenVinoOnnxDetector
from semageo.backends.onnx.gpu import OnnxRuntimeDetector
from semageo.backends.onnx.optimization import split_convolutions
from semageo.backends.onnx.patterns import GraphIndex
from semageo.config import DetectionConfig


def write_network(path, input_shape=(1, 3, 128, 128), class_count=3, joins_branches=False, simplified=False):
    """Write a C2f block and a head with random weights. Some exporters join the branches of a level."""
    builder, rng = GraphBuilder(), np.random.default_rng(0)
    add = builder.add

    def convolve(x, in_channels, out_channels, size, stride=1, activate=True):
        kernel = rng.normal(0, 2 / size / in_channels**0.5, (out_channels, in_channels, size, size))
        x = add("Conv", x, kernel, rng.normal(0, 0.1, out_channels), pads=[size // 2] * 4, strides=[stride] * 2)
        return add("Mul", x, add("Sigmoid", x)) if activate else x

    def add_branch(x, out_channels):
        return convolve(convolve(convolve(x, 8, 16, 3), 16, 16, 3), 16, out_channels, 1, activate=False)

    whole = convolve(add("Sub", "images", 0.5), 3, 8, 3, stride=8)
    add("Split", whole, [3, 5], axis=1, output_count=2)
    parts = list(builder.nodes[-1].output)
    features = convolve(
        add("Concat", *([whole] if simplified else parts), convolve(parts[1], 5, 4, 3), axis=1), 12, 8, 1
    )
    branches = add_branch(features, 4), add_branch(features, class_count)
    if joins_branches:
        rows = add("Reshape", add("Concat", *branches, axis=1), [0, 0, -1])
        add("Split", rows, [4, class_count], axis=1, output_count=2)
        boxes, logits = builder.nodes[-1].output
    else:
        boxes, logits = (add("Reshape", branch, [0, 0, -1]) for branch in branches)
    output = add("Concat", add("Add", boxes, 50.0), add("Sigmoid", logits), axis=1)
    return builder.save(path, input_shape, [output], {"names": [*CLASS_NAMES, "tank"][:class_count]})


@pytest.mark.parametrize(
    ("options", "branch_count"),
    [
        ({}, 1),
        ({"joins_branches": True, "simplified": True}, 1),
        ({"class_count": 4}, 0),  # The class branch cannot be told from the box branch.
        ({"input_shape": (1, 3, 128, 160)}, 1),
        ({"input_shape": (2, 3, 128, 128)}, 1),
    ],
    ids=str,
)
def test_optimized_graph_matches_onnx_runtime(tmp_path, options, branch_count):
    model = open_detection_model(DetectionConfig(model=write_network(tmp_path / "model.onnx", **options)))
    graph = model.build_graph(1)
    split_convolutions(graph)
    assert sum(node.op_type == "Split" for node in graph.graph.node) == options.get("joins_branches", 0)
    assert len(GraphIndex(graph.graph).list_box_branches(len(model.metadata.classes))) == branch_count

    tiles = np.random.default_rng(1).integers(0, 256, (2, 3, 128, 128), np.uint8)
    detector, reference = OpenVinoOnnxDetector(model), OnnxRuntimeDetector(model, "cpu")
    scores = detect_tiles(reference, tiles, 0.001)[0].scores
    for min_score in (0.001, np.median(scores) + 1e-5, scores.max() - 1e-5, 1):
        results = zip(*(detect_tiles(backend, tiles, min_score) for backend in (detector, reference)), strict=True)
        for detections, expected in results:
            for name, values in expected.to_columns().items():
                np.testing.assert_allclose(detections.to_columns()[name], values, atol=1e-3)
