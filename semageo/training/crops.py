"""Cutting one randomly rotated and scaled crop from a chip, with its training targets."""

from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator

from semageo.datasets.annotations import (
    ALL_CLASSES,
    MIN_VISIBLE_FRACTION,
    PolygonAnnotations,
    fill_polygon,
    make_rectangle,
)
from semageo.datasets.chips import Chip
from semageo.datasets.orientation import OrientationTargets, is_long_part
from semageo.geometry.boxes import compute_box_sizes, intersects_bounds
from semageo.training.photometric import apply_photometric_augmentation
from semageo.training.synthetic import add_distractors, add_object_transparency
from semageo.types import (
    Array,
    ImageHWC,
    Indices,
    Mask,
    Points,
    TileBoxes,
)

MASK_STRIDE_PX = 4
SCALE_RANGE = (0.68, 1.47)
UNSCALED_PROBABILITY = 0.2
UPSCALE_PROBABILITY = 0.55
"""How often a coarse chip is enlarged, as detection enlarges coarse imagery."""
MAX_UPSCALE = 2.0
ZOOM_RANGE = (1.5, 2.6)
ZOOM_PROBABILITY = 0.04
COARSE_PASS_SCALE_RANGE = (0.25, 0.55)
COARSE_OBJECT_PROBABILITY = 0.3
"""How often an object longer than `LARGE_OBJECT_PX` is reduced, as in the coarse pass of a detection."""
COARSE_BACKGROUND_PROBABILITY = 0.15
LARGE_OBJECT_PX = 90
LARGE_OBJECT_SCALE_RANGE = (0.7, 1.35)
FREE_ROTATION_PROBABILITY = 0.45
MAX_BOX_FRACTION = 0.2
"""A chip with more plain boxes among its labels is rotated only by right angles."""
NODATA_EDGE_PROBABILITY = 0.05
WHITE_COLLAR_PROBABILITY = 0.15
TRANSPARENCY_PROBABILITY = 0.35
"""The fraction of crops with synthetic augmentation that get transparent objects. The rest get distractors."""
SUFFICIENT_AREA_PX = 80.0
"""A cut outline keeps its label if `MIN_VISIBLE_FRACTION` of it, or this many pixels, are visible."""
MIN_VISIBLE_BOX_FRACTION = 0.4
"""The corner of a plain box may show nothing of its object, so more of it must be visible."""
MIN_SIDE_PX = 2.0
MIN_VISIBLE_FRACTIONS_FOR_ORIENTATION = (0.5, 0.95, 0.0)
"""For each column of `OrientationTargets.weights`."""


class CropTarget(NamedTuple):
    """An outline, in a chip's pixels, that a crop must contain."""

    outline: Points
    is_coarse_pass: bool = False
    may_be_cut: bool = False
    """The outline is not reduced to fit, so the crop shows part of a large object, as a tile does."""


@dataclass(frozen=True)
class Crop:
    pixels: ImageHWC
    class_ids: Indices
    boxes: TileBoxes
    orientation: OrientationTargets
    labeled_mask: Array
    """uint8, shaped (classes, height / MASK_STRIDE_PX, width / MASK_STRIDE_PX): 0 where labels may be missing."""


def _has_true_outlines(chip: Chip) -> bool:
    return bool(chip.box_mask.sum() <= MAX_BOX_FRACTION * len(chip.outlines))


def _sample_log_uniform(bounds: tuple[float, float], rng: Generator) -> float:
    return bounds[0] * (bounds[1] / bounds[0]) ** rng.random()


def _sample_scale(upscale: float, target: CropTarget | None, rng: Generator, is_augmented: bool) -> float:
    is_coarse_pass = target.is_coarse_pass if target else rng.random() < COARSE_BACKGROUND_PROBABILITY
    if is_coarse_pass:
        return rng.uniform(*COARSE_PASS_SCALE_RANGE)
    may_be_cut = target is not None and target.may_be_cut
    if is_augmented and not may_be_cut and rng.random() < ZOOM_PROBABILITY:
        return _sample_log_uniform(ZOOM_RANGE, rng)
    scale = upscale if rng.random() < UPSCALE_PROBABILITY else 1.0
    if may_be_cut:
        return scale * _sample_log_uniform(LARGE_OBJECT_SCALE_RANGE, rng)
    if is_augmented and rng.random() >= UNSCALED_PROBABILITY:
        scale *= _sample_log_uniform(SCALE_RANGE, rng)
    if target and np.ptp(target.outline, axis=0).max() > LARGE_OBJECT_PX and rng.random() < COARSE_OBJECT_PROBABILITY:
        scale *= rng.uniform(*COARSE_PASS_SCALE_RANGE)
    return scale


