"""Grouping a layer's views into the rows of a count table, so that no row has repeat views of a location."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta

import numpy as np
import pandas as pd

from semageo.analysis.detection_layer import DetectionLayer
from semageo.analysis.overlap import MAX_SHEET_OVERLAP, has_overlap
from semageo.analysis.views import View
from semageo.errors import SemageoError
from semageo.types import Indices

LATEST_PER_DATE = "latest-per-date"
"""Like `date`, but where the scenes of a date overlap, the latest counts."""
MAX_SIMULTANEOUS_OVERLAP = 0.5
"""Scenes of one layer that have the same acquisition time may share this fraction of the smaller one in a row."""
MAX_PASS_DURATION = timedelta(minutes=2)
"""Scenes of different layers that were acquired within this interval are one view, however much they overlap."""


@dataclass(frozen=True)
class Grouping:
    fields: list[str]
    """The attributes of `View` that distinguish the groups."""
    groups: list[Indices]
    """The view ids of each group."""


def _split_views(layer: DetectionLayer, view_ids: Iterable[int], field: str) -> list[Indices]:
    groups = defaultdict(list)
    for view_id in view_ids:
        groups[getattr(layer.views[view_id], field)].append(view_id)
    return [np.array(groups[value]) for value in sorted(groups)]


def _check_distinct_names(layer: DetectionLayer) -> None:
    for view in layer.views:
        if has_overlap(np.array(view.scene_footprints, object)):
            raise SemageoError(
                f"{layer.name} has overlapping scenes that are all named {view.source}, so their detections cannot "
                "be distinguished; run detect again with --overwrite"
            )


def _get_max_overlap(first: View, second: View, allow_simultaneous: bool) -> float:
    if first.layer_index != second.layer_index:
        if (first.source, first.acquired) == (second.source, second.acquired):
            return 1
        if allow_simultaneous and first.acquired and second.acquired:
            interval = datetime.fromisoformat(first.acquired) - datetime.fromisoformat(second.acquired)
            return 1 if abs(interval) <= MAX_PASS_DURATION else MAX_SHEET_OVERLAP
    is_simultaneous = allow_simultaneous and first.acquired and first.acquired == second.acquired
    return MAX_SIMULTANEOUS_OVERLAP if is_simultaneous else MAX_SHEET_OVERLAP


def group_views(layer: DetectionLayer, by: str, zone_ids: Indices, view_ids: Indices) -> Grouping:
    """Group the views `by` auto, date, source or none. `zone_ids` and `view_ids` are those of the zones' detections."""
    _check_distinct_names(layer)
    all_views = np.arange(len(layer.views))
    times = np.array([view.acquired for view in layer.views], object)
    dates = {view.date for view in layer.views}
    has_unknown_area = np.array([view.footprint is None and not layer.is_inventory for view in layer.views], bool)
    zones_by_view = pd.Series(zone_ids).groupby(view_ids).unique().to_dict() if has_unknown_area.any() else {}

    def has_repeat_views(group: Indices, allow_simultaneous: bool = False) -> bool:
        views = [layer.views[view_id] for view_id in group]
        if has_overlap(layer.extents[group], lambda i, j: _get_max_overlap(views[i], views[j], allow_simultaneous)):
            return True
        if not has_unknown_area[group].any():
            return False
        # Without footprints, scenes that share a zone may be sparse views of it, unless they are simultaneous.
        acquisition_by_zone: dict[int, object] = {}
        return any(
            acquisition_by_zone.setdefault(zone_id, times[view_id] or view_id) != (times[view_id] or view_id)
            for view_id in group
            for zone_id in zones_by_view.get(view_id, ())
        )

    if by == LATEST_PER_DATE:
        return Grouping(["date"], _split_views(layer, all_views, "date"))
    if by == "date" and dates == {""}:
        raise SemageoError("--by date needs acquisition times, and the detections have none; use --by source")
    if by == "auto":
        is_combined = any(view.layer_index for view in layer.views)
        if is_combined and "" not in dates:
            by = "date"
        elif is_combined and (layer.is_inventory or len(dates) > 1):
            by = "source"
        elif not ((len(dates) > 1 and has_unknown_area.any()) or has_repeat_views(all_views)):
            by = "none"
        elif "" in dates or any(map(has_repeat_views, _split_views(layer, all_views, "date"))):
            by = "source"
        else:
            by = "date"
    if by == "none":
        return Grouping([], [all_views] if len(all_views) else [])

    fields, groups = [by], _split_views(layer, all_views, by)
    for field in ("source", "acquired"):
        parts = [
            _split_views(layer, group, field) if has_repeat_views(group, allow_simultaneous=True) else [group]
            for group in groups
        ]
        if any(len(subgroups) > 1 for subgroups in parts):
            fields.append(field)
            groups = [group for subgroups in parts for group in subgroups]
    return Grouping(fields, groups)
