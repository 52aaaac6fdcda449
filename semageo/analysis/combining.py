"""Combining several detection layers into one, in which a scene that two of them hold is recognized."""

import warnings
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import shapely
from pyproj import CRS

from semageo.analysis.detection_layer import DetectionLayer
from semageo.analysis.overlap import has_overlap
from semageo.analysis.reprojection import can_transform, transform_near
from semageo.errors import SemageoError, SemageoWarning
from semageo.geo.crs import WGS84
from semageo.modelfile.class_names import ClassIndex, deduplicate_class_names
from semageo.types import Geometries, Indices

MAX_COPY_OFFSET = 0.005
"""A detection is a copy of another if their centers are this close, as a fraction of its size."""
MIN_COPIED_FRACTION = 0.5
SAMPLE_SIZE = 100


def _select_common_crs(layers: Sequence[DetectionLayer]) -> CRS | None:
    """Return the CRS of all `layers`, or WGS 84 if theirs differ. A layer without geometries is ignored."""
    first, *others = [layer for layer in layers if layer.views] or layers
    different_layers = [layer for layer in others if layer.crs != first.crs]
    for layer in different_layers:
        if not can_transform(layer.crs, first.crs):
            raise SemageoError(
                f"{layer.name} and {first.name} have no CRS in common; assign each its CRS, or count them separately"
            )
    return WGS84 if different_layers else first.crs


def _transform_layer(layer: DetectionLayer, crs: CRS | None, reference: Geometries) -> DetectionLayer:
    def transform(geometries: Sequence[shapely.Geometry | None] | Geometries) -> Geometries:
        return transform_near(np.array(geometries, object), layer.crs, crs, reference)

    extents = transform(layer.extents)
    views = [
        replace(
            view,
            footprint=None if view.footprint is None else extent,
            scene_footprints=tuple(transform(view.scene_footprints)),
        )
        for view, extent in zip(layer.views, extents, strict=True)
    ]
    geometries, centers = transform(layer.geometries), transform(layer.centers)
    return replace(layer, crs=crs, geometries=geometries, centers=centers, views=views, extents=extents)


def _concatenate_layers(layers: Sequence[DetectionLayer]) -> DetectionLayer:
    class_names = deduplicate_class_names(name for layer in layers for name in layer.class_names)
    class_index = ClassIndex(class_names)
    view_starts = np.cumsum([0, *(len(layer.views) for layer in layers)])
    searched_classes = np.zeros((view_starts[-1], len(class_names)), bool)
    class_ids = []
    for layer, start in zip(layers, view_starts, strict=False):
        new_ids = np.array(class_index.get_ids(layer.class_names), np.int64)
        searched_classes[start : start + len(layer.views), new_ids] = layer.searched_classes
        class_ids.append(new_ids[layer.class_ids])
    # The layer of a view without a footprint decides whether its hull counts as searched.
    settings = [layer.settings for layer in layers if any(view.footprint is None for view in layer.views)]
    change_ids = [layer.change_ids for layer in layers if layer.change_ids is not None]
    return DetectionLayer(
        name=f"one of the {len(layers)} layers",
        crs=layers[0].crs,
        geometries=np.concatenate([layer.geometries for layer in layers]),
        centers=np.concatenate([layer.centers for layer in layers]),
        feature_indices=np.concatenate([layer.feature_indices for layer in layers]),
        class_ids=np.concatenate(class_ids),
        view_ids=np.concatenate([layer.view_ids + start for layer, start in zip(layers, view_starts, strict=False)]),
        class_names=class_names,
        views=[
            replace(
                view,
                source=view.source or Path(layer.name).name,
                layer_index=index,
                scene_sources=view.scene_sources or (view.source,),
            )
            for index, layer in enumerate(layers)
            for view in layer.views
        ],
        searched_classes=searched_classes,
        extents=np.concatenate([layer.extents for layer in layers]),
        settings=next((item for item in settings if item is None or item.get("aoi")), layers[0].settings),
        is_inventory=all(layer.is_inventory for layer in layers),
        change_ids=np.concatenate(change_ids) if change_ids else None,
    )


