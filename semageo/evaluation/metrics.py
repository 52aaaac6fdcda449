"""Precision, recall and average precision as COCO defines them, with no cap on the number of boxes."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

import numpy as np

from semageo.analysis.class_merging import merge_class_names
from semageo.evaluation.shape_errors import ShapeErrors, compute_pair_errors, summarize_errors
from semageo.geometry.boxes import compute_iou, find_overlapping_pairs
from semageo.geometry.detections import Detections
from semageo.geometry.rotated_boxes import compute_rotated_iou
from semageo.types import (
    Array,
    Indices,
    Mask,
    Scores,
)

IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10)
PAIRS_PER_BATCH = 10_000
RECALLS = np.linspace(0, 1, 101)
MEASURES = ("precision", "recall", "f1", "ap50", "ap50_95")
DEFAULT_IOU = 0.5


@dataclass(frozen=True)
class MetricOptions:
    iou: float = DEFAULT_IOU
    """The IoU that a match needs for precision, recall, F1 and `ClassMetrics.ap`."""
    merged_classes: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """Classes that are scored as one, by the name of the merged class."""
    rotated: bool = True
    """Whether a detection and a label that both have a rotated box are compared by it, and not by `boxes`."""


class ImageResult(NamedTuple):
    """An image's detections and labels. A row of their `rotated_boxes` is NaN where an object has none."""

    detections: Detections
    labels: Detections
    ignore_mask: Mask | None = None
    """Detections where their class is not fully labelled. They count only if they match a label."""
    label_weights: Array | None = None
    """The labels' `OrientationTargets.weights`. Without them, no shape errors are measured."""
    truncated_mask: Mask | None = None
    """Detections whose size is a lower bound. Their shape errors are not measured."""


@dataclass(frozen=True)
class ClassMetrics:
    """Precision, recall and F1 are at the IoU of `DetectionMetrics.iou`, for boxes that score `threshold` or more."""

    name: str
    label_count: int
    detection_count: int
    threshold: float
    """For a merged class, the lowest of its members' thresholds. Each detection is held to its own class's."""
    precision: float
    recall: float
    f1: float
    ap: float
    ap50: float
    ap50_95: float
    curve: Array = field(repr=False, compare=False)
    """Interpolated precision at each of `RECALLS`. Its mean is `ap`."""
    rotated: bool = False
    """Whether both the detections and the labels had rotated boxes."""
    errors: ShapeErrors = field(default_factory=ShapeErrors)


@dataclass(frozen=True)
class DetectionMetrics:
    classes: tuple[ClassMetrics, ...]
    iou: float = DEFAULT_IOU

    @property
    def rotated(self) -> bool:
        """Whether any class was scored by rotated boxes."""
        return any(metrics.rotated for metrics in self.classes)

    @property
    def ap_name(self) -> str:
        """The conventional name of `ClassMetrics.ap`, such as AP30."""
        return f"AP{100 * self.iou:g}"

    def mean(self, measure: str) -> float:
        """Return the mean of `ap` or one of `MEASURES` over the classes that have labels."""
        values = [getattr(metrics, measure) for metrics in self.classes if metrics.label_count]
        return float(np.mean(values)) if values else 0.0


