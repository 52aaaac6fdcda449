"""The sampling of large objects, and the rotated boxes of their visible parts."""

import cv2
import numpy as np
import pytest
from chip_data import disable_photometric_augmentation

from semageo.datasets.annotations import PolygonAnnotations
from semageo.datasets.chips import Chip, preload_chips
from semageo.datasets.orientation import fit_rotated_boxes
from semageo.geometry.rotated_boxes import compute_corners, contains_points
from semageo.training.batches import TrainingBatchDataset
from semageo.training.large_objects import LargeObjects
from semageo.training.recipe import Recipe

CHIP_SIZE_PX = 400


def make_chip(directory, rotated_boxes):
    polygons = compute_corners(np.array(rotated_boxes, float))
    pixels = np.zeros((CHIP_SIZE_PX, CHIP_SIZE_PX, 3), np.uint8)
    cv2.fillPoly(pixels, np.int32(polygons.round()), (255, 0, 0))
    cv2.imwrite(str(directory / "chip.png"), pixels[..., ::-1])
    outlines = PolygonAnnotations.from_polygons([0] * len(polygons), list(polygons / CHIP_SIZE_PX))
    return preload_chips([Chip(directory / "chip.png", outlines)], 0)[0]


def test_only_long_parts_on_the_border_are_targets():
    parts = [[(0, 0), (90, 50), (80, 68), (0, 24)], [(0, 100), (20, 110), (17, 116), (0, 108)]]
    outlines = PolygonAnnotations.from_polygons([0, 0], list(np.array(parts, float)))
    assert fit_rotated_boxes(outlines, ["elongated"], (200, 200), long_parts=True).weights[:, 1].tolist() == [1, 0]
    assert not fit_rotated_boxes(outlines, ["winged"], (200, 200), long_parts=True).weights.any()
    assert not fit_rotated_boxes(outlines, ["elongated"], (200, 200)).weights.any()


@pytest.mark.parametrize("seed", range(3))
def test_target_of_cut_ship_spans_its_visible_part(tmp_path, monkeypatch, seed):
    disable_photometric_augmentation(monkeypatch)
    recipe = Recipe(batch_size=12, crop_size=160, large_object_probability=1, seed=seed)
    batch = TrainingBatchDataset([make_chip(tmp_path, [(200, 200, 340, 40, 0.6)])], ["elongated"], recipe)[0]
    rows = np.flatnonzero((batch.orientation_weights[:, 1] > 0) & (batch.rotated_boxes[:, 3] > 25))
    assert len(rows) >= 3
    for row in rows:
        image, target = batch.images[batch.image_indices[row]].numpy(), batch.rotated_boxes[row].numpy()
        points = np.argwhere((image[..., 0] > 127) & (image[..., 1] < 127))[:, ::-1] + 0.5
        assert contains_points(np.tile(target + np.array([0, 0, 6, 6, 0]), (len(points), 1)), points).all()
        aligned = points @ [1, 1j] / np.exp(1j * target[4])
        np.testing.assert_allclose(target[2:4], [np.ptp(aligned.real), np.ptp(aligned.imag)], atol=6)
        assert target[2] < 340 / 40 * target[3] - 5


def test_small_objects_and_slivers_are_not_sampled(tmp_path):
    chip = make_chip(tmp_path, [(50, 50, 30, 10, 0.3), (200, 200, 150, 30, 0.3), (200, 300, 300, 6, 0.1)])
    large_objects = LargeObjects([chip])
    _, target = large_objects.sample_chip(np.random.default_rng(0))
    assert len(large_objects) == 1
    np.testing.assert_allclose(target.outline.mean(0), 200, atol=0.01)


def test_data_without_large_objects_gives_the_same_batches(tmp_path):
    chip = make_chip(tmp_path, [(50, 50, 30, 10, 0.3)])
    first, second = (
        TrainingBatchDataset([chip], ["elongated"], Recipe(crop_size=64, large_object_probability=probability))[0]
        for probability in (0, 0.5)
    )
    np.testing.assert_array_equal(first.images, second.images)
