"""Attributing a layer's features to views. A view is one scene, with the area and the classes searched in it."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import shapely

from semageo.errors import SemageoError
from semageo.types import Array, Geometries, Indices, Mask
from semageo.urls import number_duplicate_names, redact_location
from semageo.vector.csv import unescape_formula
from semageo.vector.features import Features
from semageo.vector.schema import split_class_names

HULL_BATCH_SIZE = 10_000
"""A geometry collection copies its members, so a convex hull is computed in batches."""


@dataclass
class View:
    source: str
    acquired: str
    """The time in UTC as ISO 8601, or an empty string."""
    footprint: shapely.Geometry | None = None
    """The searched area, or None if the file does not record it."""
    class_names: tuple[str, ...] = ()
    """The searched classes, if the file records them."""
    scene_footprints: tuple[shapely.Geometry, ...] = ()
    """The parts of `footprint`: more than one if scenes have the same `source` and `acquired`."""
    layer_index: int = 0
    """The layer that holds it, if several were combined."""
    scene_sources: tuple[str, ...] = ()
    """The rasters that show it, if `source` may not name them. In a layer of changes, those of the later date."""
    compared_time: str = ""
    """In a layer of changes, `acquired` of the earlier date."""

    @property
    def date(self) -> str:
        return self.acquired[:10]


def read_sources(features: Features) -> Array:
    """Return each feature's `source` as text, which is empty if it has none. A user may have entered a signed URL."""
    column = features.find_field("source")
    if column is None:
        return np.full(len(features.shapes), "", object)
    codes, values = pd.factorize(column)
    sources = [str(value).strip() for value in values]
    if Path(features.name).suffix.lower() == ".csv":
        sources = list(map(unescape_formula, sources))
    locations = sorted(set(sources))
    names = dict(zip(locations, number_duplicate_names(list(map(redact_location, locations))), strict=True))
    return np.array([*map(names.get, sources), ""], object)[codes]


def read_times(features: Features) -> Array:
    """Return each feature's `acquired` in the format of `View.acquired`."""
    column = features.find_field("acquired")
    if column is None:
        return np.full(len(features.shapes), "", object)
    codes, values = pd.factorize(column)
    # A day-first or month-first date is ambiguous, and is treated as missing.
    times = pd.to_datetime([str(value).strip() for value in values], utc=True, errors="coerce", format="ISO8601")
    return np.array([*("" if pd.isna(time) else time.floor("s").isoformat() for time in times), ""], object)[codes]


def read_recorded_views(footprints: Features, polygons: Geometries) -> list[View]:
    """Return a view per distinct `source` and `acquired`. `polygons` are the geometries of `footprints`."""
    rows = defaultdict(list)
    for index, key in enumerate(zip(read_sources(footprints), read_times(footprints), strict=True)):
        rows[key].append(index)
    views = []
    for (source, acquired), indices in rows.items():
        names = [name for text in footprints.fields["classes"][indices] for name in split_class_names(text or "")]
        footprint = polygons[indices[0]] if len(indices) == 1 else shapely.union_all(polygons[indices])
        views.append(View(source, acquired, footprint, tuple(names), tuple(polygons[indices])))
    return views


def match_views(views: list[View], sources: Array, times: Array, has_score: Mask) -> Indices:
    """Return each feature's view by its `source` and `acquired`, or -1. Views are appended for unrecorded scenes."""
    recorded_ids = defaultdict(list)
    for view_id, view in enumerate(views):
        recorded_ids[view.source].append(view_id)
    has_sources = bool(views) or (sources != "").any()
    # In a layer of scored detections, a scene name that only unscored features have was entered manually.
    scored_sources = set(sources[has_score])
    view_ids = np.full(len(sources), -1)
    rows_by_source: dict[str, dict[str, Array]] = defaultdict(dict)
    frame = pd.DataFrame({"source": sources, "time": times})
    for (source, time), rows in frame.groupby(["source", "time"]).indices.items():
        rows_by_source[source][time] = rows
    for source, rows_by_time in rows_by_source.items():
        candidates = recorded_ids.get(source, [])
        if not candidates and has_sources and (not source or (scored_sources and source not in scored_sources)):
            continue
        scored_times = [time for time, rows in rows_by_time.items() if time and has_score[rows].any()]
        is_all_dated = bool(scored_times) and not has_score[rows_by_time.get("", [])].any()
        if len(candidates) == 1 and (len(scored_times) == 1 or (is_all_dated and not views[candidates[0]].acquired)):
            # The user may have corrected or added the time. An undated view would otherwise count as found empty.
            views[candidates[0]].acquired = scored_times[0]
        ids_by_time = {views[view_id].acquired: view_id for view_id in candidates}
        view_times = scored_times
        if not scored_times and not candidates:
            view_times = [time for time in rows_by_time if time] or [""]
        for time in view_times:
            if time not in ids_by_time:
                ids_by_time[time] = len(views)
                views.append(View(source, time))
        only_id = next(iter(ids_by_time.values())) if len(ids_by_time) == 1 else -1
        for time, rows in rows_by_time.items():
            view_ids[rows] = ids_by_time.get(time, only_id)
    return view_ids


def compute_extents(views: list[View], view_ids: Indices, geometries: Geometries) -> Geometries:
    """Return each view's footprint, or else the convex hull of its `geometries`."""
    extents = np.array([view.footprint or shapely.Polygon() for view in views], object)
    for view_id, rows in pd.Series(view_ids).groupby(view_ids).indices.items():
        if view_id >= 0 and views[view_id].footprint is None:
            batches = (
                geometries[rows[start : start + HULL_BATCH_SIZE]] for start in range(0, len(rows), HULL_BATCH_SIZE)
            )
            hulls = [shapely.convex_hull(shapely.geometrycollections(batch)) for batch in batches]
            extents[view_id] = shapely.convex_hull(shapely.geometrycollections(hulls))
    return extents


def assign_by_location(views: list[View], view_ids: Indices, centers: Geometries, times: Array, name: str) -> None:
    """Replace each -1 in `view_ids` by a view that contains the feature's center.

    A view of the feature's date is preferred, then the view of its nearest neighbor.
    """
    unassigned, assigned = np.flatnonzero(view_ids < 0), np.flatnonzero(view_ids >= 0)
    if not len(unassigned):
        return
    if not views:
        views.append(View("", ""))
    neighbor_views = np.zeros(len(unassigned), int)
    if len(assigned):
        rows, nearest = shapely.STRtree(centers[assigned]).query_nearest(centers[unassigned], all_matches=False)
        neighbor_views[rows] = view_ids[assigned[nearest]]
    footprints = np.array([view.footprint for view in views], object)
    candidates, rows = shapely.STRtree(centers[unassigned]).query(footprints, "intersects")
    dates = np.array([view.date for view in views])
    feature_dates = times[unassigned].astype("U10")
    has_same_date = (dates[candidates] == feature_dates[rows]) & (feature_dates[rows] != "")
    if not len(assigned):
        is_ambiguous = (np.bincount(rows) > 1) & (np.bincount(rows, has_same_date) != 1)
        if is_ambiguous.any():
            raise SemageoError(f"{name} has features without a `source` where scenes overlap; fill in that field")
    # Of repeated indices, the last is assigned.
    order = np.lexsort((candidates == neighbor_views[rows], has_same_date))
    neighbor_views[rows[order]] = candidates[order]
    view_ids[unassigned] = neighbor_views
