"""Training batches: mosaics of crops, most of them placed near an object or a hard example."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.utils.data import Dataset

from semageo.datasets.annotations import make_rectangle
from semageo.datasets.chips import Chip
from semageo.datasets.orientation import fit_rotated_boxes
from semageo.modelfile.metadata import Shape
from semageo.training.crops import MASK_STRIDE_PX, Crop, CropTarget, make_crop, sample_transform
from semageo.training.hard_examples import ErrorType, HardExamples
from semageo.training.large_objects import LargeObjects
from semageo.training.recipe import Recipe
from semageo.training.sampling import compute_object_lengths, sample_index
from semageo.types import (
    Array,
    TileBoxes,
)

OBJECT_CROP_PROBABILITY = 0.78
REFERENCE_LENGTH_PX = 48
CLASS_FREQUENCY_IMAGE_COUNT = 192
MIN_CLASS_FREQUENCY = 0.02
MAX_CROP_ATTEMPTS = 3

ChipSampler = Callable[[Generator], tuple[int, CropTarget | None]]


class TrainingBatch(NamedTuple):
    """Images, and one row per object in each of the last five tensors. Coordinates are image pixels."""

    images: Tensor
    """uint8, shaped (batch, height, width, 3)."""
    labeled_mask: Tensor
    """uint8, shaped (batch, classes, height / 4, width / 4): 1 where unlabelled pixels are background."""
    image_indices: Tensor
    class_ids: Tensor
    boxes: Tensor
    rotated_boxes: Tensor
    orientation_weights: Tensor
    """As `OrientationTargets.weights`."""

    def select_shard(self, index: int, count: int) -> "TrainingBatch":
        """Return every `count`th image from `index` on, with its objects."""
        if count == 1:
            return self
        rows = self.image_indices % count == index
        return TrainingBatch(
            self.images[index::count],
            self.labeled_mask[index::count],
            self.image_indices[rows] // count,
            self.class_ids[rows],
            self.boxes[rows],
            self.rotated_boxes[rows],
            self.orientation_weights[rows],
        )

    def to(self, device: torch.device) -> "TrainingBatch":
        return TrainingBatch(*(tensor.to(device, non_blocking=True) for tensor in self))


def _compute_object_weights(chip: Chip) -> Array:
    """Return each object's sampling weight. Large objects are rare, and take longer to learn."""
    return (compute_object_lengths(chip) / REFERENCE_LENGTH_PX).clip(1, 3) ** 2


