"""Drawing a map of detections, changes or counts."""

import datetime
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from semageo.api.boundary import public_function
from semageo.api.inputs import Raster, list_inputs
from semageo.api.layer_arguments import Layer, check_layer, check_layers, check_merged_classes
from semageo.api.options import Location
from semageo.arguments import check_flag, check_optional, check_path, check_text, reject_argument
from semageo.config import DetectionConfig
from semageo.errors import SemageoError
from semageo.files import check_output

if TYPE_CHECKING:
    from affine import Affine

    from semageo.vector.features import Features
    from semageo.visualization.maps.content import MapContent

MAP_SUFFIXES = (".png", ".pdf", ".jpg", ".jpeg")


def _check_date(name: str, value: Any) -> str:
    try:
        return datetime.datetime.fromisoformat(str(value).strip()).date().isoformat()
    except ValueError:
        reject_argument(name, "an ISO 8601 date, such as 2024-05-01", value)


def _read_layers(sources: "list[str | Features]", class_field: str, zones: "Features | None") -> "list[Features]":
    """Return one layer of counts, or any number of layers of objects."""
    from semageo.analysis.count_layer import is_count_layer
    from semageo.analysis.layer_files import read_object_layers
    from semageo.vector.read import read_features

    if len(sources) == 1 and not (isinstance(sources[0], str) and Path(sources[0]).is_dir()):
        features = read_features(sources[0]) if isinstance(sources[0], str) else sources[0]
        if is_count_layer(features):
            return [features]
        sources = [features]
    return read_object_layers(sources, class_field, zones)


def _build_content(
    layers: "list[Features]",
    zones: "Features | None",
    label_field: str | None,
    date: str | None,
    classes: Sequence[str] | None,
    merge: Mapping[str, Sequence[str]],
    class_field: str,
) -> "MapContent":
    from semageo.analysis.change_layer import read_object_layer
    from semageo.analysis.combining import combine_layers
    from semageo.analysis.count_layer import is_count_layer
    from semageo.analysis.zones import read_zones
    from semageo.visualization.maps.count_content import build_count_content
    from semageo.visualization.maps.object_content import build_object_content, fill_missing_classes

    if is_count_layer(layers[0]):
        for option, value in (("--zones", zones), ("--classes", classes), ("--merge", merge)):
            if value:
                raise SemageoError(f"{option} does not apply to the counts in {layers[0].name}; plot the detections")
        return build_count_content(layers[0], label_field, date)
    if zones and not any(zones.shapes):
        raise SemageoError(f"{zones.name} has no polygons; check --zones")
    if label_field and not zones:
        raise SemageoError(f"--label-field needs --zones or a layer of counts, got {label_field!r}")
    layer = combine_layers([read_object_layer(fill_missing_classes(item, class_field), class_field) for item in layers])
    return build_object_content(layer, read_zones(zones) if zones else None, label_field, date, classes, merge)


@public_function
def plot(
    layers: Layer | Iterable[Layer],
    output: Location,
    *,
    zones: Layer | None = None,
    imagery: "Raster | Iterable[Raster] | None" = None,
    transform: "Affine | None" = None,
    title: str | None = None,
    date: str | datetime.date | None = None,
    classes: Sequence[str] | None = None,
    merge: Mapping[str, Sequence[str]] | None = None,
    label_field: str | None = None,
    class_field: str = "class",
    bands: Sequence[int] | None = None,
    overwrite: bool = False,
) -> Path:
    """Write a map of a layer of detections, changes or counts as PNG, JPEG or PDF, and return its path.

    `layers` are as for `count`. The map shows `date`, or else the last date, and a chart of all dates. `imagery` and
    `transform` are as for `detect`, and replace the scenes that the layer names; an empty list draws none. Each other
    keyword is the option of `semageo plot` with the same name.
    """
    sources, path = check_layers("layers", layers), Path(check_path("-o", output))
    zone_source = check_optional(check_layer, "zones", zones)
    title, date = check_optional(check_text, "--title", title), check_optional(_check_date, "--date", date)
    config = DetectionConfig(classes=classes, bands=bands)
    if imagery is None and transform is not None:
        reject_argument("transform", "None unless imagery is an array", transform)
    locations = None if imagery is None else list_inputs(imagery, transform, config, "--imagery")
    merge = check_merged_classes("--merge", merge)
    label_field = check_optional(check_text, "--label-field", label_field)
    class_field = check_text("--class-field", class_field)
    if path.suffix.lower() not in MAP_SUFFIXES:
        reject_argument("-o", "a path that ends in .png, .pdf or .jpg", str(path))
    check_output(path, overwrite=check_flag("--overwrite", overwrite))

    from semageo.inputs.protection import check_inputs_preserved
    from semageo.vector.read import read_features
    from semageo.visualization.maps.imagery import find_given_scenes, find_recorded_scenes
    from semageo.visualization.maps.page import write_map

    zone_features = read_features(zone_source) if isinstance(zone_source, str) else zone_source
    features = _read_layers(sources, class_field, zone_features)
    content = _build_content(features, zone_features, label_field, date, config.classes, merge, class_field)
    files = [item.name for item in (*features, zone_features) if item and not item.get_table]
    del features  # The fields of a million objects are no longer needed.
    if locations is None:
        directories = list(dict.fromkeys(Path(file).absolute().parent for file in files))
        content.scenes = find_recorded_scenes(content, directories, config.bands)
    elif locations:
        content.scenes = find_given_scenes(content, locations, config.bands)
    rasters = [scene.source for scene in content.scenes]
    named_files = [reference.source for reference in content.scene_references]
    named_files += [location for location in locations or () if isinstance(location, str)]
    check_inputs_preserved([path], files=named_files, vectors=files, rasters=rasters)
    content.title = content.title if title is None else title
    write_map(path, content)
    return path
