"""An OpenVINO graph compiled for this CPU and cached, with one inference stream per core."""

import hashlib
import json
import logging
import queue
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from semageo.backends.openvino.cache import read_cache_entry, write_cache_entry
from semageo.backends.openvino.runtime import ov
from semageo.system import get_cpu_count
from semageo.types import Array

log = logging.getLogger(__name__)
MAX_STREAM_COUNT = 8
MAX_READER_COUNT = 4
REQUESTS_PER_STREAM = 3
"""Queued requests keep a stream busy while Python threads wait for the GIL."""

_TENSOR_ACCESS_LOCK = threading.Lock()
"""OpenVINO's bindings can deadlock when two threads are the first in the process to read `Tensor.data`."""


class OpenVinoSession:
    """The constructor does not block: a cached graph loads on another thread, and `prepare` compiles a missing one.

    `write_graph` writes the graph into a temporary directory, and returns its path. `graph_key` holds, as JSON values,
    everything that the graph depends on.
    """

    def __init__(
        self, write_graph: Callable[[Path], Path], graph_key: Mapping[str, Any], *, allow_bfloat16: bool = False
    ) -> None:
        self._write_graph = write_graph
        self._core = ov.Core()

        cpu_count = get_cpu_count()
        stream_count = min(cpu_count, MAX_STREAM_COUNT)
        self.max_concurrent_requests = REQUESTS_PER_STREAM * stream_count
        self.reader_count = max(1, min(cpu_count // 2, MAX_READER_COUNT))
        capabilities = self._core.get_property("CPU", "OPTIMIZATION_CAPABILITIES")
        self._options = {
            "NUM_STREAMS": stream_count,
            "INFERENCE_NUM_THREADS": cpu_count,
            "ENABLE_CPU_PINNING": False,
            "INFERENCE_PRECISION_HINT": "bf16" if allow_bfloat16 and "BF16" in capabilities else "f32",
        }
        key_inputs = {
            "graph": graph_key,
            "openvino": ov.__version__,
            "options": self._options,
            "cpu": self._core.get_property("CPU", "FULL_DEVICE_NAME"),
            "capabilities": capabilities,
        }
        self.cache_key = hashlib.sha256(json.dumps(key_inputs).encode()).hexdigest()[:32]
        self._idle_requests: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._compile_lock = threading.Lock()
        blob = read_cache_entry(self.cache_key)
        self._compiled_model = self._start_import(blob) if blob else None

    def _start_import(self, blob: bytes) -> Future[Any]:
        executor = ThreadPoolExecutor(1)
        future = executor.submit(self._core.import_model, blob, "CPU", self._options)
        executor.shutdown(wait=False)
        return future

    def _get_compiled_model(self) -> Any:
        with self._compile_lock:
            if self._compiled_model is None:
                log.info("Compiling the model for this CPU; later runs reuse it")
                with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory:
                    graph = self._core.read_model(self._write_graph(Path(directory)))
                    blob = self._core.compile_model(graph, "CPU", self._options).export_model().getvalue()
                write_cache_entry(self.cache_key, blob)
                self._compiled_model = self._start_import(blob)
        return self._compiled_model.result()

    def prepare(self) -> None:
        self._get_compiled_model()

    @contextmanager
    def infer(self, inputs: Sequence[Array]) -> Iterator[list[Array]]:
        """Run the graph. The outputs are views of its buffers, and are valid only within the block. Thread-safe."""
        try:
            request = self._idle_requests.get_nowait()
        except queue.Empty:
            request = self._get_compiled_model().create_infer_request()
        # An asynchronous request runs on the streams, however many threads call this method.
        with _TENSOR_ACCESS_LOCK:
            request.start_async(list(inputs))
        request.wait()
        with _TENSOR_ACCESS_LOCK:
            outputs = [tensor.data for tensor in request.output_tensors]
        yield outputs
        self._idle_requests.put(request)
