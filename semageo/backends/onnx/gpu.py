"""ONNX detectors on an NVIDIA GPU, with ONNX Runtime, which is an optional extra."""

import contextlib
import functools
import io
import logging
import os
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

from semageo.backends.onnx.detector import OnnxDetector
from semageo.backends.onnx.model import OnnxModel
from semageo.backends.onnx.summary import describe_runtime_error
from semageo.errors import SemageoError, SemageoWarning
from semageo.network import device_choice
from semageo.system import get_cpu_count
from semageo.types import Array, ImagesNCHW

log = logging.getLogger(__name__)
CUDA_PROVIDER = "CUDAExecutionProvider"
DEFAULT_BATCH_SIZE = 16
MAX_READER_COUNT = 8
FATAL_LOG_SEVERITY = 4
INSTALL_REMEDY = "install semageo with its extra, as in: pip install '.[onnx-gpu]'"


def _import_onnxruntime() -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # It is read on import. semageo sends nothing anywhere.
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    onnxruntime.set_default_logger_severity(FATAL_LOG_SEVERITY)
    return onnxruntime


def _has_cuda_provider() -> bool:
    try:
        return CUDA_PROVIDER in _import_onnxruntime().get_available_providers()
    except ImportError:
        return False


def _create_session(graph: bytes, device: str) -> Any:
    """Raise `RuntimeError` where ONNX Runtime would fall back to the CPU, as it does without CUDA's libraries."""
    onnxruntime = _import_onnxruntime()
    provider, options = "CPUExecutionProvider", {}
    # It prints its diagnostics to standard output, which may be JSON.
    with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
        if device != "cpu":
            onnxruntime.preload_dlls()
            # TF32 would lower the precision of a float32 model.
            provider, options = CUDA_PROVIDER, {"device_id": int(device.partition(":")[2] or 0), "use_tf32": 0}
        session = onnxruntime.InferenceSession(graph, providers=[(provider, options)], enable_fallback=False)
    if provider not in session.get_providers():
        raise RuntimeError("its CUDA and cuDNN libraries do not load")
    return session


@functools.cache
def _find_cuda_error(device: str) -> str | None:
    """Run a convolution on `device`, and return why it fails."""
    from semageo.backends.onnx.graph import build_probe_graph

    try:
        _create_session(build_probe_graph(), device).run(None, {"x": np.ones((1, 1, 1, 1), np.float32)})
    except Exception as error:  # ONNX Runtime's errors have no other common base.
        return describe_runtime_error(error)
    return None


def resolve_onnx_device(device: str) -> str:
    """Resolve `auto` to `cuda` or `cpu`. Any other device that cannot run an ONNX model is an error."""
    if device == "cpu" or (device == "auto" and not device_choice.count_cuda_devices()):
        return "cpu"
    if device == "mps":
        raise SemageoError("an ONNX model runs on cpu or cuda, got --device mps; pass --device cpu")
    if not _has_cuda_provider():
        if device != "auto":
            raise SemageoError(f"--device {device} needs ONNX Runtime for an ONNX model; {INSTALL_REMEDY}")
        log.info("The ONNX model runs on the CPU; for the GPU, %s", INSTALL_REMEDY)
        return "cpu"
    cuda_device = "cuda" if device == "auto" else device
    if not (cause := _find_cuda_error(cuda_device)):
        return cuda_device
    problem = f"ONNX Runtime cannot run on {cuda_device} ({cause})"
    if device != "auto":
        raise SemageoError(f"{problem}; pass --device cpu, or {INSTALL_REMEDY}")
    warnings.warn(f"{problem}, so the CPU is used; for the GPU, {INSTALL_REMEDY}", SemageoWarning, stacklevel=2)
    return "cpu"


class OnnxRuntimeDetector(OnnxDetector):
    """Runs in the precision of the file. On `cpu` it is the reference that OpenVINO is tested against."""

    max_concurrent_batches = 2
    """One batch is decoded while another is computed."""

    def __init__(self, model: OnnxModel, device: str, batch_size: int | None = None) -> None:
        super().__init__(model)
        self._device = device
        self.batch_size = model.batch_size or batch_size or DEFAULT_BATCH_SIZE
        self.reader_count = min(get_cpu_count(), MAX_READER_COUNT)
        graph = model.build_graph(model.batch_size).SerializeToString()
        with self._translate_errors():
            self._session = _create_session(graph, device)
        self._input_name = self._session.get_inputs()[0].name

    @contextlib.contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            raise SemageoError(
                f"ONNX Runtime cannot run {self._model.decoder.model_name} on {self._device} "
                f"({describe_runtime_error(error)}); lower --batch-size, or pass --device cpu"
            ) from None

    def prepare(self) -> None:
        """The constructor has created the session."""

    def _infer(self, pixels: ImagesNCHW, min_score: float) -> contextlib.AbstractContextManager[list[Array]]:
        with self._translate_errors():
            return contextlib.nullcontext(self._session.run(None, {self._input_name: pixels}))
