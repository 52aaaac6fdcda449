from dataclasses import replace

import numpy as np
import pytest
from chip_data import SHAPES, disable_photometric_augmentation, load_batches

from semageo.datasets.annotations import ALL_CLASSES, PolygonAnnotations, make_rectangle
from semageo.datasets.chips import preload_chips
from semageo.datasets.description import read_dataset
from semageo.training import crops
from semageo.training.batches import TrainingBatchDataset
from semageo.training.recipe import RECIPES, Recipe


@pytest.mark.parametrize("seed", range(6))
def test_augmented_boxes_cover_objects(bar_dataset, monkeypatch, seed):
    disable_photometric_augmentation(monkeypatch)
    monkeypatch.setattr(crops, "MIN_VISIBLE_FRACTION", 0.001)
    monkeypatch.setattr(crops, "MIN_SIDE_PX", 0)
    batch = load_batches(bar_dataset, Recipe(batch_size=6, crop_size=96, seed=seed))[0]
    images = batch.images.numpy()
    is_uncovered = images[..., 0] > 127
    for image, box in zip(batch.image_indices, batch.boxes.numpy(), strict=True):
        x0, y0, x1, y1 = np.round(box).astype(int)
        rows, columns = np.nonzero(images[int(image), y0:y1, x0:x1, 0] > 60)
        if min(x1 - x0, y1 - y0) > 5:
            np.testing.assert_allclose([np.ptp(columns) + 1, np.ptp(rows) + 1], [x1 - x0, y1 - y0], atol=3)
        is_uncovered[int(image), max(y0 - 2, 0) : y1 + 2, max(x0 - 2, 0) : x1 + 2] = False
    assert len(batch.boxes) > 5
    assert is_uncovered.sum() < 15


def test_rare_class_has_higher_weight_except_in_paper_recipe(bar_dataset):
    chips, recipe = preload_chips(read_dataset(bar_dataset).train, 0), Recipe(batch_size=2, crop_size=64)
    common, rare = TrainingBatchDataset(chips, SHAPES, recipe).compute_class_weights()
    assert common == 1
    assert 2 < rare < 5
    assert TrainingBatchDataset(chips, SHAPES, RECIPES["paper"]).compute_class_weights().tolist() == [1, 1]


@pytest.mark.parametrize("seed", range(4))
def test_unlabeled_objects_are_masked_in_crops(bar_dataset, monkeypatch, seed):
    disable_photometric_augmentation(monkeypatch)
    regions = PolygonAnnotations.from_polygons(
        [0, ALL_CLASSES], [make_rectangle(0, 0, 0.5, 1), make_rectangle(0.5, 0, 1, 1)]
    )
    chips = [
        replace(
            chip,
            outlines=PolygonAnnotations.from_polygons([1], [make_rectangle(0, 0, 0.05, 0.05)]),
            ignored_regions=regions,
        )
        for chip in preload_chips(read_dataset(bar_dataset).train, 0)
    ]
    batch = TrainingBatchDataset(chips, SHAPES, Recipe(batch_size=8, crop_size=96, seed=seed))[0]
    is_bar = batch.images[:, 2::4, 2::4, 0] > 127
    assert batch.labeled_mask[:, 0][is_bar].float().mean() < 0.01
    assert 0.5 < batch.labeled_mask[:, 1][is_bar].float().mean() < 1


def test_plain_boxes_are_never_labels_after_free_rotation(bar_dataset):
    outlines = PolygonAnnotations.from_polygons(
        [0, 1], [make_rectangle(0.4, 0.4, 0.6, 0.6), np.array([[0.3, 0.3], [0.4, 0.35], [0.3, 0.4]])]
    )
    (chip,) = preload_chips([replace(read_dataset(bar_dataset).train[0], outlines=outlines)], 0)
    rng, size = np.random.default_rng(0), np.array([96, 96])
    assert all(np.abs(crops.sample_transform(chip, None, size, None, rng)[0, :2]).min() < 1e-6 for _ in range(50))
    orientation = TrainingBatchDataset([chip], SHAPES, Recipe()).orientations[0]
    crop = crops.make_crop(chip, orientation, np.array([[0.8, -0.6, 29], [0.6, 0.8, -6]]), size, 2, rng)
    assert crop.class_ids.tolist() == [1]
    assert crop.labeled_mask[:, 12, 12].tolist() == [0, 1]


def test_coarse_chips_are_often_upscaled(bar_dataset):
    (chip,) = preload_chips([replace(read_dataset(bar_dataset).train[0], resolution=0.9)], 0)
    rng, size = np.random.default_rng(0), np.array([96, 96])
    scales = [np.hypot(*crops.sample_transform(chip, None, size, 0.3, rng)[:, 0]) for _ in range(300)]
    assert 0.35 < np.mean(np.array(scales) > 1.5) < 0.6


@pytest.mark.parametrize(("probability", "expected"), [(0, False), (1, True)])
def test_unaugmented_crops_keep_the_levels_of_their_chip(bar_dataset, monkeypatch, probability, expected):
    monkeypatch.setattr(crops, "WHITE_COLLAR_PROBABILITY", 0)
    monkeypatch.setattr(crops, "COARSE_BACKGROUND_PROBABILITY", 0)
    batch = load_batches(bar_dataset, Recipe(batch_size=12, crop_size=96, unaugmented_probability=probability))[0]
    assert (np.unique(batch.images).tolist() == [0, 20, 240]) == expected
    assert len(batch.boxes) > 12
