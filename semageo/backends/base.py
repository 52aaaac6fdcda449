"""The interface of a detector, with its input and output types."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol, Self

import numpy as np

from semageo.geometry.detections import Detections
from semageo.raster.chunk_buffer import Tile, stack_pixels, stack_valid_masks
from semageo.types import Array, ImageCHW, ImagesNCHW, Indices, Mask


@dataclass(frozen=True)
class TileBatch:
    """B square tiles of `DetectorSpec.input_size_px`."""

    tiles: Sequence[Tile]
    tile_indices: Indices
    """`(B,)`: a distinct integer per tile, which the caller chooses and the detector returns with each detection."""

    def __len__(self) -> int:
        return len(self.tiles)

    @cached_property
    def pixels(self) -> ImagesNCHW:
        """uint8 RGB `(B, 3, size, size)`, assembled at the first access."""
        return stack_pixels(self.tiles)

    @cached_property
    def valid(self) -> Mask:
        """`(B, size, size)`, assembled at the first access: false on nodata, collars and padding."""
        return stack_valid_masks(self.tiles)

    @classmethod
    def stack(cls, pixels: Sequence[ImageCHW]) -> Self:
        """Build a batch whose tiles are numbered from 0, and in which every pixel is valid."""
        return cls([Tile.from_pixels(tile_pixels) for tile_pixels in pixels], np.arange(len(pixels)))


@dataclass(frozen=True)
class BatchDetections(Detections):
    """The detections of all tiles of a batch, each in the pixels of its tile."""

    tile_indices: Indices
    """`(N,)`: each detection's value of `TileBatch.tile_indices`."""

    @classmethod
    def _create_empty_columns(cls) -> dict[str, Array]:
        return super()._create_empty_columns() | {"tile_indices": np.empty(0, np.int64)}

    def to_columns(self) -> dict[str, Array]:
        return super().to_columns() | {"tile_indices": self.tile_indices}

    def map_tile_indices(self, tile_indices: Indices) -> Self:
        """Replace positions in a batch by that batch's `tile_indices`."""
        return replace(self, tile_indices=tile_indices[self.tile_indices])


class Detector(Protocol):
    """A model on a device. The caller owns the threads that call it."""

    batch_size: int
    """The preferred number of tiles per batch. It may decrease during a run; `detect` accepts any number."""
    max_concurrent_batches: int
    """How many concurrent calls of `detect` keep the device busy."""
    reader_count: int
    """How many threads should decode pixels to keep the device busy."""

    def prepare(self) -> None:
        """Finish any slow setup now, on a thread that can be interrupted, instead of in the first `detect`."""

    def detect(self, batch: TileBatch, min_score: float) -> BatchDetections:
        """Return the candidates with a score of at least `min_score`, before NMS. Blocking and thread-safe."""
