"""Which view of an epoch imaged a location."""

from collections.abc import Sequence

import numpy as np
import shapely

from semageo.changes.epoch import Epoch
from semageo.changes.plane import Plane
from semageo.errors import SemageoError
from semageo.modelfile.class_names import ClassIndex
from semageo.types import Geometries, Indices, Mask, Points

SEAM_MARGIN_M = 1.0
"""A truncated object is dropped if another view has this much imagery around it."""


class Coverage:
    """The footprints of an epoch in the plane. Where they overlap, the latest view counts, or else the first."""

    def __init__(self, epoch: Epoch, plane: Plane, class_names: Sequence[str]) -> None:
        views = epoch.views
        self._is_inventory = epoch.is_inventory
        areas = np.concatenate([plane.project(np.array([view.area]), view.crs) for view in views])
        coordinates, view_ids = shapely.get_coordinates(areas, return_index=True)
        for view_id in view_ids[~np.isfinite(coordinates).all(1)]:
            raise SemageoError(f"{views[view_id].source or epoch.name} reaches beyond the Earth in its CRS; crop it")
        self.areas = shapely.make_valid(areas, method="structure")
        shapely.prepare(self.areas)
        self._tree = shapely.STRtree(self.areas)
        timestamps = [view.acquired.timestamp() if view.acquired else -np.inf for view in views]
        self._view_ids_by_rank = np.argsort(np.negative(timestamps), kind="stable")
        self._ranks = np.argsort(self._view_ids_by_rank)
        class_index = ClassIndex(class_names)
        self._searched_classes = np.zeros((len(views), len(class_names)), bool)
        for view_id, view in enumerate(views):
            self._searched_classes[view_id, class_index.get_ids(view.class_names)] = True

    def _query_covering_views(self, geometries: Geometries) -> tuple[Indices, Indices]:
        indices, view_ids = self._tree.query(geometries)
        is_covered = shapely.covers(self.areas[view_ids], geometries[indices])
        return indices[is_covered], view_ids[is_covered]

    def locate_points(self, points: Points, class_ids: Indices | None = None) -> Indices:
        """Return the view of each point, or -1. With `class_ids`, only a view that searched for the class counts."""
        if self._is_inventory:
            return np.zeros(len(points), np.int64)
        indices, view_ids = self._query_covering_views(shapely.points(points))
        if class_ids is not None:
            is_searched = self._searched_classes[view_ids, class_ids[indices]]
            indices, view_ids = indices[is_searched], view_ids[is_searched]
        ranks = np.full(len(points), len(self._ranks))
        np.minimum.at(ranks, indices, self._ranks[view_ids])
        return np.append(self._view_ids_by_rank, -1)[ranks]

    def compute_keep_mask(self, polygons: Geometries, view_ids: Indices, class_ids: Indices, truncated: Mask) -> Mask:
        """Mask the detections so that an object in the overlap of two views is kept once."""
        keep_mask = np.ones(len(polygons), bool)
        if len(self.areas) > 1 and not self._is_inventory:
            indices, other_ids = self._query_covering_views(
                shapely.buffer(polygons, truncated * SEAM_MARGIN_M, quad_segs=1)
            )
            is_preferred = (self._ranks[other_ids] < self._ranks[view_ids[indices]]) | truncated[indices]
            is_preferred &= (other_ids != view_ids[indices]) & self._searched_classes[other_ids, class_ids[indices]]
            keep_mask[indices[is_preferred]] = False
        return keep_mask
