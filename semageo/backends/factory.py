"""Opening a model of either format, and selection of its backend for a device."""

import functools
import threading

from semageo.backends.base import Detector
from semageo.backends.onnx.gpu import OnnxRuntimeDetector, resolve_onnx_device
from semageo.backends.onnx.model import OnnxModel, open_onnx_model
from semageo.backends.spec import DetectorSpec
from semageo.config import DetectionConfig, check_tile_size
from semageo.modelfile.file import ModelFile, find_model, is_onnx_file, open_model
from semageo.network.device_choice import resolve_device

DetectionModel = ModelFile | OnnxModel

_LOAD_LOCK = threading.Lock()


def open_detection_model(config: DetectionConfig) -> DetectionModel:
    """Open `config.model`, which is a bundled model, a .safetensors file or an ONNX file."""
    path = find_model(config.model)
    if is_onnx_file(path):
        return open_onnx_model(path, config)
    config.reject_onnx_options(path)
    return open_model(path)


def create_spec(model: DetectionModel, config: DetectionConfig) -> DetectorSpec:
    """Return the model's spec, with its own thresholds."""
    if isinstance(model, OnnxModel):
        return model.create_spec(coarse_pass=config.coarse_pass)
    return DetectorSpec.from_metadata(model.metadata, check_tile_size(config.tile_size_px))


def resolve_model_device(model: DetectionModel, device: str) -> str:
    """Resolve `auto` to a device that the model's runtime can use."""
    return resolve_onnx_device(device) if isinstance(model, OnnxModel) else resolve_device(device)


@functools.lru_cache(maxsize=1)
def _create_detector(
    model: DetectionModel, device: str, precision: str, tile_size: int, batch_size: int | None
) -> Detector:
    if isinstance(model, OnnxModel):
        if device != "cpu":
            return OnnxRuntimeDetector(model, device, batch_size)
        from semageo.backends.onnx.cpu import OpenVinoOnnxDetector

        return OpenVinoOnnxDetector(model)
    if device == "cpu":
        from semageo.backends.openvino.detector import OpenVinoDetector

        return OpenVinoDetector(model, tile_size, precision)
    from semageo.backends.pytorch import TorchDetector

    return TorchDetector(model, tile_size, device, precision, batch_size)


def load_detector(model: DetectionModel, config: DetectionConfig) -> Detector:
    """Return the detector for `config`. The most recent one is cached, for programs that call it once per scene."""
    tile_size = create_spec(model, config).input_size_px
    with _LOAD_LOCK:
        device = resolve_model_device(model, config.device)
        return _create_detector(model, device, config.precision, tile_size, config.batch_size)
