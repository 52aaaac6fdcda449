"""Choosing the windows in which the offset between the epochs is measured."""

import math
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass

import numpy as np
import pandas as pd
import shapely

from semageo.changes.objects import Objects, ObjectStore, get_block_indices
from semageo.changes.offset_field import OffsetField, OffsetSample
from semageo.changes.pair import AFTER, BEFORE, EpochPair
from semageo.changes.patches import Patch, PatchGrid, PatchReader
from semageo.changes.registration import MAX_OFFSET_M, measure_patch_shift, vote_for_offset
from semageo.inference.task_queue import TaskQueue
from semageo.types import Array, Mask, Points

WINDOW_SIZE_PX = 256
MIN_RESOLUTION_M = 0.4
MIN_MATCHED_FRACTION = 0.25
WIDE_SEARCH_SCALE = 3
"""If fewer windows match, the search is repeated with windows, pixels and a radius that are this much larger."""
MIN_WINDOW_SPACING_M = 62.5
MAX_WINDOW_COUNT = 600
"""The limit for windows at objects. An epoch of many scenes gets `WINDOWS_PER_VIEW` for each."""
WINDOWS_PER_VIEW = 50
GRID_WINDOW_COUNT = 64
"""Windows on a regular grid over each scene. They reach the coast if the objects are ships."""
MAX_QUEUED_WINDOWS = 4
OBJECT_MARGIN_M = 1.0
SHADOW_MARGIN_FRACTION = 0.1


@dataclass(frozen=True)
class OffsetEstimate:
    method: str
    """`imagery`, `objects` or `none`."""
    field: OffsetField


def _thin_points(points: Points, max_count: int) -> Points:
    """Return one of `points` per square cell, with the smallest cells that leave at most `max_count`."""
    spacing_m = MIN_WINDOW_SPACING_M
    while True:
        points = points[np.unique(np.floor(points / spacing_m), axis=0, return_index=True)[1]]
        if len(points) <= max_count:
            return points
        spacing_m *= 1.5


def _iter_grid_points(pair: EpochPair) -> Iterator[Points]:
    before_areas, after_areas = (coverage.areas for coverage in pair.coverages)
    for before_id, after_id in shapely.STRtree(after_areas).query(before_areas).T:
        overlap = shapely.intersection(before_areas[before_id], after_areas[after_id])
        if overlap.area:
            start, stop = np.reshape(overlap.bounds, (2, 2))
            spacing_m = max(math.sqrt(after_areas[after_id].envelope.area / GRID_WINDOW_COUNT), MIN_WINDOW_SPACING_M)
            counts = np.maximum(np.round((stop - start) / spacing_m), 1)
            fractions = np.stack(np.meshgrid(*((np.arange(count) + 0.5) / count for count in counts)), -1)
            yield start + fractions.reshape(-1, 2) * (stop - start)


def _select_window_centers(pair: EpochPair, store: ObjectStore) -> Points:
    max_count = max(MAX_WINDOW_COUNT, WINDOWS_PER_VIEW * max(len(epoch.views) for epoch in pair.epochs))
    parts = [np.empty((0, 2))]
    for block in store.list_blocks():
        for epoch_index in (BEFORE, AFTER):
            objects = store.read_objects(epoch_index, block)
            parts.append(_thin_points(objects.centers[objects.is_confident], max_count))
    centers = np.concatenate([_thin_points(np.concatenate(parts), max_count), *_iter_grid_points(pair)])
    return _thin_points(centers, len(centers))


def _locate_points(pair: EpochPair, points: Points) -> Array:
    return np.column_stack([coverage.locate_points(points) for coverage in pair.coverages])


def _mask_objects(objects: Objects, grid: PatchGrid) -> Array:
    """Return the pixels of the detections. A long one that is not confident is more likely a roof, and stays usable."""
    lengths_m = np.abs(objects.axes)
    is_near = np.abs(objects.centers - grid.center).max(1) < grid.size_px * grid.resolution_m / 2 + lengths_m
    indices = np.flatnonzero(is_near & (objects.is_confident | (lengths_m < MAX_OFFSET_M)))
    centers = objects.centers[indices, None]
    return grid.rasterize(
        centers + (objects.corners[indices] - centers) * (1 + SHADOW_MARGIN_FRACTION), OBJECT_MARGIN_M
    )


