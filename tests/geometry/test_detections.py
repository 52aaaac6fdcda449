"""Indexing, concatenation and serialization of `Detections`."""

import numpy as np
import pytest

from semageo.backends.base import BatchDetections
from semageo.geometry.detections import Detections
from semageo.inference.merge.tile_detections import TileDetections

UPRIGHT = Detections(np.arange(12.0).reshape(3, 4), np.array([2, 0, 1]), np.array([0.9, 0.5, 0.2]))
ROTATED = Detections(**UPRIGHT.to_columns(), rotated_boxes=np.arange(15.0).reshape(3, 5))


def test_indexing_and_concatenation_carry_rotated_boxes():
    joined = Detections.concatenate([Detections.empty(), ROTATED[2:], ROTATED[ROTATED.scores > 0.6]])
    assert joined.class_ids.tolist() == [1, 2]
    assert joined.rotated_boxes.tolist() == [[10, 11, 12, 13, 14], [0, 1, 2, 3, 4]]
    assert UPRIGHT[:2].rotated_boxes is None


def test_concatenation_rejects_missing_rotated_boxes():
    with pytest.raises(ValueError, match="rotated_boxes"):
        Detections.concatenate([UPRIGHT, ROTATED])


@pytest.mark.parametrize("detections", [UPRIGHT, ROTATED, BatchDetections.empty(), TileDetections.empty()])
def test_serialization_round_trips_every_field(detections):
    restored = type(detections).from_byte_strings(detections.to_byte_strings([len(detections)]))
    for name, expected in vars(detections).items():
        np.testing.assert_array_equal(getattr(restored, name), expected, strict=True)


def test_serialized_runs_are_restored_in_any_order():
    first, empty, last = ROTATED.to_byte_strings([2, 0, 1])
    (without_rotated_boxes,) = Detections.empty().to_byte_strings([0])
    restored = Detections.from_byte_strings([last, without_rotated_boxes, empty, first])
    assert restored.rotated_boxes.tolist() == ROTATED.rotated_boxes[[2, 0, 1]].tolist()


def test_concatenation_drops_columns_of_subclasses():
    joined = Detections.concatenate([BatchDetections(**UPRIGHT.to_columns(), tile_indices=np.zeros(3, int)), UPRIGHT])
    assert (type(joined), joined.class_ids.tolist()) == (Detections, [2, 0, 1] * 2)
