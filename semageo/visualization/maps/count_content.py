"""The content of a map of a layer of counts."""

import numpy as np

from semageo.analysis.count_layer import TOTAL_FIELD, read_count_record, split_count_fields
from semageo.types import Indices
from semageo.vector.columns import read_numbers
from semageo.vector.features import Features
from semageo.visualization.maps.content import MapContent, SceneReference, Table, format_dates
from semageo.visualization.maps.text import get_scene_label
from semageo.visualization.maps.zone_summary import check_date, format_number, read_periods, summarize_zones

MAX_CLASS_ROWS = 6


def _build_class_table(features: Features, class_fields: list[str], recorded_names: list[str], rows: Indices) -> Table:
    names = (
        recorded_names
        if len(recorded_names) == len(class_fields) and features.name.lower().endswith(".shp")
        else class_fields
    )
    sums = {
        name: np.nansum(read_numbers(features, field)[rows]) for name, field in zip(names, class_fields, strict=True)
    }
    table_rows = [
        (name, format_number(sums[name])) for name in sorted(sums, key=lambda name: -sums[name]) if sums[name]
    ]
    return Table(["Class", "sum over zones"], table_rows[:MAX_CLASS_ROWS], len(table_rows))


def build_count_content(features: Features, label_field: str | None, date: str | None) -> MapContent:
    """Show each zone's count on `date`, or else on the last date."""
    features.check_polygons()
    features.get_field(TOTAL_FIELD, "restore it, or rename")
    zone_fields, class_fields = split_count_fields(features)
    record = read_count_record(features)
    scenes = sorted((SceneReference(*scene) for scene in record.scenes), key=lambda scene: scene.acquired, reverse=True)
    dates = sorted({scene.acquired[:10] for scene in scenes} - {""})
    periods, is_dated = read_periods(features, zone_fields)
    if date:
        check_date(date, sorted(set(periods) - {""}) if is_dated else dates if len(dates) == 1 else [])
    compared_dates = [record.compared_time[:10], *(dates[-1:] or [""])]
    summary = summarize_zones(features, zone_fields, label_field, date, compared_dates)

    if summary.periods:
        scenes = [scene for scene in scenes if {scene.source, scene.acquired[:10]} & set(summary.periods)]
    if is_dated:
        subtitle = format_dates(summary.periods)
        # A layer that was saved again has lost its scenes, but the dates still select among `--imagery`.
        scenes = scenes or [SceneReference("", period) for period in reversed(summary.periods)]
    else:
        scenes = scenes or [SceneReference(period, "") for period in summary.periods]
        subtitle = format_dates([scene.acquired[:10] for scene in scenes])
        subtitle = subtitle or (get_scene_label(summary.periods[0]) if len(summary.periods) == 1 else "")
    if record.compared_time and len(dates) == 1:
        subtitle = format_dates(compared_dates)
    tables = [_build_class_table(features, class_fields, record.class_fields, summary.shown_rows), summary.table]
    return MapContent(
        title="Object counts",
        crs=features.crs,
        subtitle=subtitle,
        zones=summary.zones,
        tables=[table for table in tables if table and table.rows],
        chart=summary.chart,
        scene_references=scenes,
        settings=record.settings,
    )
