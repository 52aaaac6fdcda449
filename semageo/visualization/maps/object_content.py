"""The content of a map of detections or changes."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
import shapely

from semageo.analysis.class_merging import merge_class_names
from semageo.analysis.counting import count_detections
from semageo.analysis.detection_layer import CLASS_FIELD, DetectionLayer
from semageo.analysis.ground_area import measure_areas
from semageo.analysis.grouping import LATEST_PER_DATE
from semageo.analysis.overlap import compute_keep_mask, has_overlap
from semageo.analysis.zones import ZoneIndex, Zones
from semageo.errors import SemageoError, SemageoWarning
from semageo.modelfile.class_names import ClassIndex, deduplicate_class_names
from semageo.modelfile.file import DEFAULT_MODEL, open_model
from semageo.types import Indices, Mask
from semageo.vector.features import Features
from semageo.vector.schema import ARRIVED, CHANGES, LEFT, STAYED, UNKNOWN
from semageo.vector.style import CHANGE_COLORS, CHANGE_LINE_STYLES, assign_class_colors
from semageo.visualization.maps.content import (
    MAX_SCENE_COUNT,
    Category,
    Chart,
    MapContent,
    SceneReference,
    Table,
    format_dates,
)
from semageo.visualization.maps.zone_summary import (
    MAX_CHART_SERIES,
    MAX_TABLE_ROWS,
    MIN_COMPLETE_FRACTION,
    ZoneSummary,
    build_change_chart,
    check_date,
    format_number,
    summarize_zones,
)

UNCLASSIFIED = "unclassified"


def fill_missing_classes(features: Features, class_field: str) -> Features:
    """Give a class to the features that were added without one. A layer without the default field has one class."""
    if class_field == CLASS_FIELD and features.find_field(class_field) is None:
        return replace(
            features, fields={**features.fields, class_field: np.full(len(features.shapes), "object", object)}
        )
    codes, values = pd.factorize(features.get_field(class_field, "set --class-field to"))
    names = [value if str(value).strip() else UNCLASSIFIED for value in values.tolist()]
    return replace(features, fields={**features.fields, class_field: np.array([*names, UNCLASSIFIED], object)[codes]})


def _select_classes(layer: DetectionLayer, class_mask: Mask) -> DetectionLayer:
    keep_mask = class_mask[layer.class_ids]
    return replace(
        layer,
        geometries=layer.geometries[keep_mask],
        centers=layer.centers[keep_mask],
        feature_indices=layer.feature_indices[keep_mask],
        class_ids=layer.class_ids[keep_mask],
        view_ids=layer.view_ids[keep_mask],
        change_ids=None if layer.change_ids is None else layer.change_ids[keep_mask],
        searched_classes=layer.searched_classes & class_mask,
    )


def _build_class_categories(
    layer: DetectionLayer, merged_classes: Mapping[str, Sequence[str]], classes: Sequence[str] | None
) -> tuple[list[Category], Indices]:
    """Return the categories in the colors of the QGIS style, and each class's index among them, or -1."""
    thresholds = (layer.settings or {}).get("thresholds")
    model_names = list(thresholds) if isinstance(thresholds, dict) else open_model(DEFAULT_MODEL).metadata.class_names
    model_names = model_names if any(name in ClassIndex(model_names) for name in layer.class_names) else []
    styled_names = deduplicate_class_names([*model_names, *layer.class_names])
    colors, styled_index = list(assign_class_colors(styled_names).values()), ClassIndex(styled_names)
    names, merged_ids = merge_class_names(layer.class_names, merged_classes)
    is_selected = np.full(len(names), classes is None)
    class_index, member_index = ClassIndex(names), ClassIndex(layer.class_names)
    is_member_selected = np.zeros(len(merged_ids), bool)
    for name in classes or ():
        if name in class_index:
            is_selected[class_index[name]] = True
        elif name in member_index:
            is_member_selected[member_index[name]] = True
        else:
            raise SemageoError(f"--classes must be among the layer's classes ({', '.join(names)}), got {name!r}")
    merged_ids = np.where(is_selected[merged_ids] | is_member_selected, merged_ids, -1)
    color_ids = np.array(styled_index.get_ids(layer.class_names), np.int64)
    ordered_ids = sorted(set(merged_ids.tolist()) - {-1}, key=lambda index: color_ids[merged_ids == index].min())
    categories = [Category(names[index], colors[color_ids[merged_ids == index].min()]) for index in ordered_ids]
    return categories, pd.Index(ordered_ids).get_indexer(merged_ids)


