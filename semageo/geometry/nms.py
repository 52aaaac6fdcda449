"""Class-agnostic non-maximum suppression with box voting."""

from dataclasses import dataclass, replace

import numpy as np

from semageo.geometry.box_coder import decode_axis_angles
from semageo.geometry.boxes import compute_box_areas, compute_iou, find_overlapping_pairs
from semageo.geometry.detections import AnyDetections, Detections
from semageo.geometry.rotated_boxes import compute_rotated_areas, estimate_rotated_intersections
from semageo.types import Array, Boxes, Indices, Mask, RotatedBoxes


@dataclass(frozen=True)
class NmsConfig:
    """The defaults are tuned for the bundled weights."""

    sizes_px: tuple[float, float] = (12, 32)
    """The values of `sqrt(area)` between which the IoU threshold is interpolated."""
    iou_thresholds: tuple[float, float] = (0.4, 0.6)
    """Duplicates of a tiny object have a low IoU. Long objects parked diagonally side by side have a high one."""
    min_rotated_iou: float = 0.3
    """Up to this IoU of their rotated boxes, two objects are distinct, however much their upright boxes overlap."""
    containment: float = 0.7
    """A rotated box with more than this fraction of its area inside a better one of its class is a duplicate."""
    min_contained_area_ratio: float = 0.3
    """A contained box with less than this fraction of the other's area may be one object of a group, and stays."""
    max_container_length_px: float = 32
    """Containment applies up to this length. A longer box may span two objects, such as a truck and its trailer."""
    voting_iou: float = 0.55
    """A suppressed box votes for each kept box with which its IoU exceeds this."""
    min_merge_score: float = 0.1
    """Only boxes with this score can change another box. They are always decoded, so thresholds never move a box."""


DEFAULT_NMS = NmsConfig()
CERTAIN_ROUND_COUNT = 2
"""It affects only the speed of `apply_nms`."""


def compute_keep_mask(count: int, suppressor_indices: Indices, suppressed_indices: Indices) -> Mask:
    """Run greedy suppression over `count` items: in each pair, the suppressor removes the other if it is kept itself.

    The pairs must follow one ranking, so that they form no cycle.
    """
    keep_mask = np.ones(count, bool)
    while len(suppressor_indices):
        has_suppressor = np.zeros(count, bool)
        has_suppressor[suppressed_indices] = True
        keep_mask[suppressed_indices[~has_suppressor[suppressor_indices]]] = False
        undecided = keep_mask[suppressor_indices] & keep_mask[suppressed_indices]
        suppressor_indices, suppressed_indices = suppressor_indices[undecided], suppressed_indices[undecided]
    return keep_mask


def _compute_iou_thresholds(first: Boxes, second: Boxes, config: NmsConfig) -> Array:
    sizes_px = np.sqrt(np.maximum(compute_box_areas(first), compute_box_areas(second)))
    return np.interp(sizes_px, config.sizes_px, config.iou_thresholds)


def is_same_object(first: Boxes, second: Boxes, config: NmsConfig = DEFAULT_NMS) -> Mask:
    """Return, row by row, whether the IoU of two boxes in pixels exceeds the threshold for their size."""
    return compute_iou(first, second) > _compute_iou_thresholds(first, second, config)


def compare_rotated_boxes(detections: Detections, i: Indices, j: Indices, config: NmsConfig) -> tuple[Mask, Mask]:
    """Return whether the rotated boxes of each pair are distinct, and whether box `j` is a duplicate inside box `i`.

    Both are false without rotated boxes.
    """
    if detections.rotated_boxes is None:
        return np.zeros(len(i), bool), np.zeros(len(i), bool)
    first, second = detections.rotated_boxes.take(i, 0), detections.rotated_boxes.take(j, 0)
    intersections = estimate_rotated_intersections(first, second)
    first_areas, second_areas = compute_rotated_areas(first), compute_rotated_areas(second)
    is_distinct = intersections <= config.min_rotated_iou * (first_areas + second_areas - intersections)
    is_contained = (
        (intersections > config.containment * second_areas)
        & (second_areas > config.min_contained_area_ratio * first_areas)
        & (first[:, 2] <= config.max_container_length_px)
        & (detections.class_ids[i] == detections.class_ids[j])
    )
    return is_distinct, is_contained


