"""Orientation targets and outputs."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch
from chip_data import disable_photometric_augmentation, load_batches, write_bar_dataset

from semageo.datasets.annotations import PolygonAnnotations, make_rectangle
from semageo.datasets.chips import Chip, convert_to_detections
from semageo.datasets.orientation import fit_rotated_boxes
from semageo.evaluation.metrics import ImageResult
from semageo.network.orientation import decode_orientation, encode_orientation
from semageo.training.loss import compute_orientation_loss
from semageo.training.pseudo_labels import add_pseudo_labels
from semageo.training.recipe import Recipe

# Nose, wing tips and tail tips, with the fuselage along x. The wingspan exceeds the length.
AIRPLANE = np.array([[20, 0], [-4, 26], [-20, 7], [-20, -7], [-4, -26]])


def rotate_points(points, angle):
    return points @ [[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]]


def compute_axis_error(first, second):
    return np.degrees(np.abs((first - second + np.pi / 2) % np.pi - np.pi / 2))


@pytest.mark.parametrize("seed", range(10))
def test_rotated_boxes_follow_long_axis_and_fuselage(seed):
    angle = np.random.default_rng(seed).uniform(0, 2 * np.pi)
    polygons = [rotate_points(points, angle) + 50 for points in (make_rectangle(-15, -4, 15, 4), AIRPLANE)]
    targets = fit_rotated_boxes(PolygonAnnotations.from_polygons([0, 1], polygons), ["elongated", "winged"], (100, 100))
    np.testing.assert_allclose(targets.rotated_boxes[:, :4], [[50, 50, 30, 8], [50, 50, 40, 52]], atol=0.3)
    assert compute_axis_error(targets.rotated_boxes[:, 4], angle).max() < 0.6
    assert targets.weights.tolist() == [[1, 1, 0], [1, 1, 0]]


def test_plain_boxes_truncated_and_round_objects_have_no_angle_target():
    bar, disc = rotate_points(make_rectangle(-15, -4, 15, 4), 0.5), cv2.ellipse2Poly((50, 50), (10, 10), 0, 0, 360, 30)
    outlines = PolygonAnnotations.from_polygons(
        [0, 0, 1, 2], [make_rectangle(10, 10, 40, 20), bar + 14, disc, bar + 50]
    )
    targets = fit_rotated_boxes(outlines, ["elongated", "round", None], (100, 100))
    assert targets.weights[:, :2].tolist() == [[0, 0], [0, 0], [0, 1], [0, 0]]
    assert targets.rotated_boxes[2].tolist() == [50, 50, 20, 20, 0]


@pytest.mark.parametrize("seed", range(4))
def test_augmented_rotated_boxes_cover_their_objects(tmp_path, monkeypatch, seed):
    disable_photometric_augmentation(monkeypatch)
    batch = load_batches(write_bar_dataset(tmp_path), Recipe(batch_size=8, crop_size=128, seed=seed))[0]
    rows = np.flatnonzero((batch.orientation_weights[:, 1] > 0) & (batch.rotated_boxes[:, 2] > 16))
    assert len(rows) > 5
    for row in rows:
        x, y, length, breadth, angle = batch.rotated_boxes[row].tolist()
        corners = rotate_points(make_rectangle(-length, -breadth, length, breadth) * 0.27, angle) + np.array([x, y])
        assert batch.images[batch.image_indices[row], *corners.astype(int).T[::-1], 0].min() > 127


def test_rectangle_gives_fuselage_only_with_declared_axis():
    rectangle = rotate_points(make_rectangle(-10, -14, 10, 14), 0.5) + 50
    axes = np.array([[np.cos(0.55), np.sin(0.55)], [0, 0], [np.cos(1.2), np.sin(1.2)], [0, 0]])
    outlines = replace(PolygonAnnotations.from_polygons([0, 0, 0, 1], [rectangle] * 4), axes=axes)
    targets = fit_rotated_boxes(outlines, ["winged", "round"], (100, 100))
    assert targets.weights.tolist() == [[1, 1, 0], [1, 1, 1], [1, 1, 1], [0, 1, 0]]
    np.testing.assert_allclose(targets.rotated_boxes[:, 2:4], [[20, 28], [28, 20], [28, 20], [24, 24]], atol=0.01)
    assert compute_axis_error(targets.rotated_boxes[0, 4], 0.5) < 0.01


def test_loss_accepts_either_side_of_ambiguous_rectangle():
    boxes = torch.tensor([[5.0, 8, 35, 30]] * 2)
    outputs = encode_orientation(torch.tensor([[20, 20, 10, 14, 0.3]] * 2), boxes)
    rotated_boxes = torch.tensor([[20, 20, 14, 10, 0.3 + np.pi / 2]] * 2)
    ambiguous, exact = compute_orientation_loss(outputs, rotated_boxes, boxes, torch.tensor([[1.0, 1, 1], [1, 1, 0]]))
    assert ambiguous < 1e-6 and exact > 1


def test_plain_boxes_of_inherited_classes_get_the_matching_rotated_box(tmp_path):
    boxes = [make_rectangle(x, 10, x + 15, 30) for x in (0, 20, 40, 60, 80)]
    outlines = PolygonAnnotations.from_polygons([0, 0, 1, 2, 0], boxes)
    chip, shapes = Chip(tmp_path, outlines.scale([0.01, 0.01]), size=(100, 100)), ["elongated", "round", None]
    labels, rotated_boxes = convert_to_detections(outlines), np.arange(25.0).reshape(5, 5)
    detections = replace(labels, rotated_boxes=rotated_boxes)[np.array([3, 2, 1, 0])]
    targets = fit_rotated_boxes(outlines, shapes, chip.size)
    targets = add_pseudo_labels(targets, chip, ImageResult(detections, labels), shapes)
    assert targets.weights[:, :2].tolist() == [[0, 0], [1, 1], [0, 1], [0, 0], [0, 0]]
    np.testing.assert_array_equal(targets.rotated_boxes[1:3], rotated_boxes[1:3])


def test_decoding_inverts_encoding():
    torch.manual_seed(0)
    rotated_boxes = torch.rand(200, 5) * torch.tensor([20, 20, 30, 30, 3.1]) + torch.tensor([10, 10, 2, 2, 0.02])
    boxes = torch.tensor([[5.0, 8, 35, 30]]).expand(200, 4)
    torch.testing.assert_close(decode_orientation(encode_orientation(rotated_boxes, boxes), boxes), rotated_boxes)


def test_closed_quadrilaterals_have_the_rotated_boxes_of_open_ones():
    rng = np.random.default_rng(0)
    sizes, angles = rng.uniform(5, 20, (300, 2)), rng.uniform(0, np.pi, 300)
    polygons = [
        rotate_points(make_rectangle(*-size, *size) + rng.normal(0, rng.choice([0, 1, 10]), (4, 2)), angle) + 100
        for size, angle in zip(sizes, angles, strict=True)
    ]
    expected, actual = (
        fit_rotated_boxes(PolygonAnnotations.from_polygons([0] * 300, rings), ["elongated"], (200, 200))
        for rings in (polygons, [np.vstack([polygon, polygon[:1]]) for polygon in polygons])
    )
    np.testing.assert_allclose(actual.rotated_boxes[:, :4], expected.rotated_boxes[:, :4], atol=1e-3)
    assert compute_axis_error(actual.rotated_boxes[:, 4], expected.rotated_boxes[:, 4]).max() < 1e-3
    np.testing.assert_allclose(actual.weights, expected.weights, atol=1e-3)
