"""Overlap between the views of a layer: detecting it, and keeping one view of each location."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import pandas as pd
import shapely

from semageo.analysis.detection_layer import DetectionLayer
from semageo.types import Geometries, Indices, Mask

MAX_SHEET_OVERLAP = 0.01
"""Scenes that share at most this fraction of the smaller one are adjacent sheets, not repeat views."""
MIN_EXCLUSIVE_FRACTION = 0.05
"""A detection crosses the edge of another view if this fraction of it lies outside that view."""
MIN_DUPLICATE_OVERLAP = 0.5
"""Detections in two views are one object if they share this fraction of the smaller one."""


def has_overlap(extents: Geometries, get_max_overlap: Callable[[int, int], float] | None = None) -> bool:
    """Whether any two `extents` are repeat views. `get_max_overlap` replaces `MAX_SHEET_OVERLAP` for two indices."""
    if len(extents) < 2:
        return False
    tree = shapely.STRtree(extents)
    areas = shapely.area(extents)
    # Stopping at the first pair keeps a stack of scenes linear. Adjacent sheets have few neighbors each.
    for index, extent in enumerate(extents):
        neighbors = tree.query(extent)
        for other in neighbors[neighbors > index]:
            limit = get_max_overlap(index, other) if get_max_overlap else MAX_SHEET_OVERLAP
            if limit < 1 and extent.intersection(extents[other]).area > limit * min(areas[index], areas[other]):
                return True
    return False


def group_classes_by_views(layer: DetectionLayer, view_ids: Indices) -> Iterator[tuple[Mask, Indices]]:
    """Yield a class mask and the `view_ids` that searched those classes, for each distinct set of such views."""
    searched = layer.searched_classes[view_ids]
    patterns = [column.tobytes() for column in searched.T]
    for pattern in dict.fromkeys(patterns):
        class_mask = np.array([other == pattern for other in patterns])
        if (view_mask := searched[:, class_mask.argmax()]).any():
            yield class_mask, view_ids[view_mask]


def _merge_rows(
    layer: DetectionLayer, first_area: shapely.Geometry, first: Indices, second_area: shapely.Geometry, second: Indices
) -> Indices:
    """Keep the rows `first`, and those of `second` outside `first_area`. An object across its edge is kept once."""
    if not len(second) or not first_area.intersects(second_area):
        return np.concatenate([first, second])
    shapely.prepare(first_area)
    is_outside = ~shapely.intersects(first_area, layer.geometries[second])
    crossing = second[~is_outside]
    crossing = crossing[~shapely.covers(first_area, layer.geometries[crossing])]
    if len(crossing):
        boxes = shapely.make_valid(layer.geometries[crossing])
        exclusive_areas = shapely.area(shapely.intersection(shapely.difference(boxes, first_area), second_area))
        is_crossing = exclusive_areas > MIN_EXCLUSIVE_FRACTION * shapely.area(boxes)
        crossing, boxes = crossing[is_crossing], boxes[is_crossing]
        # The first view has such an object in part or not at all. The larger box is the less truncated one.
        first_index, crossing_index = shapely.STRtree(boxes).query(layer.geometries[first])
        first_boxes, boxes = shapely.make_valid(layer.geometries[first[first_index]]), boxes[crossing_index]
        first_sizes, sizes = shapely.area(first_boxes), shapely.area(boxes)
        shared_areas = shapely.area(shapely.intersection(first_boxes, boxes))
        is_duplicate = shared_areas > MIN_DUPLICATE_OVERLAP * np.minimum(first_sizes, sizes)
        first = np.delete(first, first_index[is_duplicate & (sizes > first_sizes)])
        crossing = np.delete(crossing, crossing_index[is_duplicate & (sizes <= first_sizes)])
    return np.concatenate([first, second[is_outside], crossing])


def _merge_views(
    layer: DetectionLayer, extents: Geometries, rows: Sequence[Indices]
) -> tuple[shapely.Geometry, Indices]:
    """Return the union of `extents` and the rows to keep. Halving takes n log n time however many views overlap."""
    if len(extents) == 1:
        return extents[0], rows[0]
    middle = len(extents) // 2
    first_area, first = _merge_views(layer, extents[:middle], rows[:middle])
    second_area, second = _merge_views(layer, extents[middle:], rows[middle:])
    return first_area.union(second_area), _merge_rows(layer, first_area, first, second_area, second)


def compute_keep_mask(layer: DetectionLayer, groups: Sequence[Indices]) -> Mask:
    """Mask the detections so that, within each group of view ids, a location counts from its latest view only."""
    keep_mask = np.ones(len(layer.view_ids), bool)
    groups = [group for group in groups if len(group) > 1]
    rows_by_view = pd.Series(layer.view_ids).groupby(layer.view_ids).indices if groups else {}
    for group in groups:
        by_priority = np.array(sorted(group, key=lambda view_id: layer.views[view_id].acquired, reverse=True))
        for class_mask, view_ids in group_classes_by_views(layer, by_priority):
            rows = [rows_by_view.get(view_id, np.empty(0, np.int64)) for view_id in view_ids]
            rows = [view_rows[class_mask[layer.class_ids[view_rows]]] for view_rows in rows]
            keep_mask[np.concatenate(rows)] = False
            keep_mask[_merge_views(layer, layer.extents[view_ids], rows)[1]] = True
    return keep_mask
