"""Stitching of the fragments of an object that is larger than the overlap between tiles."""

import numpy as np

from semageo.backends.spec import DetectorSpec
from semageo.geometry.boxes import compute_iou, find_overlapping_pairs, intersect_boxes
from semageo.geometry.fitting import fit_rotated_box
from semageo.inference.merge.tile_detections import OUTWARD_SIGNS, TileDetections
from semageo.types import Indices, Mask


def _is_truncated_toward(detections: TileDetections, others: TileDetections) -> Mask:
    """Return whether each box is truncated on a side where the paired box's tile extends further."""
    extends_further = (others.windows - detections.windows) * OUTWARD_SIGNS > 0
    return (detections.truncated_sides & extends_further).any(1)


def _match_fragments(detections: TileDetections, spec: DetectorSpec) -> tuple[Indices, Indices]:
    """Match boxes of neighboring tiles greedily. A box gets at most one match per neighboring tile."""
    config = spec.merge
    i, j = find_overlapping_pairs(detections.boxes)
    is_eligible = (detections.truncated_sides[i] | detections.truncated_sides[j]).any(1)
    is_eligible &= detections.factors[i] == detections.factors[j]
    is_eligible &= np.minimum(detections.scores[i], detections.scores[j]) >= spec.nms.min_merge_score
    i, j = i[is_eligible], j[is_eligible]

    first, second = detections[i], detections[j]
    tile_overlaps = intersect_boxes(first.windows, second.windows)
    ious = compute_iou(intersect_boxes(first.boxes, tile_overlaps), intersect_boxes(second.boxes, tile_overlaps))
    first_truncated, second_truncated = _is_truncated_toward(first, second), _is_truncated_toward(second, first)
    thresholds = np.where(first_truncated & second_truncated, config.both_truncated_stitch_iou, config.stitch_iou)
    thresholds = np.where(first.class_ids == second.class_ids, thresholds, config.cross_class_stitch_iou)
    candidate_pairs = np.flatnonzero((first_truncated | second_truncated) & (ious > thresholds))
    priorities = ious * np.sqrt(first.scores * second.scores)

    matches = []
    used_slots: set[tuple[float, ...]] = set()
    for pair in candidate_pairs[np.lexsort((j[candidate_pairs], i[candidate_pairs], -priorities[candidate_pairs]))]:
        slots = {(i[pair], *second.windows[pair]), (j[pair], *first.windows[pair])}
        if not slots & used_slots:
            used_slots |= slots
            matches.append(pair)
    return i[matches], j[matches]


def _find_component_roots(node_count: int, i: Indices, j: Indices) -> Indices:
    """Return the lowest node in each node's connected component, for the edges between `i` and `j`."""
    roots = np.arange(node_count)
    while (roots[i] != roots[j]).any():
        lower_roots = np.minimum(roots[i], roots[j])
        np.minimum.at(roots, i, lower_roots)
        np.minimum.at(roots, j, lower_roots)
    return roots


def stitch_detections(detections: TileDetections, spec: DetectorSpec) -> tuple[TileDetections, Indices]:
    """Replace matched fragments by their envelope, with the best one's class and score.

    `detections` and the result are sorted by descending score. Also returns each input's index in the result.
    """
    if not detections.truncated_sides.any():
        return detections, np.arange(len(detections))
    roots = _find_component_roots(len(detections), *_match_fragments(detections, spec))
    root_indices, group_indices = np.unique(roots, return_inverse=True)
    stitched = detections[root_indices]
    extents = stitched.boxes * OUTWARD_SIGNS
    np.maximum.at(extents, group_indices, detections.boxes * OUTWARD_SIGNS)
    stitched.boxes[:] = extents * OUTWARD_SIGNS
    is_outer_side = detections.boxes == stitched.boxes[group_indices]
    stitched.truncated_sides[:] = False
    np.logical_or.at(stitched.truncated_sides, group_indices, detections.truncated_sides & is_outer_side)
    if stitched.truncated is not None and detections.truncated is not None:
        np.logical_or.at(stitched.truncated, group_indices, detections.truncated)
    if stitched.rotated_boxes is not None and detections.rotated_boxes is not None:
        members: dict[int, list[int]] = {}
        for index in np.flatnonzero(np.bincount(group_indices)[group_indices] > 1).tolist():
            members.setdefault(group_indices[index], []).append(index)
        is_whole = ~np.any(detections.truncated_sides, axis=1)
        for group_index, indices in members.items():
            whole_indices = [index for index in indices if is_whole[index]]
            stitched.rotated_boxes[group_index] = fit_rotated_box(
                detections.rotated_boxes[whole_indices[:1] or indices]
            )
    return stitched, group_indices
