"""Helpers for the weighted sampling of chips and objects."""

import numpy as np
from numpy.random import Generator

from semageo.datasets.chips import Chip
from semageo.geometry.boxes import compute_box_sizes
from semageo.types import Array


def sample_index(cumulative_weights: Array, rng: Generator) -> int:
    return int(np.searchsorted(cumulative_weights, rng.random() * cumulative_weights[-1], "right"))


def compute_object_lengths(chip: Chip) -> Array:
    """Return the longer side of each object's upright box, in the chip's pixels."""
    return (compute_box_sizes(chip.outlines.compute_boxes()).astype(np.float64) * chip.size).max(1)
