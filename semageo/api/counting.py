"""Counting the objects of layers in zones or on a grid."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from semageo.api.boundary import public_function
from semageo.api.layer_arguments import Layer, check_layer, check_layers, check_merged_classes
from semageo.api.options import Location
from semageo.arguments import check_choice, check_flag, check_optional, check_path, check_positive, check_text
from semageo.errors import SemageoError

if TYPE_CHECKING:
    from geopandas import GeoDataFrame

    from semageo.analysis.zones import Zones

GROUPINGS = ("auto", "date", "source", "none")


def compute_counts(
    layers: Any, zones: Any, grid: Any, by: Any, merge: Any, class_field: Any, output: Any, overwrite: Any
) -> "Zones":
    """Do the work of `count`, and return an Arrow table, which keeps the exact types of the zones' fields."""
    sources = check_layers("layers", layers)
    zone_source = check_optional(check_layer, "zones", zones)
    cell_size_m = check_optional(check_positive, "--grid", grid)
    if (zone_source is None) == (cell_size_m is None):
        raise SemageoError(f"exactly one of --zones and --grid is required, got {'both' if cell_size_m else 'neither'}")
    by = check_choice("--by", by, GROUPINGS)
    merged_classes = check_merged_classes("--merge", merge)
    class_field = check_text("--class-field", class_field)
    overwrite = check_flag("--overwrite", overwrite)
    path = None if output is None else Path(check_path("-o", output))

    from semageo.analysis.change_layer import read_object_layer
    from semageo.analysis.combining import combine_layers
    from semageo.analysis.counting import count_detections
    from semageo.analysis.layer_files import read_object_layers
    from semageo.analysis.zones import read_zones
    from semageo.vector.dependencies import check_input_layers_preserved
    from semageo.vector.formats import check_layer_output, write_polygons
    from semageo.vector.read import read_features

    if path:
        check_layer_output(path, overwrite=overwrite)
    zone_features = read_features(zone_source) if isinstance(zone_source, str) else zone_source
    object_layers = read_object_layers(sources, class_field, zone_features)
    if path:
        check_input_layers_preserved(path, filter(None, [*object_layers, zone_features]))
    layer = combine_layers([read_object_layer(features, class_field) for features in object_layers])
    counts = count_detections(layer, read_zones(zone_features) if zone_features else grid, by, merged_classes)
    if path:
        write_polygons(path, counts.table, counts.polygons, counts.crs, counts.metadata)
    return counts


@public_function
def count(
    layers: Layer | Iterable[Layer],
    *,
    zones: Layer | None = None,
    grid: float | None = None,
    by: str = "auto",
    merge: Mapping[str, Sequence[str]] | None = None,
    class_field: str = "class",
    output: Location | None = None,
    overwrite: bool = False,
) -> "GeoDataFrame":
    """Count the objects of `layers` per class, in `zones` or on a `grid` with that cell size in meters.

    A layer is a file, a directory of them, or a GeoDataFrame. `merge` maps a new class name to the classes that it
    replaces. Returns a row per zone and date, with a count per class, `total`, `imaged`, `area_km2` and `density` per
    km². A count is missing where the zone was not searched. With `output`, the rows are also written to that file.
    """
    counts = compute_counts(layers, zones, grid, by, merge, class_field, output, overwrite)

    from semageo.vector.frames import build_geodataframe

    return build_geodataframe(counts.table, counts.polygons, counts.crs, counts.metadata)