@dataclass(frozen=True)
class _Votes:
    """The candidates that are averaged into each of `count` kept boxes, in the order of summation."""

    count: int
    kept_positions: Indices
    voter_indices: Indices
    weights: Array

    def compute_means(self, *columns: Array) -> Array:
        """Return the weighted means `(count, len(columns))` of `columns`, which have a value per vote."""
        sums = [np.bincount(self.kept_positions, column * self.weights, self.count) for column in columns]
        return np.stack(sums, 1) / np.bincount(self.kept_positions, self.weights, self.count)[:, None]


def _average_rotated_votes(rotated_boxes: RotatedBoxes, votes: _Votes) -> RotatedBoxes:
    """Angles are averaged as vectors, so 179° and 1° give 0°, and a vote that is off by 90° does not tilt the axis."""
    *columns, angles = rotated_boxes.take(votes.voter_indices, 0).T
    means = votes.compute_means(*columns, *(wave(turns * angles) for turns in (2, 4) for wave in (np.cos, np.sin)))
    return np.hstack([means[:, :4], decode_axis_angles(means[:, 4:6], means[:, 6:], np)])


def _compare_pairs(candidates: Detections, i: Indices, j: Indices, config: NmsConfig) -> tuple[Mask, Mask]:
    """Return whether each candidate `j` is a duplicate of candidate `i`, and whether it is close enough to vote."""
    higher_boxes, lower_boxes = candidates.boxes.take(i, 0), candidates.boxes.take(j, 0)
    is_distinct, is_contained = compare_rotated_boxes(candidates, i, j, config)
    ious = compute_iou(higher_boxes, lower_boxes)
    is_same = ious > _compute_iou_thresholds(higher_boxes, lower_boxes, config)
    return (is_same & ~is_distinct) | is_contained, (ious > config.voting_iou) & ~is_distinct


def _suppress_duplicates(
    candidates: Detections, i: Indices, j: Indices, config: NmsConfig
) -> tuple[Mask, Indices, Indices]:
    """Return the keep mask, and pairs that include each kept candidate with every one that is close enough to vote.

    `i` and `j` are the overlapping pairs, with `i` ranked higher. Most have a suppressed `i`, and need no comparison:
    each round compares only the candidates that are certain to be kept, and the last one compares the remainder.
    """
    keep_mask = np.ones(len(candidates), bool)
    close_pairs = []
    for round_index in range(CERTAIN_ROUND_COUNT + 1):
        is_uncertain = np.zeros(len(candidates), bool)
        if round_index < CERTAIN_ROUND_COUNT:
            is_uncertain[j] = True
        is_deferred = is_uncertain[i]
        compared = np.flatnonzero(~is_deferred)
        higher, lower = i[compared], j[compared]
        is_duplicate, is_close = _compare_pairs(candidates, higher, lower, config)
        keep_mask &= compute_keep_mask(len(candidates), higher[is_duplicate], lower[is_duplicate])
        close_pairs.append((higher[is_close], lower[is_close]))
        remaining = np.flatnonzero(is_deferred & keep_mask[i])
        i, j = i[remaining], j[remaining]
        if not len(remaining):
            break
    higher, lower = np.hstack(close_pairs)
    return keep_mask, higher, lower


def apply_nms(
    candidates: AnyDetections, config: NmsConfig = DEFAULT_NMS, group_ids: Indices | None = None
) -> AnyDetections:
    """Return one detection per object, by descending score. Its box is the mean of its voters, weighted by score².

    Candidates with different `group_ids`, which count from 0, do not affect each other.
    """
    order = np.argsort(-candidates.scores, kind="stable")
    candidates = candidates[order]
    pairs = find_overlapping_pairs(candidates.boxes, None if group_ids is None else group_ids[order])
    keep_mask, i, j = _suppress_duplicates(candidates, *pairs, config)

    is_vote = keep_mask[i] & ~keep_mask[j] & (candidates.scores[j] >= config.min_merge_score)
    kept_indices = np.flatnonzero(keep_mask)
    # Summing by rank, from the kept box itself, makes the result independent of the other candidates.
    vote_keys = np.sort(np.concatenate([kept_indices << 32 | kept_indices, (i << 32 | j)[is_vote]]))
    voter_indices = vote_keys & 0xFFFF_FFFF
    kept_positions = (np.cumsum(keep_mask) - 1)[vote_keys >> 32]
    votes = _Votes(len(kept_indices), kept_positions, voter_indices, candidates.scores[voter_indices] ** 2)

    kept = replace(candidates[kept_indices], boxes=votes.compute_means(*candidates.boxes.take(voter_indices, 0).T))
    if candidates.rotated_boxes is None:
        return kept
    return replace(kept, rotated_boxes=_average_rotated_votes(candidates.rotated_boxes, votes))