def sample_transform(
    chip: Chip,
    target: CropTarget | None,
    size: Array,
    resolution: float | None,
    rng: Generator,
    *,
    is_augmented: bool = True,
) -> Array:
    """Return a 2×3 similarity transform from chip to crop pixels that shows `target`, and little beyond the chip.

    `size` is the crop's width and height, and `resolution` the model's, in metres per pixel.
    """
    chip_size = np.array(chip.size)
    angle = float(rng.integers(4) * np.pi / 2)
    if is_augmented and rng.random() < FREE_ROTATION_PROBABILITY and _has_true_outlines(chip):
        angle = rng.uniform(0, 2 * np.pi)
    mirror = 1 if rng.random() < 0.5 else -1
    rotation = np.array([[mirror * np.cos(angle), -np.sin(angle)], [mirror * np.sin(angle), np.cos(angle)]])
    upscale = min(max(chip.resolution / resolution, 1), MAX_UPSCALE) if chip.resolution and resolution else 1.0
    scale = _sample_scale(upscale, target, rng, is_augmented)
    center = rng.random(2) * chip_size
    if target is not None:
        extent = np.ptp(target.outline @ rotation.T, axis=0)
        if not target.may_be_cut:
            scale = max(min(scale, (0.95 * size / extent.clip(1)).min()), COARSE_PASS_SCALE_RANGE[0])
        offset = np.abs(size - extent * scale) * rng.uniform(-0.45, 0.45, 2)
        center = (target.outline.min(0) + target.outline.max(0)) / 2 + offset @ rotation / scale
    margin = np.minimum(np.minimum(np.abs(rotation.T) @ size, size.max()) / scale * 0.47, chip_size / 2)
    center = center.clip(margin, chip_size - margin)
    return np.column_stack([rotation * scale, np.round(size / 2 - scale * rotation @ center)])


def _sample_valid_polygon(size: Array, rng: Generator) -> Points:
    """Return the part of the crop that a straight nodata edge leaves, as a convex polygon."""
    angle = rng.uniform(0, 2 * np.pi)
    axes = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    half_extent = float(size.sum())
    half_plane = (
        make_rectangle(-half_extent, -half_extent, rng.uniform(0.05, 0.4) * size.min(), half_extent) @ axes + size / 2
    )
    return cv2.intersectConvexConvex(half_plane.astype(np.float32), make_rectangle(0, 0, *size))[1].reshape(-1, 2)


def _clip_outlines(
    outlines: PolygonAnnotations, box_mask: Mask, valid_polygon: Points
) -> tuple[TileBoxes, Array, Mask]:
    """Return, per object, the extent of its part in a convex polygon, that part's fraction, and whether it suffices."""
    boxes = outlines.compute_boxes()
    keep_mask = intersects_bounds(boxes, valid_polygon.min(0), valid_polygon.max(0))
    fractions = keep_mask.astype(float)
    if keep_mask.any():
        edges = np.roll(valid_polygon, -1, 0) - valid_polygon
        normals = np.array([-edges[:, 1], edges[:, 0]]) * np.sign(cv2.contourArea(valid_polygon, oriented=True))
        is_outside = (outlines.points @ normals < (valid_polygon * normals.T).sum(1) - 1e-2).any(1)
        for index in np.flatnonzero(keep_mask & np.logical_or.reduceat(is_outside, outlines.starts)):
            hull = cv2.convexHull(outlines.get_polygon(int(index)))
            area, part = cv2.intersectConvexConvex(hull, valid_polygon)
            fractions[index] = fraction = area / max(cv2.contourArea(hull), 1e-6)
            if box_mask[index]:
                keep_mask[index] = fraction > MIN_VISIBLE_BOX_FRACTION
            else:
                keep_mask[index] = fraction > MIN_VISIBLE_FRACTION or area > SUFFICIENT_AREA_PX
            if area > 0:
                boxes[index] = [*part.min((0, 1)), *part.max((0, 1))]
    keep_mask &= (compute_box_sizes(boxes).max(1) >= MIN_SIDE_PX) & (compute_box_sizes(boxes).min(1) >= MIN_SIDE_PX / 2)
    return boxes, fractions, keep_mask


def _clip_orientation(
    orientation: OrientationTargets, outlines: PolygonAnnotations, visible_fractions: Array, valid_polygon: Points
) -> OrientationTargets:
    """Mask the targets of cut objects. A long part of an elongated object instead gets its own extent as a target."""
    rotated_boxes = orientation.rotated_boxes.copy()
    is_known = visible_fractions[:, None] > MIN_VISIBLE_FRACTIONS_FOR_ORIENTATION
    is_cut = (visible_fractions > 0) & ~is_known.all(1)
    for index in np.flatnonzero(is_cut & is_long_part(rotated_boxes[:, 2:4])):
        _, part = cv2.intersectConvexConvex(cv2.convexHull(outlines.get_polygon(int(index))), valid_polygon)
        direction = np.exp(1j * rotated_boxes[index, 4])
        points = part.reshape(-1, 2) @ [1, 1j] / direction
        start, end = points.real.min() + 1j * points.imag.min(), points.real.max() + 1j * points.imag.max()
        center, size = (start + end) / 2 * direction, end - start
        if is_long_part(np.array([size.real, size.imag])):
            rotated_boxes[index, :4], is_known[index] = (center.real, center.imag, size.real, size.imag), True
    return OrientationTargets(rotated_boxes, orientation.weights * is_known)


