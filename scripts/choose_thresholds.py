"""Set a bundled model's default thresholds from the aerial and the satellite validation chips together.

usage: python scripts/choose_thresholds.py MODEL DATA OUTPUT

DATA is the output of prepare_training_data.py. The thresholds maximize the sum of F1 over both sets and all classes,
each set under its own matching rule. A class with few labels in a set is left out there. The satellite vehicles
must keep a minimum precision, and so must the aerial ships, airplanes and tanks, whose false boxes are large.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np

from semageo.analysis.class_merging import merge_class_names
from semageo.config import DetectionConfig
from semageo.datasets.description import read_dataset
from semageo.evaluation.chips import iter_image_results
from semageo.evaluation.metrics import MetricOptions, compute_metrics, match_detections
from semageo.evaluation.report import format_metrics_table
from semageo.geometry.detections import Detections
from semageo.modelfile.file import open_model, save_model

MATCHING_RULES = {
    "overhead": MetricOptions(rotated=False),
    "xview": MetricOptions(0.3, {"vehicle": ["small-vehicle", "large-vehicle"]}, rotated=False),
}
CANDIDATE_THRESHOLDS = np.arange(15, 61) / 100
MIN_LABEL_COUNT = 500
MIN_PRECISIONS = {"overhead": {"ship": 0.9, "airplane": 0.9, "storage-tank": 0.9}, "xview": {"vehicle": 0.8}}


def build_objective(results, names, options, min_precision_by_name):
    """Return a function from per-class thresholds to the weighted mean F1 of one validation set."""
    merged_names, merged_ids = merge_class_names(names, options.merged_classes)
    min_precisions = np.array([min_precision_by_name.get(name, 0) for name in merged_names])
    pairs = [
        [Detections(objects.boxes, merged_ids[objects.class_ids], objects.scores) for objects in result[:2]]
        for result in results
    ]
    is_true = np.concatenate([match_detections(*pair, np.array([options.iou]))[:, 0] for pair in pairs])
    detections = Detections.concatenate([result.detections for result in results])
    label_counts = np.bincount(np.concatenate([labels.class_ids for _, labels in pairs]))
    weights = (label_counts >= MIN_LABEL_COUNT) * np.bincount(merged_ids)

    def compute_objective(thresholds):
        keep_mask = detections.scores >= thresholds[detections.class_ids]
        counts, true_counts = (
            np.bincount(merged_ids[detections.class_ids], mask, len(label_counts))
            for mask in (keep_mask, keep_mask & is_true)
        )
        f1 = 2 * true_counts / (counts + label_counts)
        return weights @ np.where(true_counts >= min_precisions * counts, f1, 0)

    return compute_objective


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("model", "data", "output"):
        parser.add_argument(name, type=Path)
    arguments = parser.parse_args()
    model, config = open_model(arguments.model), DetectionConfig()
    names = model.metadata.class_names
    results = {
        name: list(iter_image_results(model, read_dataset(arguments.data / name, ("val",)).val, len(names), config))
        for name in MATCHING_RULES
    }
    objectives = [
        build_objective(results[name], names, options, MIN_PRECISIONS[name]) for name, options in MATCHING_RULES.items()
    ]

    thresholds = np.full(len(names), 0.3)
    for class_id in [*range(len(names))] * 2:  # Merged classes interact, so each is visited twice.
        trials = np.tile(thresholds, (len(CANDIDATE_THRESHOLDS), 1))
        trials[:, class_id] = CANDIDATE_THRESHOLDS
        thresholds = max(trials, key=lambda trial: sum(objective(trial) for objective in objectives))

    by_name = dict(zip(names, thresholds.tolist(), strict=True))
    for name, options in MATCHING_RULES.items():
        print(f"{name}\n{format_metrics_table(compute_metrics(results[name], names, by_name, options))}\n")
    classes = tuple(replace(entry, threshold=by_name[entry.name]) for entry in model.metadata.classes)
    save_model(
        arguments.output, replace(model.metadata, classes=classes), model.load_weights(), model.load_calibration()
    )


if __name__ == "__main__":
    main()
