"""The keywords that several functions share. `public_function` expands them in each function's signature."""

import os
from collections.abc import Mapping, Sequence
from datetime import date
from typing import TYPE_CHECKING, Any, TypedDict

from semageo.config import DetectionConfig
from semageo.scores import Score

if TYPE_CHECKING:
    from geopandas import GeoDataFrame, GeoSeries
    from pyproj import CRS
    from shapely import Geometry

Location = str | os.PathLike[str]


class SceneOptions(TypedDict, total=False):
    """How scenes are found, read and tiled. Each is a field of `DetectionConfig`, which has the defaults."""

    classes: Sequence[str] | None
    aoi: "Location | GeoDataFrame | GeoSeries | Geometry | Mapping[str, Any] | Sequence[float] | None"
    model: Location
    class_names: Location | Sequence[str] | None
    layout: str | None
    coarse_pass: bool
    tile_size: int | None
    overlap: int | None
    bands: Sequence[int] | None
    pixel_size: float | None
    resolution: float | None
    elevation: float | Location | None
    crs: "str | int | CRS | None"
    mask: Location | Sequence[Location] | None
    ignore_masks: bool
    acquired: str | date | None
    asset: str | Sequence[str] | None


class DetectionOptions(SceneOptions, total=False):
    """`SceneOptions`, and how the model runs."""

    score: Score | None
    boxes: str
    device: str
    precision: str
    batch_size: int | None


def build_config(options: Mapping[str, Any]) -> DetectionConfig:
    return DetectionConfig(**options)
