"""Metrics as a text table and as JSON values."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

from semageo.evaluation.metrics import DEFAULT_IOU, MEASURES, ClassMetrics, DetectionMetrics
from semageo.modelfile.class_names import ClassIndex

if TYPE_CHECKING:
    from pandas import DataFrame

HEADINGS = {"f1": "F1", "ap50": "AP50", "ap50_95": "AP50-95"}


def _list_measures(metrics: DetectionMetrics) -> dict[str, str]:
    """Return the attribute of `ClassMetrics` for each reported key."""
    measures = {measure: measure for measure in MEASURES}
    return measures if metrics.iou == DEFAULT_IOU else measures | {metrics.ap_name.lower(): "ap"}


def _name_box_type(rotated: bool) -> str:
    return "rotated" if rotated else "upright"


def serialize_metrics(metrics: DetectionMetrics) -> dict[str, Any]:
    measures = _list_measures(metrics)
    columns = {"labels": "label_count", "detections": "detection_count", "threshold": "threshold"} | measures
    return {
        "classes": {
            class_metrics.name: {key: getattr(class_metrics, attribute) for key, attribute in columns.items()}
            | {"boxes": _name_box_type(class_metrics.rotated)}
            | ({"errors": asdict(class_metrics.errors)} if class_metrics.rotated else {})
            for class_metrics in metrics.classes
        },
        "all": {key: metrics.mean(attribute) for key, attribute in measures.items()},
        "boxes": _name_box_type(metrics.rotated),
    }


def _format_rows(rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows)


def _format_error_table(metrics: DetectionMetrics) -> str:
    rows = [["median error", "objects", "length", "breadth", "axis"]]
    for class_metrics in metrics.classes:
        if class_metrics.rotated:
            errors = class_metrics.errors
            values = (errors.length_percent, "%"), (errors.breadth_percent, "%"), (errors.axis_degrees, " deg")
            cells = ["-" if value is None else f"{value:.1f}{unit}" for value, unit in values]
            rows.append([class_metrics.name, str(errors.objects), *cells])
    return _format_rows(rows)


def format_metrics_table(metrics: DetectionMetrics) -> str:
    measures, headings = _list_measures(metrics).values(), HEADINGS | {"ap": metrics.ap_name}
    rows = [["class", "labels", "threshold", *(headings.get(measure, measure) for measure in measures)]]
    for class_metrics in metrics.classes:
        cells = [
            f"{getattr(class_metrics, measure):.3f}" if class_metrics.label_count else "-"
            for measure in ("threshold", *measures)
        ]
        rows.append([class_metrics.name, str(class_metrics.label_count), *cells])
    label_count = sum(class_metrics.label_count for class_metrics in metrics.classes)
    rows.append(["all", str(label_count), "", *(f"{metrics.mean(measure):.3f}" for measure in measures)])
    return _format_rows(rows)


def format_report(metrics: DetectionMetrics) -> str:
    """Return the metrics table, the type of box that it compares, and the shape errors of rotated boxes."""
    table = f"{format_metrics_table(metrics)}\n\nIoU of {_name_box_type(metrics.rotated)} boxes"
    if not metrics.rotated:
        return table
    upright_names = [row.name for row in metrics.classes if row.label_count and row.detection_count and not row.rotated]
    exceptions = f"; upright for {', '.join(upright_names)}" if upright_names else ""
    return f"{table}{exceptions}\n\n{_format_error_table(metrics)}"


@dataclass(frozen=True)
class Evaluation(DetectionMetrics):
    """What `evaluate` returns. It yields and indexes its `classes` by name, and prints as the command's report."""

    @property
    def map50(self) -> float:
        return self.mean("ap50")

    @property
    def map50_95(self) -> float:
        return self.mean("ap50_95")

    def __getitem__(self, class_name: str) -> ClassMetrics:
        return self.classes[ClassIndex(self)[class_name]]

    def __iter__(self) -> Iterator[str]:
        return (metrics.name for metrics in self.classes)

    def __str__(self) -> str:
        return format_report(self)

    def to_dict(self) -> dict[str, Any]:
        """Return the values of `semageo evaluate --json`."""
        return serialize_metrics(self)

    def to_frame(self) -> "DataFrame":
        """Return a row per class."""
        from pandas import DataFrame

        rows = self.to_dict()["classes"]
        return DataFrame.from_dict(rows, orient="index").drop(columns="errors", errors="ignore").rename_axis("class")
