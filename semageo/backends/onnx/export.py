"""The network as an ONNX file for other runtimes."""

import io
import warnings
from pathlib import Path

import onnx
import torch
from torch import Tensor, nn

from semageo.files import atomic_write
from semageo.geometry.box_coder import decode_boxes
from semageo.modelfile.file import ModelFile, serialize_metadata
from semageo.network.head import DFL_BIN_COUNT, decode_dfl
from semageo.network.model import SemaYolo
from semageo.network.orientation import decode_orientation
from semageo.network.weights import load_network

INPUT_NAMES = ["images"]
OUTPUT_NAMES = ["boxes", "scores"]
ORIENTED_OUTPUT_NAMES = [*OUTPUT_NAMES, "rotated_boxes"]


class DenseDetector(nn.Module):
    """Returns boxes `(N, anchors, 4)` in pixels and scores `(N, anchors, classes)`, with no data-dependent shape.

    An oriented network also returns rotated boxes `(N, anchors, 5)`.
    """

    def __init__(self, network: SemaYolo, tile_size: int) -> None:
        super().__init__()
        self.network = network
        anchors = [
            (column + 0.5, row + 0.5, stride)
            for stride in network.strides
            for row in range(tile_size // stride)
            for column in range(tile_size // stride)
        ]
        self.centers, self.strides = torch.tensor(anchors).split([2, 1], 1)

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        levels, logits = self.network.forward_dense(images)
        branches = zip(self.network.head.box_branches, levels, strict=True)
        outputs = torch.cat([branch(x).flatten(2) for branch, x in branches], 2).transpose(1, 2)
        distances = decode_dfl(outputs[..., : 4 * DFL_BIN_COUNT].reshape(-1, len(self.centers), 4, DFL_BIN_COUNT))
        boxes = decode_boxes(distances, self.centers, torch.cat) * self.strides
        scores = torch.cat([x.flatten(1, 2) for x in logits], 1).sigmoid()
        if not self.network.oriented:
            return boxes, scores
        return boxes, scores, decode_orientation(outputs[..., 4 * DFL_BIN_COUNT :], boxes)


def export_onnx(model: ModelFile, output: Path, tile_size: int) -> None:
    """Write a graph from `images` to the outputs of `DenseDetector`, for any batch size, with the model's metadata."""
    output_names = ORIENTED_OUTPUT_NAMES if model.metadata.oriented else OUTPUT_NAMES
    buffer = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            DenseDetector(load_network(model), tile_size).eval(),
            (torch.zeros(1, 3, tile_size, tile_size),),
            buffer,  # type: ignore[arg-type]
            input_names=INPUT_NAMES,
            output_names=output_names,
            dynamic_axes={name: {0: "batch"} for name in INPUT_NAMES + output_names},
            opset_version=17,
            dynamo=False,
        )
    graph = onnx.load_from_string(buffer.getvalue())
    onnx.helper.set_model_props(
        graph, {"semageo": serialize_metadata(model.metadata), "licence": model.metadata.licence}
    )
    graph.doc_string = "images: RGB from 0 to 1. boxes: x0, y0, x1, y1 in pixels, unsuppressed. scores: one per class."
    if model.metadata.oriented:
        graph.doc_string += " rotated_boxes: center x, center y, length, breadth, and radians from x towards y."
    onnx.checker.check_model(graph)
    with atomic_write(output) as temp_path:
        temp_path.write_bytes(graph.SerializeToString())
