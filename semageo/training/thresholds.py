"""The default score threshold of each class of a trained model."""

import warnings
from collections.abc import Sequence

from semageo.errors import SemageoWarning
from semageo.evaluation.metrics import ClassMetrics, DetectionMetrics

DEFAULT_THRESHOLD = 0.25
THRESHOLD_RANGE = (0.15, 0.6)
MIN_LABEL_COUNT = 30
MIN_F1 = 0.3
MIN_STEP_COUNT = 100


def _is_measurable(class_metrics: ClassMetrics) -> bool:
    return class_metrics.label_count >= MIN_LABEL_COUNT and class_metrics.f1 >= MIN_F1


def choose_thresholds(
    metrics: DetectionMetrics, inherited: Sequence[float | None], step_count: int
) -> dict[str, float]:
    """Return the threshold with the best F1 where the validation supports it, else the inherited or default one."""
    is_trained = step_count >= MIN_STEP_COUNT
    if not is_trained:
        message = (
            f"{step_count} training steps are too few to trust the model, and its thresholds were not tuned; "
            f"train for {MIN_STEP_COUNT} steps or more, with --minutes or --steps"
        )
        warnings.warn(message, SemageoWarning, stacklevel=2)
    elif names := [
        class_metrics.name
        for class_metrics, threshold in zip(metrics.classes, inherited, strict=True)
        if not _is_measurable(class_metrics) and (class_metrics.label_count or threshold is None)
    ]:
        message = (
            f"the thresholds of {', '.join(names)} were not tuned, which takes {MIN_LABEL_COUNT} validation labels "
            f"and an F1 of {MIN_F1}; label more objects, or train for longer"
        )
        warnings.warn(message, SemageoWarning, stacklevel=2)
    low, high = THRESHOLD_RANGE
    thresholds = {}
    for class_metrics, inherited_threshold in zip(metrics.classes, inherited, strict=True):
        if is_trained and _is_measurable(class_metrics):
            thresholds[class_metrics.name] = round(min(max(class_metrics.threshold, low), high), 3)
        else:
            thresholds[class_metrics.name] = inherited_threshold or DEFAULT_THRESHOLD
    return thresholds
