"""What the ONNX backends share: fitting tiles to the graph's input, and decoding."""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager

import numpy as np

from semageo.backends.base import BatchDetections, TileBatch
from semageo.backends.onnx.model import OnnxModel
from semageo.types import Array, ImagesNCHW

PADDING_VALUE = 114
"""The gray that YOLO models are trained to see as padding."""


class OnnxDetector(ABC):
    """A `Detector` for an `OnnxModel`. A subclass runs the graph."""

    batch_size: int
    max_concurrent_batches: int
    reader_count: int

    def __init__(self, model: OnnxModel) -> None:
        self._model = model

    @abstractmethod
    def prepare(self) -> None: ...

    @abstractmethod
    def _infer(self, pixels: ImagesNCHW, min_score: float) -> AbstractContextManager[list[Array]]:
        """Return the outputs, which are valid within the block. Boxes below `min_score` may be arbitrary."""

    def _pad_to_input(self, pixels: ImagesNCHW) -> ImagesNCHW:
        """Pad to a fixed batch size, and to a non-square input on the right or at the bottom."""
        input_shape = (self._model.batch_size or len(pixels), 3, *self._model.input_size_px)
        if pixels.shape == input_shape:
            return pixels
        padding = [(0, target - size) for target, size in zip(input_shape, pixels.shape, strict=True)]
        return np.pad(pixels, padding, constant_values=PADDING_VALUE)

    def detect(self, batch: TileBatch, min_score: float) -> BatchDetections:
        results = []
        start = 0
        while start < len(batch):
            tiles = slice(start, start + self.batch_size)
            tile_indices = batch.tile_indices[tiles]
            with self._infer(self._pad_to_input(batch.pixels[tiles]), min_score) as outputs:
                candidates = self._model.decoder(*outputs, min_score=min_score)
            results.append(candidates[candidates.tile_indices < len(tile_indices)].map_tile_indices(tile_indices))
            start = tiles.stop
        return BatchDetections.concatenate(results)
