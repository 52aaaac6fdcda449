"""The destinations of a comparison: a GeoDataFrame, or a file."""

import warnings
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import shapely

from semageo.analysis.grid import create_grid
from semageo.analysis.zones import Zones, read_zones
from semageo.changes.comparison import Offset, open_comparison
from semageo.changes.counts import ChangeCounter, ChangeCounts
from semageo.changes.inputs import ComparisonInputs
from semageo.changes.offset_field import CELL_SIZE_M
from semageo.changes.pair import EpochPair
from semageo.errors import SemageoError, SemageoWarning
from semageo.files import remove_temp_directories
from semageo.inference.outputs import get_resume_path
from semageo.inference.resume_store import open_resume_store
from semageo.inputs.inventory import format_names
from semageo.vector.dependencies import check_input_layers_preserved
from semageo.vector.features import Features
from semageo.vector.footprints import METADATA_KEY, encode_footprints
from semageo.vector.formats import check_layer_output, get_format
from semageo.vector.frames import build_geodataframe
from semageo.vector.schema import read_geometries

if TYPE_CHECKING:
    from geopandas import GeoDataFrame


@dataclass(frozen=True)
class ComparisonSummary:
    output: Path
    counts: ChangeCounts
    """The number of objects by class, then by change."""
    zones: list[tuple[str, ChangeCounts]]
    """The name and the counts of each zone, or of each grid cell that holds objects."""
    offset: Offset


def compare_to_geodataframe(inputs: ComparisonInputs, show_progress: bool | None) -> "GeoDataFrame":
    with open_resume_store(None) as store:
        pair = inputs.detect_objects(store, show_progress)
        with open_comparison(pair, inputs.class_names, inputs.aoi) as (layer, _):
            table = pa.concat_tables([layer.schema.empty_table(), *layer.tables])
    metadata = layer.metadata | {METADATA_KEY: encode_footprints(layer.footprints, layer.crs)}
    return build_geodataframe(table.drop_columns("geometry"), read_geometries(table), layer.crs, metadata)


def _create_zones(zones: Features | float | None, pair: EpochPair) -> Zones | None:
    if zones is None or isinstance(zones, Features):
        return read_zones(zones) if zones else None
    # The buffer holds the objects that the offset moves out of their scene.
    areas = shapely.buffer(np.concatenate([coverage.areas for coverage in pair.coverages]), CELL_SIZE_M, quad_segs=1)
    return create_grid(pair.plane.unproject(areas[~shapely.is_empty(areas)], pair.crs), pair.crs, zones)


def compare_to_layer(
    inputs: ComparisonInputs, output: Path, zones: Features | float | None, overwrite: bool, show_progress: bool | None
) -> ComparisonSummary:
    """Stream the changes to `output`, and count them in `zones`, which may be the cell size of a grid in meters.

    The resume store is kept until the layer is written, so the same command skips the tiles that it has finished.
    """
    output_format, planned_pair = get_format(output), inputs.planned_pair
    inputs.check_output(output)
    check_input_layers_preserved(output, [zones] if isinstance(zones, Features) else [])
    if output_format.wgs84 and not planned_pair.plane.crs:
        raise SemageoError(f"{output_format.name} holds longitudes and latitudes, which the inputs lack; write a .gpkg")
    output_format.check_crs(planned_pair.crs)
    counter = ChangeCounter(inputs.class_names, _create_zones(zones, planned_pair), planned_pair.crs)

    with open_resume_store(get_resume_path(output)) as store:
        remove_temp_directories(output)
        pair = inputs.detect_objects(store, show_progress)
        with open_comparison(pair, inputs.class_names, inputs.aoi) as (layer, offset):
            check_layer_output(output, overwrite=overwrite)
            output_format.write(output, replace(layer, tables=counter.count_tables(layer.tables)))
        store.clear()
    has_footprints = not any(epoch.is_inventory for epoch in pair.epochs)
    if (
        isinstance(zones, Features)
        and has_footprints
        and (names := counter.list_unimaged_zones(read_geometries(layer.footprints)))
    ):
        message = (
            f"neither date imaged the zones {format_names(names)}, so their zeros do not mean that nothing changed"
        )
        warnings.warn(message, SemageoWarning, stacklevel=2)
    return ComparisonSummary(
        output, counter.get_counts(), counter.list_zone_counts(is_grid=isinstance(zones, float)), offset
    )