class _CopyFinder:
    """Compares the detections of two views."""

    def __init__(self, layer: DetectionLayer) -> None:
        self._layer = layer
        self._rows_by_view = pd.Series(layer.view_ids).groupby(layer.view_ids).indices
        self._get_tree = cache(lambda view_id: shapely.STRtree(layer.centers[self._get_rows(view_id)]))

    def _get_rows(self, view_id: int) -> Indices:
        return self._rows_by_view.get(view_id, np.empty(0, np.int64))

    def _compute_copied_fraction(self, rows: Indices, view_id: int) -> float:
        offsets = MAX_COPY_OFFSET * shapely.length(self._layer.geometries[rows]) / 4
        indices, _ = self._get_tree(view_id).query(self._layer.centers[rows], "dwithin", offsets)
        return len(np.unique(indices)) / len(rows) if len(rows) else float(not len(self._get_rows(view_id)))

    def is_copy(self, *view_ids: int) -> bool:
        """Whether most detections of the smaller view are also in the other, judging by a sample."""
        smaller_id, larger_id = sorted(view_ids, key=lambda view_id: len(self._get_rows(view_id)))
        rows = self._get_rows(smaller_id)
        return self._compute_copied_fraction(rows[:: 1 + len(rows) // SAMPLE_SIZE], larger_id) >= MIN_COPIED_FRACTION

    def is_identical(self, first_id: int, second_id: int) -> bool:
        rows = self._get_rows(first_id)
        return len(rows) == len(self._get_rows(second_id)) and self._compute_copied_fraction(rows, second_id) == 1


def _share_footprint(layer: DetectionLayer, view_ids: Sequence[int]) -> None:
    """Give the footprint of one of the views of a scene to those that have none."""
    footprint = next((layer.views[view_id].footprint for view_id in view_ids if layer.views[view_id].footprint), None)
    for view_id in view_ids:
        if footprint and layer.views[view_id].footprint is None:
            layer.views[view_id].footprint = layer.extents[view_id] = footprint


def _resolve_repeated_scenes(layer: DetectionLayer, layer_names: Sequence[str]) -> None:
    """Update the views that have the same `source` and `acquired` in different layers.

    They are one scene, unless they are undated and have few detections in common. Then they are different scenes
    with one file name, and each `source` gets its layer's name.
    """
    view_ids_by_name = defaultdict(list)
    for view_id, view in enumerate(layer.views):
        view_ids_by_name[view.source, view.acquired].append(view_id)
    if len(view_ids_by_name) == len(layer.views):
        return
    finder = _CopyFinder(layer)

    def have_common_class(*view_ids: int) -> bool:
        return bool(layer.searched_classes[list(view_ids)].all(0).any())

    def is_same_scene(first_id: int, view_id: int) -> bool:
        is_dated = bool(layer.views[view_id].acquired)
        return is_dated or not have_common_class(first_id, view_id) or finder.is_copy(first_id, view_id)

    superseded_layers = {}
    for (source, _), view_ids in view_ids_by_name.items():
        scenes: list[list[int]] = []
        for view_id in view_ids:
            scene = next((scene for scene in scenes if is_same_scene(scene[0], view_id)), None)
            if scene is None:
                scenes.append(scene := [])
            scene.append(view_id)
        for first_id, *other_ids in scenes:
            name = layer_names[layer.views[first_id].layer_index]
            _share_footprint(layer, [first_id, *other_ids])
            for view_id in other_ids:
                is_repeat = have_common_class(first_id, view_id) and has_overlap(layer.extents[[first_id, view_id]])
                if is_repeat and not finder.is_identical(first_id, view_id):
                    superseded_layers[layer_names[layer.views[view_id].layer_index]] = name
            for view_id in (first_id, *other_ids) if len(scenes) > 1 else ():
                layer.views[view_id].source = f"{source} in {name}"
    for superseded_name, name in superseded_layers.items():
        message = f"{name} and {superseded_name} differ in the same scene; where they overlap, {name} is counted"
        warnings.warn(f"{message}; if they are two dates, set their `acquired`", SemageoWarning, stacklevel=2)


def combine_layers(layers: Sequence[DetectionLayer]) -> DetectionLayer:
    """Return one layer with the views of all `layers`. Where two hold the same scene, the earlier one counts.

    Either all or none of them are layers of changes.
    """
    if len(layers) == 1:
        return layers[0]
    crs = _select_common_crs(layers)
    first = next((layer for layer in layers if layer.views), layers[0])
    reference = transform_near(first.extents[:1], first.crs, crs, first.extents[:0])
    layer = _concatenate_layers([_transform_layer(layer, crs, reference) for layer in layers])
    _resolve_repeated_scenes(layer, [layer.name for layer in layers])
    return layer
