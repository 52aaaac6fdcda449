"""Tile inference on a Dask cluster. The client plans, merges and writes; workers read pixels and run the model."""

import functools
import logging
import os
from collections.abc import Generator, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from semageo.backends.factory import DetectionModel, load_detector, resolve_model_device
from semageo.backends.spec import DetectorSpec
from semageo.config import DetectionConfig
from semageo.errors import SemageoError, format_error
from semageo.files import atomic_write
from semageo.inference.executor import run_tile_inference
from semageo.inference.jobs import SceneFailure, SceneJob, TileResult
from semageo.network.device_choice import count_cuda_devices
from semageo.raster.grid import COARSE_FACTOR
from semageo.raster.tiles import count_tiles
from semageo.types import Array, Indices

try:
    import distributed
except ImportError:
    raise SemageoError("--scheduler needs Dask; install semageo with its extra, as in: pip install '.[dask]'") from None

log = logging.getLogger(__name__)
LOCAL_ADDRESS = "local"
CONNECT_TIMEOUT_S = 10
MIN_TILES_PER_TASK = 32
TASKS_PER_THREAD = 2
BLOCK_ROW_COUNT = 1
BLOCK_COLUMN_COUNT = 2
"""A large scene is split into blocks of this many rows and columns of coarse tiles."""


@dataclass(frozen=True)
class _WorkerError:
    """Returned instead of raised, since Dask logs the arguments of a task that raises, which may hold credentials."""

    message: str


def _assign_blocks(starts_px: Array, coarse_starts_px: Array, tiles_per_block: int) -> Indices:
    """Return the block index, along one axis, of the tiles that start at `starts_px`."""
    return (np.searchsorted(coarse_starts_px, starts_px, "right") - 1) // tiles_per_block


def _get_model_path(worker: Any, digest: str) -> Path:
    return Path(worker.local_directory, f"{digest}.model")


class _ModelUploadPlugin(distributed.WorkerPlugin):
    """Copies the model file to every worker, including those that join later."""

    idempotent = True

    def __init__(self, model: DetectionModel) -> None:
        self.name = f"semageo-{model.digest}"
        self.digest = model.digest
        self.content = model.read_content()

    def setup(self, worker: Any) -> None:
        with atomic_write(_get_model_path(worker, self.digest)) as temp_path:
            temp_path.write_bytes(self.content)


def _run_task(
    jobs: list[SceneJob], model: DetectionModel, config: DetectionConfig, spec: DetectorSpec
) -> list[TileResult | SceneFailure] | _WorkerError:
    try:
        model = replace(model, path=_get_model_path(distributed.get_worker(), model.digest))
        return run_tile_inference(jobs, load_detector(model, config), spec)
    except SemageoError as error:
        return _WorkerError(str(error))


def _get_task_results(future: Any, jobs: list[SceneJob]) -> list[TileResult | SceneFailure]:
    try:
        results = future.result()
    except distributed.KilledWorker:
        cause = "crashed every worker that ran it; check the workers' memory"
        return [SceneFailure(job.key, f"{job.scene.name} {cause}") for job in jobs]
    except (OSError, distributed.CancelledError):
        raise
    except Exception as error:
        results = _WorkerError(f"{type(error).__name__}; give the workers the same version of semageo")
    if isinstance(results, _WorkerError):
        raise SemageoError(f"a worker cannot run the model: {results.message}")
    return results


def _create_local_cluster(device: str) -> Any:
    """Start a worker per GPU, or one for the CPU, on the loopback interface only."""
    environments: list[dict[str, str]] = [{}]
    if device == "cuda":
        visible_ids = os.environ.get("CUDA_VISIBLE_DEVICES")
        gpu_ids = visible_ids.split(",") if visible_ids else map(str, range(count_cuda_devices()))
        environments = [{"CUDA_VISIBLE_DEVICES": gpu_id} for gpu_id in gpu_ids] or environments
    worker_options = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "nthreads": 2,
        "memory_limit": 0,
        "silence_logs": logging.ERROR,
    }
    workers = {
        index: {"cls": distributed.Nanny, "options": worker_options | {"env": environment}}
        for index, environment in enumerate(environments)
    }
    scheduler_options = {"host": "127.0.0.1", "port": 0, "dashboard_address": "127.0.0.1:0"}
    scheduler = {"cls": distributed.Scheduler, "options": scheduler_options}
    return distributed.SpecCluster(workers, scheduler, silence_logs=logging.ERROR)


