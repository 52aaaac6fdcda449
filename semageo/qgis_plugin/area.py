"""The area to search: the polygons of the AREA parameter, clipped to the EXTENT parameter."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from qgis.core import (
    QgsCoordinateTransform,
    QgsCsException,
    QgsFeature,
    QgsGeometry,
    QgsProcessingException,
    QgsVectorLayer,
)

from .invocation import Invocation
from .layers import get_display_name
from .vectors import get_source, read_features, write_features

EXTENT_VERTICES_PER_SIDE = 16


@dataclass
class Area:
    name: str
    geometries: list[Any]
    crs: Any

    def export(self, invocation: Invocation) -> str:
        template = QgsVectorLayer("MultiPolygon", self.name, "memory")
        template.setCrs(self.crs)
        features = [QgsFeature() for _ in self.geometries]
        for feature, geometry in zip(features, self.geometries):
            feature.setGeometry(geometry)
        return write_features(invocation, template, features)

    def transform(self, crs: Any, context: Any) -> list[Any]:
        """Return the geometries in `crs`. They are unchanged if either CRS is unknown."""
        transform = QgsCoordinateTransform(self.crs, crs, context.transformContext())
        geometries = [QgsGeometry(geometry) for geometry in self.geometries]
        try:
            for geometry in geometries:
                geometry.transform(transform)
        except QgsCsException:
            raise QgsProcessingException(f"{self.name} lies outside {crs.description()}; check its CRS.") from None
        return geometries


def _read_extent(invocation: Invocation, default_crs: Any) -> Area | None:
    algorithm, parameters, context = invocation.algorithm, invocation.parameters, invocation.context
    if not parameters.get("EXTENT"):
        return None
    rectangle = algorithm.parameterAsExtent(parameters, "EXTENT", context)
    if rectangle.isEmpty():
        raise QgsProcessingException("The extent is empty; draw it on the map, or clear it.")
    crs = algorithm.parameterAsExtentCrs(parameters, "EXTENT", context)
    polygon = QgsGeometry.fromRect(rectangle).densifyByCount(EXTENT_VERTICES_PER_SIDE)
    return Area("the extent", [polygon], crs if crs.isValid() else default_crs)


def read_area(invocation: Invocation, default_crs: Any) -> Area | None:
    """Return None if neither parameter is set. `default_crs` applies to an extent that names no CRS."""
    extent, source = _read_extent(invocation, default_crs), get_source(invocation, "AREA")
    if source is None:
        return extent
    name = get_display_name(invocation.get_layer("AREA"))
    geometries = [feature.geometry() for feature in read_features(source)]
    if extent:
        (window,) = extent.transform(source.sourceCrs(), invocation.context)
        overlaps = (geometry.makeValid().intersection(window) for geometry in geometries)
        geometries = [overlap.buffer(0, 1) for overlap in overlaps]  # Drops lines and points.
    geometries = [geometry for geometry in geometries if not geometry.isEmpty()]
    if not geometries:
        problem = "in the extent; clear the extent" if extent else "to search; check its filter and selection"
        raise QgsProcessingException(f"{name} has no polygons {problem}.")
    return Area(name, geometries, source.sourceCrs())
