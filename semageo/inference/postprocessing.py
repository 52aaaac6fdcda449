"""Post-processing on background threads, of enough tiles at once to amortize the cost of each NumPy call."""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from semageo.backends.spec import DetectorSpec
from semageo.inference.batching import DetectedTiles
from semageo.inference.jobs import SceneJob, TileResult
from semageo.inference.merge.tile_detections import GridTile, postprocess_tiles
from semageo.inference.task_queue import TaskQueue
from semageo.raster.chunk_buffer import Tile, stack_valid_masks
from semageo.raster.footprint import polygonize_valid_area
from semageo.raster.tiles import TileIndex

MIN_GROUP_PIXEL_COUNT = 32 * 512**2
MIN_GROUP_CANDIDATE_COUNT = 20_000
MAX_GROUP_DELAY_S = 0.25
"""A group starts when it reaches either minimum, or at the first batch that arrives after this delay."""
THREAD_COUNT = 2


@dataclass(frozen=True)
class SceneTile:
    job: SceneJob
    index: TileIndex
    tile: Tile

    def locate_in_grid(self) -> GridTile:
        scene, index = self.job.scene, self.index
        bounds = scene.tile_grids[index.grid_index].get_bounds(index.row, index.column)
        return GridTile(self.tile, bounds, scene.grid, scene.has_masks)


def _process_group(batches: list[DetectedTiles[SceneTile]], spec: DetectorSpec) -> list[TileResult]:
    group = DetectedTiles.concatenate(batches)
    valid = stack_valid_masks([record.tile for record in group.records])
    tiles = [record.locate_in_grid() for record in group.records]
    detections, counts = postprocess_tiles(tiles, valid, group.candidates, spec)
    results = []
    for record, tile, mask, content in zip(
        group.records, tiles, valid, detections.to_byte_strings(counts), strict=True
    ):
        is_footprint_pass = record.index.grid_index == record.job.scene.footprint_grid_index
        valid_area = polygonize_valid_area(mask, tile.bounds.window).wkb if is_footprint_pass else None
        results.append(TileResult(record.job.key, record.index, content, valid_area))
    return results


class PostprocessQueue:
    """Converts batches of any size to tile results, which do not depend on how the tiles were grouped."""

    def __init__(self, spec: DetectorSpec) -> None:
        self._spec = spec
        self._batches: list[DetectedTiles[SceneTile]] = []
        self._first_batch_time = 0.0
        pool = ThreadPoolExecutor(THREAD_COUNT, "semageo-postprocess")
        self._groups = TaskQueue[list[TileResult]](pool, THREAD_COUNT)

    def _start_group(self) -> None:
        batches, self._batches = self._batches, []
        self._groups.submit(_process_group, batches, self._spec)

    def submit(self, batch: DetectedTiles[SceneTile]) -> None:
        if not self._batches:
            self._first_batch_time = time.monotonic()
        self._batches.append(batch)
        if (
            sum(len(part.records) for part in self._batches) * self._spec.input_size_px**2 >= MIN_GROUP_PIXEL_COUNT
            or sum(len(part.candidates) for part in self._batches) >= MIN_GROUP_CANDIDATE_COUNT
            or time.monotonic() - self._first_batch_time >= MAX_GROUP_DELAY_S
        ):
            self._start_group()

    def collect(self, *, drain: bool = False) -> Iterator[TileResult]:
        """Blocks while every thread is busy and a group is waiting or, with `drain`, until all tiles are finished."""
        if drain and self._batches:
            self._start_group()
        for results in self._groups.collect(drain=drain):
            yield from results

    def close(self) -> None:
        self._groups.close()
