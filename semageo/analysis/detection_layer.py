"""Reading a layer of detections together with its views, classes and recorded settings."""

import json
from dataclasses import dataclass

import numpy as np
import pandas as pd
import shapely
from pyproj import CRS

from semageo.analysis.reprojection import transform_near
from semageo.analysis.views import (
    View,
    assign_by_location,
    compute_extents,
    match_views,
    read_recorded_views,
    read_sources,
    read_times,
)
from semageo.modelfile.class_names import ClassIndex, deduplicate_class_names
from semageo.types import Array, Geometries, Indices, Mask, Scores
from semageo.vector.features import Features
from semageo.vector.footprints import add_sidecar_metadata, read_footprints

CLASS_FIELD = "class"


@dataclass(frozen=True)
class DetectionLayer:
    """The features of a layer that have a geometry, and its views. All geometries are in `crs`."""

    name: str
    crs: CRS | None
    geometries: Geometries
    centers: Geometries
    feature_indices: Indices
    """The index of each geometry among the features of the file."""
    class_ids: Indices
    view_ids: Indices
    class_names: list[str]
    views: list[View]
    searched_classes: Mask
    """`(view_count, class_count)`. A view that has a scored detection of a class was searched for it."""
    extents: Geometries
    """Each view's footprint, or else the convex hull of its detections."""
    settings: dict[str, object] | None
    """The recorded settings of `detect`, if any."""
    is_inventory: bool
    """Whether the layer is not the result of a search, like a layer of labels. It is then complete everywhere."""
    change_ids: Indices | None = None
    """In a layer of changes, each feature's index in `CHANGES`."""


def read_scores(features: Features) -> Scores | None:
    """Return the `score` field with NaN where it is empty or not a number, or None if there is no such field."""
    column = features.find_field("score")
    return None if column is None else np.asarray(pd.to_numeric(column, errors="coerce"), float)


def index_classes(listed_names: list[str], feature_names: Array) -> tuple[list[str], ClassIndex, Indices]:
    """Return the class names with one spelling each, their index by normalized name, and each feature's class."""
    codes, values = pd.factorize(feature_names)
    class_names = deduplicate_class_names([*listed_names, *sorted(values)])
    class_index = ClassIndex(class_names)
    return class_names, class_index, np.array(class_index.get_ids(values), np.int64)[codes]


def read_settings(features: Features) -> dict[str, object] | None:
    try:
        return dict(json.loads(features.metadata["semageo_settings"]))
    except (KeyError, ValueError, TypeError):
        return None


def read_detection_layer(features: Features, class_field: str = CLASS_FIELD) -> DetectionLayer:
    """Attribute each feature to a view. The result is in the CRS of the footprints, if the file has any."""
    features = add_sidecar_metadata(features)
    indices = np.flatnonzero(~shapely.is_missing(features.shapes) & ~shapely.is_empty(features.shapes))
    feature_names = features.get_class_names(class_field, indices)
    sources = read_sources(features)[indices]
    times = read_times(features)[indices]
    scores = read_scores(features)
    has_score = np.ones(len(indices), bool) if scores is None else ~np.isnan(scores[indices])
    geometries = features.shapes[indices]
    crs = features.crs
    views = []
    reference = geometries

    footprints = read_footprints(features, set(sources[has_score]) - {""})
    if footprints:
        crs = footprints.crs or crs
        polygons = footprints.get_polygons()
        reference = polygons
        views = read_recorded_views(footprints, transform_near(polygons, crs, crs, reference))
    geometries = transform_near(geometries, features.crs, crs, reference)
    centers = shapely.centroid(geometries)
    view_ids = match_views(views, sources, times, has_score)
    assign_by_location(views, view_ids, centers, times, features.name)

    has_detector_classes = class_field.casefold() == CLASS_FIELD
    listed_names = list(dict.fromkeys(name for view in views for name in view.class_names if has_detector_classes))
    class_names, class_index, class_ids = index_classes(listed_names, feature_names)
    settings = read_settings(features)
    has_scene_fields = (times != "").any() or (scores is not None and (sources != "").any())
    is_inventory = len(indices) > 0 and not (footprints or settings or has_scene_fields)
    searched_classes = np.full((len(views), len(class_names)), is_inventory or not has_detector_classes)
    searched_classes[view_ids[has_score], class_ids[has_score]] = True
    if has_detector_classes:
        for view_id, view in enumerate(views):
            searched_classes[view_id, class_index.get_ids(view.class_names)] = True
    return DetectionLayer(
        name=features.name,
        crs=crs,
        geometries=geometries,
        centers=centers,
        feature_indices=indices,
        class_ids=class_ids,
        view_ids=view_ids,
        class_names=class_names,
        views=views,
        searched_classes=searched_classes,
        extents=compute_extents(views, view_ids, geometries),
        settings=settings,
        is_inventory=is_inventory,
    )
