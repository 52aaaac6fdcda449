"""Tile inference in this process: reading, detection and post-processing, each on its own threads."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack, closing
from functools import cached_property

from semageo.backends.base import Detector
from semageo.backends.spec import DetectorSpec
from semageo.errors import describe_failure
from semageo.inference.batching import BatchQueue
from semageo.inference.jobs import SceneFailure, SceneJob, TileResult
from semageo.inference.postprocessing import PostprocessQueue, SceneTile
from semageo.inference.task_queue import TaskQueue
from semageo.inference.thresholds import compute_min_candidate_score
from semageo.raster.chunk_reader import is_small_scene
from semageo.raster.thread_pool import choose_thread_count, create_reader_pool
from semageo.raster.tiles import iter_tiles

ReadResult = SceneTile | TileResult | SceneFailure


def _iter_read_results(job: SceneJob, reader_count: int) -> Generator[ReadResult, None, None]:
    """Read the job's tiles. A tile without valid pixels, or a read error, is already a result."""
    try:
        with closing(iter_tiles(job.scene, job.tiles, reader_count)) as tiles:
            for index, tile in tiles:
                yield TileResult(job.key, index) if tile is None else SceneTile(job, index, tile)
    except Exception as error:
        yield SceneFailure(job.key, describe_failure(job.scene.name, error))


class LocalExecutor:
    """A `TileExecutor` whose jobs share batches. It calls `load_detector` at the first job, if there is one."""

    def __init__(
        self, spec: DetectorSpec, load_detector: Callable[[], Detector], reads_in_parallel: bool = False
    ) -> None:
        self._spec = spec
        self._load_detector = load_detector
        self._reads_in_parallel = reads_in_parallel
        self._resources = ExitStack()
        self._postprocess_queue = self._resources.enter_context(closing(PostprocessQueue(spec)))
        self._small_scenes: TaskQueue[list[ReadResult]] | None = None
        self._empty_tiles: deque[TileResult] = deque()
        self._failures: deque[SceneFailure] = deque()

    @cached_property
    def _detector(self) -> Detector:
        return self._load_detector()

    @cached_property
    def _batch_queue(self) -> BatchQueue[SceneTile]:
        queue = BatchQueue[SceneTile](self._detector, compute_min_candidate_score(self._spec))
        return self._resources.enter_context(closing(queue))

    def split_job(self, job: SceneJob) -> Generator[ReadResult | SceneJob, None, None]:
        """Yield the job's tiles or, for a small scene that is to be read in parallel, the job itself."""
        reader_count = self._detector.reader_count
        if self._small_scenes is None:
            thread_count = choose_thread_count(job.scene.source, reader_count)
            self._small_scenes = TaskQueue(create_reader_pool(thread_count), thread_count)
            self._resources.callback(self._small_scenes.close)
        if self._reads_in_parallel and is_small_scene(job.scene):
            yield job
            return
        yield from _iter_read_results(job, reader_count)

    def submit(self, item: ReadResult | SceneJob) -> None:
        if isinstance(item, SceneTile):
            self._batch_queue.submit(item, item.tile)
        elif isinstance(item, TileResult):
            self._empty_tiles.append(item)
        elif isinstance(item, SceneFailure):
            self._failures.append(item)
        elif self._small_scenes is not None:
            self._small_scenes.submit(list, _iter_read_results(item, 1))

    def _collect_tiles(self, *, drain: bool) -> Iterator[TileResult]:
        for batch in self._batch_queue.collect(drain=drain):
            self._postprocess_queue.submit(batch)
            yield from self._postprocess_queue.collect()
        yield from self._postprocess_queue.collect(drain=drain)
        while self._empty_tiles:
            yield self._empty_tiles.popleft()

    def collect(self, *, drain: bool = False) -> Iterator[TileResult | SceneFailure]:
        if self._small_scenes is None:
            return  # There has been no job.
        for items in self._small_scenes.collect(drain=drain):
            for item in items:
                self.submit(item)
                yield from self._collect_tiles(drain=False)
        # A failure follows the tiles that were read before it, so that a retry finds them stored.
        yield from self._collect_tiles(drain=drain or bool(self._failures))
        while self._failures:
            yield self._failures.popleft()

    def collect_detected(self) -> Iterator[TileResult]:
        return self._postprocess_queue.collect(drain=True)

    def close(self) -> None:
        self._resources.close()


def run_tile_inference(
    jobs: Iterable[SceneJob], detector: Detector, spec: DetectorSpec
) -> list[TileResult | SceneFailure]:
    """Return a result for each tile of `jobs`, in any order, and a failure for each job that cannot be read."""
    results: list[TileResult | SceneFailure] = []
    with closing(LocalExecutor(spec, lambda: detector)) as executor:
        for job in jobs:
            for item in executor.split_job(job):
                executor.submit(item)
                results += executor.collect()
        results += executor.collect(drain=True)
    return results
