"""Batching of tiles, and the thread pool that calls the detector."""

import itertools
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Generic, Self, TypeVar

import numpy as np

from semageo.backends.base import BatchDetections, Detector, TileBatch
from semageo.inference.task_queue import TaskQueue
from semageo.raster.chunk_buffer import Tile

Record = TypeVar("Record")


@dataclass
class DetectedTiles(Generic[Record]):
    """Consecutive tiles with their candidates, whose `tile_indices` are positions in `records`."""

    records: list[Record]
    candidates: BatchDetections

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        offsets = itertools.accumulate((len(part.records) for part in parts), initial=0)
        candidates = [
            replace(part.candidates, tile_indices=part.candidates.tile_indices + offset)
            for part, offset in zip(parts, offsets, strict=False)
        ]
        return cls([record for part in parts for record in part.records], BatchDetections.concatenate(candidates))


class BatchQueue(Generic[Record]):
    """Groups submitted tiles into batches, and runs them in the background. `Record` is any value of the caller's."""

    def __init__(self, detector: Detector, min_score: float) -> None:
        self._detector = detector
        self._min_score = min_score
        self._partial_batch: list[tuple[Record, Tile]] = []
        concurrency = detector.max_concurrent_batches
        self._batches = TaskQueue[DetectedTiles[Record]](
            ThreadPoolExecutor(concurrency, "semageo-detector"), concurrency
        )

    def _detect_batch(self, records: Sequence[Record], tiles: Sequence[Tile]) -> DetectedTiles[Record]:
        batch = TileBatch(tiles, np.arange(len(tiles)))
        return DetectedTiles(list(records), self._detector.detect(batch, self._min_score))

    def _start_batch(self) -> None:
        self._detector.prepare()
        self._batches.submit(self._detect_batch, *zip(*self._partial_batch, strict=True))
        self._partial_batch = []

    def submit(self, record: Record, tile: Tile) -> None:
        """Add a tile without waiting for the detector. Call `collect` after each, to bound the queue."""
        self._partial_batch.append((record, tile))
        if len(self._partial_batch) >= self._detector.batch_size:
            self._start_batch()

    def collect(self, *, drain: bool = False) -> Iterator[DetectedTiles[Record]]:
        """Yield finished batches in submission order.

        Blocks while more than `max_concurrent_batches` are queued or, with `drain`, until all tiles are finished.
        """
        if drain and self._partial_batch:
            self._start_batch()
        return self._batches.collect(drain=drain)

    def close(self) -> None:
        self._batches.close()
