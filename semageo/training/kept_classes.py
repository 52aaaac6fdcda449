"""Adding classes to a model while keeping those that it has.

The starting model is the teacher of the kept classes, and only the head is trained.
"""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np
import torch

from semageo.datasets.chips import Chip, ChipDataset
from semageo.errors import SemageoWarning
from semageo.evaluation.metrics import DEFAULT_IOU, ImageResult, match_labels
from semageo.geometry.detections import Detections
from semageo.modelfile.class_names import ClassIndex
from semageo.modelfile.file import ModelFile
from semageo.network.model import SemaYolo
from semageo.training.hard_examples import MIN_MINING_SCORE, ErrorType, HardExamples

ADDED_LOGIT_OFFSET = -1.0
MIN_MISTAKEN_FRACTION = 0.2
"""A kept class is the parent of an added one only if it is detected on more than this fraction of its labels."""
MIN_NEGATIVE_RATIO = 0.25
"""A warning is given for fewer unlabelled objects of a kept class than this, per label that is mistaken for it."""


def add_model_classes(data: ChipDataset, model: ModelFile) -> ChipDataset:
    """Return `data` with the model's classes first, then its own. The classes that it lacks are incomplete in it."""
    model_classes = ClassIndex(model.metadata.class_names)
    names = model.metadata.class_names + [name for name in data.class_names if model_classes.find_id(name) is None]
    class_ids = ClassIndex(names).get_ids(data.class_names)

    def remap_chips(chips: list[Chip]) -> list[Chip]:
        return [chip.remap_classes(class_ids, len(names)) for chip in chips]

    return replace(data, class_names=names, train=remap_chips(data.train), val=remap_chips(data.val))


def _remove_classes(objects: Detections) -> Detections:
    return replace(objects, class_ids=np.zeros_like(objects.class_ids))


def find_parent_classes(
    names: Sequence[str], kept_count: int, results: Iterable[ImageResult]
) -> tuple[dict[int, int], HardExamples]:
    """Return, by the id of an added class, its parent: the kept class that the starting model takes it for, if any.

    `results` has that model's detections on each training chip. Also returns those that match no label: they are the
    examples of the kept classes, and the hardest negatives of the added ones.
    """
    confusion, parts = np.zeros((len(names), kept_count), int), []
    label_counts = np.zeros(len(names), int)
    for chip_index, result in enumerate(results):
        np.add.at(label_counts, result.labels.class_ids, 1)
        detections = result.detections[result.detections.scores >= MIN_MINING_SCORE]
        pair = _remove_classes(detections), _remove_classes(result.labels)
        matches = match_labels(*pair, np.array([DEFAULT_IOU]), "upright")[:, 0]
        np.add.at(confusion, (result.labels.class_ids[matches[matches >= 0]], detections.class_ids[matches >= 0]), 1)
        parts.append(HardExamples.from_detections(chip_index, ErrorType.FALSE_POSITIVE, detections[matches < 0]))
    negatives, parent_ids = HardExamples.concatenate(parts), {}
    for class_id in range(kept_count, len(names)):
        kept_id = int(confusion[class_id].argmax())
        mistaken_count, negative_count = confusion[class_id, kept_id], (negatives.class_ids == kept_id).sum()
        if mistaken_count <= MIN_MISTAKEN_FRACTION * label_counts[class_id]:
            continue
        parent_ids[class_id] = kept_id
        if negative_count < MIN_NEGATIVE_RATIO * mistaken_count:
            message = (
                f"the starting model takes {mistaken_count} labels of {names[class_id]} for {names[kept_id]}, and the "
                f"imagery has {negative_count} other objects of {names[kept_id]}, so {names[class_id]} may replace "
                "that class; add imagery with more of them, which need no labels"
            )
            warnings.warn(message, SemageoWarning, stacklevel=2)
    return parent_ids, negatives


@torch.no_grad()
def copy_parent_outputs(network: SemaYolo, parent_ids: Mapping[int, int]) -> None:
    """Start each added class from the output weights of its parent."""
    for layer in network.head.list_class_output_layers():
        weight, bias = layer.get_parameter("weight"), layer.get_parameter("bias")
        for class_id, parent_id in parent_ids.items():
            weight[class_id], bias[class_id] = weight[parent_id], bias[parent_id] + ADDED_LOGIT_OFFSET


def limit_to_parent_thresholds(thresholds: dict[str, float], parent_ids: Mapping[int, int]) -> dict[str, float]:
    """Lower each added class's threshold to its parent's, so that an object that changes its class is still found."""
    values = list(thresholds.values())
    return {
        name: min(threshold, values[parent_ids.get(class_id, class_id)])
        for class_id, (name, threshold) in enumerate(thresholds.items())
    }
