"""The options of a detection run, and their validation."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Self

from semageo.aoi import AoiGeometry, check_aoi
from semageo.arguments import (
    check_choice,
    check_flag,
    check_integer,
    check_list,
    check_optional,
    check_path,
    check_paths,
    check_positive,
    check_text,
    format_value,
    is_finite_number,
    reject_argument,
)
from semageo.errors import SemageoError
from semageo.modelfile.architecture import COARSEST_STRIDE
from semageo.modelfile.class_names import ClassIndex, read_class_names
from semageo.modelfile.file import DEFAULT_MODEL
from semageo.modelfile.metadata import DetectorMetadata
from semageo.modelfile.onnx_properties import clean_text
from semageo.scores import Score, check_score, resolve_scores
from semageo.urls import redact_location

MIN_TILE_SIZE_PX = 128
MAX_TILE_SIZE_PX = 2048
DEFAULT_TILE_SIZE = 512
MIN_OVERLAP_PX = 16
DEFAULT_OVERLAP = 30
WIDE_OVERLAP_PX = 48
"""The minimum in the coarse pass, and the default without one: no other pass sees what their seams cut."""
PRECISIONS = ("auto", "float32")
BOX_TYPES = ("rotated", "upright")
LAYOUTS = ("yolov5", "yolov8", "yolov8-obb", "end-to-end", "end-to-end-obb", "yolov7-end-to-end")
CLASS_FILE_SUFFIXES = (".txt", ".names")
MAX_BATCH_SIZE = 256
MIN_SCORE = 0.001
MAX_ASSET_COUNT = 4
"""Panchromatic, red, green and blue."""


def normalize_elevation(elevation: Any) -> float | str | None:
    if elevation is None or isinstance(elevation, str | os.PathLike):
        return os.fspath(elevation) if elevation else None
    if not is_finite_number(elevation):
        reject_argument("--elevation", "a finite height in metres or a terrain model", elevation)
    return float(elevation)


def normalize_crs(crs: Any) -> str | None:
    if crs is None:
        return None
    if hasattr(crs, "to_wkt"):
        return crs.to_wkt(version="WKT2_2019")
    if not isinstance(crs, str) and not is_finite_number(crs):
        reject_argument("--crs", "an EPSG code, WKT, or a pyproj or rasterio CRS", crs)
    text = str(crs).strip() or reject_argument("--crs", "an EPSG code or WKT", crs)
    return f"EPSG:{text}" if text.isdigit() else text


def normalize_masks(mask: Any, option: str = "--mask") -> tuple[str, ...]:
    locations = check_optional(check_paths, option, mask) or []
    return tuple(os.path.expanduser(location) for location in locations)  # noqa: PTH111


def normalize_acquired(acquired: Any, option: str = "--acquired") -> datetime | None:
    """Convert ISO 8601 text, a date or a time to UTC. A time without an offset is taken as UTC."""
    if acquired is None:
        return None
    try:
        time = datetime.fromisoformat(str(acquired).strip().upper())
        return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        raise SemageoError(
            f"{option} must be an ISO 8601 date or time, such as 2024-05-01T10:30+02:00, got {format_value(acquired)}"
        ) from None


def _split_names(option: str, names: Any) -> list[str]:
    return check_list(option, names.split(",") if isinstance(names, str) else names, check_text)


def normalize_class_names(names: Any) -> tuple[str, ...]:
    if isinstance(names, os.PathLike) or (isinstance(names, str) and names.lower().endswith(CLASS_FILE_SUFFIXES)):
        names = read_class_names(Path(names).expanduser())
    cleaned_names = tuple(map(clean_text, check_optional(_split_names, "--class-names", names) or ()))
    if not all(cleaned_names):
        reject_argument("--class-names", "a name for each class id, none of them empty", names)
    return cleaned_names


def check_tile_size(tile_size: int, stride: int = COARSEST_STRIDE) -> int:
    """Check the tile size for a network that takes any multiple of `stride`."""
    if tile_size % stride or not MIN_TILE_SIZE_PX <= tile_size <= MAX_TILE_SIZE_PX:
        raise SemageoError(
            f"--tile-size must be a multiple of {stride} between {MIN_TILE_SIZE_PX} and {MAX_TILE_SIZE_PX} px, "
            f"got {tile_size}"
        )
    return tile_size


def fit_overlap(overlap_px: int, tile_size: int) -> int:
    """Reduce a default overlap to what a small tile allows."""
    return max(min(overlap_px, tile_size // 2), MIN_OVERLAP_PX)


def check_device(device: Any) -> str:
    """Accept a name, or a `torch.device`."""
    if not re.fullmatch(r"auto|cpu|mps|cuda(:\d+)?", str(device)):
        raise SemageoError(f"there is no device {format_value(device)}; choose from auto, cpu, cuda, cuda:N and mps")
    return str(device)


def check_bands(bands: Any, option: str = "--bands") -> list[int] | None:
    indexes = check_optional(check_list, option, bands, check_integer)
    if indexes is not None and (len(indexes) not in (1, 3) or min(indexes) < 1):
        reject_argument(option, "one band number, or those of red, green and blue, starting at 1", indexes)
    return indexes


def normalize_asset_keys(asset: Any) -> tuple[str, ...]:
    keys = tuple(key.strip() for key in check_optional(_split_names, "--asset", asset) or ())
    if len(keys) > MAX_ASSET_COUNT or not all(keys):
        raise SemageoError(f"--asset takes one key, or pan,multispectral, or red,green,blue; got {','.join(keys)!r}")
    return keys


def _serialize_setting(value: str | Path | AoiGeometry | float | None) -> str | float | None:
    """Return a number as a float, and a location without its directory and query."""
    if isinstance(value, AoiGeometry):
        return "<geometry>"
    if isinstance(value, str | Path):
        return Path(redact_location(str(value)).partition("?")[0]).name
    return value and float(value)


@dataclass(frozen=True)
class DetectionConfig:
    """Each field is the option of `semageo detect` that has the same name. Any argument is checked and converted."""

    classes: Sequence[str] | None = None
    score: Score | None = None
    aoi: str | Path | AoiGeometry | None = None
    model: str | Path = DEFAULT_MODEL
    device: str = "auto"
    precision: str = "auto"
    batch_size: int | None = None
    tile_size: int | None = None
    """None follows the model. `DetectionContext` fills it in."""
    overlap: int | None = None
    bands: Sequence[int] | None = None
    pixel_size: float | None = None
    resolution: float | None = None
    elevation: float | str | None = None
    """A height in meters, or the location of a terrain model. Any path-like or real number is converted."""
    crs: str | None = None
    """Replaces the raster's CRS. An EPSG code, or a pyproj or rasterio CRS, is converted to text."""
    mask: tuple[str, ...] = ()
    """The locations of cloud masks, which apply to every scene."""
    ignore_masks: bool = False
    """Whether the masks that come with the imagery are ignored. `mask` still applies."""
    acquired: datetime | None = None
    """Replaces the acquisition time of every scene. ISO 8601 text or a date is converted."""
    asset: tuple[str, ...] = ()
    """The keys of the STAC assets to read. Comma-separated text is converted."""
    boxes: str = "rotated"
    class_names: tuple[str, ...] = ()
    """The classes of an ONNX model, by id. Comma-separated text, or a file with a name per line, is converted."""
    layout: str | None = None
    coarse_pass: bool = False
    """Whether another tool's ONNX model gets the coarse pass, which semageo's own models always get."""

    def __post_init__(self) -> None:
        checked_values = {
            "classes": check_optional(_split_names, "--classes", self.classes),
            "score": check_score(self.score, MIN_SCORE),
            "aoi": check_aoi(self.aoi),
            "model": check_path("--model", self.model),
            "device": check_device(self.device),
            "precision": check_choice("--precision", self.precision, PRECISIONS),
            "batch_size": check_optional(check_integer, "--batch-size", self.batch_size, 1, MAX_BATCH_SIZE),
            "tile_size": check_optional(check_integer, "--tile-size", self.tile_size),
            "overlap": check_optional(check_integer, "--overlap", self.overlap),
            "bands": check_bands(self.bands),
            "pixel_size": check_optional(check_positive, "--pixel-size", self.pixel_size),
            "resolution": check_optional(check_positive, "--resolution", self.resolution),
            "elevation": normalize_elevation(self.elevation),
            "crs": normalize_crs(self.crs),
            "mask": normalize_masks(self.mask),
            "ignore_masks": check_flag("--ignore-masks", self.ignore_masks),
            "acquired": normalize_acquired(self.acquired),
            "asset": normalize_asset_keys(self.asset),
            "boxes": check_choice("--boxes", self.boxes, BOX_TYPES),
            "class_names": normalize_class_names(self.class_names),
            "layout": check_optional(check_choice, "--layout", self.layout, LAYOUTS),
            "coarse_pass": check_flag("--coarse-pass", self.coarse_pass),
        }
        for name, value in checked_values.items():
            object.__setattr__(self, name, value)
        # Without `tile_size`, the overlap is checked once the model has supplied it.
        if self.tile_size and not MIN_OVERLAP_PX <= self.min_overlap <= max(self.tile_size // 2, MIN_OVERLAP_PX):
            raise SemageoError(
                f"--overlap must be between {MIN_OVERLAP_PX} and {self.tile_size // 2} px (half the tile size), "
                f"got {self.min_overlap}"
            )

    @property
    def tile_size_px(self) -> int:
        return DEFAULT_TILE_SIZE if self.tile_size is None else self.tile_size

    @property
    def min_overlap(self) -> int:
        return fit_overlap(DEFAULT_OVERLAP, self.tile_size_px) if self.overlap is None else self.overlap

    def resolve_tiling(self, tile_size: int, *, has_coarse_pass: bool) -> Self:
        """Return the config for a model with this tile size."""
        needs_wide_overlap = self.overlap is None and not has_coarse_pass
        overlap = fit_overlap(WIDE_OVERLAP_PX, tile_size) if needs_wide_overlap else self.overlap
        return replace(self, tile_size=tile_size, overlap=overlap)

    def reject_onnx_options(self, model_path: Path) -> None:
        """Raise `SemageoError` for an option that would redefine a model that semageo trained."""
        if self.class_names or self.layout:
            option = "--class-names" if self.class_names else "--layout"
            raise SemageoError(
                f"{option} describes another tool's ONNX file, but {model_path.name} is semageo's own; omit it. "
                "--classes selects classes"
            )

    def get_result_settings(self, metadata: DetectorMetadata) -> dict[str, Any]:
        """Return the settings that affect the features, as JSON values. They are stored in layers and scene keys."""
        settings = {
            "score": resolve_scores(self.score, metadata.class_names) or None
            if isinstance(self.score, Mapping)
            else self.score,
            "aoi": _serialize_setting(self.aoi),
            "pixel_size": _serialize_setting(self.pixel_size),
            "resolution": _serialize_setting(self.resolution),
            "elevation": _serialize_setting(self.elevation),
        }
        # These are omitted by default, so that the keys in released resume stores stay valid.
        optional_settings: dict[str, Any] = {
            "crs": self.crs,
            "boxes": self.boxes != "rotated" and self.boxes,
            "mask": [_serialize_setting(location) for location in self.mask],
            "ignore_masks": bool(self.ignore_masks),
            "acquired": self.acquired and self.acquired.isoformat(),
            "asset": list(self.asset),
            "class_names": list(self.class_names),
            "layout": self.layout,
            "coarse_pass": self.coarse_pass,
        }
        settings |= {name: value for name, value in optional_settings.items() if value}
        return settings | {
            "classes": self.resolve_class_names(metadata.class_names),
            "precision": self.precision,
            "tile_size": self.tile_size_px,
            "overlap": int(self.min_overlap),
            "bands": self.bands and [int(band) for band in self.bands],
        }

    def resolve_class_names(self, model_names: Sequence[str]) -> list[str]:
        """Return those of `model_names` that `classes` selects, in the model's order."""
        if self.classes is None:
            return list(model_names)

        class_index = ClassIndex(model_names)
        selected_names = set()
        for name in [name for name in self.classes if name.strip()] or [""]:
            if name not in class_index:
                raise SemageoError(
                    f"there is no class {name.strip()!r} for --classes; choose from {', '.join(model_names)}"
                )
            selected_names.add(model_names[class_index[name]])
        return [name for name in model_names if name in selected_names]
