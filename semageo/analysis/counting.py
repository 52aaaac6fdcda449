"""Counting a layer's detections per class and zone."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import shapely

from semageo.analysis.change_layer import PRESENT_CHANGE_IDS
from semageo.analysis.class_merging import merge_class_names
from semageo.analysis.count_layer import AREA_FIELD, DENSITY_FIELD, IMAGED_FIELD, TOTAL_FIELD, build_count_metadata
from semageo.analysis.detection_layer import DetectionLayer
from semageo.analysis.grid import create_grid
from semageo.analysis.grouping import Grouping, group_views
from semageo.analysis.overlap import compute_keep_mask, group_classes_by_views
from semageo.analysis.zones import ZoneIndex, Zones
from semageo.errors import SemageoError, SemageoWarning
from semageo.types import Array, Geometries, Indices, Mask
from semageo.vector.schema import CHANGES, UNKNOWN

IMAGED_DIGITS = 4
AREA_DIGITS = 8
DENSITY_SIGNIFICANT_DIGITS = 6
RESERVED_FIELDS = ("fid", "geom", "geometry")


@dataclass(frozen=True)
class _Coverage:
    """The zones in which a group of views searched a set of classes."""

    group_id: int
    zone_ids: Indices
    fractions: Array
    """The searched fraction of each zone; 0 if it is unknown."""
    class_mask: Mask | None
    """None stands for any class."""


def _get_searched_areas(layer: DetectionLayer) -> Geometries:
    """Return the area that each view is known to have searched. Without an AOI, that includes its hull."""
    had_no_aoi = layer.settings is not None and not layer.settings.get("aoi")
    is_known = [view.footprint is not None or had_no_aoi for view in layer.views]
    return np.where(np.array(is_known, bool), layer.extents, shapely.Polygon())


def _iter_coverage(layer: DetectionLayer, index: ZoneIndex, grouping: Grouping) -> Iterator[_Coverage]:
    areas = index.transform(_get_searched_areas(layer))
    for group_id, group in enumerate(grouping.groups):
        zone_ids, fractions = index.compute_covered_fractions(areas[group])
        yield _Coverage(group_id, zone_ids, fractions, None)
        for class_mask, view_ids in group_classes_by_views(layer, group):
            if len(view_ids) == len(group):
                yield _Coverage(group_id, zone_ids, fractions, class_mask)
            else:
                yield _Coverage(group_id, *index.compute_covered_fractions(areas[view_ids]), class_mask)


@dataclass(frozen=True)
class _Counts:
    """A row per zone and group. A zone that no view intersects has one row, with the group id -1."""

    zone_ids: Indices
    group_ids: Indices
    counts: Array
    searched_mask: Mask
    """`(row_count, class_count)`, like `counts` and `class_fractions`."""
    class_fractions: Array
    fractions: Array
    is_recorded: Mask
    """Whether every view of the row's group has a footprint."""
    areas_km2: Array
    """The area of the whole zone; NaN without a CRS."""
    change_counts: Array
    """`(row_count, len(CHANGES))`."""


