"""Suppression of duplicates across tiles and passes."""

from dataclasses import replace

import numpy as np

from semageo.backends.spec import DetectorSpec, MergeConfig
from semageo.geometry.boxes import (
    compute_box_areas,
    compute_box_centers,
    compute_box_sizes,
    compute_iou,
    find_overlapping_pairs,
    intersect_boxes,
)
from semageo.geometry.detections import Detections
from semageo.geometry.nms import compare_rotated_boxes, compute_keep_mask, is_same_object
from semageo.geometry.rotated_boxes import contains_points
from semageo.inference.merge.tile_detections import TileDetections
from semageo.types import Mask


def _is_centered_within(inner: Detections, outer: Detections) -> Mask:
    """Return whether `inner` is centered in the rotated box of `outer`; true if there is none.

    Unlike a rotated IoU, this needs no axis of `inner`, which is unreliable for a fragment.
    """
    if outer.rotated_boxes is None:
        return np.ones(len(outer), bool)
    return contains_points(outer.rotated_boxes, compute_box_centers(inner.boxes))


def _is_contained(inner: Detections, outer: Detections, fraction: float) -> Mask:
    """Return, row by row, whether the classes are equal and more than `fraction` of `inner` is inside `outer`."""
    intersections = compute_box_areas(intersect_boxes(inner.boxes, outer.boxes))
    is_inside = (intersections > fraction * compute_box_areas(inner.boxes)) & _is_centered_within(inner, outer)
    return is_inside & (inner.class_ids == outer.class_ids)


def _is_fragment(fragments: TileDetections, wholes: TileDetections, config: MergeConfig) -> Mask:
    is_long = compute_box_sizes(fragments.boxes).max(1) >= config.min_fragment_length_px
    return _is_contained(fragments, wholes, config.fragment_containment) & (fragments.truncated_sides.any(1) | is_long)


def _is_object_part(parts: TileDetections, parents: TileDetections, config: MergeConfig) -> Mask:
    """Return, row by row, whether a box is a substantial part of a large object, such as an airliner's tail."""
    part_lengths, parent_lengths = compute_box_sizes(parts.boxes).max(1), compute_box_sizes(parents.boxes).max(1)
    return (
        _is_contained(parts, parents, config.part_containment)
        & (parent_lengths >= config.min_parent_length_px)
        & (part_lengths > config.part_length_ratio * parent_lengths)
    )


def _promote_coarse_detections(detections: TileDetections, spec: DetectorSpec) -> TileDetections:
    """Give a whole object from the coarse pass the score of its best fine fragment, and rank it above that."""
    if (detections.factors == 1).all():
        return detections
    i, j = find_overlapping_pairs(detections.boxes)
    is_eligible = (detections.factors[j] > detections.factors[i]) & (detections.scores[j] >= spec.nms.min_merge_score)
    i, j = i[is_eligible], j[is_eligible]
    fine, coarse = detections[i], detections[j]
    is_incomplete = fine.truncated_sides.any(1) | ~is_same_object(fine.boxes, coarse.boxes, spec.nms)
    is_confident = coarse.scores >= spec.merge.min_whole_score_ratio * fine.scores
    is_promoted = _is_fragment(fine, coarse, spec.merge) & is_incomplete & is_confident
    scores = detections.scores.copy()
    np.maximum.at(scores, j[is_promoted], fine.scores[is_promoted])
    return replace(detections, scores=scores)[np.lexsort((-detections.factors, -scores))]


def deduplicate_detections(detections: TileDetections, spec: DetectorSpec) -> Detections:
    """Return one detection per object, from stitched `detections` that are sorted by descending score."""
    config = spec.merge
    detections = _promote_coarse_detections(detections, spec)
    i, j = find_overlapping_pairs(detections.boxes)
    higher, lower = detections[i], detections[j]
    is_distinct, is_contained = compare_rotated_boxes(detections, i, j, spec.nms)
    is_distinct &= ~_is_centered_within(lower, higher)
    is_duplicate = (is_same_object(higher.boxes, lower.boxes, spec.nms) & ~is_distinct) | is_contained
    is_duplicate |= _is_fragment(lower, higher, config) | _is_fragment(higher, lower, config)

    is_part = _is_object_part(lower, higher, config) & ~is_duplicate
    confident_scores = np.maximum(spec.nms.min_merge_score, config.confident_part_score_ratio * higher.scores)
    confident_part_counts = np.bincount(i[is_part & (lower.scores >= confident_scores)], minlength=len(detections))
    is_duplicate |= is_part & (confident_part_counts[i] <= config.max_confident_parts)

    is_cross_pass = (higher.factors != lower.factors) & ~is_distinct
    is_duplicate |= is_cross_pass & (compute_iou(higher.boxes, lower.boxes) > config.cross_pass_iou)
    return detections.drop_tile_columns()[compute_keep_mask(len(detections), i[is_duplicate], j[is_duplicate])]
