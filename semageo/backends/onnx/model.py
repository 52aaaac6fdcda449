"""An ONNX detector: its file, combined with the options that supply what the file lacks."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from semageo.backends.onnx.decoding import OutputDecoder
from semageo.backends.onnx.layouts import SEMAGEO, find_detection_output, identify_layout
from semageo.backends.onnx.summary import GraphSummary, summarize_graph
from semageo.backends.spec import DetectorSpec, MergeConfig
from semageo.config import MIN_SCORE, DetectionConfig
from semageo.errors import SemageoError
from semageo.geometry.nms import NmsConfig
from semageo.modelfile.architecture import COARSEST_STRIDE
from semageo.modelfile.class_names import ClassIndex, deduplicate_class_names
from semageo.modelfile.file import compute_file_digest, parse_metadata
from semageo.modelfile.metadata import ClassInfo, ModelMetadata, YoloMetadata
from semageo.modelfile.onnx_properties import OnnxProperties

if TYPE_CHECKING:
    from onnx import ModelProto

DEFAULT_THRESHOLD = 0.25
"""The default of the YOLO tools."""
YOLO_NMS = NmsConfig()
YOLO_MERGE = MergeConfig(min_fragment_length_px=math.inf, min_parent_length_px=math.inf)
"""Nothing is known of the classes, so an object inside a larger one stays, unless a seam truncates it."""


@dataclass(frozen=True)
class OnnxModel:
    path: Path
    metadata: ModelMetadata | YoloMetadata
    digest: str
    """The file's SHA-256. With external data, the SHA-256 of the digests of all files."""
    data_files: tuple[Path, ...]
    batch_size: int | None
    """None if it is dynamic."""
    input_size_px: tuple[int, int]
    """The height and the width. A tile is a square that fits in them, and is padded."""
    standardization: tuple[tuple[float, ...], tuple[float, ...]] | None
    """The mean and the standard deviation that apply to RGB from 0 to 1."""
    output_names: tuple[str, ...]
    decoder: OutputDecoder
    iou_threshold: float | None

    @property
    def files(self) -> list[Path]:
        return [self.path, *self.data_files]

    @property
    def tile_size_px(self) -> int:
        return min(self.input_size_px) // COARSEST_STRIDE * COARSEST_STRIDE

    def create_spec(self, *, coarse_pass: bool = False) -> DetectorSpec:
        """`coarse_pass` is for another tool's model, which may take downsampled buildings for its classes."""
        spec = replace(DetectorSpec.from_metadata(self.metadata, self.tile_size_px), decode_outputs=self.decoder)
        if self.decoder.layout == SEMAGEO:
            return spec
        iou = self.iou_threshold
        nms = YOLO_NMS if iou is None else replace(YOLO_NMS, iou_thresholds=(iou, iou))
        return replace(spec, supports_coarse_pass=coarse_pass, nms=nms, merge=YOLO_MERGE)

    def read_content(self) -> bytes:
        """Return the model as one file, which includes any external data."""
        from semageo.backends.onnx.graph import load_graph

        return load_graph(self.path)[0].SerializeToString()

    def build_graph(self, batch_size: int | None) -> "ModelProto":
        """Return a graph from uint8 tiles to `output_names`. A `batch_size` of None keeps it dynamic."""
        from semageo.backends.onnx.graph import add_preprocessing, load_graph, select_outputs

        graph, _ = load_graph(self.path)
        add_preprocessing(graph, (batch_size, *self.input_size_px), self.standardization)
        select_outputs(graph, self.output_names)
        return graph


def _read_semageo_metadata(summary: GraphSummary, config: DetectionConfig, path: Path) -> ModelMetadata:
    config.reject_onnx_options(path)
    try:
        metadata = parse_metadata(summary.properties["semageo"], path)
        value_counts = {name: shape[-1] for name, shape in summary.output_shapes.items()}
    except (KeyError, IndexError, TypeError, ValueError, RecursionError):
        raise SemageoError(f"{path} has malformed semageo metadata; export it again") from None
    expected_counts = {"boxes": 4, "scores": len(metadata.classes)} | (
        {"rotated_boxes": 5} if metadata.oriented else {}
    )
    if list(value_counts.items()) != list(expected_counts.items()):
        raise SemageoError(f"{path} lacks the outputs that `semageo export` wrote, an unknown layout; export it again")
    return metadata


def _build_yolo_metadata(names: Sequence[str], is_rotated: bool, properties: OnnxProperties) -> YoloMetadata:
    threshold = max(properties.get_score_threshold() or DEFAULT_THRESHOLD, MIN_SCORE)
    classes = tuple(
        ClassInfo(name, threshold, shape="elongated" if is_rotated else None) for name in deduplicate_class_names(names)
    )
    return YoloMetadata(classes, properties.get_resolution_m(), properties.get_licence())


def open_onnx_model(path: Path, config: DetectionConfig) -> OnnxModel:
    """Identify the model at `path`, using `config.tile_size`, `config.class_names` and `config.layout`."""
    digest = compute_file_digest(path)
    summary = summarize_graph(path, digest, config.tile_size)
    properties = OnnxProperties(summary.properties, str(path))
    metadata: ModelMetadata | YoloMetadata
    if "semageo" in summary.properties:
        metadata = _read_semageo_metadata(summary, config, path)
        layout, output_names, class_names = SEMAGEO, tuple(summary.output_shapes), tuple(metadata.class_names)
    else:
        output_name = find_detection_output(summary, properties, path)
        class_names = config.class_names or properties.get_class_names() or ()
        if not class_names:
            raise SemageoError(f"{path} has no class names; list them in the order of their ids with --class-names")
        shape = summary.output_shapes[output_name]
        layout = identify_layout(shape, len(class_names), config.layout, summary, properties, path)
        metadata, output_names = _build_yolo_metadata(class_names, layout.is_rotated, properties), (output_name,)

    data_files = tuple(path.parent / name for name in summary.data_files)
    if data_files:
        digest = hashlib.sha256("".join([digest, *map(compute_file_digest, data_files)]).encode()).hexdigest()
    return OnnxModel(
        path=path,
        metadata=metadata,
        digest=digest,
        data_files=data_files,
        batch_size=summary.batch_size,
        input_size_px=(summary.input_height_px, summary.input_width_px),
        standardization=properties.get_standardization(),
        output_names=output_names,
        decoder=OutputDecoder(layout, tuple(ClassIndex(metadata.class_names).get_ids(class_names)), path.name),
        iou_threshold=properties.get_iou_threshold(),
    )
