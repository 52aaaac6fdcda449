"""A vector layer in memory."""

import dataclasses
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import shapely
from pyproj import CRS

from semageo.errors import SemageoError
from semageo.types import Array, Geometries, Indices


@dataclass(frozen=True)
class Features:
    """The geometries and attributes of one layer."""

    name: str
    """The path of the file."""
    layer: str
    shapes: Geometries
    """2D, in `crs`. None where a feature has no geometry."""
    fields: dict[str, Array]
    """An array `(feature_count,)` per field."""
    crs: CRS | None
    metadata: Mapping[str, str] = dataclasses.field(default_factory=dict)
    """The `semageo_*` items of the layer's metadata."""
    get_table: Callable[[], Any] | None = None
    """Returns `fields` as an Arrow table, for features that have no file to read again."""

    def find_field(self, name: str) -> Array | None:
        """Return the values of the field `name`, preferring an exact match to one in another letter case."""
        if name in self.fields:
            return self.fields[name]
        return next((values for key, values in self.fields.items() if key.casefold() == name.casefold()), None)

    def get_field(self, name: str, remedy: str) -> Array:
        """Like `find_field`, but raise `SemageoError`, whose message has `remedy` before the available fields."""
        values = self.find_field(name)
        if values is None:
            field_names = ", ".join(self.fields) or "(none)"
            raise SemageoError(f"{self.name} has no field {name!r}; {remedy} one of: {field_names}")
        return values

    def get_class_names(self, field: str, indices: Indices | None = None) -> Array:
        """Return a field's values as text, for the features at `indices` or for all. Each must have a value."""
        indices = np.arange(len(self.shapes)) if indices is None else indices
        if not len(indices):
            return np.empty(0, object)
        values = self.get_field(field, "set --class-field to")[indices].tolist()
        names = [f"{value:.15g}" if isinstance(value, float) else str(value).strip() for value in values]
        for index, value, name in zip(indices.tolist(), values, names, strict=True):
            is_nan = value != value
            if value is None or is_nan or not name:
                raise SemageoError(
                    f"feature {index + 1} of {self.name} has no value in the field {field!r}; fill it in"
                )
        return np.array(names, object)

    @cached_property
    def polygon_index(self) -> shapely.STRtree:
        """A spatial index of `get_polygons()`, built once for all scenes."""
        return shapely.STRtree(self.get_polygons())

    def check_polygons(self) -> None:
        """Raise `SemageoError` if a feature is a point or a line."""
        is_point_or_line = np.isin(shapely.get_dimensions(self.shapes), (0, 1)) & ~shapely.is_empty(self.shapes)
        if is_point_or_line.any():
            geometry_type = self.shapes[is_point_or_line][0].geom_type
            raise SemageoError(
                f"feature {np.argmax(is_point_or_line) + 1} of {self.name} is a {geometry_type}; provide polygons"
            )

    def get_polygons(self) -> Geometries:
        """Return `shapes` as valid polygons, empty where a feature has none. Points and lines are an error."""
        self.check_polygons()
        shapes = np.where(shapely.is_missing(self.shapes), shapely.Polygon(), self.shapes)
        return shapely.make_valid(shapes, method="structure", keep_collapsed=False)
