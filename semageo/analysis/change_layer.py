"""Reading a layer from `compare` as one view: the later date, in the area that both dates imaged."""

import json
from contextlib import suppress

import numpy as np
import pandas as pd
import shapely

from semageo.analysis.detection_layer import (
    CLASS_FIELD,
    DetectionLayer,
    index_classes,
    read_detection_layer,
    read_settings,
)
from semageo.analysis.reprojection import transform_near
from semageo.analysis.views import View, compute_extents, read_sources, read_times
from semageo.modelfile.class_names import ClassIndex
from semageo.types import Array, Indices, Mask
from semageo.vector.features import Features
from semageo.vector.footprints import add_sidecar_metadata, read_footprints
from semageo.vector.schema import ARRIVED, CHANGES, COMPARISON_KEY, LEFT, STAYED, UNKNOWN, split_class_names

CHANGE_FIELD = "change"
PRESENT_CHANGE_IDS = (CHANGES.index(ARRIVED), CHANGES.index(STAYED))


def _read_changes(features: Features) -> Indices:
    """Return each feature's index in `CHANGES`, or -1."""
    column = features.find_field(CHANGE_FIELD)
    if column is None:
        return np.full(len(features.shapes), -1)
    codes, values = pd.factorize(column)
    return np.append(pd.Index(CHANGES).get_indexer([str(value).strip().casefold() for value in values]), -1)[codes]


def is_change_layer(features: Features) -> bool:
    return COMPARISON_KEY in add_sidecar_metadata(features).metadata or bool((_read_changes(features) >= 0).any())


def _select_later_footprints(features: Features, sources: Array, later_sources: set[str]) -> Mask:
    """Mask the footprints of the later date. If both dates have a scene of one name, the earlier one comes first."""
    with suppress(KeyError, ValueError, TypeError):
        comparison = json.loads(features.metadata[COMPARISON_KEY])
        if np.isin(sources, comparison["after"]).any():
            later_sources = set(comparison["after"])
    is_shared = pd.Series(sources).duplicated(keep="last").to_numpy()
    return np.isin(sources, list(later_sources)) & ~is_shared


def _create_view(sources: Array, times: Array, is_earlier: Mask, is_later: Mask) -> View:
    later_sources = [source for source in dict.fromkeys(sources[is_later]) if source]
    return View(
        min(later_sources, default=""),
        max(times[is_later], default=""),
        scene_sources=tuple(later_sources),
        compared_time=max(times[is_earlier], default=""),
    )


def _read_recorded_view(footprints: Features, is_later: Mask) -> View:
    polygons = footprints.get_polygons()
    polygons = transform_near(polygons, footprints.crs, footprints.crs, polygons)
    earlier_names, later_names = (
        [name for text in footprints.fields["classes"][mask] for name in split_class_names(text or "")]
        for mask in (~is_later, is_later)
    )
    view = _create_view(read_sources(footprints), read_times(footprints), ~is_later, is_later)
    footprint = shapely.intersection(shapely.union_all(polygons[~is_later]), shapely.union_all(polygons[is_later]))
    parts = shapely.get_parts(footprint)
    view.footprint = shapely.MultiPolygon(list(parts[shapely.area(parts) > 0]))
    earlier_index = ClassIndex(earlier_names)
    view.class_names = tuple(name for name in dict.fromkeys(later_names) if name in earlier_index)
    return view


def _read_change_layer(features: Features, class_field: str) -> DetectionLayer:
    features = add_sidecar_metadata(features)
    indices = np.flatnonzero(~shapely.is_missing(features.shapes) & ~shapely.is_empty(features.shapes))
    change_ids = _read_changes(features)[indices]
    change_ids[change_ids < 0] = CHANGES.index(UNKNOWN)
    sources, times = read_sources(features)[indices], read_times(features)[indices]
    is_present = np.isin(change_ids, PRESENT_CHANGE_IDS)
    geometries, crs = features.shapes[indices], features.crs
    if footprints := read_footprints(features, set(sources) - {""}):
        is_later = _select_later_footprints(features, read_sources(footprints), set(sources[is_present]))
        view, crs = _read_recorded_view(footprints, is_later), footprints.crs or crs
    else:
        view = _create_view(sources, times, change_ids == CHANGES.index(LEFT), is_present)
    geometries = transform_near(geometries, features.crs, crs, footprints.shapes if footprints else geometries)

    listed_names = list(view.class_names) if class_field.casefold() == CLASS_FIELD else []
    class_names, _, class_ids = index_classes(listed_names, features.get_class_names(class_field, indices))
    searched_classes = np.arange(len(class_names)) < (len(listed_names) or len(class_names))
    view_ids = np.zeros(len(indices), np.int64)
    return DetectionLayer(
        name=features.name,
        crs=crs,
        geometries=geometries,
        centers=shapely.centroid(geometries),
        feature_indices=indices,
        class_ids=class_ids,
        view_ids=view_ids,
        class_names=class_names,
        views=[view],
        searched_classes=searched_classes[None],
        extents=compute_extents([view], view_ids, geometries),
        settings=read_settings(features),
        is_inventory=False,
        change_ids=change_ids,
    )


def read_object_layer(features: Features, class_field: str) -> DetectionLayer:
    """Read a layer of changes, detections or labels."""
    if is_change_layer(features):
        return _read_change_layer(features, CLASS_FIELD if class_field.casefold() == CHANGE_FIELD else class_field)
    return read_detection_layer(features, class_field)
