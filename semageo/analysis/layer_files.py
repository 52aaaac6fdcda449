"""Finding the layers to count among files and directories, which may also hold zones and earlier counts."""

import os
import warnings
from collections.abc import Iterator, Sequence
from itertools import compress
from pathlib import Path

from semageo.analysis.change_layer import is_change_layer
from semageo.analysis.count_layer import is_count_layer
from semageo.errors import SemageoError, SemageoWarning
from semageo.files import get_file_id
from semageo.inputs.inventory import format_names
from semageo.vector.features import Features
from semageo.vector.footprints import SIDECAR_SUFFIX, add_sidecar_metadata
from semageo.vector.formats import FORMATS
from semageo.vector.read import FOOTPRINT_SUFFIX, list_layer_names, read_features, read_layer

AMBIGUOUS_SUFFIXES = (".json", ".csv", ".parquet")
"""Files with these suffixes are often not vector layers."""


def _list_files(directory: Path) -> Iterator[Path]:
    def raise_error(error: OSError) -> None:
        raise SemageoError(f"cannot list {error.filename}: {error.strerror}; check its permissions") from error

    for parent, subdirectories, names in os.walk(directory, onerror=raise_error):
        subdirectories[:] = sorted(name for name in subdirectories if not name.startswith("."))
        for name in sorted(names):
            path = Path(parent, name)
            is_layer = path.suffix.lower() in FORMATS and not name.endswith(SIDECAR_SUFFIX)
            if is_layer and not name.startswith(".") and path.is_file():
                yield path


def _has_detection_columns(path: Path) -> bool:
    """Whether the start of a file that does not open as a layer has the field names that `detect` writes."""
    with path.open("rb") as file:
        head = file.read(4096)
    return b"semageo_settings" in head or (b"score" in head and b"width_m" in head)


def _read_file_layers(path: Path) -> Iterator[Features]:
    """Yield each layer with geometries in a file that was found in a directory."""
    if path.suffix.lower() != ".gpkg":
        try:
            yield read_layer(path)
        except SemageoError:
            if path.suffix.lower() not in AMBIGUOUS_SUFFIXES or _has_detection_columns(path):
                raise
        return
    # A layer that was added later, such as a corrected copy, takes precedence.
    for name in reversed(list_layer_names(path, spatial_only=True)):
        if not name.endswith(FOOTPRINT_SUFFIX) or name == path.stem:
            yield read_layer(path, name)


def _is_same_layer(first: Features, second: Features | None) -> bool:
    file_id = get_file_id(first.name)
    return bool(second and file_id and (file_id, first.layer) == (get_file_id(second.name), second.layer))


def _get_priority(features: Features, class_field: str) -> int | None:
    """Rank a layer in a directory: detections, then changes, then labels. Return None if it holds no objects."""
    has_classes = features.find_field(class_field) is not None
    if "semageo_settings" in add_sidecar_metadata(features).metadata or (
        has_classes and features.find_field("score") is not None
    ):
        return int(is_change_layer(features))
    return 2 if has_classes else None


def _warn_skipped(layers: Sequence[Features], reason: str) -> None:
    names = list(dict.fromkeys(features.name for features in layers))
    if names:
        warnings.warn(f"skipped {format_names(names)}: {reason}", SemageoWarning, stacklevel=2)


def _read_directory(directory: Path, class_field: str, zones: Features | None) -> list[Features]:
    layers_by_priority: dict[int, list[Features]] = {}
    for path in _list_files(directory):
        for features in _read_file_layers(path):
            priority = _get_priority(features, class_field)
            if priority is not None and not is_count_layer(features) and not _is_same_layer(features, zones):
                layers_by_priority.setdefault(priority, []).append(features)
    if not layers_by_priority:
        raise SemageoError(f"{directory} has no layer of detections; give the directory that detect wrote, or a layer")
    layers = layers_by_priority.pop(min(layers_by_priority))
    _warn_skipped(layers_by_priority.get(2, []), "no field 'score'; to count a layer of labels, name its file")
    return layers


def _get_modification_time(features: Features) -> int:
    path = Path(features.name)
    # A Shapefile's attributes are edited in its .dbf, and an open GeoPackage in its write-ahead log.
    files = [file for file in (path, Path(f"{path}-wal")) if file.exists()]
    files += [path.with_suffix(".dbf")] if path.suffix == ".shp" and path.with_suffix(".dbf").exists() else []
    return max((file.stat().st_mtime_ns for file in files), default=0)


def read_object_layers(sources: Sequence[str | Features], class_field: str, zones: Features | None) -> list[Features]:
    """Read the layers of objects in `sources`, the most recently modified first. Directories are searched at any depth.

    A wildcard may also match `zones` and earlier counts, so among several sources those are skipped.
    """
    layers: list[Features] = []
    for source in sources:
        if isinstance(source, str) and Path(source).is_dir() and Path(source).suffix.lower() != ".gdb":
            layers += _read_directory(Path(source), class_field, zones)
        else:
            layers.append(read_features(source) if isinstance(source, str) else source)
    is_only_source = len(layers) == 1
    count_layers = [features for features in layers if is_count_layer(features)]
    layers = [
        features
        for features in layers
        if not is_count_layer(features) and (is_only_source or not _is_same_layer(features, zones))
    ]
    if not layers:
        name = count_layers[0].name if count_layers else "each layer"
        raise SemageoError(f"{name} holds counts or zones; give the layer of detections")
    _warn_skipped(count_layers, "counts, not detections")
    is_change = list(map(is_change_layer, layers))
    if not all(is_change):
        _warn_skipped(list(compress(layers, is_change)), "changes, which repeat the detections")
        layers = [features for features, skip in zip(layers, is_change, strict=True) if not skip]
    return sorted(layers, key=_get_modification_time, reverse=True)
