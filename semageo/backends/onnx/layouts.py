"""Identifying the layout of a graph's outputs. One that is unknown or ambiguous is refused, and never guessed."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NoReturn

from semageo.backends.onnx.summary import GraphSummary
from semageo.errors import SemageoError
from semageo.modelfile.onnx_properties import OnnxProperties

PYRAMID_STRIDES = (4, 8, 16, 32, 64)
SELECTION_OPERATORS = {"TopK", "NonMaxSuppression"}
TASK_NAMES = {
    "segment": "segmentation",
    "semantic": "segmentation",
    "classify": "classification",
    "pose": "pose estimation",
}
REMEDY = "give a YOLO model of the task detect or obb"


@dataclass(frozen=True)
class Layout:
    """The meaning of the values of one candidate. Coordinates are in input pixels."""

    name: str
    fixed_value_count: int
    """The number of values, not counting those per class."""
    is_dense: bool = True
    """Whether each anchor has a score per class. Otherwise, the graph selects detections and gives their class ids."""
    is_rotated: bool = False
    has_objectness: bool = False
    is_transposed: bool = False
    """Whether the shape is `(batch, values, anchors)`, and not `(batch, anchors, values)`."""
    ignores_class_scores: bool = False
    """Whether the objectness alone is the score."""


YOLOV5 = Layout("yolov5", 5, has_objectness=True)
"""Center x, center y, width, height, objectness, class scores."""
YOLOV8 = Layout("yolov8", 4)
"""Center x, center y, width, height, class scores."""
YOLOV8_OBB = Layout("yolov8-obb", 5, is_rotated=True)
"""Center x, center y, width, height, class scores, angle."""
END_TO_END = Layout("end-to-end", 6, is_dense=False)
"""x0, y0, x1, y1, score, class id."""
END_TO_END_OBB = Layout("end-to-end-obb", 7, is_dense=False, is_rotated=True)
"""Center x, center y, width, height, score, class id, angle."""
YOLOV7_END_TO_END = Layout("yolov7-end-to-end", 7, is_dense=False)
"""Position in the batch, x0, y0, x1, y1, class id, score. The output has no batch axis."""
SEMAGEO = Layout("semageo", 4)
"""The outputs of `semageo.backends.onnx.export`."""

BATCHED_LAYOUTS = (
    replace(YOLOV8, is_transposed=True),
    replace(YOLOV8_OBB, is_transposed=True),
    YOLOV8,
    YOLOV8_OBB,
    YOLOV5,
    END_TO_END,
    END_TO_END_OBB,
)


def _format_shape(shape: Sequence[int | None]) -> str:
    return f"({', '.join('n' if size is None else str(size) for size in shape)})"


def _refuse_task(path: Path, task: str) -> NoReturn:
    raise SemageoError(f"{path} is a {TASK_NAMES.get(task, task)} model, not a box detector; {REMEDY}")


def find_detection_output(summary: GraphSummary, properties: OnnxProperties, path: Path) -> str:
    """Return the name of the output that holds the boxes. Raises `SemageoError` for any other kind of model."""
    if (task := properties.get_task()) not in (None, "detect", "obb"):
        _refuse_task(path, str(task))
    if "GridSample" in summary.operators or "detr" in summary.properties.get("head", "").lower():
        raise SemageoError(f"{path} is a DETR model, whose layout is unknown to semageo; {REMEDY}")
    # YOLOv5 and v7 may add the raw feature maps, of shape (batch, anchors, rows, columns, values).
    shapes = {name: shape for name, shape in summary.output_shapes.items() if len(shape) != 5}
    if not shapes:
        raise SemageoError(f"{path} has only raw feature maps as outputs, an unknown layout; export it with --grid")
    ranks = sorted(map(len, shapes.values()))
    name, shape = next(iter(shapes.items()))
    if ranks in ([4], [3, 4]):
        _refuse_task(path, "segment")
    if ranks == [2] and shape[0] == (summary.batch_size or 1) and task is None:
        _refuse_task(path, "classify")
    if ranks == [3] and shape[0] in (summary.batch_size or 1, None):
        return name
    if ranks == [2] and shape[1] == YOLOV7_END_TO_END.fixed_value_count:
        return name
    shapes_text = ", ".join(map(_format_shape, list(summary.output_shapes.values())[:6]))
    raise SemageoError(f"{path} has an unknown output layout, {shapes_text}; {REMEDY}")


def _count_anchors_per_cell(row_count: int | None, summary: GraphSummary) -> int | None:
    """Return 1 or 3 if `row_count` is that many times the cells of a feature pyramid over the input."""
    cell_counts = [
        math.ceil(summary.input_height_px / stride) * math.ceil(summary.input_width_px / stride)
        for stride in PYRAMID_STRIDES
    ]
    pyramid_sizes = {
        sum(cell_counts[first : last + 1]) for first, last in itertools.combinations(range(len(cell_counts)), 2)
    }
    return next((count for count in (1, 3) if row_count and row_count / count in pyramid_sizes), None)


def _get_row_count(layout: Layout, shape: Sequence[int | None]) -> int | None:
    return shape[2 if layout.is_transposed else 1]


def _is_consistent(
    layout: Layout, shape: Sequence[int | None], summary: GraphSummary, properties: OnnxProperties
) -> bool:
    """Return whether the metadata and the structure of the graph allow `layout`."""
    task = properties.get_task()
    if task and layout.is_rotated != (task == "obb"):
        return False
    if SELECTION_OPERATORS & set(summary.operators):
        return not layout.is_dense
    if (is_end_to_end := properties.is_end_to_end()) is not None and is_end_to_end == layout.is_dense:
        return False
    if properties.has_objectness() not in (None, layout.has_objectness):
        return False
    anchors_per_cell = _count_anchors_per_cell(_get_row_count(layout, shape), summary)
    if is_end_to_end or anchors_per_cell is None:
        return True
    return layout.is_dense and (anchors_per_cell == 1 or layout.has_objectness)


def _is_typical_of_exporter(layout: Layout, summary: GraphSummary) -> bool:
    """Ultralytics' exporter writes `task` and `stride`, and YOLOv5's only `stride`."""
    if "task" in summary.properties:
        return layout.is_transposed or not layout.is_dense
    return "stride" in summary.properties and layout.has_objectness


def _is_confirmed(
    layout: Layout, shape: Sequence[int | None], summary: GraphSummary, properties: OnnxProperties
) -> bool:
    """Return false if other models share the shape of `layout`, and no metadata tells them apart."""
    if layout.is_rotated:
        return properties.get_task() == "obb"  # The angle could be one more class.
    if layout.has_objectness and _count_anchors_per_cell(shape[1], summary) == 1:
        return properties.get_task() == "detect"  # YOLOX has this shape, but takes BGR from 0 to 255.
    return True


def identify_layout(
    shape: Sequence[int | None],
    class_count: int,
    requested_name: str | None,
    summary: GraphSummary,
    properties: OnnxProperties,
    path: Path,
) -> Layout:
    """Return the layout of the output of `shape`. `requested_name` overrides the metadata, but must fit the shape."""
    description = f"the output {_format_shape(shape)} of {path}"
    layouts = [
        layout
        for layout in (BATCHED_LAYOUTS if len(shape) == 3 else [YOLOV7_END_TO_END])
        if shape[1 if layout.is_transposed else -1] == layout.fixed_value_count + layout.is_dense * class_count
    ]
    classes_text = f"{class_count} class{'' if class_count == 1 else 'es'}"
    if requested_name:
        layouts = [layout for layout in layouts if layout.name == requested_name][:1]
        if not layouts:
            raise SemageoError(f"{description} does not fit --layout {requested_name} with {classes_text}; check both")
    elif len(shape) == 3:
        consistent = [layout for layout in layouts if _is_consistent(layout, shape, summary, properties)]
        if not consistent:
            raise SemageoError(
                f"{description} is an unknown layout for {classes_text}; give all classes with --class-names, unless "
                "it is a pose or segmentation model, which is not supported"
            )
        preferred = [layout for layout in consistent if _is_typical_of_exporter(layout, summary)] or consistent
        confirmed = [layout for layout in preferred if _is_confirmed(layout, shape, summary, properties)]
        layouts = [layout for layout in preferred if layout in confirmed or not layout.is_dense]
        if len(layouts) != 1 or not confirmed:
            names = " or ".join(dict.fromkeys(layout.name for layout in consistent))
            raise SemageoError(
                f"{description} is ambiguous for {classes_text}; check --class-names, and give --layout {names} "
                "if the model is of that kind"
            )
    (layout,) = layouts
    if layout.has_objectness and class_count == 1 and "stride" not in summary.properties:
        # YOLOv7 does not train the score of a single class. YOLOv5, which writes `stride`, initializes it to 1.
        return replace(layout, ignores_class_scores=_count_anchors_per_cell(shape[1], summary) == 3)
    return layout
