"""Measuring the translation between two patches, or between two sets of objects."""

import math

import cv2
import numpy as np

from semageo.changes.patches import Patch
from semageo.geometry.boxes import find_overlapping_pairs
from semageo.types import Array, Mask, Points

MAX_OFFSET_M = 20.0
"""The search radius along each axis."""
PEAK_RADIUS_PX = 4
MIN_PEAK_SIGNIFICANCE = 6.0
"""The peak of the correlation must be this many standard deviations above its median."""
MIN_PEAK_RATIO = 1.3
"""It must also exceed every other position by this factor, which rules out a repeating pattern or a single edge."""
MIN_PIXEL_COUNT = 1000
VOTE_RADIUS_M = 1.0
MIN_VOTER_COUNT = 3
MIN_VOTE_RATIO = 1.5
MAX_VOTER_COUNT = 300


def compute_gradients(pixels: Array, sigma_px: float) -> Array:
    """Return the gradient of each band of float32 `pixels` as complex numbers, in the same shape."""
    blurred = cv2.GaussianBlur(pixels, (0, 0), sigma_px)
    return (cv2.Sobel(blurred, -1, 1, 0) + 1j * cv2.Sobel(blurred, -1, 0, 1)).reshape(pixels.shape) * 0.125


def _compute_edge_orientations(patch: Patch, usable: Mask) -> Array:
    """Return the direction of each edge with its angle doubled, so that neither contrast nor its sign matters."""
    gradients = compute_gradients(patch.pixels @ np.full(3, 1 / 3, np.float32), 0.8)
    energies = np.abs(gradients) ** 2
    orientations = gradients * gradients * (1 / (energies + np.median(energies[usable]) + 0.01))
    # A direction that prevails over a larger area locates nothing, and would broaden the peak.
    orientations *= usable
    components = orientations.astype(np.complex64).view(np.float32).reshape(*usable.shape, 2)
    means = cv2.blur(components, (9, 9)) / cv2.blur(usable.astype(np.float32), (9, 9)).clip(0.1)[..., None]
    return (orientations - means.view(np.complex64)[..., 0]) * usable


def _refine_peak(values: Array) -> float:
    """Return the position of the vertex of the parabola through three `values`, relative to the middle one."""
    return float((values[0] - values[2]) / (2 * (values[0] - 2 * values[1] + values[2]) - 1e-9))


def measure_patch_shift(
    first: Patch, second: Patch, first_objects: Mask, second_objects: Mask, max_shift_px: int
) -> Array | None:
    """Return the x, y pixels by which the content of `second` is shifted from `first`, or None if that is ambiguous.

    The pixels of objects are ignored: objects move, and rows of them repeat.
    """
    size = cv2.getOptimalDFTSize(len(first.valid) + max_shift_px)
    spectra = []
    for patch, objects in ((first, first_objects), (second, second_objects)):
        usable = cv2.erode((patch.valid & ~objects).astype(np.uint8), np.ones((5, 5), np.uint8)) > 0
        if usable.sum() < MIN_PIXEL_COUNT:
            return None
        padded = np.zeros((size, size), np.complex64)
        padded[: len(usable), : len(usable)] = _compute_edge_orientations(patch, usable)
        # OpenCV's transform is faster than NumPy's. Its complex numbers are two channels.
        spectra.append(cv2.dft(padded[..., None].view(np.float32)))
    shifts = np.arange(-max_shift_px, max_shift_px + 1)
    cross_spectrum = cv2.mulSpectrums(spectra[1], spectra[0], 0, conjB=True)
    correlation = cv2.idft(cross_spectrum, flags=cv2.DFT_SCALE)[..., 0][np.ix_(shifts, shifts)]
    correlation -= np.median(correlation)

    row, column = np.unravel_index(correlation.argmax(), correlation.shape)
    peak = correlation[row, column]
    is_elsewhere = np.hypot(*np.meshgrid(shifts - shifts[column], shifts - shifts[row])) > PEAK_RADIUS_PX
    others = correlation[is_elsewhere]
    is_distinct = peak > max(MIN_PEAK_SIGNIFICANCE * others.std(), MIN_PEAK_RATIO * others.max(), 1)
    if not is_distinct or max(abs(shifts[row]), abs(shifts[column])) == max_shift_px:
        return None
    x = shifts[column] + _refine_peak(correlation[row, column - 1 : column + 2])
    return np.array([x, shifts[row] + _refine_peak(correlation[row - 1 : row + 2, column])])


def _compute_supports(offsets: Points, weights: Array) -> Array:
    """Return, for each of `offsets`, the sum of the `weights` of those within `VOTE_RADIUS_M`, itself included."""
    i, j = find_overlapping_pairs(np.hstack([offsets, offsets + VOTE_RADIUS_M]))
    is_close = np.hypot(*(offsets[i] - offsets[j]).T) <= VOTE_RADIUS_M
    i, j = i[is_close], j[is_close]
    return weights + np.bincount(i, weights[j], len(offsets)) + np.bincount(j, weights[i], len(offsets))


def vote_for_offset(before_centers: Points, after_centers: Points) -> Array | None:
    """Return the translation in meters that most objects agree on, or None if another one fits almost as well.

    An object's vote is divided among its candidates, so an isolated object outweighs one in a row.
    """
    voters = before_centers[:: math.ceil(len(before_centers) / MAX_VOTER_COUNT) or 1]
    differences = after_centers @ [1, 1j] - (voters @ [1, 1j])[:, None]
    voter_indices, after_indices = np.nonzero(np.abs(differences) <= MAX_OFFSET_M)
    if not len(voter_indices):
        return None
    offsets = after_centers[after_indices] - voters[voter_indices]
    supports = _compute_supports(offsets, 1 / np.bincount(voter_indices)[voter_indices])
    distances = np.hypot(*(offsets - offsets[supports.argmax()]).T)
    is_supporter = distances <= VOTE_RADIUS_M
    rival_support = supports[distances > 2 * VOTE_RADIUS_M].max(initial=0)
    if is_supporter.sum() < MIN_VOTER_COUNT or supports.max() < MIN_VOTE_RATIO * rival_support:
        return None
    return np.median(offsets[is_supporter], axis=0)
