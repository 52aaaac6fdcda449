"""Planning the scenes that the resume store lacks, several at a time and ahead of inference."""

from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import dataclass

from semageo.errors import describe_failure
from semageo.inference.context import DetectionRun
from semageo.inference.keys import compute_job_key, hash_literals
from semageo.inference.plan import ScenePlan, WarningReporter
from semageo.inference.task_queue import TaskQueue
from semageo.raster.scene import Scene
from semageo.raster.source import Source, keep_raster_open
from semageo.raster.thread_pool import choose_thread_count, create_reader_pool

LOCAL_THREAD_COUNT = 2
"""Planning a local file mostly holds the GIL, so more threads would only contend for it."""


@dataclass(frozen=True)
class PendingScene:
    """A scene whose features are not in the resume store yet."""

    plan: ScenePlan
    scene_key: str
    job_key: str


@dataclass(frozen=True)
class _PreparedSource:
    """What is known of a source ahead of its turn. The planner computes whatever is None."""

    source: Source
    scene_key: str | None = None
    plan: ScenePlan | None = None
    failure: str | None = None


class ScenePlanner:
    """`check_scene` may reject a scene by raising. It is called, and warnings are issued, in input order."""

    def __init__(self, run: DetectionRun, check_scene: Callable[[Scene], None]) -> None:
        self._run = run
        self._check_scene = check_scene
        self._finished_keys = run.store.list_scene_keys()
        self._used_keys: set[str] = set()
        self._warnings = WarningReporter()

    def iter_scenes(self) -> Generator[PendingScene | None, None, None]:
        """Yield each source's scene, or None if it is reused or cannot be planned; the run records which."""
        sources = self._run.sources
        if not self._run.opens_files_in_parallel:
            yield from map(self._plan_scene, map(_PreparedSource, sources))
            return
        thread_count = choose_thread_count(sources[0], LOCAL_THREAD_COUNT)
        with closing(TaskQueue[_PreparedSource](create_reader_pool(thread_count), 2 * thread_count)) as queue:
            for source in sources:
                queue.submit(self._prepare_source, source)
                yield from map(self._plan_scene, queue.collect())
            yield from map(self._plan_scene, queue.collect(drain=True))

    def _prepare_source(self, source: Source) -> _PreparedSource:
        """Runs on a reader thread."""
        context = self._run.context
        try:
            with keep_raster_open(source):
                scene_key = context.compute_scene_key(source)
                plan = None if scene_key in self._finished_keys else context.plan_scene(source)
        except Exception as error:
            return _PreparedSource(source, failure=describe_failure(source.name, error))
        return _PreparedSource(source, scene_key, plan)

    def _allocate_scene_key(self, key: str) -> str:
        # Two URLs may differ only in their query, and serve the same file.
        while key in self._used_keys:
            key = hash_literals(key)
        self._used_keys.add(key)
        return key

    def _plan_scene(self, prepared: _PreparedSource) -> PendingScene | None:
        run, source = self._run, prepared.source
        if prepared.failure:
            run.failures[source] = prepared.failure
            return None
        try:
            scene_key = self._allocate_scene_key(prepared.scene_key or run.context.compute_scene_key(source))
            if scene_key in self._finished_keys:
                run.reused_count += 1
                run.add_finished_scene(source, scene_key)
                return None
            plan = prepared.plan or run.context.plan_scene(source)
            self._check_scene(plan.scene)
        except Exception as error:
            run.failures[source] = describe_failure(source.name, error)
            return None
        self._warnings.report(plan.scene)
        if plan.scene.aoi is not None and not plan.scene.aoi.area:
            run.outside_aoi.add(source)
        return PendingScene(plan, scene_key, compute_job_key(scene_key, plan.scene))
