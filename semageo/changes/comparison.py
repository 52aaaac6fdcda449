"""The flow of a comparison: two epochs → objects by block → offset → changes → a layer."""

import json
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import shapely

from semageo.analysis.zones import ZoneIndex, Zones
from semageo.changes.classification import ChangeClassifier
from semageo.changes.objects import ObjectStore, open_object_store, shift_geometries
from semageo.changes.offset_field import OffsetField
from semageo.changes.offset_sampling import OffsetEstimate, estimate_offset
from semageo.changes.pair import AFTER, BEFORE, EpochPair
from semageo.changes.patches import open_patch_reader
from semageo.errors import SemageoWarning
from semageo.inference.keys import get_package_version
from semageo.modelfile.class_names import ClassIndex
from semageo.types import Geometries, Indices
from semageo.vector.layer import OutputLayer
from semageo.vector.schema import CHANGE_SCHEMA, COMPARISON_KEY, FOOTPRINT_SCHEMA, join_class_names, read_geometries


@dataclass(frozen=True)
class Offset:
    """The median displacement of the later date from the earlier one. It was removed."""

    method: str
    """What it was measured from: `imagery`, `objects`, or `none` if it is assumed to be zero."""
    east_m: float
    north_m: float
    sample_count: int


def _summarize_offset(estimate: OffsetEstimate) -> Offset:
    offsets = estimate.field.offsets
    east_m, north_m = (np.median(offsets, axis=0).round(2) + 0.0).tolist() if len(offsets) else (0.0, 0.0)
    return Offset(estimate.method, east_m, north_m, len(offsets))


def _warn_about_offset(pair: EpochPair, method: str) -> None:
    if method == "imagery":
        return
    names = [epoch.name for epoch in pair.epochs if not any(view.scene for view in epoch.views)]
    if names:
        cause, remedy = f"the imagery of {' and '.join(names)} was not found", "give the rasters instead"
    elif pair.has_shared_raster():
        cause, remedy = "both dates name the same raster", "give each date its own raster"
    else:
        cause, remedy = "the dates share no distinct ground", "check that they line up within 60 m"
    outcome = "was estimated from the objects" if method == "objects" else "is unknown, and taken as zero"
    warnings.warn(f"{cause}, so the offset between the dates {outcome}; {remedy}", SemageoWarning, stacklevel=2)


def _get_class_ids(table: pa.Table, class_index: ClassIndex) -> Indices:
    encoded = table["class"].combine_chunks().dictionary_encode()
    return np.array(class_index.get_ids(encoded.dictionary.to_pylist()), np.int64)[encoded.indices.to_numpy()]


def _store_objects(pair: EpochPair, store: ObjectStore) -> None:
    class_index = ClassIndex(pair.class_names)
    for epoch_index, (epoch, coverage) in enumerate(zip(pair.epochs, pair.coverages, strict=True)):
        for table, crs in epoch.iter_objects():
            polygons, class_ids = pair.plane.project(read_geometries(table), crs), _get_class_ids(table, class_index)
            truncated = table["truncated"].fill_null(False).to_numpy()
            keep_mask = coverage.compute_keep_mask(polygons, table["view_id"].to_numpy(), class_ids, truncated)
            store.add_objects(epoch_index, table.filter(keep_mask), polygons[keep_mask], class_ids[keep_mask])


def _align_footprints(pair: EpochPair, offsets: OffsetField) -> Geometries:
    """Return the footprints of the earlier epoch, each translated by its offset at its center."""
    areas = pair.coverages[BEFORE].areas
    centers = np.nan_to_num(shapely.bounds(shapely.centroid(areas))[:, :2])
    view_ids = np.column_stack([np.arange(len(areas)), pair.coverages[AFTER].locate_points(centers)])
    return shift_geometries(areas, offsets.compute_offsets(centers, view_ids)[0])


def _build_footprints(pair: EpochPair, offsets: OffsetField, class_names: Sequence[str], aoi: Zones | None) -> pa.Table:
    """Return the footprints of the earlier epoch, then those of the later one, within the AOI."""
    class_index, rows = ClassIndex(class_names), []
    for epoch, areas in zip(pair.epochs, (_align_footprints(pair, offsets), pair.coverages[AFTER].areas), strict=True):
        for view, area in zip(epoch.views, areas, strict=True):
            if aoi:
                area = _clip_to_aoi(pair, area, aoi)
            parts = shapely.get_parts(pair.plane.unproject(np.array([area]), pair.crs))
            if (is_polygon := shapely.area(parts) > 0).any():
                classes = join_class_names([name for name in view.class_names if name in class_index])
                geometry = shapely.MultiPolygon(parts[is_polygon].tolist()).wkb
                rows.append(
                    {"source": view.source, "acquired": view.acquired, "classes": classes, "geometry": geometry}
                )
    return pa.Table.from_pylist(rows, FOOTPRINT_SCHEMA)


def _clip_to_aoi(pair: EpochPair, area: shapely.Geometry, aoi: Zones) -> shapely.Geometry:
    """Intersect in the CRS of `aoi`, whose polygons may reach beyond the domain of the plane."""
    areas = shapely.make_valid(pair.plane.unproject(np.array([area]), aoi.crs), method="structure")
    clipped = shapely.union_all(shapely.intersection(areas, aoi.polygons))
    return pair.plane.project(np.array([clipped]), aoi.crs)[0]


def _build_metadata(pair: EpochPair, offset: Offset) -> dict[str, str]:
    before, after = pair.epochs
    record = {
        "before": [view.source for view in before.views],
        "after": [view.source for view in after.views],
        "offset": vars(offset),
    }
    versions = {"semageo_version": get_package_version(), COMPARISON_KEY: json.dumps(record)}
    return {**before.metadata, **after.metadata, **versions}


@contextmanager
def open_comparison(
    pair: EpochPair, class_names: Sequence[str], aoi: Zones | None
) -> Iterator[tuple[OutputLayer, Offset]]:
    """Yield the changes of `class_names` as a layer, whose tables are computed as they are consumed."""
    aoi_index = aoi and ZoneIndex(aoi, pair.crs)
    has_times = any(view.acquired for epoch in pair.epochs for view in epoch.views)
    schema = pa.schema(field for field in CHANGE_SCHEMA if has_times or field.name != "acquired")
    with open_object_store() as store, open_patch_reader(pair.plane, pair.list_scenes()) as reader:
        _store_objects(pair, store)
        estimate = estimate_offset(pair, store, reader)
        _warn_about_offset(pair, estimate.method)
        classifier = ChangeClassifier(pair, estimate.field, reader, np.isin(pair.class_names, class_names))

        def iter_tables() -> Iterator[pa.Table]:
            for block in store.list_blocks():
                before, after = store.read_objects(BEFORE, block), store.read_objects(AFTER, block)
                table, polygons = classifier.classify_block(block, before, after)
                polygons = pair.plane.unproject(polygons, pair.crs)
                columns = {name: table[name] for name in schema.names} | {
                    "class": pa.array(pair.class_names, pa.string()).take(table["class_id"]),
                    "geometry": pa.array(shapely.to_wkb(polygons), pa.binary()),
                }
                table = pa.table(columns, schema=schema)
                if aoi_index:
                    table = table.take(np.unique(aoi_index.locate_points(shapely.centroid(polygons))[1]))
                if len(table):
                    yield table

        offset = _summarize_offset(estimate)
        metadata, footprints = _build_metadata(pair, offset), _build_footprints(pair, estimate.field, class_names, aoi)
        yield OutputLayer(schema, iter_tables(), pair.crs, metadata=metadata, footprints=footprints), offset
