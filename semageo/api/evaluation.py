"""`evaluate`: the accuracy of a model on a data set, or of a layer against labels."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from semageo.api.boundary import public_function
from semageo.api.layer_arguments import check_merged_classes
from semageo.api.options import Location, build_config
from semageo.arguments import (
    check_choice,
    check_flag,
    check_number,
    check_path,
    check_text,
)
from semageo.backends.factory import open_detection_model
from semageo.config import BOX_TYPES
from semageo.errors import SemageoError
from semageo.evaluation.metrics import DEFAULT_IOU, DetectionMetrics, MetricOptions
from semageo.evaluation.report import Evaluation
from semageo.files import check_image_output
from semageo.inputs.protection import check_inputs_preserved
from semageo.modelfile.file import DEFAULT_MODEL
from semageo.scores import Score, check_score

if TYPE_CHECKING:
    from geopandas import GeoDataFrame


MIN_IOU = 0.01


def _evaluate_layer(
    detections: Any, labels: Any, class_field: str, score: Score | None, options: MetricOptions, outputs: list[Path]
) -> DetectionMetrics:
    from semageo.evaluation.layers import evaluate_layer
    from semageo.vector.frames import read_layer_argument

    layers = [read_layer_argument("data", detections), read_layer_argument("labels", labels)]
    check_inputs_preserved(outputs, vectors=[layer.name for layer in layers])
    return evaluate_layer(layers[0], layers[1], class_field, score, options)


@public_function
def evaluate(
    data: "Location | GeoDataFrame",
    labels: "Location | GeoDataFrame | None" = None,
    *,
    model: Location = DEFAULT_MODEL,
    class_names: Location | Sequence[str] | None = None,
    layout: str | None = None,
    tile_size: int | None = None,
    class_field: str = "class",
    score: Score | None = None,
    iou: float = DEFAULT_IOU,
    merge: Mapping[str, Sequence[str]] | None = None,
    boxes: str = "rotated",
    plot: Location | None = None,
    device: str = "auto",
    overwrite: bool = False,
    progress: bool = False,
) -> Evaluation:
    """Evaluate `model` on the data set `data`, or the detections `data` against `labels`.

    A data set is a data.yaml, its directory, or a COCO JSON file. Detections and labels are files or GeoDataFrames,
    in any CRS. `merge` maps a name to the classes that are evaluated as one. Each other keyword is the option of
    `semageo evaluate` with the same name.
    """
    options = MetricOptions(
        check_number("iou", iou, MIN_IOU, 1),
        check_merged_classes("merge", merge),
        rotated=check_choice("boxes", boxes, BOX_TYPES) == "rotated",
    )
    config = build_config(
        {"model": model, "class_names": class_names, "layout": layout, "tile_size": tile_size, "device": device}
    )
    score = check_score(score, 0)
    class_field = check_text("class_field", class_field)
    overwrite, progress = check_flag("overwrite", overwrite), check_flag("progress", progress)
    outputs = [] if plot is None else [Path(check_path("plot", plot))]
    for output in outputs:
        check_image_output(output, overwrite=overwrite)

    if labels is not None:
        metrics = _evaluate_layer(data, labels, class_field, score, options, outputs)
    else:
        from semageo.datasets.description import read_dataset
        from semageo.evaluation.chips import evaluate_model

        path = Path(check_path("data, without labels,", data))
        if not path.is_dir() and path.suffix.lower() not in (".yaml", ".yml", ".json"):
            raise SemageoError(f"{path} is not a dataset; to evaluate a layer, pass its labels as the second argument")
        model_file = open_detection_model(config)
        dataset = read_dataset(path, ("val",))
        check_inputs_preserved(outputs, files=[*model_file.files, *dataset.list_files()])
        metrics = evaluate_model(model_file, dataset, config, score, options, progress=progress)
    for output in outputs:
        from semageo.visualization.curves import plot_curves

        plot_curves(metrics, output)
    return Evaluation(metrics.classes, metrics.iou)