def match_labels(
    detections: Detections, labels: Detections, iou_thresholds: Array, box_type: Literal["upright", "rotated", "either"]
) -> Indices:
    """Return the index of each detection's label, or -1, shaped (detections, IoU thresholds)."""
    detection_indices, label_indices = find_overlapping_pairs(np.vstack([detections.boxes, labels.boxes]))
    is_detection_label_pair = (detection_indices < len(detections)) & (label_indices >= len(detections))
    detection_indices, label_indices = (
        detection_indices[is_detection_label_pair],
        label_indices[is_detection_label_pair] - len(detections),
    )
    ious = compute_iou(detections.boxes[detection_indices], labels.boxes[label_indices])
    if box_type != "upright" and detections.rotated_boxes is not None and labels.rotated_boxes is not None:
        rotated_ious = np.empty(len(ious))
        for start in range(0, len(ious), PAIRS_PER_BATCH):
            batch = slice(start, start + PAIRS_PER_BATCH)
            rotated_ious[batch] = compute_rotated_iou(
                detections.rotated_boxes[detection_indices[batch]], labels.rotated_boxes[label_indices[batch]]
            )
        ious = np.where(np.isnan(rotated_ious) | ((box_type == "either") & (ious > rotated_ious)), ious, rotated_ious)
    ious = np.where(detections.class_ids[detection_indices] == labels.class_ids[label_indices], ious, 0)
    order = np.lexsort((-label_indices, -ious, detection_indices, -detections.scores[detection_indices]))
    matches = np.full((len(detections), len(iou_thresholds)), -1)
    for column, threshold in enumerate(iou_thresholds):
        candidate_pairs = order[ious[order] >= threshold]
        # Only pairs that share a detection or a label depend on the order.
        i, j = detection_indices[candidate_pairs], label_indices[candidate_pairs]
        is_isolated = (np.bincount(i)[i] == 1) & (np.bincount(j)[j] == 1)
        matches[i[is_isolated], column] = j[is_isolated]
        matched_detections, matched_labels = dict[int, int](), set()
        for detection_index, label_index in zip(i[~is_isolated].tolist(), j[~is_isolated].tolist(), strict=True):
            if detection_index not in matched_detections and label_index not in matched_labels:
                matched_detections[detection_index] = label_index
                matched_labels.add(label_index)
        matches[list(matched_detections), column] = list(matched_detections.values())
    return matches


def match_detections(
    detections: Detections, labels: Detections, iou_thresholds: Array = IOU_THRESHOLDS, *, rotated: bool = False
) -> Mask:
    """Return a mask (detections, IoU thresholds) of the true positives. Higher scores are matched first."""
    return match_labels(detections, labels, iou_thresholds, "rotated" if rotated else "upright") >= 0


def _measure_shape_errors(image: ImageResult, options: MetricOptions) -> Array:
    """Return each detection's row of `compute_pair_errors`, or NaN.

    Pairs are matched by the higher of their two IoUs, since rotated IoU alone would leave out the largest errors.
    """
    detections, labels, _, weights, truncated_mask = image
    errors = np.full((len(detections), 3), np.nan)
    if not options.rotated or weights is None or detections.rotated_boxes is None or labels.rotated_boxes is None:
        return errors
    matches = match_labels(detections, labels, np.array([options.iou]), "either")[:, 0]
    is_measured = matches >= 0 if truncated_mask is None else (matches >= 0) & ~truncated_mask
    matches = matches[is_measured]
    errors[is_measured] = compute_pair_errors(
        detections.rotated_boxes[is_measured], labels.rotated_boxes[matches], weights[matches]
    )
    return errors


def _compute_class_metrics(
    name: str, scores: Scores, true_positives: Mask, false_positives: Mask, label_count: int, thresholds: Array | None
) -> ClassMetrics:
    """Score one class from its detections, sorted by descending score.

    The masks have one column for the chosen IoU, then one for each of `IOU_THRESHOLDS`. `thresholds` has each
    detection's own threshold. Without it, the threshold with the best F1 applies.
    """
    true_counts, counts = true_positives.cumsum(0), (true_positives | false_positives).cumsum(0)
    recall, precision = true_counts / max(label_count, 1), true_counts / counts.clip(1)
    envelope = np.vstack([np.maximum.accumulate(precision[::-1])[::-1], np.zeros(recall.shape[1])])
    curves = np.stack([envelope[np.searchsorted(column, RECALLS), index] for index, column in enumerate(recall.T)])

    best_threshold = 0.0
    if len(scores):
        is_last_of_score = np.diff(scores, append=-1) != 0
        half_f1 = true_counts[:, 0] / (counts[:, 0] + label_count).clip(1)
        best_threshold = float(scores[np.argmax(np.where(is_last_of_score, half_f1, 0))])
    keep_mask = scores >= (best_threshold if thresholds is None else thresholds)
    true_positive_count = int(true_positives[keep_mask, 0].sum())
    detection_count = true_positive_count + int(false_positives[keep_mask, 0].sum())
    return ClassMetrics(
        name=name,
        label_count=label_count,
        detection_count=detection_count,
        threshold=best_threshold,
        precision=true_positive_count / max(detection_count, 1),
        recall=true_positive_count / max(label_count, 1),
        f1=2 * true_positive_count / max(detection_count + label_count, 1),
        ap=float(curves[0].mean()),
        ap50=float(curves[1].mean()),
        ap50_95=float(curves[1:].mean()),
        curve=curves[0],
    )


