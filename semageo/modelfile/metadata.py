"""A model's metadata."""

from dataclasses import dataclass
from typing import Literal

from semageo.modelfile.architecture import Architecture

Shape = Literal["elongated", "winged", "round"]
"""What a rotated box's axis means: the long axis, the mirror axis (an airplane's fuselage), or nothing."""


@dataclass(frozen=True)
class ClassInfo:
    name: str
    threshold: float
    """The default minimum score."""
    size_m: tuple[float, float] | None = None
    """The minimum and maximum plausible length of a box's longer side, in metres."""
    shape: Shape | None = None
    """None if the model predicts no rotated box for this class."""


class DetectorMetadata:
    """What the metadata of every kind of model has."""

    classes: tuple[ClassInfo, ...]
    resolution: float | None
    """The network's input resolution in metres per pixel, if known."""
    licence: str

    @property
    def class_names(self) -> list[str]:
        return [class_info.name for class_info in self.classes]

    @property
    def oriented(self) -> bool:
        """Whether the model predicts rotated boxes."""
        return any(class_info.shape for class_info in self.classes)


@dataclass(frozen=True)
class ModelMetadata(DetectorMetadata):
    """The architecture, classes and input resolution of a set of weights."""

    architecture: Architecture
    classes: tuple[ClassInfo, ...]
    resolution: float | None
    licence: str


@dataclass(frozen=True)
class YoloMetadata(DetectorMetadata):
    """The metadata of an ONNX detector that semageo did not train."""

    classes: tuple[ClassInfo, ...]
    resolution: float | None
    licence: str
