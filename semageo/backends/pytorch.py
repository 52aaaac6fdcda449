"""The GPU backend: the torch network, in half precision on CUDA."""

import contextlib
import math
import threading
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from semageo.backends.base import BatchDetections, TileBatch
from semageo.backends.cuda_graph import CudaGraphRunner, Forward
from semageo.backends.spec import DetectorSpec
from semageo.errors import SemageoError
from semageo.modelfile.file import ModelFile
from semageo.network.devices import get_torch_device, move_to_device
from semageo.network.head import DFL_BIN_COUNT, decode_dfl
from semageo.network.weights import fold_batch_norms, load_network
from semageo.raster.chunk_buffer import Tile, compute_strip_offsets, fill_strip
from semageo.system import get_cpu_count
from semageo.types import Array

DEFAULT_BATCH_SIZES = {"cuda": 32, "mps": 8, "cpu": 1}
MAX_READER_COUNT = 8


def cut_tiles(strip: Tensor, offsets: Sequence[int], device: torch.device) -> Tensor:
    """Return the squares `(len(offsets), 3, size, size)` of `strip` that start at the ascending `offsets`."""
    size, start = strip.shape[1], offsets[0]
    columns = strip[:, :, start : offsets[-1] + size].to(device)
    return torch.stack([columns.narrow(2, offset - start, size) for offset in offsets])


def _list_anchors(strides: Sequence[int], tile_size: int) -> Array:
    """Return the row, column and stride `(anchor_count, 3)` of each anchor, level by level in row-major order."""
    levels = [np.indices((tile_size // stride,) * 2).reshape(2, -1).T for stride in strides]
    return np.vstack([np.insert(cells, 2, stride, 1) for cells, stride in zip(levels, strides, strict=True)])


class TorchDetector:
    """On `cpu` it runs in float32, as the reference that the other backends are tested against."""

    max_concurrent_batches = 2
    """One batch is staged while another is computed."""

    def __init__(
        self, model: ModelFile, tile_size: int, device: str, precision: str = "auto", batch_size: int | None = None
    ) -> None:
        self.device = get_torch_device(device)
        self.batch_size = batch_size or DEFAULT_BATCH_SIZES[self.device.type]
        self.reader_count = min(get_cpu_count(), MAX_READER_COUNT)
        self._spec = DetectorSpec.from_metadata(model.metadata, tile_size)
        self._is_cuda = self.device.type == "cuda"
        self._dtype = torch.float16 if self._is_cuda and precision == "auto" else torch.float32
        self._network = move_to_device(fold_batch_norms(load_network(model)), self.device).to(self._dtype)
        self._copy_stream = torch.cuda.Stream(self.device) if self._is_cuda else None
        self._forward = self._create_forward()
        self._anchors = _list_anchors(self._network.strides, tile_size)
        # A CUDA graph has one set of input and output buffers.
        self._compute_lock = threading.Lock()

    def _create_forward(self) -> Forward:
        def forward(pixels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
            """Return, for every anchor, the best logit, the class logits and the box branch's outputs.

            On a GPU, dense box branches cost less than the synchronizations and launches of sparse ones.
            """
            images = pixels.contiguous(memory_format=torch.channels_last).float() / self._spec.pixel_divisor
            levels, level_logits = self._network.forward_dense(images.to(self._dtype))
            branches = zip(self._network.head.box_branches, levels, strict=True)
            box_outputs = torch.cat([branch(x).permute(0, 2, 3, 1).flatten(1, 2) for branch, x in branches], 1)
            logits = torch.cat([x.flatten(1, 2) for x in level_logits], 1)
            return logits.amax(2).float(), logits, box_outputs

        return CudaGraphRunner(forward) if self._is_cuda else forward

    def _upload_strip(self, tiles: Sequence[Tile], offsets: Sequence[int]) -> Tensor:
        """Copy to a CUDA device on a separate stream. The result stays on the host if the device has no memory."""
        size = tiles[0].size
        strip = torch.empty((3, size, offsets[-1] + size), dtype=torch.uint8, pin_memory=self._is_cuda)
        fill_strip(strip.numpy(), tiles, offsets)
        if self._copy_stream:
            with torch.cuda.stream(self._copy_stream), contextlib.suppress(torch.OutOfMemoryError):
                return strip.to(self.device)
        return strip

    @torch.inference_mode()
    def _run_network(self, strip: Tensor, offsets: Sequence[int], min_score: float) -> Array:
        """Run the tiles at `offsets`, and wait for the device twice: for the candidate count, and for the result.

        Returns a float32 row per candidate: position in `offsets`, anchor index, distances, logits and orientation.
        """
        with torch.cuda.device(self.device) if self._is_cuda else contextlib.nullcontext():
            best_logits, logits, box_outputs = self._forward(cut_tiles(strip, offsets, self.device))
            indices = (best_logits >= math.log(min_score / (1 - min_score))).nonzero()
            positions, anchor_indices = indices.unbind(1)
            box_rows = box_outputs[positions, anchor_indices].float()
            distances = decode_dfl(box_rows[:, : 4 * DFL_BIN_COUNT].unflatten(1, (4, DFL_BIN_COUNT)))
            class_logits, orientations = logits[positions, anchor_indices].float(), box_rows[:, 4 * DFL_BIN_COUNT :]
            return torch.cat([indices.float(), distances, class_logits, orientations], 1).cpu().numpy()

    def _decode_rows(self, rows: Array) -> BatchDetections:
        indices, distances, logits, orientations = np.split(rows, [2, 6, 6 + self._network.class_count], 1)
        positions, anchor_indices = indices.astype(np.int64).T
        anchors = np.column_stack([positions, self._anchors.take(anchor_indices, 0)])
        return self._spec.decode_outputs(anchors, distances, logits, orientations if self._network.oriented else None)

    def prepare(self) -> None:
        """The constructor has loaded the network."""

    def detect(self, batch: TileBatch, min_score: float) -> BatchDetections:
        """Halves `batch_size`, for later calls too, whenever the device runs out of memory."""
        offsets = compute_strip_offsets(batch.tiles)
        strip = self._upload_strip(batch.tiles, offsets)
        results = []
        start = 0
        with self._compute_lock:
            while start < len(batch):
                end = min(start + self.batch_size, len(batch))
                try:
                    rows = self._run_network(strip, offsets[start:end], min_score)
                except torch.OutOfMemoryError:
                    if end - start == 1:
                        raise SemageoError(
                            f"{self.device} is out of memory at batch size 1; use --device cpu"
                        ) from None
                    self.batch_size = (end - start) // 2
                    self._forward = self._create_forward()
                else:
                    results.append((rows, batch.tile_indices[start:end]))
                    start = end
        return BatchDetections.concatenate(
            [self._decode_rows(rows).map_tile_indices(tile_indices) for rows, tile_indices in results]
        )