def compute_metrics(
    images: Iterable[ImageResult | tuple[Detections, Detections]],
    names: Sequence[str],
    thresholds: Mapping[str, float] | None = None,
    options: MetricOptions | None = None,
) -> DetectionMetrics:
    """Score each image's detections against its labels. A class without a threshold gets the one with the best F1."""
    options = options or MetricOptions()
    merged_names, merged_ids = merge_class_names(names, options.merged_classes)
    iou_thresholds = np.r_[options.iou, IOU_THRESHOLDS]
    parts, matches, ignore_masks = [Detections.empty()], [np.zeros((0, len(iou_thresholds)), bool)], [np.zeros(0, bool)]
    label_counts = np.zeros(len(merged_names), int)
    error_parts, has_rotated_boxes = [np.empty((0, 3))], np.zeros((2, len(merged_names)), bool)
    for item in images:
        image = ImageResult(*item)
        parts.append(replace(image.detections, rotated_boxes=None))
        detections, labels = (replace(objects, class_ids=merged_ids[objects.class_ids]) for objects in image[:2])
        matches.append(match_detections(detections, labels, iou_thresholds, rotated=options.rotated))
        error_parts.append(_measure_shape_errors(image._replace(detections=detections, labels=labels), options))
        ignore_masks.append(np.zeros(len(detections), bool) if image.ignore_mask is None else image.ignore_mask)
        label_counts += np.bincount(labels.class_ids, minlength=len(merged_names))
        for class_mask, objects in zip(has_rotated_boxes, (detections, labels), strict=True):
            if options.rotated and objects.rotated_boxes is not None:
                class_mask[objects.class_ids[~np.isnan(objects.rotated_boxes[:, 0])]] = True

    errors = np.vstack(error_parts)
    detections, true_positives = Detections.concatenate(parts), np.vstack(matches)
    false_positives = ~true_positives & ~np.concatenate(ignore_masks)[:, None]
    class_thresholds = np.array([(thresholds or {}).get(name, np.nan) for name in names])
    order = np.argsort(-detections.scores, kind="stable")
    results = []
    for index, name in enumerate(merged_names):
        rows = order[merged_ids[detections.class_ids[order]] == index]
        member_thresholds = class_thresholds[merged_ids == index]
        member_thresholds = member_thresholds[~np.isnan(member_thresholds)]
        row_thresholds = class_thresholds[detections.class_ids[rows]] if len(member_thresholds) else None
        masks = true_positives[rows], false_positives[rows]
        result = _compute_class_metrics(name, detections.scores[rows], *masks, int(label_counts[index]), row_thresholds)
        rows = rows[detections.scores[rows] >= (result.threshold if row_thresholds is None else row_thresholds)]
        result = replace(result, rotated=bool(has_rotated_boxes[:, index].all()), errors=summarize_errors(errors[rows]))
        results.append(replace(result, threshold=float(member_thresholds.min())) if len(member_thresholds) else result)
    return DetectionMetrics(tuple(results), options.iou)
