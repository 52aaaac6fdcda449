"""Measuring and interpolating the offset."""

import cv2
import numpy as np
import pytest

from semageo.changes.offset_field import OffsetField, OffsetSample
from semageo.changes.patches import Patch
from semageo.changes.registration import measure_patch_shift

NO_OBJECTS = np.zeros((256, 256), bool)


def measure_shift(first, second):
    patches = [Patch(np.dstack([image] * 3).astype(np.float32), ~NO_OBJECTS) for image in (first, second)]
    return measure_patch_shift(*patches, NO_OBJECTS, NO_OBJECTS, 50)


def create_texture(rng):
    return cv2.GaussianBlur(rng.normal(128, 200, (256, 256)), (0, 0), 2)


@pytest.mark.parametrize("seed", range(6))
def test_shift_is_found_whatever_the_contrast(seed):
    rng = np.random.default_rng(seed)
    first, shift = create_texture(rng), rng.uniform(-40, 40, 2)
    second = cv2.warpAffine(first, np.column_stack([np.eye(2), shift]), (256, 256), borderMode=cv2.BORDER_REFLECT)
    # A negative gain stands for another band.
    second = second * (-1) ** seed * rng.uniform(0.4, 1.5) + rng.normal(0, 3, second.shape)
    assert measure_shift(first, second) == pytest.approx(shift, abs=0.25)


@pytest.mark.parametrize("seed", range(3))
def test_ambiguous_patches_give_no_shift(seed):
    rng = np.random.default_rng(seed)
    assert measure_shift(create_texture(rng), create_texture(rng)) is None
    rows, columns = np.indices((256, 256))
    for pattern in (np.zeros((256, 256)), columns > 100, (rows % 16 < 3) | (columns % 7 < 2)):
        assert measure_shift(*(100 + 80 * pattern + rng.normal(0, 2, (2, 256, 256)))) is None


@pytest.mark.parametrize("seed", range(3))
def test_field_follows_slow_variation_despite_outliers(seed):
    def compute_true_offsets(points):
        return 5 * np.sin(points / 2000) + points[:, ::-1] / 2000

    rng = np.random.default_rng(seed)
    points, queries = rng.uniform(0, 5000, (400, 2)), rng.uniform(300, 4700, (200, 2))
    offsets = compute_true_offsets(points) + rng.normal(0, 0.1, points.shape)
    offsets[:40] = rng.uniform(-20, 20, (40, 2))
    field = OffsetField([OffsetSample(point, offset, (0, 0)) for point, offset in zip(points, offsets, strict=True)])
    estimates, is_measured = field.compute_offsets(queries, np.zeros((len(queries), 2), int))
    assert is_measured.all()
    assert np.quantile(np.abs(estimates - compute_true_offsets(queries)), 0.98) < 0.4


def test_each_pair_of_views_has_its_own_offset():
    samples = [
        OffsetSample(np.zeros(2), np.array([3.0, 0]), (0, 0)),
        OffsetSample(np.ones(2), np.array([0, 7.0]), (1, 1)),
    ]
    offsets, is_measured = OffsetField(samples).compute_offsets(np.zeros((3, 2)), np.array([[0, 0], [1, -1], [2, 2]]))
    assert offsets.tolist() == [[3, 0], [0, 7], [0, 0]]
    assert is_measured.tolist() == [True, True, False]