@dataclass(frozen=True)
class _Window:
    grid: PatchGrid
    view_ids: tuple[int, int]
    patches: list[Patch]
    object_masks: list[Mask]
    """One per epoch, like `patches`."""

    def measure_offset(self, max_offset_m: float) -> OffsetSample | None:
        resolution_m = self.grid.resolution_m
        max_shift_px = max(math.ceil(max_offset_m / resolution_m), 10)
        (before, after), (before_mask, after_mask) = self.patches, self.object_masks
        shift = measure_patch_shift(before, after, before_mask, after_mask, max_shift_px)
        if shift is None:
            return None
        return OffsetSample(self.grid.center, shift * [resolution_m, -resolution_m], self.view_ids)


def _iter_windows(
    pair: EpochPair, store: ObjectStore, reader: PatchReader, centers: Points, scale: int
) -> Iterator[_Window]:
    centers = centers[np.argsort(-centers[:, 1], kind="stable")]
    view_ids = _locate_points(pair, centers)
    for (row, column), indices in sorted(pd.DataFrame(get_block_indices(centers)).groupby([0, 1]).indices.items()):
        block_objects = [store.read_objects(epoch_index, (int(row), int(column))) for epoch_index in (BEFORE, AFTER)]
        for center, (before_id, after_id) in zip(centers[indices], view_ids[indices].tolist(), strict=True):
            before, after = pair.get_scene(BEFORE, before_id), pair.get_scene(AFTER, after_id)
            if not (before and after) or before.source.uri == after.source.uri:
                continue
            resolution_m = max(scale * MIN_RESOLUTION_M, *map(reader.get_resolution_m, (before, after)))
            grid = PatchGrid(center, resolution_m, WINDOW_SIZE_PX)
            patches = [reader.read_patch(scene, grid) for scene in (before, after)]
            yield _Window(grid, (before_id, after_id), patches, [_mask_objects(item, grid) for item in block_objects])


def _iter_imagery_samples(
    pair: EpochPair, store: ObjectStore, reader: PatchReader, centers: Points, scale: int
) -> Iterator[OffsetSample]:
    """Correlate each window on another thread, while this one reads the next."""
    with closing(TaskQueue[OffsetSample | None](ThreadPoolExecutor(1), MAX_QUEUED_WINDOWS)) as queue:
        for window in _iter_windows(pair, store, reader, centers, scale):
            queue.submit(window.measure_offset, scale * MAX_OFFSET_M)
            yield from filter(None, queue.collect())
        yield from filter(None, queue.collect(drain=True))


def _iter_object_samples(pair: EpochPair, store: ObjectStore) -> Iterator[OffsetSample]:
    """Yield up to one sample per block and pair of views."""
    for block in store.list_blocks():
        before, after = (store.read_objects(epoch_index, block) for epoch_index in (BEFORE, AFTER))
        centers = before.centers[before.is_confident]
        view_ids = _locate_points(pair, centers)
        for before_id, after_id in np.unique(view_ids[(view_ids >= 0).all(1)], axis=0).tolist():
            voters = centers[(view_ids == [before_id, after_id]).all(1)]
            offset = vote_for_offset(voters, after.centers[after.is_confident])
            if offset is not None:
                yield OffsetSample(voters.mean(0), offset, (before_id, after_id))


def estimate_offset(pair: EpochPair, store: ObjectStore, reader: PatchReader) -> OffsetEstimate:
    """Measure the offset in the imagery. If there is none, or it is featureless, try the pattern of the objects."""
    if all(any(view.scene for view in epoch.views) for epoch in pair.epochs):
        centers = _select_window_centers(pair, store)
        field = OffsetField(list(_iter_imagery_samples(pair, store, reader, centers, 1)))
        if len(field.offsets) < MIN_MATCHED_FRACTION * len(centers):
            # The few matches may be with the next house in a row, if the true offset is beyond the search radius.
            centers = _thin_points(centers, GRID_WINDOW_COUNT)
            wide_field = OffsetField(list(_iter_imagery_samples(pair, store, reader, centers, WIDE_SEARCH_SCALE)))
            is_beyond_radius = np.abs(wide_field.offsets).max(1) > MAX_OFFSET_M - 1
            if not len(field.offsets) or is_beyond_radius.sum() > max(len(is_beyond_radius) / 2, 1):
                field = wide_field
        if len(field.offsets):
            return OffsetEstimate("imagery", field)
    field = OffsetField(list(_iter_object_samples(pair, store)))
    return OffsetEstimate("objects" if len(field.offsets) else "none", field)
