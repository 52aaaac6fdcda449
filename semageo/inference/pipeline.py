"""The flow of a detection run: inputs → scenes → tiles → detector → merge → layer."""

from contextlib import closing
from typing import Any, Protocol, TypeVar

from semageo.backends.factory import load_detector
from semageo.errors import SemageoError
from semageo.inference.context import DetectionRun
from semageo.inference.executor import LocalExecutor
from semageo.inference.jobs import TileExecutor
from semageo.inference.merge_queue import MergeQueue
from semageo.inference.planner import ScenePlanner
from semageo.inference.progress import ProgressBar
from semageo.inference.tracker import TileTracker
from semageo.raster.scene import Scene
from semageo.raster.source import Source

Output_co = TypeVar("Output_co", covariant=True)


class LayerWriter(Protocol[Output_co]):
    """The destination of a run's features, which it reads from the resume store."""

    def check_scene(self, scene: Scene) -> None:
        """Raise `SemageoError` if the destination cannot hold this scene's features."""

    def write_scene(self, source: Source) -> None:
        """Handle a finished scene, if the destination has a layer per scene."""

    def finish(self) -> Output_co:
        """Complete the output, once every scene has finished or failed."""


def run_pipeline(run: DetectionRun, writer: LayerWriter[Output_co], show_progress: bool | None) -> Output_co:
    """Process each source that the resume store lacks. A scene that fails is recorded in `run.failures`."""
    with (
        closing(ProgressBar(len(run.sources), show_progress)) as progress,
        closing(_create_executor(run)) as executor,
        closing(MergeQueue(run)) as merge_queue,
        closing(ScenePlanner(run, writer.check_scene).iter_scenes()) as scenes,
    ):
        tracker = TileTracker(run, progress, merge_queue.discard_job)

        def merge_and_write(*, drain: bool = False) -> None:
            tracker.record_results(executor.collect(drain=drain))
            for section in tracker.pop_complete_sections():
                merge_queue.submit(section)  # tile results → merged features
            merge_queue.store_merged_sections(drain=drain)
            for finished_source in run.pop_unwritten_sources():
                writer.write_scene(finished_source)  # features → a layer per scene

        try:
            for scene in scenes:  # input → scene
                if job := tracker.start_job(scene):
                    with closing(executor.split_job(job)) as tiles:  # scene → tiles
                        for tile in tiles:
                            executor.submit(tile)  # tiles → detector, in batches that may span scenes
                            merge_and_write()
                else:
                    merge_and_write()
            merge_and_write(drain=True)
        except KeyboardInterrupt:
            tracker.record_results(executor.collect_detected())
            raise

    _write_scenes_outside_aoi(run, writer)
    return writer.finish()  # features → one layer


def _create_executor(run: DetectionRun) -> TileExecutor[Any]:
    context = run.context
    if context.scheduler:
        from semageo.inference.distributed import ClusterExecutor

        return ClusterExecutor(context.scheduler, context.model, context.config, context.spec)
    return LocalExecutor(
        context.spec, lambda: load_detector(context.model, context.config), run.opens_files_in_parallel
    )


def _write_scenes_outside_aoi(run: DetectionRun, writer: LayerWriter[Any]) -> None:
    """Write their empty layers last, so that an AOI that misses every scene replaces no output."""
    if len(run.outside_aoi) == len(run.sources):
        run.store.discard_scenes(run.scene_keys.values())
        scenes = run.sources[0].name if len(run.sources) == 1 else "any of the scenes"
        aoi_name = run.context.aoi and run.context.aoi.name
        raise SemageoError(f"{aoi_name} does not overlap {scenes}; check the area and its CRS")
    for source in run.scene_keys:
        if source in run.outside_aoi:
            writer.write_scene(source)