def _warp_pixels(pixels: ImageHWC, matrix: Array, size: Array, rng: Generator) -> ImageHWC:
    if (scale := np.hypot(*matrix[:, 0])) < 0.6:
        pixels = cv2.GaussianBlur(pixels, (0, 0), 0.33 / scale)
    # OpenCV has integer coordinates at pixel centers; the labels have them at pixel corners.
    centered = np.column_stack([matrix[:, :2], matrix @ [0.5, 0.5, 1] - 0.5])
    interpolation = cv2.INTER_CUBIC if scale > 1.1 and rng.random() < 0.3 else cv2.INTER_LINEAR
    return cv2.warpAffine(pixels, centered, size.tolist(), flags=interpolation, borderMode=cv2.BORDER_REPLICATE)


def _compute_labeled_mask(chip: Chip, regions: list[PolygonAnnotations], class_count: int, size: Array) -> Array:
    mask = np.ones((class_count, *size[::-1] // MASK_STRIDE_PX), np.uint8)
    mask[list(chip.incomplete_classes)] = 0
    for polygons in regions:
        for index in np.flatnonzero(intersects_bounds(polygons.compute_boxes(), np.zeros(2), size)):
            class_id = polygons.class_ids[index]
            for plane in mask if class_id == ALL_CLASSES else [mask[class_id]]:
                fill_polygon(plane, polygons.get_polygon(int(index)) / MASK_STRIDE_PX, 0)
    return mask


def make_crop(
    chip: Chip,
    orientation: OrientationTargets,
    matrix: Array,
    size: Array,
    class_count: int,
    rng: Generator,
    synthetic_probability: float = 0.0,
    *,
    is_augmented: bool = True,
) -> Crop:
    """Warp a chip by `matrix` and augment it if `is_augmented`. The crop is black or white beyond the chip.

    Visible objects that lose their label, as slivers or as rotated plain boxes, become ignored regions.
    """
    chip_pixels, outlines = chip.read()
    pixels, outlines = _warp_pixels(chip_pixels, matrix, size, rng), outlines.transform(matrix)
    if is_augmented:
        if rng.random() < synthetic_probability and not chip.incomplete_classes and _has_true_outlines(chip):
            augment = add_object_transparency if rng.random() < TRANSPARENCY_PROBABILITY else add_distractors
            pixels = augment(pixels, outlines, rng)
        scale = np.hypot(*matrix[:, 0])
        pixels = apply_photometric_augmentation(pixels, rng, is_sharp=0.9 <= scale <= 1.5)

    valid_polygon = (
        _sample_valid_polygon(size, rng) if rng.random() < NODATA_EDGE_PROBABILITY else make_rectangle(0, 0, *size)
    )
    footprint = make_rectangle(0, 0, *chip.size) @ matrix[:, :2].T + matrix[:, 2]
    valid_masks = np.zeros((2, *size[::-1]), np.uint8)
    for mask, polygon in zip(valid_masks, (valid_polygon, footprint), strict=True):
        fill_polygon(mask, polygon, 1)
    collar = np.full_like(pixels, 255 if rng.random() < WHITE_COLLAR_PROBABILITY else 0)
    pixels = cv2.copyTo(pixels, valid_masks[0] & valid_masks[1], collar)

    boxes, visible_fractions, keep_mask = _clip_outlines(outlines, chip.box_mask, valid_polygon)
    if np.abs(matrix[0, :2]).min() > 1e-6:
        keep_mask &= ~chip.box_mask
    dropped = np.flatnonzero(~keep_mask & (visible_fractions > 0))
    regions = [
        chip.ignored_regions.scale(chip.size).transform(matrix),
        PolygonAnnotations.from_polygons(
            outlines.class_ids[dropped].tolist(), [outlines.get_polygon(int(index)) for index in dropped]
        ),
    ]
    orientation = _clip_orientation(orientation.transform(matrix), outlines, visible_fractions, valid_polygon)
    return Crop(
        pixels=pixels,
        class_ids=outlines.class_ids[keep_mask],
        boxes=boxes[keep_mask],
        orientation=OrientationTargets(orientation.rotated_boxes[keep_mask], orientation.weights[keep_mask]),
        labeled_mask=_compute_labeled_mask(chip, regions, class_count, size),
    )