def _group_views_by_date(layer: DetectionLayer, date: str | None) -> dict[str, Indices]:
    """Return the view ids by date. There is one group if no location has two dates, and `date` is None."""
    view_dates = np.array([view.date for view in layer.views], object)
    dates = sorted(set(view_dates) - {""})
    if date:
        check_date(date, dates)
    is_unrecorded = any(view.footprint is None for view in layer.views)
    if date or (len(dates) > 1 and (is_unrecorded or has_overlap(layer.extents))):
        return {date: np.flatnonzero(view_dates == date) for date in dates}
    return {"": np.arange(len(layer.views))}


def _build_class_chart(
    layer: DetectionLayer, groups: dict[str, Indices], counts: pd.DataFrame, categories: Sequence[Category]
) -> Chart:
    """`counts` has a row per view and a column per category."""
    counts = counts[counts.sum().sort_values(ascending=False, kind="stable").index[:MAX_CHART_SERIES]].sort_index(
        axis=1
    )
    counts = counts.loc[:, counts.sum() > 0] if counts.sum().any() else counts
    values = np.array([counts.iloc[group].sum(min_count=1) for group in groups.values()]).T
    is_partial = np.zeros(len(groups), bool)
    if all(view.footprint is not None for view in layer.views):
        areas = measure_areas(
            np.array([shapely.union_all(layer.extents[group]) for group in groups.values()]), layer.crs
        )
        is_partial = areas < MIN_COMPLETE_FRACTION * areas.max()
    names = [categories[index].name for index in counts.columns]
    colors = [categories[index].color for index in counts.columns]
    return Chart("Objects by date", list(groups), names, values, is_partial & np.isfinite(values), colors)


def _count_by_view(layer: DetectionLayer, keep_mask: Mask, category_ids: Indices, category_count: int) -> pd.DataFrame:
    """Return a row per view and a column per category, with NaN where it was not searched for."""
    counts, is_searched = np.zeros((2, category_count + 1, len(layer.views)))
    np.add.at(counts, (category_ids[layer.class_ids[keep_mask]], layer.view_ids[keep_mask]), 1)
    np.add.at(is_searched, category_ids, layer.searched_classes.T)
    return pd.DataFrame(np.where(counts + is_searched > 0, counts, np.nan)[:-1].T)


def _summarize_layer_zones(
    layer: DetectionLayer, zones: Zones, label_field: str | None, date: str, compared_dates: Sequence[str]
) -> ZoneSummary:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".* does not record all the searched area", SemageoWarning)
        counts = count_detections(layer, zones, LATEST_PER_DATE if date else "none")
    fields = {
        name: column.to_numpy(zero_copy_only=False)
        for name, column in zip(counts.table.column_names, counts.table.columns, strict=True)
    }
    zone_fields = counts.table.column_names[: zones.table.num_columns]
    # `label_field` is the field's name among the zones, which `count_detections` may have prefixed.
    renamed = {old.casefold(): new for old, new in zip(zones.table.column_names, zone_fields, strict=True)}
    if label_field and label_field.casefold() not in renamed:
        names = ", ".join(zones.table.column_names)
        raise SemageoError(f"--label-field must be one of the zones' fields ({names}), got {label_field!r}")
    label_field = label_field and renamed[label_field.casefold()]
    features = Features("the zones", "", counts.polygons, fields, counts.crs)
    return summarize_zones(features, zone_fields, label_field, date or None, compared_dates)


def _list_scene_references(layer: DetectionLayer, view_ids: Indices, zones: Zones | None) -> list[SceneReference]:
    """List the latest scene first. Of more than a map can show, only those that intersect `zones` are listed."""
    if zones and len(view_ids) > MAX_SCENE_COUNT:
        index = ZoneIndex(zones, layer.crs)
        extents = index.transform(layer.extents[view_ids])
        view_ids = view_ids[[len(index.compute_covered_fractions(extent)[0]) > 0 for extent in extents[:, None]]]
    views = sorted((layer.views[view_id] for view_id in view_ids), key=lambda view: view.acquired, reverse=True)
    return [SceneReference(source, view.acquired) for view in views for source in view.scene_sources or [view.source]]


