"""Sampling of the objects that fill much of a crop, such as cargo ships."""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.random import Generator

from semageo.datasets.chips import Chip
from semageo.training.crops import LARGE_OBJECT_PX, CropTarget
from semageo.training.sampling import compute_object_lengths, sample_index

MIN_MEAN_BREADTH_PX = 16
"""A narrower outline is mostly a sliver at a chip's border."""
MAX_WEIGHTED_LENGTH_PX = 400
COARSE_PASS_PROBABILITY = 0.3
"""For objects of at least `MIN_COARSE_PASS_LENGTH_PX`."""
MIN_COARSE_PASS_LENGTH_PX = 180


class LargeObjects:
    """The objects of at least `LARGE_OBJECT_PX`. Longer ones, and those of rarer classes, are sampled more often."""

    def __init__(self, chips: Sequence[Chip]) -> None:
        self._chips = chips
        self._indices: list[tuple[int, int]] = []
        class_ids, weights = [], []
        for chip_index, chip in enumerate(chips):
            lengths = compute_object_lengths(chip)
            for index in np.flatnonzero(lengths >= LARGE_OBJECT_PX).tolist():
                area = cv2.contourArea(chip.outlines.get_polygon(index)) * np.prod(chip.size)
                if area < MIN_MEAN_BREADTH_PX * lengths[index]:
                    continue
                self._indices.append((chip_index, index))
                class_ids.append(int(chip.outlines.class_ids[index]))
                weights.append(chip.weight * min(lengths[index], MAX_WEIGHTED_LENGTH_PX) ** 3)
        class_totals = np.bincount(np.array(class_ids, int), weights)
        self._cdf = (np.array(weights) / np.sqrt(class_totals)[class_ids]).cumsum()

    def __len__(self) -> int:
        return len(self._indices)

    def sample_chip(self, rng: Generator) -> tuple[int, CropTarget]:
        """Return a chip's index and one of its large objects, to be shown at full size or as in the coarse pass."""
        chip_index, index = self._indices[sample_index(self._cdf, rng)]
        chip = self._chips[chip_index]
        outline = chip.outlines.get_polygon(index) * chip.size
        is_long = np.ptp(outline, axis=0).max() >= MIN_COARSE_PASS_LENGTH_PX
        is_coarse_pass = bool(is_long and rng.random() < COARSE_PASS_PROBABILITY)
        return chip_index, CropTarget(outline, is_coarse_pass, may_be_cut=True)
