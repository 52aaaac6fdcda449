"""Seeded property tests of the geometry."""

import numpy as np
import pytest

from semageo.geometry.box_coder import decode_boxes, encode_boxes
from semageo.geometry.boxes import compute_box_areas, find_overlapping_pairs, intersect_boxes
from semageo.geometry.detections import Detections
from semageo.geometry.nms import apply_nms, is_same_object
from semageo.geometry.rotated_boxes import compute_envelopes


def generate_boxes(rng, count):
    corners = rng.uniform(-50, 150, (count, 2)).round(rng.integers(2))
    return np.hstack([corners, corners + np.exp(rng.uniform(0, 4.5, (count, 2))).round()])


@pytest.mark.parametrize("seed", range(20))
def test_overlapping_pairs_match_brute_force(seed):
    rng = np.random.default_rng(seed)
    boxes = generate_boxes(rng, rng.integers(0, 120))
    i, j = np.triu_indices(len(boxes), 1)
    overlaps = compute_box_areas(intersect_boxes(boxes[i], boxes[j])) > 0
    assert sorted(zip(*find_overlapping_pairs(boxes), strict=True)) == sorted(
        zip(i[overlaps], j[overlaps], strict=True)
    )


@pytest.mark.parametrize("seed", range(10))
def test_nms_matches_greedy_reference(seed):
    rng = np.random.default_rng(seed)
    boxes = np.repeat(generate_boxes(rng, 20) * 2, 8, 0) + rng.uniform(0, 6, (160, 2))[:, [0, 1, 0, 1]]
    scores, kept = rng.random(160), []
    for index in np.argsort(-scores):
        if not is_same_object(boxes[kept], boxes[[index] * len(kept)]).any():
            kept.append(index)
    assert apply_nms(Detections(boxes, rng.integers(0, 3, 160), scores)).scores.tolist() == scores[kept].tolist()


def test_overlapping_pairs_scale_to_a_million_boxes():
    corners = np.indices((1000, 1000)).reshape(2, -1).T * 10.0
    i, _ = find_overlapping_pairs(np.hstack([corners, corners + np.array([12, 8])]))
    assert len(i) == 999 * 1000


def test_box_voting_matches_worked_example():
    boxes = [
        (10, 10, 50, 30),  # Kept, with weight 0.8² = 0.64.
        (12, 10, 54, 30),  # IoU 0.86: votes with weight 0.16.
        (10, 7, 50, 29),  # IoU 0.83: votes with weight 0.04, although its class differs.
        (11, 11, 51, 31),  # Suppressed, but its score is too low to vote.
        (26, 10, 66, 30),  # IoU 0.43: a separate object. Its IoU with the second box, 0.52, gets it no vote.
    ]
    candidates = Detections(np.array(boxes, float), np.array([0, 0, 1, 0, 1]), np.array([0.8, 0.4, 0.2, 0.09, 0.7]))
    detections = apply_nms(candidates)
    voted_box = [10 + 2 * 0.16 / 0.84, 10 - 3 * 0.04 / 0.84, 50 + 4 * 0.16 / 0.84, 30 - 1 * 0.04 / 0.84]
    np.testing.assert_allclose(detections.boxes, [voted_box, boxes[4]])
    assert (detections.scores.tolist(), detections.class_ids.tolist()) == ([0.8, 0.7], [0, 1])


def test_box_coder_matches_worked_example():
    distances, centers, boxes = np.array([[1, 2, 3, 4]]), np.array([[10, 20]]), np.array([[9, 18, 13, 24]])
    np.testing.assert_array_equal(decode_boxes(distances, centers, np.concatenate), boxes)
    np.testing.assert_array_equal(encode_boxes(boxes, centers, np.concatenate), distances)


@pytest.mark.parametrize("seed", range(5))
def test_grouped_nms_equals_nms_of_each_group(seed):
    rng = np.random.default_rng(seed)
    rotated_boxes = rng.uniform([0, 0, 10, 5, 0], [60, 60, 25, 10, np.pi], (600, 5))
    scores, group_ids = rng.uniform(0.05, 1, 600).round(2), rng.choice([0, 1, 5], 600)
    candidates = Detections(compute_envelopes(rotated_boxes), group_ids, scores, rotated_boxes=rotated_boxes)
    detections = apply_nms(candidates, group_ids=group_ids)
    for group_id in (0, 1, 5):
        expected = apply_nms(candidates[group_ids == group_id])
        np.testing.assert_equal(detections[detections.class_ids == group_id].to_columns(), expected.to_columns())
