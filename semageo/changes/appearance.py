"""Comparing the pixels of an object with those at its position on the other date."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from semageo.changes.patches import Patch, PatchGrid, PatchReader
from semageo.changes.registration import compute_gradients
from semageo.raster.scene import Scene
from semageo.types import Array, Mask

MIN_RESOLUTION_M = 0.3
MAX_LENGTH_PX = 48
SEARCH_RADIUS_PX = 2
CONTEXT_MARGIN_PX = 12
MIN_VALID_FRACTION = 0.7
MIN_ENERGY = 1.0
"""Added to sums of squared gradients, so that a flat area correlates with nothing."""
MAX_GAIN = 2.0
"""The limit of the gain between the dates that is estimated from the surroundings, which may have changed too."""
MIN_CLOUD_BRIGHTNESS = 200
MIN_CLOUD_BRIGHTENING = 70
"""A patch that is this much brighter than the ground was, and nearly white throughout, is a cloud without a mask."""

CONCLUSIVE_SIMILARITY = 0.85
MIN_PRESENT_SIMILARITY = 0.6
MIN_PRESENT_CONTRAST = 0.7
MAX_DIFFERENT_SIMILARITY = 0.4
MIN_RELATIVE_SIMILARITY = 0.9
"""An unchanged object reaches this fraction of the similarity of its surroundings."""


@dataclass(frozen=True)
class Appearance:
    """The pixels within an object's outline on the other date. The numbers are NaN unless `is_visible`."""

    is_visible: bool
    similarity: float = math.nan
    """The correlation of their gradients with the object's, up to 1."""
    contrast: float = math.nan
    """Their gradient magnitude as a fraction of the object's, after the gain between the dates is removed."""
    context_similarity: float = math.nan
    """The correlation in the surroundings. It is low if the sun or the view angle differs much."""

    @property
    def is_faded(self) -> bool:
        return self.similarity < CONCLUSIVE_SIMILARITY and self.contrast < MIN_PRESENT_CONTRAST

    @property
    def has_changed(self) -> bool:
        """Whether the object is faded or has changed more than its surroundings. A low similarity is not enough."""
        max_similarity = min(CONCLUSIVE_SIMILARITY, MIN_RELATIVE_SIMILARITY * self.context_similarity)
        return self.is_faded or self.similarity < max_similarity

    @property
    def shows_same_object(self) -> bool:
        return self.similarity >= MIN_PRESENT_SIMILARITY and not self.has_changed

    @property
    def shows_other_object(self) -> bool:
        return self.has_changed or self.similarity < MAX_DIFFERENT_SIMILARITY


def _is_clouded(patch: Patch, other_patch: Patch) -> bool:
    min_brightness = np.quantile(other_patch.pixels.min(2), 0.05)
    return bool(min_brightness >= max(MIN_CLOUD_BRIGHTNESS, np.median(patch.pixels) + MIN_CLOUD_BRIGHTENING))


def _sum_windows(image: Array, template: Array) -> Array:
    return cv2.matchTemplate(np.ascontiguousarray(image, np.float32), template.astype(np.float32), cv2.TM_CCORR)


def _correlate_gradients(gradients: Array, padded_gradients: Array, mask: Mask) -> tuple[Array, Array]:
    """Return, for each shift within the padding, the correlation within `mask` and the ratio of the magnitudes."""
    template = gradients * mask[..., None]
    products = _sum_windows(padded_gradients.real, template.real) + _sum_windows(padded_gradients.imag, template.imag)
    energy = (np.abs(template) ** 2).sum() + MIN_ENERGY
    other_energies = _sum_windows((np.abs(padded_gradients) ** 2).sum(2), mask).clip(0) + MIN_ENERGY
    return (products / np.sqrt(energy * other_energies)).ravel(), np.sqrt(other_energies / energy).ravel()


def compare_appearance(
    reader: PatchReader, scene: Scene, other_scene: Scene, corners: Array, offset: Array
) -> Appearance:
    """Compare the rectangle `corners` of `scene` with `other_scene` at `corners + offset`, all in the plane."""
    length_m = np.ptp(corners, axis=0).max()
    resolution_m = max(MIN_RESOLUTION_M, length_m / MAX_LENGTH_PX, *map(reader.get_resolution_m, (scene, other_scene)))
    grid = PatchGrid(corners.mean(0), resolution_m, math.ceil(length_m / resolution_m) + 2 * CONTEXT_MARGIN_PX)
    patch = reader.read_patch(scene, grid)
    other_patch = reader.read_patch(
        other_scene, PatchGrid(grid.center + offset, resolution_m, grid.size_px + 2 * SEARCH_RADIUS_PX)
    )
    unpadded = np.s_[SEARCH_RADIUS_PX:-SEARCH_RADIUS_PX, SEARCH_RADIUS_PX:-SEARCH_RADIUS_PX]
    inside = grid.rasterize(corners[None], 0)
    is_masked = other_patch.valid[unpadded][inside].sum() < MIN_VALID_FRACTION * patch.valid[inside].sum()
    if is_masked or _is_clouded(patch, other_patch):
        return Appearance(is_visible=False)

    images = [patch.pixels, other_patch.pixels]
    if any(item.sheets[0].pixel_format.channel_count == 1 for item in (scene, other_scene)):
        # Color tells a red car from asphalt, but only if neither date is panchromatic.
        images = [image.mean(2, keepdims=True) for image in images]
    gradients, other_gradients = (compute_gradients(image, 0.7) for image in images)
    context = ~grid.rasterize(corners[None], 2 * resolution_m) & patch.valid & other_patch.valid[unpadded]
    similarities, contrasts = _correlate_gradients(gradients, other_gradients, inside)
    context_similarities, gains = _correlate_gradients(gradients, other_gradients, context)
    # By itself, an object that has left would be aligned with its neighbor.
    best = (similarities + context_similarities).argmax()
    contrast = contrasts[best] / gains[best].clip(1 / MAX_GAIN, MAX_GAIN)
    return Appearance(True, float(similarities[best]), float(contrast), float(context_similarities[best]))