class TrainingBatchDataset(Dataset[TrainingBatch]):
    """Item k is the batch of step k. It depends on the seed and k alone, so a resumed run sees the same batches.

    The chips must be preloaded. `shapes` has one entry per class, and `resolution` is the model's.
    """

    def __init__(
        self,
        chips: Sequence[Chip],
        shapes: Sequence[Shape | None],
        recipe: Recipe,
        hard_examples: HardExamples | None = None,
        resolution: float | None = None,
    ) -> None:
        self.chips = chips
        self.recipe = recipe
        self.resolution = resolution
        self.class_count = len(shapes)
        self.hard_examples = HardExamples.empty() if hard_examples is None else hard_examples
        self.orientations = [
            fit_rotated_boxes(chip.outlines.scale(chip.size), shapes, chip.size, long_parts=True) for chip in chips
        ]
        self.large_objects = LargeObjects(chips if recipe.large_object_probability else [])
        self.object_weights = [_compute_object_weights(chip) for chip in chips]
        chip_weights = np.array([chip.weight for chip in chips])
        counts = np.array(
            [
                np.bincount(chip.outlines.class_ids, weights, minlength=self.class_count)
                for chip, weights in zip(chips, self.object_weights, strict=True)
            ]
        )
        # Roots flatten the counts, so rare classes and sparse chips are sampled more often than their fraction.
        self.class_cdf = (counts.sum(0) ** 0.25).cumsum()
        self.chip_cdf_by_class = (np.sqrt(counts.T) * chip_weights).cumsum(1)
        self.chip_cdf = chip_weights.cumsum()
        hard_example_weights = self.hard_examples.compute_sampling_weights()
        hard_example_weights *= chip_weights[self.hard_examples.chip_indices]
        self.hard_example_cdf = hard_example_weights.cumsum()

    def compute_class_weights(self) -> Array:
        """Return loss weights `(class_count,)` that offset each class's frequency in the batches."""
        steps = range(math.ceil(CLASS_FREQUENCY_IMAGE_COUNT / self.recipe.batch_size))
        class_ids = np.concatenate([self[step].class_ids for step in steps])
        counts = np.bincount(class_ids, minlength=self.class_count) + 1.0
        frequencies = (counts / counts.max()).clip(MIN_CLASS_FREQUENCY)
        return (frequencies**-self.recipe.class_balance_exponent).astype(np.float32)

    def sample_chip(self, rng: Generator) -> tuple[int, CropTarget | None]:
        """Return a chip's index, and the object or hard example that the crop must contain."""
        if len(self.hard_examples) and rng.random() < self.recipe.hard_example_probability:
            examples, row = self.hard_examples, sample_index(self.hard_example_cdf, rng)
            is_coarse_pass = examples.error_types[row] == ErrorType.COARSE_FALSE_POSITIVE
            return int(examples.chip_indices[row]), CropTarget(make_rectangle(*examples.boxes[row]), is_coarse_pass)
        if rng.random() >= OBJECT_CROP_PROBABILITY:
            return sample_index(self.chip_cdf, rng), None
        class_id = sample_index(self.class_cdf, rng)
        chip_index = sample_index(self.chip_cdf_by_class[class_id], rng)
        chip = self.chips[chip_index]
        object_cdf = (self.object_weights[chip_index] * (chip.outlines.class_ids == class_id)).cumsum()
        return chip_index, CropTarget(chip.outlines.get_polygon(sample_index(object_cdf, rng)) * chip.size)

    def _sample_crop(self, size: Array, sample_chip: ChipSampler, rng: Generator) -> Crop:
        probability = self.recipe.unaugmented_probability
        # A probability of 0 draws no random number, so it does not change the batches of a seed.
        is_augmented = not probability or rng.random() >= probability
        for _ in range(MAX_CROP_ATTEMPTS):  # Prefers a chip that fills most of the crop.
            index, target = sample_chip(rng)
            chip = self.chips[index]
            matrix = sample_transform(chip, target, size, self.resolution, rng, is_augmented=is_augmented)
            coverage = np.minimum(np.hypot(*matrix[:, 0]) * np.array(chip.size) / size, 1).prod()
            if coverage > rng.uniform(0.05, 0.6):
                break
        return make_crop(
            chip,
            self.orientations[index],
            matrix,
            size,
            self.class_count,
            rng,
            self.recipe.synthetic_augmentation_probability,
            is_augmented=is_augmented,
        )

    def _sample_windows(self, rng: Generator) -> tuple[TileBoxes, ChipSampler]:
        """Return the x0, y0, x1, y1 of each crop in one image, and the function that chooses their chips."""
        side = self.recipe.crop_size
        if len(self.large_objects) and rng.random() < self.recipe.large_object_probability:
            return np.array([(0, 0, side, side)]), self.large_objects.sample_chip
        if rng.random() >= self.recipe.mosaic:
            return np.array([(0, 0, side, side)]), self.sample_chip
        x, y = (rng.uniform(0.35, 0.65, 2) * side / MASK_STRIDE_PX).astype(int) * MASK_STRIDE_PX
        return np.array([(0, 0, x, y), (x, 0, side, y), (0, y, x, side), (x, y, side, side)]), self.sample_chip

    def __getitem__(self, step: int) -> TrainingBatch:
        rng, side = np.random.default_rng([self.recipe.seed, step]), self.recipe.crop_size
        images = np.empty((self.recipe.batch_size, side, side, 3), np.uint8)
        mask = np.empty((len(images), self.class_count, side // MASK_STRIDE_PX, side // MASK_STRIDE_PX), np.uint8)
        image_indices, class_ids, boxes, rotated_boxes, orientation_weights = [], [], [], [], []
        for index in range(len(images)):
            windows, sample_chip = self._sample_windows(rng)
            for window in windows:
                crop = self._sample_crop(window[2:] - window[:2], sample_chip, rng)
                x0, y0, x1, y1 = window
                images[index, y0:y1, x0:x1] = crop.pixels
                column0, row0, column1, row1 = window // MASK_STRIDE_PX
                mask[index, :, row0:row1, column0:column1] = crop.labeled_mask
                image_indices.append(np.full(len(crop.boxes), index))
                class_ids.append(crop.class_ids)
                boxes.append(crop.boxes + np.array([x0, y0, x0, y0]))
                rotated_boxes.append(crop.orientation.rotated_boxes + np.array([x0, y0, 0, 0, 0]))
                orientation_weights.append(crop.orientation.weights)
        return TrainingBatch(
            images=torch.from_numpy(images),
            labeled_mask=torch.from_numpy(mask),
            image_indices=torch.from_numpy(np.concatenate(image_indices)),
            class_ids=torch.from_numpy(np.concatenate(class_ids)),
            boxes=torch.from_numpy(np.concatenate(boxes)).float(),
            rotated_boxes=torch.from_numpy(np.concatenate(rotated_boxes)).float(),
            orientation_weights=torch.from_numpy(np.concatenate(orientation_weights)).float(),
        )
