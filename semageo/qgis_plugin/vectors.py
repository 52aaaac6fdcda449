"""Passing vector layers to semageo as QGIS shows them: with edits, filters, selections and an assigned CRS."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from qgis.core import (
    QgsFeature,
    QgsFeatureRequest,
    QgsFields,
    QgsProcessingException,
    QgsProcessingFeatureSource,
    QgsVectorFileWriter,
)

from .invocation import Invocation, format_options
from .layers import get_display_name, get_layer_name, get_local_path
from .program import check_not_canceled


def write_features(invocation: Invocation, layer: Any, features: Iterable[Any]) -> str:
    """Write `features` to a temporary GeoPackage, with the name, fields, geometry type and CRS of `layer`."""
    name = get_display_name(layer)
    path = invocation.create_temp_path(name, ".gpkg")
    options = QgsVectorFileWriter.SaveVectorOptions()
    options.driverName, options.fileEncoding, options.layerName = "GPKG", "UTF-8", "features"
    options.layerOptions = ["FID=semageo_fid", "GEOMETRY_NAME=semageo_geometry", "SPATIAL_INDEX=NO"]
    # QGIS shows a GeoPackage's row ID as a field. Unsaved features lack it, and semageo does not read it from files.
    row_id_indices = layer.primaryKeyAttributes() if layer.storageType() == "GPKG" else []
    indices = [index for index in layer.attributeList() if index not in row_id_indices]
    fields = QgsFields()
    for index in indices:
        fields.append(layer.fields().at(index))
    writer = QgsVectorFileWriter.create(
        path, fields, layer.wkbType(), layer.crs(), invocation.context.transformContext(), options
    )
    try:
        for feature in features:
            check_not_canceled(invocation.feedback)
            copy, values = QgsFeature(fields), feature.attributes()
            copy.setGeometry(feature.geometry())
            copy.setAttributes([values[index] for index in indices])
            if writer.errorMessage() or not writer.addFeature(copy):
                raise QgsProcessingException(f"Cannot export {name}: {' '.join(writer.errorMessage().split())}")
    finally:
        del writer  # Closes the file.
    return path


def get_source(invocation: Invocation, name: str) -> Any:
    """Return the feature source of a parameter, or None if it is unset."""
    if invocation.get_layer(name) is None:
        return None
    return invocation.algorithm.parameterAsSource(invocation.parameters, name, invocation.context)


def read_features(source: Any) -> Iterable[Any]:
    """Iterate over a feature source, leaving invalid geometries for semageo to repair or report."""
    return source.getFeatures(QgsFeatureRequest(), QgsProcessingFeatureSource.Flag.FlagSkipGeometryValidityChecks)


def export_source(invocation: Invocation, name: str) -> str | None:
    """Return a file with the features of a feature source parameter, or None if it is unset."""
    source = get_source(invocation, name)
    if source is None:
        return None
    return write_features(invocation, invocation.get_layer(name), read_features(source))


def export_result_layer(
    invocation: Invocation, layer: Any, selected_only: bool = False, needs_imagery: bool = False
) -> str:
    """Return the location of a layer that semageo may have written, with its footprints and settings.

    `needs_imagery` is for commands that open the scenes that the layer names.
    """
    name = get_display_name(layer)
    if selected_only and not layer.selectedFeatureCount():
        raise QgsProcessingException(f"{name} has no selected features; select some, or use the whole layer.")
    location = get_local_path(layer) if layer.providerType() == "ogr" else None
    if location and get_layer_name(layer):
        location += f"|layername={get_layer_name(layer)}"
    provider = layer.dataProvider()
    is_subset = selected_only or bool(layer.subsetString())
    is_changed = layer.isModified() or layer.crs() != provider.crs() or layer.fields() != provider.fields()
    if location and not (is_subset or is_changed):
        return location
    path = write_features(invocation, layer, layer.getSelectedFeatures() if selected_only else layer.getFeatures())
    if location:
        options = format_options({"subset": is_subset, "locate-imagery": needs_imagery})
        invocation.query_program("qgis-plugin", "copy-footprints", *options, "--", location, path)
    return path
