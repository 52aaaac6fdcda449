"""An epoch is one side of a comparison: the scenes of one date, and the objects in them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime

import pyarrow as pa
import shapely
from pyproj import CRS

from semageo.raster.scene import Scene
from semageo.vector.schema import DETECTION_SCHEMA

OBJECT_SCHEMA = pa.schema([*DETECTION_SCHEMA, ("view_id", pa.int64()), ("confident", pa.bool_())])
"""A detection that is not `confident` is never reported. It shows that an object of the other epoch is present."""


@dataclass(frozen=True)
class EpochView:
    """One scene of an epoch."""

    source: str
    acquired: datetime | None
    class_names: tuple[str, ...]
    """The classes that were searched for."""
    crs: CRS | None
    area: shapely.Geometry
    """The footprint, in `crs`. Before detection it is the whole raster."""
    scene: Scene | None
    """The imagery, if it is available."""

    @property
    def capture_time(self) -> datetime | None:
        """`acquired`, unless it is known to be the time at which the file was written."""
        acquisition = self.scene and self.scene.acquisition
        return (
            None if acquisition and acquisition.is_write_time and acquisition.time == self.acquired else self.acquired
        )


@dataclass(frozen=True)
class Epoch:
    name: str
    views: Sequence[EpochView]
    class_names: Sequence[str]
    """Every class that its objects may have."""
    iter_objects: Callable[[], Iterator[tuple[pa.Table, CRS | None]]] = lambda: iter(())
    """Yields tables of `OBJECT_SCHEMA`, each with the CRS of its geometries."""
    metadata: Mapping[str, str] = field(default_factory=dict)
    """The model and the settings of the detection."""
    is_inventory: bool = False
    """Whether it is complete everywhere and for every class, as a layer of labels is."""


def compute_scene_area(scene: Scene) -> shapely.Geometry:
    """Return the outline of the raster in its CRS."""
    width, height = scene.grid.width, scene.grid.height
    return shapely.transform(shapely.box(0, 0, width, height).segmentize(max(width, height) / 16), scene.to_map)
