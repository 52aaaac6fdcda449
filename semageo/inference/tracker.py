"""Storing tile results as they arrive, and detecting when a section of a scene has all of them."""

import math
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from semageo.inference.context import DetectionRun
from semageo.inference.jobs import SceneFailure, SceneJob, TileResult
from semageo.inference.planner import PendingScene
from semageo.inference.progress import ProgressBar
from semageo.raster.grid import COARSE_FACTOR
from semageo.raster.scene import Scene
from semageo.raster.tiles import TileMasks, count_tiles, select_tiles


@dataclass(frozen=True)
class SceneSection:
    """The rows of tiles whose top edges are between `start_y` and `end_y`, in grid pixels. They are merged together.

    A fine row at exactly `end_y` belongs to this section, and a coarse one to the next.
    """

    pending: PendingScene
    start_y: float
    end_y: float

    @property
    def is_first(self) -> bool:
        return self.start_y == -math.inf

    @property
    def is_last(self) -> bool:
        return self.end_y == math.inf


def _list_section_edges(scene: Scene, tiles: TileMasks) -> list[float]:
    """Sections start at the selected coarse rows, or as far apart without a coarse pass. Timing has no effect."""
    tops = []
    if scene.tile_grids:
        tile_grid = scene.tile_grids[-1]
        tops = (tile_grid.rows * tile_grid.factor)[tiles[-1].any(1)][:: COARSE_FACTOR // tile_grid.factor].tolist()
    return [-math.inf, *(top for top in tops if top > 0), math.inf]


class _ActiveJob:
    """`tiles` are all selected tiles of the scene, and `missing_tiles` those that are not stored yet."""

    def __init__(self, pending: PendingScene, tiles: TileMasks, missing_tiles: TileMasks) -> None:
        self.pending = pending
        self.tile_count = count_tiles(tiles)
        self.missing_count = count_tiles(missing_tiles)
        self._edges = _list_section_edges(pending.plan.scene, tiles)
        self._next_section_index = 0
        self._section_indices = [
            np.searchsorted(self._edges[1:], grid.rows * grid.factor, "right" if grid.factor > 1 else "left").tolist()
            for grid in pending.plan.scene.tile_grids
        ]
        self._missing_counts = Counter[int]()
        for section_indices, mask in zip(self._section_indices, missing_tiles, strict=True):
            for section_index, count in zip(section_indices, mask.sum(1).tolist(), strict=True):
                self._missing_counts[section_index] += count

    def record_tile(self, grid_index: int, row: int) -> None:
        self._missing_counts[self._section_indices[grid_index][row]] -= 1
        self.missing_count -= 1

    def pop_complete_sections(self) -> Iterator[SceneSection]:
        while (index := self._next_section_index) < len(self._edges) - 1 and not self._missing_counts[index]:
            self._next_section_index += 1
            yield SceneSection(self.pending, *self._edges[index : index + 2])


class TileTracker:
    """`on_failure` receives the key of each job that fails."""

    def __init__(self, run: DetectionRun, progress: ProgressBar, on_failure: Callable[[str], None]) -> None:
        self._run = run
        self._progress = progress
        self._on_failure = on_failure
        self._active_jobs: dict[str, _ActiveJob] = {}
        self._complete_sections: deque[SceneSection] = deque()

    def start_job(self, pending: PendingScene | None) -> SceneJob | None:
        """Return a job for the scene's tiles that are not stored yet, or None if there are none."""
        if pending is None:
            self._progress.advance(1)
            return None
        tiles = select_tiles(pending.plan.scene)
        missing_tiles = [mask.copy() for mask in tiles]
        for index in self._run.store.iter_tile_indices(pending.job_key):
            missing_tiles[index.grid_index][index.row, index.column] = False
        job = _ActiveJob(pending, tiles, missing_tiles)
        self._progress.start_scene(job.tile_count)
        self._progress.advance(1 - job.missing_count / max(job.tile_count, 1))
        self._complete_sections += job.pop_complete_sections()
        if not job.missing_count:
            return None
        self._active_jobs[pending.job_key] = job
        return SceneJob(pending.job_key, pending.plan.scene, missing_tiles)

    def record_results(self, results: Iterable[TileResult | SceneFailure]) -> None:
        for result in results:
            job = self._active_jobs.get(result.job_key)
            if job is None:
                continue  # The scene has already failed.
            if isinstance(result, SceneFailure):
                self._record_failure(job, result)
            else:
                self._record_tile(job, result)

    def pop_complete_sections(self) -> Iterator[SceneSection]:
        """Yield the sections whose tiles are all stored, each scene's from top to bottom."""
        while self._complete_sections:
            yield self._complete_sections.popleft()

    def _record_failure(self, job: _ActiveJob, failure: SceneFailure) -> None:
        self._run.failures[job.pending.plan.scene.source] = failure.cause
        del self._active_jobs[failure.job_key]
        self._complete_sections = deque(item for item in self._complete_sections if item.pending is not job.pending)
        self._on_failure(failure.job_key)
        self._progress.advance(job.missing_count / job.tile_count)

    def _record_tile(self, job: _ActiveJob, result: TileResult) -> None:
        index = result.tile_index
        tile_grid = job.pending.plan.scene.tile_grids[index.grid_index]
        self._run.store.add_tile_result(result, int(tile_grid.rows[index.row]) * tile_grid.factor)
        job.record_tile(index.grid_index, index.row)
        self._complete_sections += job.pop_complete_sections()
        self._progress.advance(1 / job.tile_count)
        if not job.missing_count:
            del self._active_jobs[result.job_key]