def _connect_client(stack: ExitStack, address: str, device: str) -> Any:
    # The client logs a traceback for each error that it also raises.
    for logger in map(logging.getLogger, ("distributed", "distributed.client")):
        stack.callback(logger.setLevel, logger.level)
        logger.setLevel(logging.CRITICAL)
    target = stack.enter_context(_create_local_cluster(device)) if address == LOCAL_ADDRESS else address
    try:
        return stack.enter_context(distributed.Client(target, timeout=CONNECT_TIMEOUT_S, set_as_default=False))
    except (OSError, ValueError) as error:
        cause = format_error(error)
        raise SemageoError(f"cannot reach the Dask scheduler ({cause}); check --scheduler, and that it runs") from None


@contextmanager
def _translate_connection_errors() -> Iterator[None]:
    try:
        yield
    except (OSError, distributed.CancelledError):
        raise SemageoError("lost the Dask scheduler; restart it, and run the same command to resume") from None


class ClusterExecutor:
    """A `TileExecutor` that connects at its first task. Dask reschedules the tasks of a lost worker."""

    def __init__(self, address: str, model: DetectionModel, config: DetectionConfig, spec: DetectorSpec) -> None:
        self._address = address
        self._model = model
        self._worker_config = replace(config, aoi=None, elevation=None)
        self._spec = spec
        self._resources = ExitStack()
        self._unsent_jobs: list[SceneJob] = []
        self._running_tasks: dict[Any, list[SceneJob]] = {}

    @functools.cached_property
    def _client(self) -> Any:
        device = self._worker_config.device
        if self._address == LOCAL_ADDRESS:
            device = resolve_model_device(self._model, device)
        client = _connect_client(self._resources, self._address, device)
        client.register_plugin(_ModelUploadPlugin(self._model))
        if not client.nthreads():
            log.info("Waiting for a worker to join the cluster")
        return client

    @functools.cached_property
    def _completed_tasks(self) -> Any:
        return distributed.as_completed(loop=self._client.loop)

    def split_job(self, job: SceneJob) -> Generator[SceneJob, None, None]:
        """Yield jobs that each cover one compact block of the scene."""
        coarse = job.scene.tile_grids[-1]
        scale = COARSE_FACTOR // coarse.factor  # Without a coarse pass, a block has as many fine tiles.
        block_indices = [
            (
                _assign_blocks(grid.rows * grid.factor, coarse.rows * coarse.factor, scale * BLOCK_ROW_COUNT),
                _assign_blocks(grid.columns * grid.factor, coarse.columns * coarse.factor, scale * BLOCK_COLUMN_COUNT),
            )
            for grid in job.scene.tile_grids
        ]
        coarse_block_rows, coarse_block_columns = block_indices[-1]
        for row, column in np.ndindex(coarse_block_rows.max() + 1, coarse_block_columns.max() + 1):
            tiles = [
                mask & np.outer(block_rows == row, block_columns == column)
                for mask, (block_rows, block_columns) in zip(job.tiles, block_indices, strict=True)
            ]
            if count_tiles(tiles):
                yield replace(job, tiles=tiles)

    def _start_task(self) -> None:
        jobs, self._unsent_jobs = self._unsent_jobs, []
        with _translate_connection_errors():
            future = self._client.submit(_run_task, jobs, self._model, self._worker_config, self._spec, pure=False)
            self._running_tasks[future] = jobs
            self._completed_tasks.add(future)

    def submit(self, job: SceneJob) -> None:
        self._unsent_jobs.append(job)
        if sum(count_tiles(unsent.tiles) for unsent in self._unsent_jobs) >= MIN_TILES_PER_TASK:
            self._start_task()

    def _is_queue_full(self) -> bool:
        thread_count = max(sum(self._client.nthreads().values()), 1)
        return len(self._running_tasks) >= TASKS_PER_THREAD * thread_count

    def collect(self, *, drain: bool = False) -> Iterator[TileResult | SceneFailure]:
        if drain and self._unsent_jobs:
            self._start_task()
        if self._unsent_jobs:
            return  # No task has started since the previous call.
        with _translate_connection_errors():
            while self._running_tasks and (drain or self._is_queue_full()):
                future = next(self._completed_tasks)
                yield from _get_task_results(future, self._running_tasks.pop(future))

    def collect_detected(self) -> Iterator[TileResult]:
        """Results are post-processed on the workers, so the client holds none."""
        return iter(())

    def close(self) -> None:
        self._resources.close()
