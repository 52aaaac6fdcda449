"""Decoding of the outputs of ONNX detectors."""

from dataclasses import dataclass
from typing import NoReturn

import numpy as np

from semageo.backends.base import BatchDetections
from semageo.backends.onnx.layouts import SEMAGEO, YOLOV7_END_TO_END, Layout
from semageo.errors import SemageoError
from semageo.geometry.rotated_boxes import compute_envelopes
from semageo.types import Array, Indices

SCORE_TOLERANCE = 0.02
"""A quantized graph's scores may lie this far outside the range from 0 to 1."""
MAX_NORMALIZED_COORDINATE = 2
"""Boxes whose coordinates all stay below this are fractions of the input, and not pixels."""


@dataclass(frozen=True)
class OutputDecoder:
    """Converts outputs to candidates. It raises `SemageoError` for values that contradict `layout`."""

    layout: Layout
    class_ids: tuple[int, ...]
    """The index in `DetectorSpec.classes` of each of the graph's classes."""
    model_name: str

    def __call__(self, *outputs: Array, min_score: float) -> BatchDetections:
        """Return the candidates that reach `min_score`. The result shares no memory with `outputs`."""
        if self.layout == SEMAGEO:
            return self._decode_semageo(min_score, *outputs)
        (output,) = outputs
        if self.layout.is_transposed:
            output = output.transpose(0, 2, 1)
        decode = self._decode_dense if self.layout.is_dense else self._decode_selected
        positions, values, class_ids, scores = decode(output, min_score)
        if len(values) and values[:, :4].max() < MAX_NORMALIZED_COORDINATE:
            self._check_pixel_coordinates(output)

        rotated_boxes = None
        if self.layout.is_rotated:
            rotated_boxes = np.column_stack([values[:, :4], values[:, -1] % np.pi])
            boxes, sizes = compute_envelopes(rotated_boxes), values[:, 2:4]
        elif self.layout.is_dense:
            centers, sizes = values[:, :2], values[:, 2:4]
            boxes = np.hstack([centers - sizes / 2, centers + sizes / 2])
        else:
            boxes, sizes = values[:, :4], values[:, 2:4] - values[:, :2]
        candidates = self._build_candidates(positions, boxes, class_ids, scores, rotated_boxes)
        return candidates[np.all(np.isfinite(boxes), axis=1) & np.all(sizes > 0, axis=1)]

    def _refuse(self, finding: str) -> NoReturn:
        raise SemageoError(
            f"{self.model_name} returns {finding}, an unknown layout that is not {self.layout.name}; "
            "check --class-names and --layout, or export it again"
        )

    def _check_scores(self, scores: Array) -> None:
        if scores.size and not (scores.min() >= -SCORE_TOLERANCE and scores.max() <= 1 + SCORE_TOLERANCE):
            self._refuse(f"scores from {scores.min():.3g} to {scores.max():.3g}")

    def _check_pixel_coordinates(self, output: Array) -> None:
        coordinates = output[:, 1:5] if self.layout == YOLOV7_END_TO_END else output[..., :4]
        if coordinates.max() < MAX_NORMALIZED_COORDINATE:
            self._refuse("normalized coordinates")

    def _build_candidates(
        self, positions: Indices, boxes: Array, class_ids: Indices, scores: Array, rotated_boxes: Array | None
    ) -> BatchDetections:
        scores = np.minimum(scores.astype(np.float64), 1)
        class_ids = np.array(self.class_ids, np.int64)[class_ids]
        return BatchDetections(boxes, class_ids, scores, positions, rotated_boxes=rotated_boxes)

    def _decode_dense(self, output: Array, min_score: float) -> tuple[Indices, Array, Indices, Array]:
        """Return each candidate's position in the batch, row of `output`, class id and score."""
        first_class = 4 + self.layout.has_objectness
        class_columns = slice(first_class, first_class + len(self.class_ids))
        bounding_scores = output[..., 4:5] if self.layout.has_objectness else output[..., class_columns]
        self._check_scores(bounding_scores)
        positions, anchors = np.nonzero(bounding_scores.max(2) >= min_score)
        values = output[positions, anchors].astype(np.float64)
        class_scores = values[:, class_columns]
        self._check_scores(class_scores)
        scores = np.ones(len(values)) if self.layout.ignores_class_scores else class_scores.max(1)
        if self.layout.has_objectness:
            scores *= values[:, 4]
        keep_mask = scores >= min_score
        return positions[keep_mask], values[keep_mask], class_scores[keep_mask].argmax(1), scores[keep_mask]

    def _decode_selected(self, output: Array, min_score: float) -> tuple[Indices, Array, Indices, Array]:
        """Like `_decode_dense`. The rows start with the box, the score and the class id."""
        if self.layout == YOLOV7_END_TO_END:
            rows = output[output[:, 6] >= min_score].astype(np.float64)
            positions, values = rows[:, 0].astype(np.int64), rows[:, [1, 2, 3, 4, 6, 5]]
            if (positions != rows[:, 0]).any():
                self._refuse("fractional batch indices")
        else:
            positions, indices = np.nonzero(output[..., 4] >= min_score)
            values = output[positions, indices].astype(np.float64)
        scores, class_ids = values[:, 4], values[:, 5]
        self._check_scores(scores)
        if len(invalid_ids := class_ids[~np.isin(class_ids, np.arange(len(self.class_ids)))]):
            self._refuse(f"the class id {invalid_ids[0]:g} for {len(self.class_ids)} class names")
        return positions, values, class_ids.astype(np.int64), scores

    def _decode_semageo(
        self, min_score: float, boxes: Array, scores: Array, rotated_boxes: Array | None = None
    ) -> BatchDetections:
        indices = np.nonzero(scores.max(2) >= min_score)
        class_scores = scores[indices]
        return self._build_candidates(
            indices[0],
            boxes[indices].astype(np.float64),
            class_scores.argmax(1),
            class_scores.max(1),
            None if rotated_boxes is None else rotated_boxes[indices].astype(np.float64),
        )
