"""Parameter definitions that algorithms share. Enums are written with their scope, which Qt 6 requires."""

from __future__ import annotations

from typing import Any

from qgis.core import (
    QgsMapLayer,
    QgsProcessing,
    QgsProcessingContext,
    QgsProcessingParameterDefinition,
    QgsProcessingParameterExtent,
    QgsProcessingParameterFeatureSource,
    QgsProcessingParameterFile,
    QgsProcessingParameterMapLayer,
    QgsProcessingParameterMultipleLayers,
    QgsProcessingParameterNumber,
    QgsProcessingParameterRasterLayer,
    QgsProcessingParameterString,
    QgsProcessingParameterVectorDestination,
)

from .layers import get_display_name, is_remote

POLYGON_TYPE = QgsProcessing.SourceType.TypeVectorPolygon
VECTOR_TYPE = QgsProcessing.SourceType.TypeVectorAnyGeometry
RASTER_TYPE = QgsProcessing.SourceType.TypeRaster


def _replace_remote_layers(value: Any, project: Any) -> Any:
    """Replace each remote layer in a parameter value by its ID or name, and resolve the project's other layers."""
    if isinstance(value, list):
        return [_replace_remote_layers(item, project) for item in value]
    layers = project.mapLayers().values() if isinstance(value, str) and project else []
    layer = next((layer for layer in layers if value in (layer.id(), layer.source())), value)
    if not isinstance(layer, QgsMapLayer):
        return value
    if not is_remote(layer):
        return layer
    # An ID starts with the layer's name.
    return layer.id() if get_display_name(layer) == layer.name() else get_display_name(layer)


def _hide_remote_sources(base: Any) -> Any:
    """Subclass a layer parameter, whose source Processing would write to its log and history with any credentials."""

    def override(method_name: str) -> Any:
        def serialize_value(self: Any, value: Any, context: Any) -> Any:
            # A context without a project keeps an ID from being resolved to its source.
            value = _replace_remote_layers(value, context.project())
            return getattr(base, method_name)(self, value, QgsProcessingContext())

        return serialize_value

    method_names = ("valueAsPythonString", "valueAsJsonObject", "valueAsString", "valueAsStringList")
    return type(base.__name__, (base,), {name: override(name) for name in method_names if hasattr(base, name)})


RasterLayerParameter = _hide_remote_sources(QgsProcessingParameterRasterLayer)
MapLayerParameter = _hide_remote_sources(QgsProcessingParameterMapLayer)
MultipleLayersParameter = _hide_remote_sources(QgsProcessingParameterMultipleLayers)


def create_text_parameter(name: str, label: str) -> Any:
    return QgsProcessingParameterString(name, label, optional=True)


def create_number_parameter(name: str, label: str, minimum: float = 0.001, **limits: float) -> Any:
    number_type = QgsProcessingParameterNumber.Type.Double
    return QgsProcessingParameterNumber(name, label, number_type, optional=True, minValue=minimum, **limits)


def mark_advanced(parameter: Any) -> Any:
    parameter.setFlags(parameter.flags() | QgsProcessingParameterDefinition.Flag.FlagAdvanced)
    return parameter


def create_polygons_parameter(name: str, label: str, optional: bool = True) -> Any:
    return QgsProcessingParameterFeatureSource(name, label, [POLYGON_TYPE], optional=optional)


def create_model_parameter(label: str, patterns: str = "*.safetensors *.onnx") -> Any:
    return QgsProcessingParameterFile("MODEL", label, optional=True, fileFilter=f"Models ({patterns});;All files (*.*)")


def create_raster_parameters() -> list[Any]:
    """Return the parameters that `rasters.get_raster_options` reads."""
    return [
        create_text_parameter("BANDS", "Red, green and blue band numbers, such as 3,2,1"),
        create_number_parameter("PIXEL_SIZE", "Pixel size in metres: a file's true size, or a web map's to fetch"),
    ]


def create_search_parameters() -> list[Any]:
    """Return the parameters that control a search for objects."""
    return [
        create_polygons_parameter("AREA", "Area to search"),
        QgsProcessingParameterExtent("EXTENT", "Extent to search", optional=True),
        create_text_parameter("CLASSES", "Classes, separated by commas"),
        create_number_parameter("SCORE", "Minimum score", maxValue=1),
        create_model_parameter("Model file"),
        *create_raster_parameters(),
        mark_advanced(create_number_parameter("RESOLUTION", "Metres per pixel that the model expects")),
        mark_advanced(create_text_parameter("CLASS_NAMES", "An ONNX model's classes in order, separated by commas")),
        mark_advanced(create_text_parameter("LAYOUT", "An ONNX model's output layout")),
    ]


def create_merge_parameter() -> Any:
    return create_text_parameter("MERGE", "Merged classes, such as vehicle=small-vehicle,large-vehicle; vessel=ship")


def create_layer_output(label: str) -> Any:
    return QgsProcessingParameterVectorDestination("OUTPUT", label, POLYGON_TYPE)
