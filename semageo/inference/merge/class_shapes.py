"""The constraints that a class's shape puts on its rotated boxes."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from semageo.geometry.detections import AnyDetections, Detections
from semageo.geometry.fitting import clamp_to_upright_boxes
from semageo.geometry.rotated_boxes import convert_upright_boxes
from semageo.modelfile.metadata import ClassInfo, Shape
from semageo.types import Mask

MIN_CLAMPED_LENGTH_PX = 80
"""From this length, in grid pixels, an upright box tells more about the axis than the orientation outputs do."""
MIN_CLAMPED_ASPECT_RATIO = 2


def has_class_shape(detections: Detections, classes: Sequence[ClassInfo], *shapes: Shape | None) -> Mask:
    """Return whether the shape of each detection's class is among `shapes`."""
    return np.array([class_info.shape in shapes for class_info in classes])[detections.class_ids]


def constrain_rotated_boxes(detections: AnyDetections, classes: Sequence[ClassInfo]) -> AnyDetections:
    """Make a round object's box an upright square, and the axis of an elongated object its longer side.

    A class without a shape gets its upright box.
    """
    if detections.rotated_boxes is None:
        return detections
    rotated_boxes = detections.rotated_boxes.copy()
    is_round = has_class_shape(detections, classes, "round")
    rotated_boxes[is_round, 2:4] = rotated_boxes[is_round, 2:4].mean(1, keepdims=True)
    rotated_boxes[is_round, 4] = 0

    is_transposed = has_class_shape(detections, classes, "elongated") & (rotated_boxes[:, 2] < rotated_boxes[:, 3])
    rotated_boxes[is_transposed, 2:4] = rotated_boxes[is_transposed, 3:1:-1]
    rotated_boxes[is_transposed, 4] = (rotated_boxes[is_transposed, 4] + np.pi / 2) % np.pi

    is_upright = has_class_shape(detections, classes, None)
    rotated_boxes[is_upright] = convert_upright_boxes(detections.boxes[is_upright])
    return replace(detections, rotated_boxes=rotated_boxes)


def clamp_long_objects(detections: AnyDetections, classes: Sequence[ClassInfo]) -> AnyDetections:
    """Make the rotated boxes of large elongated objects consistent with their upright boxes."""
    if detections.rotated_boxes is None:
        return detections
    rotated_boxes = detections.rotated_boxes.copy()
    is_long = rotated_boxes[:, 2] >= np.maximum(MIN_CLAMPED_LENGTH_PX, MIN_CLAMPED_ASPECT_RATIO * rotated_boxes[:, 3])
    is_long &= has_class_shape(detections, classes, "elongated")
    rotated_boxes[is_long] = clamp_to_upright_boxes(rotated_boxes[is_long], detections.boxes[is_long])
    return replace(detections, rotated_boxes=rotated_boxes)