def _describe_changes(
    content: MapContent, classes: Sequence[Category], class_ids: Indices, change_ids: Indices, dates: Sequence[str]
) -> None:
    """Color by `change`, and list the changes of each class."""
    counts = np.zeros((len(classes), len(CHANGES)), np.int64)
    np.add.at(counts, (class_ids, change_ids), 1)
    changes = pd.DataFrame(counts, [category.name for category in classes], CHANGES)[counts.any(1)]
    shown_changes = [name for name in CHANGES if name != UNKNOWN or changes[UNKNOWN].any()]
    content.title = "Changes"
    content.categories = [
        Category(name, CHANGE_COLORS[name], name in CHANGE_LINE_STYLES, name in (ARRIVED, LEFT), name == STAYED)
        for name in shown_changes
    ]
    content.subtitle = format_dates(dates) if all(dates) else ""
    if len(changes):
        header = [ARRIVED, LEFT, STAYED]
        rows = [(name, *map(format_number, row)) for name, row in changes[header].iloc[:MAX_TABLE_ROWS].iterrows()]
        content.tables.append(Table(["Class", *header], rows, len(changes)))
        content.chart = build_change_chart(list(changes.index), changes, dates)


def build_object_content(
    layer: DetectionLayer,
    zones: Zones | None,
    label_field: str | None,
    date: str | None,
    classes: Sequence[str] | None,
    merged_classes: Mapping[str, Sequence[str]],
) -> MapContent:
    """Show the objects of `date`, or of the last date where there are several, each from its latest view."""
    categories, category_ids = _build_class_categories(layer, merged_classes, classes)
    layer = _select_classes(layer, category_ids >= 0)
    groups = _group_views_by_date(layer, date)
    date = date or list(groups)[-1]
    keep_mask = compute_keep_mask(layer, list(groups.values()))
    is_shown = keep_mask & np.isin(layer.view_ids, groups[date])
    views = sorted((layer.views[view_id] for view_id in groups[date]), key=lambda view: view.acquired, reverse=True)
    footprints = np.array([view.footprint for view in views if view.footprint], object)
    geometries, class_ids = layer.geometries[is_shown], category_ids[layer.class_ids[is_shown]]
    style_ids = class_ids if layer.change_ids is None else layer.change_ids[is_shown]
    content = MapContent(
        title="Detected objects",
        crs=layer.crs,
        subtitle=format_dates([view.date for view in views]),
        focus=np.concatenate([footprints, layer.centers[is_shown]]),
        searched_area=footprints if len(footprints) == len(views) else footprints[:0],
        categories=categories,
        iter_objects=lambda: [(geometries, style_ids)],
        scene_references=_list_scene_references(layer, groups[date], zones),
        settings=layer.settings,
    )
    compared_dates = [views[0].compared_time[:10], views[0].date] if views else ["", ""]
    if layer.change_ids is not None:
        _describe_changes(content, categories, class_ids, style_ids, compared_dates)
        keep_mask &= np.isin(layer.change_ids, [CHANGES.index(ARRIVED), CHANGES.index(STAYED)])
    elif not date and has_overlap(layer.extents) and not all(view.acquired for view in views):
        message = (
            "scenes without an acquisition time overlap, so the map shows one of them there; run detect with --acquired"
        )
        warnings.warn(message, SemageoWarning, stacklevel=2)
    if zones:
        summary = _summarize_layer_zones(layer, zones, label_field, date, compared_dates)
        content.zones, content.chart = summary.zones, summary.chart
        content.tables = [summary.table] if summary.table else []
        if layer.change_ids is not None:
            names = [category.name for index, category in enumerate(categories) if (class_ids == index).any()]
            content.subtitle = " · ".join(filter(None, [content.subtitle, ", ".join(names)]))
    elif len(groups) > 1 and categories:
        counts = _count_by_view(layer, keep_mask, category_ids, len(categories))
        content.chart = _build_class_chart(layer, groups, counts, categories)
    return content
