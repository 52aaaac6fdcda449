"""CUDA graphs, which launch the hundreds of small kernels of a forward pass as one."""

import logging
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

log = logging.getLogger(__name__)
Forward = Callable[[Tensor], Sequence[Tensor]]

WARMUP_BATCH_COUNT = 8
"""Capture costs the time of a few batches, so it waits for this many consecutive batches of one shape."""


def capture_graph(forward: Forward, example: Tensor) -> Forward:
    """Return `forward` for batches of the shape of `example`. Each call overwrites the previous outputs."""
    static_input = example.clone()
    graph = torch.cuda.CUDAGraph()
    stream = torch.cuda.Stream(example.device)
    stream.wait_stream(torch.cuda.current_stream(example.device))
    with torch.cuda.stream(stream):
        forward(static_input)  # Libraries initialize per stream on first use, which cannot be captured.
        # The default mode would forbid the copies that another thread is making.
        with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
            static_outputs = forward(static_input)

    def replay(batch: Tensor) -> Sequence[Tensor]:
        static_input.copy_(batch)
        graph.replay()
        return static_outputs

    return replay


class CudaGraphRunner:
    """Calls `forward`, and replays a captured graph once a batch shape has repeated. Not thread-safe."""

    def __init__(self, forward: Forward, capture: Callable[[Forward, Tensor], Forward] = capture_graph) -> None:
        self._forward = forward
        self._capture = capture
        self._last_shape: torch.Size | None = None
        self._repeat_count = 0
        self._graphs: dict[torch.Size, Forward] = {}

    def __call__(self, batch: Tensor) -> Sequence[Tensor]:
        self._repeat_count = self._repeat_count + 1 if batch.shape == self._last_shape else 1
        self._last_shape = batch.shape
        if self._repeat_count > WARMUP_BATCH_COUNT and batch.shape not in self._graphs:
            self._graphs.clear()  # Each graph holds the memory of a whole forward pass.
            try:
                self._graphs[batch.shape] = self._capture(self._forward, batch)
            except RuntimeError as error:
                log.debug("CUDA graph capture failed; running eagerly: %s", error)
                self._graphs[batch.shape] = self._forward
        return self._graphs.get(batch.shape, self._forward)(batch)
