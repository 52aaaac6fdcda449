"""Reading and checking the vector labels of a raster."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import shapely

from semageo.errors import SemageoError
from semageo.modelfile.class_names import ClassIndex, deduplicate_class_names
from semageo.raster.source import Source
from semageo.types import Array
from semageo.vector.features import Features
from semageo.vector.read import read_features

LABEL_SUFFIXES = (".gpkg", ".geojson", ".shp", ".fgb", ".parquet")


@dataclass(frozen=True)
class Labels:
    features: Features
    class_names: Array
    """The class name of each feature."""


def find_sidecar_labels(source: Source) -> Path:
    raster_path = source.name if source.uri.startswith("<") else source.uri  # A VRT is named after its first file.
    for suffix in LABEL_SUFFIXES:
        if (path := Path(raster_path).with_suffix(suffix)).exists():
            return path
    raise SemageoError(f"{source.name} has no labels of the same name beside it; name their file with --labels")


def _create_geometry_error(features: Features, index: int, problem: str) -> SemageoError:
    return SemageoError(f"feature {index + 1} of {features.name} has {problem}; redraw or delete it")


def read_vector_labels(source: str | Path | Features, class_field: str) -> Labels:
    features = source if isinstance(source, Features) else read_features(source)
    if not len(features.shapes):
        raise SemageoError(f"{features.name} has no features; draw a polygon around each object, and save the edits")
    features.check_polygons()
    is_empty = shapely.is_missing(features.shapes) | shapely.is_empty(features.shapes)
    if is_empty.any():
        raise _create_geometry_error(features, int(is_empty.argmax()), "an empty shape (no geometry)")
    is_invalid = ~shapely.is_valid(features.shapes)
    if is_invalid.any():
        index = int(is_invalid.argmax())
        reason = shapely.is_valid_reason(features.shapes[index])
        raise _create_geometry_error(features, index, f"an invalid shape ({reason})")
    return Labels(features, features.get_class_names(class_field))


def list_class_names(labels: Sequence[Labels], model_names: Sequence[str]) -> list[str]:
    """Return each class of `labels` once. Those in `model_names` come first, in that order and spelling."""
    label_names = sorted({name for file in labels for name in file.class_names})
    label_classes = ClassIndex(label_names)
    return deduplicate_class_names([*(name for name in model_names if name in label_classes), *label_names])
