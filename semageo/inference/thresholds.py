"""The scores at which candidates are decoded and detections are reported."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from semageo.backends.spec import DetectorSpec
from semageo.geometry.detections import Detections

SCORE_DECIMALS = 4
"""Scores are rounded to this many decimals before they are compared with a threshold."""


def compute_min_candidate_score(spec: DetectorSpec) -> float:
    """Return the lowest score at which a candidate can still affect the result."""
    thresholds = [class_info.threshold for class_info in spec.classes]
    return min(spec.nms.min_merge_score, *thresholds) - 10**-SCORE_DECIMALS


def apply_thresholds(detections: Detections, spec: DetectorSpec, class_names: Collection[str]) -> Detections:
    """Round the scores, and keep the detections of `class_names` that reach their class's threshold."""
    thresholds = np.array([info.threshold if info.name in class_names else np.inf for info in spec.classes])
    detections = replace(detections, scores=detections.scores.round(SCORE_DECIMALS))
    return detections[detections.scores >= thresholds[detections.class_ids]]
