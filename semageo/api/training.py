"""`train`: a model from data sets of chips, or from rasters with vector labels.

torch is imported once the arguments are valid, and the geospatial libraries only for rasters.
"""

import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from semageo.api.boundary import public_function
from semageo.api.layer_arguments import Layer, check_layer, check_layers
from semageo.api.options import Location
from semageo.arguments import (
    check_choice,
    check_flag,
    check_integer,
    check_list,
    check_number,
    check_optional,
    check_path,
    check_paths,
    check_positive,
    check_text,
    reject_argument,
)
from semageo.config import check_bands, check_device
from semageo.errors import SemageoError
from semageo.evaluation.report import Evaluation
from semageo.files import check_output
from semageo.modelfile.architecture import SIZES, VARIANTS, Architecture
from semageo.modelfile.file import DEFAULT_MODEL, ModelFile, open_model
from semageo.training.recipe import RECIPES, TrainingLimits

if TYPE_CHECKING:
    from semageo.datasets.chips import ChipDataset
    from semageo.training.run import TrainingConfig

DEFAULT_CHIP_MINUTES = 60.0
DEFAULT_RASTER_MINUTES = 10.0
MAX_BATCH_SIZE = 1024
MAX_SEED = 2**32


@dataclass(frozen=True)
class TrainingResult:
    """What `train` returns. It is path-like, so it can be passed as `model`."""

    output: Path
    """The model file."""
    metrics: Evaluation
    """The accuracy on the validation split, at the model's thresholds."""

    def __fspath__(self) -> str:
        return str(self.output)


def _open_start_model(from_model: Location | None, *, use_default: bool) -> ModelFile | None:
    name = check_optional(check_path, "from_model", from_model) or (DEFAULT_MODEL if use_default else "none")
    return None if name == "none" else open_model(name)


def _build_dataset_from_rasters(
    raster_options: dict[str, Any], config: "TrainingConfig", output: Path, directory: Path
) -> tuple["ChipDataset", "TrainingConfig"]:
    from semageo.datasets.rasters import RasterDatasetConfig, build_raster_dataset, check_raster_inputs_preserved

    metadata = (config.start_model or open_model()).metadata
    dataset_config = RasterDatasetConfig(**raster_options, seed=config.recipe.seed)
    check_raster_inputs_preserved(dataset_config, output)
    data, resolution = build_raster_dataset(dataset_config, metadata, directory)
    return data, replace(config, resolution=resolution)


