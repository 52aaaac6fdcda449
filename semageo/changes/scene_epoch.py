"""An epoch that is given as imagery. The detection pipeline runs on it with a low threshold."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import shapely
from pyproj import CRS

from semageo.changes.epoch import Epoch, EpochView, compute_scene_area
from semageo.changes.registration import MAX_OFFSET_M
from semageo.errors import SemageoError, SemageoWarning
from semageo.inference.context import DetectionContext, DetectionRun
from semageo.inference.keys import hash_literals
from semageo.inference.pipeline import run_pipeline
from semageo.inference.plan import ScenePlan
from semageo.inference.results import build_provenance
from semageo.inference.resume_store import ResumeStore
from semageo.inputs.inventory import summarize_files
from semageo.inputs.scenes import find_scenes
from semageo.raster.scene import Scene
from semageo.raster.source import Source
from semageo.vector.schema import read_geometries

MIN_PRESENCE_SCORE = 0.05
"""A detection with this score shows that an object of the other epoch may be present."""


class _EpochContext(DetectionContext):
    """Detects every class down to `MIN_PRESENCE_SCORE`, since classes flicker as scores do."""

    def __init__(self, context: DetectionContext) -> None:
        min_score = min(MIN_PRESENCE_SCORE, *(class_info.threshold for class_info in context.spec.classes))
        super().__init__(context.model, replace(context.config, classes=None, score=min_score), context.scheduler)
        self._plans: dict[Source, ScenePlan] = {}

    def compute_scene_key(self, source: Source) -> str:
        return hash_literals("compare", super().compute_scene_key(source))

    def plan_scene(self, source: Source) -> ScenePlan:
        """Plan each scene once. The AOI is buffered, so that it holds its objects whatever the offset is."""
        if source not in self._plans:
            plan = super().plan_scene(source)
            scene = plan.scene
            if scene.aoi is not None:
                aoi = scene.aoi.buffer(MAX_OFFSET_M / (scene.resolution or 1), quad_segs=2)
                scene = replace(scene, aoi=shapely.clip_by_rect(aoi, 0, 0, scene.grid.width, scene.grid.height))
            self._plans[source] = replace(plan, scene=scene)
        return self._plans[source]


class _StoreWriter:
    """Leaves the features in the resume store."""

    def check_scene(self, scene: Scene) -> None:
        """Any CRS is accepted."""

    def write_scene(self, source: Source) -> None:
        """All scenes are compared together."""

    def finish(self) -> None:
        """There is no output."""


@dataclass(frozen=True)
class SceneInput:
    context: DetectionContext
    """Its config has a low threshold and every class."""
    reported_context: DetectionContext
    """The context of `detect` with the user's options, whose thresholds define a confident detection."""
    sources: Sequence[Source]
    planned_epoch: Epoch
    """It has no objects yet."""

    def detect_objects(self, store: ResumeStore, show_progress: bool | None) -> Epoch:
        """Run the pipeline on the scenes that `store` lacks. Raises `SemageoError` if any of them fails."""
        run = DetectionRun(self.context, self.sources, store)
        run_pipeline(run, _StoreWriter(), show_progress)
        if run.failures:
            raise SemageoError(next(iter(run.failures.values())))
        scene_keys = [run.scene_keys[source] for source in self.sources]
        views = [
            replace(view, area=shapely.union_all(read_geometries(store.read_footprint(key))))
            for view, key in zip(self.planned_epoch.views, scene_keys, strict=True)
        ]
        thresholds = {class_info.name: class_info.threshold for class_info in self.reported_context.spec.classes}

        def iter_objects() -> Iterator[tuple[pa.Table, CRS | None]]:
            for view_id, key in enumerate(scene_keys):
                for table in store.iter_feature_tables(key):
                    is_confident = table["score"].to_numpy() >= [
                        thresholds[name] for name in table["class"].to_pylist()
                    ]
                    table = table.append_column("view_id", pa.array(np.full(len(table), view_id)))
                    yield table.append_column("confident", pa.array(is_confident, pa.bool_())), views[view_id].crs

        return replace(self.planned_epoch, views=views, iter_objects=iter_objects)


def plan_scene_input(
    locations: Sequence[str | Source], name: str, reported_context: DetectionContext, mosaic: bool
) -> SceneInput:
    inventory = find_scenes(locations, reported_context.config, mosaic=mosaic)
    statuses = inventory.statuses.values()
    if any(status.is_skipped_raster for status in statuses) and (summary := summarize_files(statuses)):
        warnings.warn(f"{name}: {summary}", SemageoWarning, stacklevel=2)
    context = _EpochContext(reported_context)
    views = []
    for plan in map(context.plan_scene, inventory.sources):
        scene = plan.scene
        area = compute_scene_area(scene)
        views.append(EpochView(scene.name, scene.acquired, plan.class_names, scene.georeference.crs, area, scene))
    epoch = Epoch(name, views, context.spec.class_names, metadata=build_provenance(reported_context))
    return SceneInput(context, reported_context, inventory.sources, epoch)