def _count_by_zone(layer: DetectionLayer, zones: Zones, by: str) -> tuple[_Counts, Grouping]:
    index = ZoneIndex(zones, layer.crs)
    zone_ids, detection_indices = index.locate_points(layer.centers)
    grouping = group_views(layer, by, zone_ids, layer.view_ids[detection_indices])
    is_kept = compute_keep_mask(layer, grouping.groups)[detection_indices]
    zone_ids, detection_indices = zone_ids[is_kept], detection_indices[is_kept]
    view_ids = layer.view_ids[detection_indices]
    group_by_view = np.empty(len(layer.views), np.int64)
    for group_id, group in enumerate(grouping.groups):
        group_by_view[group] = group_id

    # A row's key is zone_id * stride + group_id + 1, so that keys sort by zone, then group.
    stride = len(grouping.groups) + 1
    coverages = list(_iter_coverage(layer, index, grouping))
    coverage_keys = [coverage.zone_ids * stride + coverage.group_id + 1 for coverage in coverages]
    detection_keys = zone_ids * stride + group_by_view[view_ids] + 1
    keys = np.unique(np.concatenate([detection_keys, *coverage_keys]))
    keys = np.union1d(keys, np.setdiff1d(np.arange(len(zones.polygons)), keys // stride) * stride)

    shape = len(keys), len(layer.class_names)
    counts = np.zeros(shape, np.int64)
    class_fractions = np.zeros(shape)
    fractions = np.zeros(len(keys))
    detection_rows = np.searchsorted(keys, detection_keys)
    change_counts = np.zeros((len(keys), len(CHANGES)), np.int64)
    is_present = np.ones(len(detection_rows), bool)
    if layer.change_ids is not None:
        np.add.at(change_counts, (detection_rows, layer.change_ids[detection_indices]), 1)
        is_present = np.isin(layer.change_ids[detection_indices], PRESENT_CHANGE_IDS)
    np.add.at(counts, (detection_rows[is_present], layer.class_ids[detection_indices[is_present]]), 1)
    for coverage, row_keys in zip(coverages, coverage_keys, strict=True):
        rows = np.searchsorted(keys, row_keys)
        if coverage.class_mask is None:
            fractions[rows] = coverage.fractions
        else:
            class_fractions[np.ix_(rows, coverage.class_mask)] = coverage.fractions[:, None]
    searched_mask = (counts > 0) | (class_fractions > 0) | layer.is_inventory
    # A view without a footprint has searched at least the zones that hold its detections.
    is_unrecorded = np.array([view.footprint is None for view in layer.views], bool)[view_ids]
    if layer.change_ids is not None:
        is_unrecorded &= layer.change_ids[detection_indices] != CHANGES.index(UNKNOWN)
    np.logical_or.at(searched_mask, detection_rows[is_unrecorded], layer.searched_classes[view_ids[is_unrecorded]])
    zone_ids, group_ids = keys // stride, keys % stride - 1
    has_footprints = [all(layer.views[view_id].footprint is not None for view_id in group) for group in grouping.groups]
    is_recorded = np.array([*has_footprints, all(has_footprints) and bool(has_footprints or layer.settings)])[group_ids]
    areas_km2 = index.areas[zone_ids] / 1e6 if zones.crs else np.full(len(keys), np.nan)
    result = _Counts(
        zone_ids, group_ids, counts, searched_mask, class_fractions, fractions, is_recorded, areas_km2, change_counts
    )
    return result, grouping


def _merge_classes(result: _Counts, merged_ids: Indices, class_count: int) -> _Counts:
    """Add up the columns that have the same `merged_ids`. The least searched member gives the imaged fraction."""
    shape = class_count, len(result.counts)
    counts, searched_mask, fractions = np.zeros(shape, np.int64), np.zeros(shape, bool), np.full(shape, np.inf)
    np.add.at(counts, merged_ids, result.counts.T)
    np.logical_or.at(searched_mask, merged_ids, result.searched_mask.T)
    np.minimum.at(fractions, merged_ids, np.where(result.class_fractions > 0, result.class_fractions, np.inf).T)
    fractions[np.isinf(fractions)] = 0
    return replace(result, counts=counts.T, searched_mask=searched_mask.T, class_fractions=fractions.T)


def _compute_densities(result: _Counts) -> Array:
    """Return the objects per km², with each class over the area that was searched for it.

    Without footprints, the whole zone is assumed to have been searched.
    """
    fractions = np.where(result.class_fractions > 0, result.class_fractions, result.fractions[:, None])
    fractions[~result.is_recorded] = 1
    with np.errstate(divide="ignore", invalid="ignore"):
        densities = np.where(result.counts > 0, result.counts / fractions, 0).sum(1) / result.areas_km2
        scales = 10 ** (DENSITY_SIGNIFICANT_DIGITS - 1 - np.floor(np.log10(np.where(densities > 0, densities, 1))))
        return (densities * scales).round() / scales


def _get_group_columns(layer: DetectionLayer, grouping: Grouping, group_ids: Indices) -> dict[str, pa.Array]:
    """Return a column per grouping field. A value is null where the views of a group differ in it."""
    columns = {}
    for field in grouping.fields:
        values = [{getattr(layer.views[view_id], field) for view_id in group} for group in grouping.groups]
        labels = [value.pop() if len(value) == 1 else None for value in values]
        columns[field] = pa.array([None, *labels], pa.string()).take(group_ids + 1)
    return columns


def _get_imaged_columns(layer: DetectionLayer, result: _Counts, class_names: list[str]) -> dict[str, pa.Array]:
    is_recorded = [view.footprint is not None for view in layer.views]
    if not all(is_recorded) or not (is_recorded or layer.settings):
        if not layer.is_inventory or not result.searched_mask.any(1).all():
            message = (
                f"{layer.name} does not record all the searched area, so zones without detections may be empty, "
                "and densities are over whole zones"
            )
            warnings.warn(f"{message}; run detect again to record it", SemageoWarning, stacklevel=2)
        if not any(is_recorded):
            return {}
    fractions = result.fractions.round(IMAGED_DIGITS)
    columns = {IMAGED_FIELD: pa.array(fractions, mask=~result.is_recorded)}
    for name, class_fractions in zip(class_names, result.class_fractions.round(IMAGED_DIGITS).T, strict=True):
        if ((class_fractions > 0) & (class_fractions != fractions) & result.is_recorded).any():
            columns[f"{IMAGED_FIELD}_{name}"] = pa.array(class_fractions, mask=~result.is_recorded)
    return columns


def _prefix_names(names: list[str], prefix: str, used_names: list[str]) -> list[str]:
    """Prefix each of `names` that equals one of `used_names` in any letter case, until it is unique."""
    used_keys = set(map(str.casefold, used_names))
    original_keys = set(map(str.casefold, names))
    renamed = []
    for name in names:
        new_name = name
        while new_name.casefold() in used_keys or (new_name != name and new_name.casefold() in original_keys):
            new_name = prefix + new_name
        renamed.append(new_name)
    return renamed


def _check_zones_near_footprints(layer: DetectionLayer, zones: Zones) -> None:
    """Raise unless a zone is within one diameter of a footprint, where a cloud mask may have removed the ground."""
    vicinities = shapely.buffer(shapely.envelope(layer.extents), shapely.minimum_bounding_radius(layer.extents) * 2)
    index = ZoneIndex(zones, layer.crs)
    if not len(index.compute_covered_fractions(index.transform(vicinities))[0]):
        raise SemageoError("no zone overlaps the searched area; check the zones and their CRS")


def count_detections(
    layer: DetectionLayer,
    zones: Zones | float,
    by: str = "auto",
    merged_classes: Mapping[str, Sequence[str]] | None = None,
) -> Zones:
    """Return `zones`, or the cells of a grid of that size in meters, with a row per zone and group of views.

    A detection counts where its center is. A count is null where its class was not searched for.
    """
    class_names, merged_ids = merge_class_names(layer.class_names, merged_classes or {})
    is_grid = not isinstance(zones, Zones)
    if not isinstance(zones, Zones):
        footprints = np.array([view.footprint for view in layer.views if view.footprint], object)
        zones = create_grid(np.concatenate([footprints, layer.geometries]), layer.crs, zones)
    result, grouping = _count_by_zone(layer, zones, by)
    has_view = result.group_ids >= 0
    if is_grid and not layer.is_inventory:
        result = _Counts(*(column[has_view] for column in vars(result).values()))
    elif len(has_view) and not has_view.any() and len(layer.centers) and layer.views[0].footprint:
        _check_zones_near_footprints(layer, zones)
    densities = _compute_densities(result)
    if merged_classes:
        result = _merge_classes(result, merged_ids, len(class_names))

    is_searched = result.searched_mask.any(1) if class_names else result.fractions > 0
    group_columns = _get_group_columns(layer, grouping, result.group_ids)
    summary_columns = {TOTAL_FIELD: pa.array(result.counts.sum(1), mask=~is_searched)}
    if layer.change_ids is not None:
        for name, values in zip(CHANGES, result.change_counts.T, strict=True):
            summary_columns[name] = pa.array(values, mask=~is_searched & (values == 0))
    summary_columns |= _get_imaged_columns(layer, result, class_names)
    used_names = [*group_columns, *summary_columns, *RESERVED_FIELDS]
    class_fields = _prefix_names(class_names, "class_", used_names)
    class_columns = {
        name: pa.array(result.counts[:, class_id], mask=~result.searched_mask[:, class_id])
        for class_id, name in enumerate(class_fields)
    }
    # A zone's own `density` keeps its name, unless it is that of an earlier count.
    zone_fields = zones.table.column_names
    kept_names = class_fields if TOTAL_FIELD in zone_fields else class_fields + zone_fields
    area_field, density_field = _prefix_names([AREA_FIELD, DENSITY_FIELD], "count_", kept_names)
    columns = group_columns | class_columns | summary_columns
    columns[area_field] = pa.array(result.areas_km2.round(AREA_DIGITS), mask=~np.isfinite(result.areas_km2))
    columns[density_field] = pa.array(densities, mask=~is_searched | ~np.isfinite(densities))
    names = _prefix_names(zone_fields, "zone_", [*columns, *RESERVED_FIELDS])
    schema = [field.with_name(name) for field, name in zip(zones.table.schema, names, strict=True)]
    table = pa.table(
        [*(column.take(result.zone_ids) for column in zones.table.columns), *columns.values()],
        schema=pa.schema([*schema, *((name, column.type) for name, column in columns.items())]),
    )
    return Zones(
        table, zones.polygons[result.zone_ids], zones.crs, build_count_metadata(layer, grouping.fields, class_fields)
    )
