"""The metadata properties that Ultralytics and Deepness define for ONNX files. Their values are untrusted text."""

import ast
import json
import math
import warnings
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, TypeVar

from semageo.errors import SemageoError

T = TypeVar("T")
MAX_VALUE_LENGTH = 1_000_000
MAX_QUOTED_LENGTH = 60
CENTIMETERS_PER_METER = 100

TASKS_BY_DEEPNESS_TYPE = {
    "detector": None,
    "segmentor": "segment",
    "segmenter": "segment",
    "regressor": "regression",
    "superresolution": "super-resolution",
    "yolo_v5_or_v7_default": "detect",
    "yolo_v6": "detect",
    "yolo_v9": "detect",
    "yolo_ultralytics": "detect",
    "yolo_ultralytics_obb": "obb",
    "yolo_ultralytics_segmentation": "segment",
}
"""Ultralytics' name of the task, by the value of `model_type` or `det_type`."""
OBJECTNESS_DEEPNESS_TYPES = ("yolo_v5_or_v7_default", "yolo_v6")


def clean_text(text: str) -> str:
    """Replace control characters, which XML and terminals do not take as text, and collapse whitespace."""
    return " ".join("".join(character if character.isprintable() else " " for character in text).split())


def _parse_literal(text: str) -> Any:
    """Parse JSON, as Deepness writes it, or a Python literal, as Ultralytics does. Other text is returned as it is."""
    if len(text) <= MAX_VALUE_LENGTH:
        for parse in (json.loads, ast.literal_eval):
            with (
                suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError),
                warnings.catch_warnings(action="ignore"),
            ):
                return parse(text.strip())
    return text


def _convert_number(value: Any, minimum: float = -math.inf, maximum: float = math.inf) -> float:
    """Return a finite number above `minimum`, and at most `maximum`."""
    if isinstance(value, bool) or not minimum < float(value) <= maximum or math.isinf(float(value)):
        raise ValueError(value)
    return float(value)


def _convert_pixel_count(value: Any) -> int:
    return math.ceil(_convert_number(value, 0))


def _convert_size(value: Any) -> tuple[int, int]:
    height, width = value if isinstance(value, list | tuple) else (value, value)
    return _convert_pixel_count(height), _convert_pixel_count(width)


def _convert_stride(value: Any) -> int:
    """Return the coarsest stride, given that or one per pyramid level."""
    return max(map(_convert_pixel_count, value if isinstance(value, list | tuple) else [value]))


def _convert_channel_values(value: Any, minimum: float) -> tuple[float, ...]:
    if not isinstance(value, list | tuple) or len(value) != 3:
        raise ValueError(value)
    return tuple(_convert_number(item, minimum) for item in value)


def _convert_class_names(value: Any) -> tuple[str, ...]:
    if isinstance(value, list) and len(value) == 1 and isinstance(value[0], dict):
        (value,) = value  # Deepness allows a dictionary per output.
    if isinstance(value, dict):
        names_by_id = {int(class_id): name for class_id, name in value.items()}
        value = [names_by_id[class_id] for class_id in range(len(value))]
    if not isinstance(value, list | tuple) or not value or not all(isinstance(name, str | int) for name in value):
        raise ValueError(value)
    names = tuple(clean_text(str(name)) for name in value)
    if not all(names):
        raise ValueError(value)
    return names


class OnnxProperties:
    """Each getter returns None if the file does not say, and raises `SemageoError` for a malformed value."""

    def __init__(self, values: Mapping[str, str], file_name: str) -> None:
        self._values = values
        self._file_name = file_name

    def _get(self, keys: tuple[str, ...], convert: Callable[[Any], T], expected: str) -> T | None:
        """Convert the value of the first of `keys` that has one."""
        for key in keys:
            text = self._values.get(key, "")
            if text.strip() and (value := _parse_literal(text)) is not None:
                try:
                    return convert(value)
                except (ValueError, TypeError, KeyError, OverflowError):
                    raise SemageoError(
                        f"the metadata {key} of {self._file_name} must be {expected}, got "
                        f"{text[:MAX_QUOTED_LENGTH]!r}; correct it, or export the model again"
                    ) from None
        return None

    def _get_keyword(self, key: str) -> str:
        return clean_text(self._values.get(key, "")[:MAX_QUOTED_LENGTH]).strip("'\"").lower()

    def get_class_names(self) -> tuple[str, ...] | None:
        expected = "a name for each class id from 0, unless --class-names is given"
        return self._get(("class_names", "names"), _convert_class_names, expected)

    def get_task(self) -> str | None:
        """Return `detect`, `obb`, or the name of another task."""
        if "kpt_shape" in self._values:
            return "pose"
        model_type = self._get_keyword("model_type")
        deepness_task = TASKS_BY_DEEPNESS_TYPE.get(model_type) or TASKS_BY_DEEPNESS_TYPE.get(
            self._get_keyword("det_type")
        )
        return self._get_keyword("task") or deepness_task

    def has_objectness(self) -> bool | None:
        detector_type = self._get_keyword("det_type")
        return detector_type in OBJECTNESS_DEEPNESS_TYPES if detector_type in TASKS_BY_DEEPNESS_TYPE else None

    def is_end_to_end(self) -> bool | None:
        """Return whether the graph selects its detections, by an end-to-end head or by NMS."""
        arguments = _parse_literal(self._values.get("args", ""))
        if isinstance(arguments, dict) and arguments.get("nms") is True:
            return True
        return {"true": True, "false": False}.get(self._get_keyword("end2end"))

    def get_input_size(self) -> tuple[int, int] | None:
        """Return the height and width in pixels. Deepness documents `tiles_size`, and reads `tile_size`."""
        return self._get(("imgsz", "tile_size", "tiles_size"), _convert_size, "a size in pixels")

    def get_stride(self) -> int | None:
        return self._get(("stride",), _convert_stride, "a number of pixels")

    def get_resolution_m(self) -> float | None:
        expected = "a number of centimetres per pixel above 0"
        return self._get(("resolution",), lambda value: _convert_number(value, 0) / CENTIMETERS_PER_METER, expected)

    def get_score_threshold(self) -> float | None:
        return self._get(("det_conf",), lambda value: _convert_number(value, 0, 1), "above 0 and at most 1")

    def get_iou_threshold(self) -> float | None:
        return self._get(("det_iou_thresh",), lambda value: _convert_number(value, 0, 1), "above 0 and at most 1")

    def get_standardization(self) -> tuple[tuple[float, ...], tuple[float, ...]] | None:
        """Return the mean and the standard deviation of RGB from 0 to 1. As in Deepness, they apply only together."""
        mean = self._get(
            ("standardization_mean",), lambda value: _convert_channel_values(value, -math.inf), "3 numbers"
        )
        std = self._get(("standardization_std",), lambda value: _convert_channel_values(value, 0), "3 numbers above 0")
        return (mean, std) if mean and std else None

    def get_licence(self) -> str:
        return clean_text(self._values.get("license") or self._values.get("licence", ""))