@public_function
def train(
    data: Location | Iterable[Location],
    output: Location,
    *,
    weight: Sequence[float] | None = None,
    labels: Layer | Sequence[Layer] | None = None,
    class_field: str = "class",
    labelled_area: Layer | None = None,
    bands: Sequence[int] | None = None,
    pixel_size: float | None = None,
    minutes: float | None = None,
    steps: int | None = None,
    resolution: float | None = None,
    licence: str = "",
    from_model: Location | None = None,
    keep_classes: bool = False,
    teacher: Location | None = None,
    size: str | None = None,
    variant: str | None = None,
    recipe: str | None = None,
    batch_size: int | None = None,
    crop_size: int | None = None,
    learning_rate: float | None = None,
    mosaic: float | None = None,
    retouch: float | None = None,
    review: float | None = None,
    class_weight: float | None = None,
    seed: int | None = None,
    checkpoint: Location | None = None,
    validate_every: float = 30,
    cache: float = 4,
    device: str = "auto",
    compile: bool = False,
    overwrite: bool = False,
    progress: bool = False,
) -> TrainingResult:
    """Train a model on data sets of chips, or on rasters with vector labels, and write it to `output`.

    Each keyword is the option of `semageo train` with the same name, and `from_model` is `--from`. `validate_every`
    is in minutes, and `cache` in GiB. After an interruption, the same call resumes from its last checkpoint.
    """
    locations = check_paths("data", data) or reject_argument("data", "at least one path", data)
    output = Path(check_path("output", output))
    raster_options = {
        "rasters": locations,
        "labels": check_optional(check_layers, "labels", labels) or [],
        "class_field": check_text("class_field", class_field),
        "labeled_area": check_optional(check_layer, "labelled_area", labelled_area),
        "bands": check_bands(bands),
        "pixel_size": check_optional(check_positive, "pixel_size", pixel_size),
        "resolution": (resolution := check_optional(check_positive, "resolution", resolution)),
    }
    recipe_fields: dict[str, Any] = {
        "batch_size": check_optional(check_integer, "batch_size", batch_size, 1, MAX_BATCH_SIZE),
        "crop_size": check_optional(check_integer, "crop_size", crop_size),
        "learning_rate": check_optional(check_positive, "learning_rate", learning_rate),
        "mosaic": check_optional(check_number, "mosaic", mosaic, 0, 1),
        "synthetic_augmentation_probability": check_optional(check_number, "retouch", retouch, 0, 1),
        "hard_example_probability": check_optional(check_number, "review", review, 0, 1),
        "class_weight": check_optional(check_positive, "class_weight", class_weight),
        "seed": check_optional(check_integer, "seed", seed, 0, MAX_SEED),
    }
    config_fields: dict[str, Any] = {
        "licence": check_text("licence", licence),
        "device": check_device(device),
        "compiled": check_flag("compile", compile),
        "cache_gib": check_number("cache", cache, 0),
        "validate_minutes": check_positive("validate_every", validate_every),
    }
    keep_classes = check_flag("keep_classes", keep_classes)
    teacher = check_optional(check_path, "teacher", teacher)
    minutes = check_optional(check_positive, "minutes", minutes)
    steps = check_optional(check_integer, "steps", steps, 1)
    size = check_optional(check_choice, "size", size, SIZES)
    variant = check_optional(check_choice, "variant", variant, VARIANTS)
    recipe = check_optional(check_choice, "recipe", recipe, RECIPES)
    weight = check_optional(check_list, "weight", weight, check_positive)
    checkpoint_path = None if checkpoint is None else Path(check_path("checkpoint", checkpoint))
    overwrite, progress = check_flag("overwrite", overwrite), check_flag("progress", progress)
    check_output(output, overwrite=overwrite)

    from semageo.datasets.description import find_description, read_datasets

    descriptions = [path for location in locations if (path := find_description(Path(location)))]
    if descriptions and (len(descriptions) < len(locations) or raster_options["labels"] or labelled_area is not None):
        raise SemageoError(f"{descriptions[0]} describes a whole data set; give it without rasters or labels")
    if weight and len(weight) != len(descriptions):
        raise SemageoError(f"expected one --weight for each of {len(descriptions)} data sets, got {len(weight)}")
    start_model = _open_start_model(from_model, use_default=keep_classes or not (descriptions or size or variant))
    teacher_model = open_model(teacher) if teacher else None
    if keep_classes:
        if not start_model or teacher or size or variant or resolution:
            raise SemageoError(
                "--keep-classes keeps the starting model's network and resolution; "
                "leave out --from none, --teacher, --size, --variant and --resolution"
            )
        raster_options["resolution"] = start_model.metadata.resolution
    architecture = start_model.metadata.architecture if start_model else Architecture()
    default_minutes = DEFAULT_CHIP_MINUTES if descriptions else DEFAULT_RASTER_MINUTES
    base_recipe = RECIPES[recipe or ("add" if keep_classes else "tune" if start_model and not descriptions else "cpu")]

    from semageo.training import run

    config = run.TrainingConfig(
        limits=TrainingLimits(minutes or (None if steps else default_minutes), steps),
        recipe=replace(base_recipe, **{name: value for name, value in recipe_fields.items() if value is not None}),
        architecture=Architecture(variant or architecture.variant, size or architecture.size),
        start_model=start_model,
        teacher=teacher_model,
        keep_classes=keep_classes,
        resolution=resolution or (start_model.metadata.resolution if start_model else None),
        **config_fields,
    )
    with tempfile.TemporaryDirectory() as directory:
        if descriptions:
            chips = read_datasets(descriptions, weight or [1.0] * len(descriptions))
        else:
            chips, config = _build_dataset_from_rasters(raster_options, config, output, Path(directory))
        metrics = run.train(chips, output, config, checkpoint=checkpoint_path, overwrite=overwrite, progress=progress)
    return TrainingResult(output, Evaluation(metrics.classes, metrics.iou))
