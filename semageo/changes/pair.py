"""Two epochs in one plane, and the checks that they can be compared."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
import shapely
from pyproj import CRS

from semageo.analysis.overlap import has_overlap
from semageo.changes.coverage import Coverage
from semageo.changes.epoch import Epoch
from semageo.changes.plane import Plane
from semageo.errors import SemageoError
from semageo.geo.crs import WGS84
from semageo.modelfile.class_names import deduplicate_class_names
from semageo.raster.scene import Scene

BEFORE, AFTER = 0, 1
"""Indices into `EpochPair.epochs`."""
ASSUMED_RESOLUTION_M = 0.3
"""The pixel size of imagery whose scale is unknown."""
MAX_SHEET_OVERLAP = 0.5
"""Scenes of one epoch that share more than this fraction of the smaller one must have the same date."""
MAX_INVENTORY_DISTANCE_M = 5000.0
"""A layer of labels has no footprint. It overlaps the other epoch if its features are within this distance."""


def _get_max_overlap(epoch: Epoch, first_id: int, second_id: int) -> float:
    first, second = epoch.views[first_id].acquired, epoch.views[second_id].acquired
    return 1 if first and second and first.date() == second.date() else MAX_SHEET_OVERLAP


def _create_plane(before: Epoch, after: Epoch) -> Plane:
    views = [view for epoch in (after, before) for view in epoch.views]
    reference = next((view for view in views if not view.area.is_empty), None)
    if reference is None:
        raise SemageoError(f"neither {before.name} nor {after.name} has any imaged ground; check the masks and the AOI")
    crs = reference.crs
    if crs and all(view.crs and view.crs.geodetic_crs for view in views):
        return Plane.create_around(reference.area, crs)
    if any(view.crs != crs for view in views):
        unreferenced_view = next(view for view in views if not (view.crs and view.crs.geodetic_crs))
        raise SemageoError(
            f"{unreferenced_view.source or 'a layer'} has no CRS that it can share with the other inputs; assign it one"
        )
    if crs:
        return Plane(None, crs.axis_info[0].unit_conversion_factor)
    scene = next((view.scene for view in views if view.scene), None)
    if scene is None:
        return Plane(None)
    pixel_size = math.dist(*scene.georeference.to_map(np.eye(2))) / math.sqrt(2)
    return Plane(None, (scene.source_resolution_m or ASSUMED_RESOLUTION_M) / pixel_size)


@dataclass(frozen=True)
class EpochPair:
    epochs: tuple[Epoch, Epoch]
    plane: Plane
    class_names: list[str]
    """The classes of both epochs, with one spelling each."""
    coverages: tuple[Coverage, Coverage]

    @classmethod
    def create(cls, before: Epoch, after: Epoch, plane: Plane | None = None) -> Self:
        plane = plane or _create_plane(before, after)
        class_names = deduplicate_class_names([*after.class_names, *before.class_names])
        coverages = Coverage(before, plane, class_names), Coverage(after, plane, class_names)
        return cls((before, after), plane, class_names, coverages)

    @property
    def crs(self) -> CRS | None:
        """The CRS of the output: that of the later epoch, or WGS 84 if its scenes differ."""
        first, *others = {view.crs and view.crs.srs: view.crs for view in self.epochs[AFTER].views}.values()
        return first if all(crs == first for crs in others) else WGS84

    def get_scene(self, epoch_index: int, view_id: int) -> Scene | None:
        return self.epochs[epoch_index].views[view_id].scene if view_id >= 0 else None

    def has_shared_raster(self) -> bool:
        """Whether both epochs name one raster, as two layers do after its file was replaced by a later date."""
        before_uris, after_uris = (
            {view.scene.source.uri for view in epoch.views if view.scene} for epoch in self.epochs
        )
        return bool(before_uris & after_uris)

    def list_scenes(self) -> list[Scene]:
        return [view.scene for epoch in self.epochs for view in epoch.views if view.scene]

    def check_overlap(self) -> None:
        """Raise unless the epochs overlap, and each has one date for any location."""
        before, after = self.epochs
        for epoch, coverage in zip(self.epochs, self.coverages, strict=True):
            if has_overlap(coverage.areas, partial(_get_max_overlap, epoch)):
                raise SemageoError(
                    f"{epoch.name} has {len(epoch.views)} scenes, some of the same ground and not known to be of one "
                    "date; give the scenes of one date"
                )
        areas = [coverage.areas for coverage in self.coverages]
        distance_m = MAX_INVENTORY_DISTANCE_M if before.is_inventory or after.is_inventory else 0
        is_imaged = not any(shapely.is_empty(epoch_areas).all() for epoch_areas in areas)
        if is_imaged and not shapely.STRtree(areas[BEFORE]).query(areas[AFTER], "dwithin", distance_m).size:
            raise SemageoError(f"{before.name} and {after.name} do not overlap; check the inputs and their CRSs")

    def check_time_order(self) -> None:
        before_times, after_times = (
            [view.capture_time for view in epoch.views if view.capture_time] for epoch in self.epochs
        )
        if not (before_times and after_times):
            return
        before_time, after_time = min(before_times), max(after_times)
        # A date without a time of day is stored as midnight.
        is_date_only = after_time == after_time.replace(hour=0, minute=0, second=0, microsecond=0)
        if before_time.date() > after_time.date() if is_date_only else before_time > after_time:
            before, after = self.epochs
            raise SemageoError(
                f"{before.name} ({before_time:%Y-%m-%d %H:%M}) is later than {after.name} "
                f"({after_time:%Y-%m-%d %H:%M}); give the earlier one first, or pass --ignore-dates"
            )
