"""What a map shows, independent of its layout."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np
from pyproj import CRS

from semageo.raster.scene import Scene
from semageo.types import Array, Geometries, Indices, Mask
from semageo.vector.style import Color

MAX_SCENE_COUNT = 200
MISSING = "–"
PARTIAL_MARK = "*"
"""Follows a count from a zone that was only partly imaged."""


def format_dates(dates: Iterable[str]) -> str:
    """Return the only one of the ISO 8601 `dates`, or their range. Empty ones are ignored."""
    distinct_dates = sorted(set(dates) - {""})
    return " to ".join(dict.fromkeys(distinct_dates[:1] + distinct_dates[-1:]))


@dataclass(frozen=True)
class Category:
    """A class, or a value of `change`."""

    name: str
    color: Color
    is_dotted: bool = False
    is_filled: bool = False
    is_muted: bool = False
    """Whether it is drawn below the others, with thinner lines, and gets no close-up."""


@dataclass(frozen=True)
class Table:
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    """The first rows, each a name and then numbers."""
    row_count: int


@dataclass(frozen=True)
class Chart:
    title: str
    periods: Sequence[str]
    """ISO 8601 dates in order, or other labels."""
    names: Sequence[str]
    values: Array
    """`(len(names), len(periods))`; NaN where nothing was imaged."""
    is_partial: Mask
    """Whether each value is from partial imagery."""
    colors: Sequence[Color] = ()
    """The color that each name has on the map, if it has one."""


@dataclass(frozen=True)
class ZoneCounts:
    """Each zone once, with its counts on the map's date."""

    polygons: Geometries
    crs: CRS | None
    totals: Array
    """NaN where the zone was not imaged."""
    densities: Array
    """Per km²; NaN if unknown."""
    get_label: Callable[[int], tuple[str, str]]
    """Returns a zone's name, which may be empty, and its counts as text."""


@dataclass(frozen=True)
class SceneReference:
    """A scene as a layer records it."""

    source: str
    acquired: str


@dataclass
class MapContent:
    """`focus`, `searched_area` and the objects are in `crs`."""

    title: str
    crs: CRS | None
    subtitle: str = ""
    focus: Geometries = field(default_factory=lambda: np.empty(0, object))
    """What the map must include, unless it has zones. If empty, that is `scenes`."""
    searched_area: Geometries = field(default_factory=lambda: np.empty(0, object))
    categories: Sequence[Category] = ()
    iter_objects: Callable[[], Iterable[tuple[Geometries, Indices]]] = tuple
    """Streams geometries and their indices in `categories`, anew at each call."""
    zones: ZoneCounts | None = None
    tables: list[Table] = field(default_factory=list)
    chart: Chart | None = None
    scene_references: Sequence[SceneReference] = ()
    """The scenes of the map's date. The first is on top."""
    settings: dict[str, object] | None = None
    """The recorded settings of `detect`."""
    scenes: Sequence[Scene] = ()
    """The imagery that was found. The first is on top."""
    is_preview: bool = False
    """A preview always has close-ups, lists classes without objects, and reads imagery of any size."""
