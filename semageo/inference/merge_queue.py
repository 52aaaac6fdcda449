"""Merging beside inference: each section of a scene is merged on another thread as soon as its tiles are stored."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import pyarrow as pa
import shapely
from shapely.errors import ShapelyError

from semageo.errors import describe_failure
from semageo.inference.context import DetectionRun
from semageo.inference.features import build_footprint_table
from semageo.inference.resume_store import FinishedScene
from semageo.inference.scene_merge import SceneMerger
from semageo.inference.task_queue import TaskQueue
from semageo.inference.tracker import SceneSection
from semageo.raster.footprint import compute_footprint
from semageo.raster.source import GDAL_ERRORS

MAX_QUEUED_SECTIONS = 8


@dataclass(frozen=True)
class _MergedSection:
    section: SceneSection
    tables: list[pa.Table]
    footprint: pa.Table | None = None
    """Only for a scene's last section."""
    failure: str | None = None


def _merge_section(
    section: SceneSection, merger: SceneMerger, tile_detections: list[bytes], valid_areas: list[bytes]
) -> _MergedSection:
    plan = section.pending.plan
    try:
        tables = merger.merge_rows(tile_detections, section.end_y)
        if not section.is_last:
            return _MergedSection(section, tables)
        footprint = compute_footprint(plan.scene, shapely.from_wkb(valid_areas))
        return _MergedSection(section, tables, build_footprint_table(plan, footprint))
    except (ShapelyError, ValueError, *GDAL_ERRORS) as error:
        return _MergedSection(section, [], failure=describe_failure(plan.scene.name, error))


class MergeQueue:
    """Replaces scenes' tile results in the resume store by their features. Only the caller's thread uses the store."""

    def __init__(self, run: DetectionRun) -> None:
        self._run = run
        self._mergers: dict[str, SceneMerger] = {}
        # A merger has state, so its sections must run in order.
        self._sections = TaskQueue[_MergedSection](ThreadPoolExecutor(1, "semageo-merge"), MAX_QUEUED_SECTIONS)

    def submit(self, section: SceneSection) -> None:
        """Queue the next section of a scene. Blocks while the queue is full."""
        pending, store = section.pending, self._run.store
        if section.is_first:
            store.discard_features(pending.scene_key)
            self._mergers[pending.job_key] = SceneMerger(pending.plan, self._run.context.spec)
        merger = self._mergers.pop(pending.job_key) if section.is_last else self._mergers[pending.job_key]
        tile_detections = store.list_tile_detections(pending.job_key, section.start_y, section.end_y)
        valid_areas = store.list_valid_areas(pending.job_key) if section.is_last else []
        if section.is_first and section.is_last and len(self._run.sources) == 1:
            # Nothing else is left to do, and a new thread would first have to load PROJ's database.
            self._store_section(_merge_section(section, merger, tile_detections, valid_areas))
        else:
            self._sections.submit(_merge_section, section, merger, tile_detections, valid_areas)
            self.store_merged_sections()

    def discard_job(self, job_key: str) -> None:
        """Free the state of a scene that has failed."""
        self._mergers.pop(job_key, None)

    def store_merged_sections(self, *, drain: bool = False) -> None:
        for merged in self._sections.collect(drain=drain):
            self._store_section(merged)

    def _store_section(self, merged: _MergedSection) -> None:
        run, pending = self._run, merged.section.pending
        scene = pending.plan.scene
        if merged.failure:
            run.failures.setdefault(scene.source, merged.failure)
        if scene.source in run.failures:
            return
        run.store.add_features(pending.scene_key, merged.tables)
        if merged.footprint is not None:
            crs = scene.georeference.crs
            finished = FinishedScene(crs.srs if crs else None, has_acquisition_time=scene.acquired is not None)
            run.store.finish_scene(pending.job_key, pending.scene_key, finished, merged.footprint)
            run.add_finished_scene(scene.source, pending.scene_key)

    def close(self) -> None:
        self._sections.close()
