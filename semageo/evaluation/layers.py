"""Scoring a layer of detections against a layer of labels."""

import warnings
from dataclasses import replace

import numpy as np
import shapely

from semageo.analysis.class_merging import merge_class_names
from semageo.analysis.detection_layer import CLASS_FIELD, DetectionLayer, read_detection_layer, read_scores
from semageo.analysis.overlap import compute_keep_mask, has_overlap
from semageo.errors import SemageoError, SemageoWarning
from semageo.evaluation.box_frame import (
    estimate_grid_rotation,
    select_conformal_crs,
    transform_if_needed,
)
from semageo.evaluation.layer_boxes import fit_layer_boxes
from semageo.evaluation.metrics import (
    DetectionMetrics,
    ImageResult,
    MetricOptions,
    compute_metrics,
    match_detections,
)
from semageo.evaluation.searched_area import SearchedArea, compute_class_mask, list_recorded_classes
from semageo.geometry.detections import Detections
from semageo.modelfile.class_names import ClassIndex, deduplicate_class_names
from semageo.scores import Score, resolve_scores
from semageo.types import Array, Indices, Mask, Scores
from semageo.vector.features import Features

MANUAL_SCORE = 1.0
"""The score of a feature that has none, because it was added manually."""


def _read_detection_scores(features: Features) -> Scores:
    scores = read_scores(features)
    if scores is None:
        if len(features.shapes):
            raise SemageoError(f"{features.name} has no field 'score'; pass the detections first, then the labels")
        return np.empty(0)
    values = features.get_field("score", "")
    for index in np.flatnonzero(np.isnan(scores)):
        if isinstance(values[index], str) and values[index].strip():
            raise SemageoError(
                f"feature {index + 1} of {features.name} has the score {values[index]!r}; make it a number such as 0.5"
            )
    return np.where(np.isnan(scores), MANUAL_SCORE, scores)


def _index_classes(layer: DetectionLayer, label_names: Array) -> tuple[list[str], Indices, Indices]:
    """Return the class names of both layers, and the class ids of the detections and of the labels."""
    unique_names, label_codes = np.unique(label_names.astype(str), return_inverse=True)
    layer_names = sorted({*layer.class_names, *list_recorded_classes(layer, "classes")})
    class_names = deduplicate_class_names([*unique_names.tolist(), *layer_names], spelling="last")
    class_index = ClassIndex(class_names)
    detection_ids = np.array(class_index.get_ids(layer.class_names), np.int64)
    label_ids = np.array(class_index.get_ids(unique_names), np.int64)
    return class_names, detection_ids[layer.class_ids], label_ids[label_codes]


def _compute_latest_view_mask(layer: DetectionLayer) -> Mask:
    """Mask the detections of the latest view of each location, since a label can match only one."""
    if has_overlap(layer.extents):
        message = f"{layer.name} has overlapping scenes; each location is scored in its latest scene only"
        warnings.warn(message, SemageoWarning, stacklevel=2)
    return compute_keep_mask(layer, [np.arange(len(layer.views))])


def _check_overlap(first: Detections, second: Detections, names: str) -> None:
    extents = (shapely.box(*objects.boxes.min(0)[:2], *objects.boxes.max(0)[2:]) for objects in (first, second))
    if len(first) and not shapely.intersects(*extents):
        raise SemageoError(f"{names} do not overlap; check that they cover the same location, and check their CRSs")


def evaluate_layer(
    features: Features,
    labels: Features,
    class_field: str,
    score: Score | None = None,
    options: MetricOptions | None = None,
) -> DetectionMetrics:
    """Score the area and the classes that were searched. Envelopes are taken along the raster's axes."""
    options = options or MetricOptions()
    features.check_polygons()
    label_geometries = labels.get_polygons()
    label_indices = np.flatnonzero(~shapely.is_empty(label_geometries))
    if not len(label_indices):
        raise SemageoError(f"{labels.name} has no labels; draw a polygon around each object, and save the edits")
    layer = read_detection_layer(features, CLASS_FIELD)
    label_names = labels.get_class_names(class_field, label_indices)
    scores = _read_detection_scores(features)[layer.feature_indices]
    names, class_ids, label_ids = _index_classes(layer, label_names)
    thresholds = dict.fromkeys(names, 0.0) | resolve_scores(score, names)
    merged_names, merged_ids = merge_class_names(names, options.merged_classes)
    layer_names = [*layer.class_names, *list_recorded_classes(layer, "classes")]
    is_layer_class = compute_class_mask(names, layer_names)
    if layer_names and not np.isin(merged_ids[label_ids], merged_ids[is_layer_class]).any():
        raise SemageoError(
            f"the layers share no class name ({layer_names[0]!r} against {label_names[0]!r}); "
            "rename the labels' classes, or choose their field with --class-field"
        )

    crs = select_conformal_crs(layer, labels)
    geometries = transform_if_needed(layer.geometries, layer.crs, crs)
    label_geometries = transform_if_needed(label_geometries[label_indices], labels.crs, crs)
    rotation = estimate_grid_rotation(layer, features, geometries, crs)
    rows = np.flatnonzero(_compute_latest_view_mask(layer) & np.isfinite(shapely.bounds(geometries)).all(1))
    predictions, _, truncated_mask = fit_layer_boxes(
        features, layer.feature_indices[rows], geometries[rows], class_ids[rows], names, crs, rotation
    )
    predictions = replace(predictions, scores=scores[rows])
    rows = np.flatnonzero(np.isfinite(shapely.bounds(label_geometries)).all(1))
    targets, label_weights, _ = fit_layer_boxes(
        labels, label_indices[rows], label_geometries[rows], label_ids[rows], names, crs, rotation
    )

    area = SearchedArea(layer, crs, names, merged_ids)
    is_searched, is_label_searched = area.contains(predictions, rotation), area.contains(targets, rotation)
    if not is_label_searched.any():
        raise SemageoError(
            f"{layer.name} and {labels.name} do not overlap where their classes were searched for; "
            "check that they cover the same location, and check their CRSs"
        )
    if not area.is_recorded:
        _check_overlap(predictions, targets, f"{layer.name} and {labels.name}")
    if skipped_count := int((~is_label_searched).sum()):
        message = f"{skipped_count} of {len(targets)} labels are outside the searched area or classes, and not scored"
        warnings.warn(message, SemageoWarning, stacklevel=2)

    # An object on the boundary may have its detection inside and its label outside.
    skipped = targets[~is_label_searched]
    ignore_mask = ~is_searched
    if skipped_count:
        merged_predictions = replace(predictions, class_ids=merged_ids[predictions.class_ids])
        merged_skipped = replace(skipped, class_ids=merged_ids[skipped.class_ids])
        matches = match_detections(merged_predictions, merged_skipped, np.array([options.iou]), rotated=options.rotated)
        ignore_mask |= matches[:, 0]
    targets = targets[is_label_searched]
    used_ids = np.concatenate([predictions.class_ids, targets.class_ids])
    used_names = {merged_names[merged_id] for merged_id in np.unique(merged_ids[used_ids])}
    image = ImageResult(predictions, targets, ignore_mask, label_weights[is_label_searched], truncated_mask)
    result = compute_metrics([image], names, thresholds, options)
    return replace(result, classes=tuple(row for row in result.classes if row.name in used_names))
