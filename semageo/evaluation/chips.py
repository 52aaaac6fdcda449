"""Evaluation of a model file on the validation split of a data set, with the detector that `detect` uses."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from tqdm import tqdm

from semageo.backends.factory import DetectionModel, create_spec, load_detector
from semageo.config import DetectionConfig
from semageo.datasets.annotations import PolygonAnnotations
from semageo.datasets.chips import Chip, ChipDataset, convert_to_detections
from semageo.datasets.orientation import fit_rotated_boxes
from semageo.errors import SemageoError
from semageo.evaluation.metrics import DetectionMetrics, ImageResult, MetricOptions, compute_metrics
from semageo.geometry.detections import Detections
from semageo.inference.arrays import detect_in_arrays
from semageo.modelfile.class_names import ClassIndex
from semageo.modelfile.metadata import Shape
from semageo.scores import Score, resolve_scores
from semageo.types import ImageCHW

MIN_SCORE = 0.005
"""Precision-recall curves extend down to this score."""
MIN_MEASURED_LENGTH_PX = 12
"""Shape errors leave out shorter labels, whose outlines are too coarse to be a reference."""


def _build_image_result(
    chip: Chip, outlines: PolygonAnnotations, size: tuple[int, int], detections: Detections, shapes: list[Shape | None]
) -> ImageResult:
    """`outlines` and `detections` are in pixels of an image of `size`. `shapes` has one entry per class."""
    labels, ignore_mask = convert_to_detections(outlines), chip.compute_ignore_mask(detections, size)
    if detections.rotated_boxes is None:
        return ImageResult(detections, labels, ignore_mask)
    targets, class_shapes = fit_rotated_boxes(outlines, shapes, size), np.array(shapes, object)
    is_upright = chip.box_mask | ~class_shapes[labels.class_ids].astype(bool)
    labels = replace(labels, rotated_boxes=np.where(is_upright[:, None], np.nan, targets.rotated_boxes))
    rotated_boxes = detections.rotated_boxes.copy()
    rotated_boxes[class_shapes[detections.class_ids] == "round", 4] = 0
    weights = targets.weights * (targets.rotated_boxes[:, 2:3] >= MIN_MEASURED_LENGTH_PX)
    return ImageResult(replace(detections, rotated_boxes=rotated_boxes), labels, ignore_mask, weights)


def iter_image_results(
    model: DetectionModel, chips: Sequence[Chip], class_count: int, config: DetectionConfig
) -> Iterator[ImageResult]:
    """Detect in each chip. Its class ids start with the model's, and there are `class_count` in all."""
    spec = create_spec(model, config).override_thresholds(MIN_SCORE)
    shapes = [info.shape for info in model.metadata.classes] + [None] * (class_count - len(model.metadata.classes))
    # The detector reads ahead of its results.
    pending_labels: deque[tuple[PolygonAnnotations, tuple[int, int]]] = deque()

    def read_image(chip: Chip) -> ImageCHW:
        pixels, annotations = chip.read()
        height, width, _ = pixels.shape
        pending_labels.append((annotations, (width, height)))
        return pixels.transpose(2, 0, 1)

    overlap_px = config.resolve_tiling(spec.input_size_px, has_coarse_pass=spec.supports_coarse_pass).min_overlap
    results = detect_in_arrays(map(read_image, chips), load_detector(model, config), spec, overlap_px)
    for chip, detections in zip(chips, results, strict=True):
        yield _build_image_result(chip, *pending_labels.popleft(), detections, shapes)


def evaluate_model(
    model: DetectionModel,
    dataset: ChipDataset,
    config: DetectionConfig,
    score: Score | None,
    options: MetricOptions,
    *,
    progress: bool,
) -> DetectionMetrics:
    """Classes are matched by name. Labels of a class that the model lacks are false negatives."""
    model_classes = ClassIndex(model.metadata.class_names)
    if not any(name in model_classes for name in dataset.class_names):
        raise SemageoError(
            f"the model's classes ({', '.join(model.metadata.class_names)}) are not the data set's "
            f"({', '.join(dataset.class_names)}); rename them in `names`, or choose another --model"
        )
    names = model.metadata.class_names + [name for name in dataset.class_names if name not in model_classes]
    class_ids = ClassIndex(names).get_ids(dataset.class_names)
    chips = [chip.remap_classes(class_ids, len(names)) for chip in dataset.val]
    thresholds = {info.name: info.threshold for info in model.metadata.classes}
    thresholds |= resolve_scores(score, model.metadata.class_names)
    results = iter_image_results(model, chips, len(names), config)
    progress_bar = tqdm(results, "scoring", len(chips), leave=False, unit="chip", disable=None if progress else True)
    return compute_metrics(progress_bar, names, thresholds, options)
