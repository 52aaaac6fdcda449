"""Units of work and their results. All are plain values, so they can be stored or sent to another machine."""

from collections.abc import Generator, Iterator
from dataclasses import dataclass
from typing import Protocol, TypeVar

from semageo.raster.scene import Scene
from semageo.raster.tiles import TileIndex, TileMasks

WorkItem = TypeVar("WorkItem")


@dataclass(frozen=True)
class SceneJob:
    key: str
    """The key of the scene's tile results in the resume store."""
    scene: Scene
    tiles: TileMasks
    """The tiles to run."""


@dataclass(frozen=True)
class TileResult:
    job_key: str
    tile_index: TileIndex
    detections: bytes = b""
    """Serialized `TileDetections`; empty for a tile without valid pixels."""
    valid_area: bytes | None = None
    """For a tile of the scene's footprint pass, its valid area in grid pixels, as WKB."""


@dataclass(frozen=True)
class SceneFailure:
    job_key: str
    cause: str


class TileExecutor(Protocol[WorkItem]):
    """Runs the detector on jobs, in this process or on a cluster."""

    def split_job(self, job: SceneJob) -> Generator[WorkItem, None, None]:
        """Yield the job's tiles, in the form that `submit` takes."""

    def submit(self, item: WorkItem, /) -> None:
        """Queue an item without waiting for its results."""

    def collect(self, *, drain: bool = False) -> Iterator[TileResult | SceneFailure]:
        """Yield results in any order. Blocks while the queue is full or, with `drain`, until it is empty."""

    def collect_detected(self) -> Iterator[TileResult]:
        """Yield the results that need no more work from the detector, so that an interrupted run can store them."""

    def close(self) -> None:
        """Cancel the queued work, and release threads and connections."""
