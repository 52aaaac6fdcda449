"""The model file: half-precision weights in safetensors, with JSON metadata. Needs no torch."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import get_args

import safetensors
import safetensors.numpy

from semageo.errors import SemageoError
from semageo.files import atomic_write
from semageo.modelfile.architecture import Architecture
from semageo.modelfile.calibration import Calibration
from semageo.modelfile.metadata import ClassInfo, ModelMetadata, Shape
from semageo.modelfile.tensor_names import convert_to_module_names, convert_to_stored_names
from semageo.types import Array

FORMAT_VERSION = 3
DEFAULT_MODEL = "sema-yolo-n"
MAX_FILE_BYTES = 2**30

# A wheel holds the models inside the package; a checkout holds them beside it.
_PACKAGE_DIRECTORY = Path(__file__).parents[1]
BUNDLED_MODEL_DIRECTORY = (
    _PACKAGE_DIRECTORY / "models" if (_PACKAGE_DIRECTORY / "models").is_dir() else _PACKAGE_DIRECTORY.parent / "models"
)


@dataclass(frozen=True)
class ModelFile:
    path: Path
    metadata: ModelMetadata
    digest: str
    """The file's SHA-256."""

    @property
    def files(self) -> list[Path]:
        return [self.path]

    def read_content(self) -> bytes:
        return self.path.read_bytes()

    def _load_tensors(self) -> dict[str, Array]:
        return convert_to_module_names(safetensors.numpy.load_file(self.path))

    def load_weights(self) -> dict[str, Array]:
        """Return the network's state dict, by module name."""
        tensors = self._load_tensors()
        calibration_names = Calibration.from_tensors(tensors).to_tensors().keys()
        return {name: array for name, array in tensors.items() if name not in calibration_names}

    def load_calibration(self) -> Calibration:
        return Calibration.from_tensors(self._load_tensors())


def list_bundled_models() -> dict[str, Path]:
    return {path.stem: path for path in sorted(BUNDLED_MODEL_DIRECTORY.glob("*.safetensors"))}


def parse_metadata(text: str, path: Path) -> ModelMetadata:
    document = json.loads(text)
    version = document["format"]
    if version > FORMAT_VERSION:
        raise SemageoError(f"{path} has model format {version}, from a newer semageo; upgrade semageo")
    classes = tuple(
        ClassInfo(
            name=str(entry["name"]),
            threshold=float(entry["threshold"]),
            size_m=entry["size_m"] and tuple(entry["size_m"]),
            shape=entry["shape"] if version >= 2 else None,
        )
        for entry in document["classes"]
    )
    if unknown := {class_info.shape for class_info in classes} - {None, *get_args(Shape)}:
        raise ValueError(f"unknown shapes {unknown}")
    architecture = Architecture(document["architecture"]["variant"], document["architecture"]["size"])
    return ModelMetadata(architecture, classes, document["resolution"], document["licence"])


def find_model(name: str | Path) -> Path:
    """Return the path of a bundled model or of a model file."""
    path = list_bundled_models().get(str(name), Path(name))
    if not path.is_file():
        raise SemageoError(
            f"there is no model {name}; give a .safetensors or .onnx file, or {', '.join(list_bundled_models())}"
        )
    if path.stat().st_size > MAX_FILE_BYTES:
        raise SemageoError(f"{path} is over the 1 GiB limit for a model; give a smaller one")
    return path


def compute_file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def is_onnx_file(path: Path) -> bool:
    """Tell ONNX from safetensors by content. An ONNX file starts with the tag of its IR version."""
    with path.open("rb") as file:
        header = file.read(9)
    is_safetensors = header[4:] == b"\0\0\0\0{"
    return not is_safetensors and (header.startswith(b"\x08") or path.suffix.lower() == ".onnx")


def open_model(name: str | Path = DEFAULT_MODEL) -> ModelFile:
    """Read the metadata of a bundled model or a .safetensors file."""
    path = find_model(name)
    if is_onnx_file(path):
        raise SemageoError(
            f"{path} is an ONNX model, which can detect but cannot be trained, explained or exported; "
            "give a .safetensors file or a bundled model"
        )
    if path.suffix.lower() in (".pt", ".pth"):
        raise SemageoError(f"{path} is a PyTorch checkpoint; convert it to ONNX, as with `yolo export format=onnx`")
    try:
        with safetensors.safe_open(path, "numpy") as file:
            metadata = parse_metadata(file.metadata()["semageo"], path)
        return ModelFile(path, metadata, compute_file_digest(path))
    except (safetensors.SafetensorError, OSError, KeyError, TypeError, ValueError) as error:
        raise SemageoError(f"{path} is not a whole semageo model; give a file that `semageo train` wrote") from error


def serialize_metadata(metadata: ModelMetadata) -> str:
    return json.dumps(
        {
            "format": FORMAT_VERSION,
            "architecture": {"variant": metadata.architecture.variant, "size": metadata.architecture.size},
            "classes": [
                {"name": entry.name, "threshold": entry.threshold, "size_m": entry.size_m, "shape": entry.shape}
                for entry in metadata.classes
            ],
            "resolution": metadata.resolution,
            "licence": metadata.licence,
        }
    )


def save_model(path: Path, metadata: ModelMetadata, weights: Mapping[str, Array], calibration: Calibration) -> None:
    """Write a model file. `weights` is keyed by module name."""
    tensors = convert_to_stored_names({**weights, **calibration.to_tensors()})
    with atomic_write(path) as temp_path:
        temp_path.write_bytes(safetensors.numpy.save(tensors, {"semageo": serialize_metadata(metadata)}))
