"""The Processing algorithm `semageo:plot`."""

from __future__ import annotations

from typing import Any

from qgis.core import QgsGeometry, QgsProcessingParameterFileDestination

from .algorithm import CommandAlgorithm
from .area import Area
from .invocation import Invocation
from .layers import get_display_name
from .parameters import (
    RASTER_TYPE,
    VECTOR_TYPE,
    MultipleLayersParameter,
    create_merge_parameter,
    create_polygons_parameter,
    create_text_parameter,
)
from .rasters import is_file_raster, locate_raster_with_crs
from .vectors import export_result_layer, export_source, get_source
from .web_maps import fetch_web_map

BASEMAP_SIZE_PX = 3000
BASEMAP_SCALE = 1.8
"""The side of a fetched basemap, as a multiple of the longer side of the features' extent."""
MIN_BASEMAP_PIXEL_SIZE_M = 0.15


def _compute_basemap_area(invocation: Invocation, layers: list[Any]) -> Area:
    """Return a square that holds the page's view: that of the zones if there are any, else of `layers`."""
    zones = get_source(invocation, "ZONES")
    sources = layers if zones is None else [zones]
    crs, name = sources[0].sourceCrs(), get_display_name(layers[0])
    areas = (Area(name, [QgsGeometry.fromRect(source.sourceExtent())], source.sourceCrs()) for source in sources)
    extent = QgsGeometry.collectGeometry([area.transform(crs, invocation.context)[0] for area in areas]).boundingBox()
    radius = max(extent.width(), extent.height()) * BASEMAP_SCALE / 2
    return Area(name, [QgsGeometry.fromPointXY(extent.center()).buffer(radius, 1)], crs)


def _locate_imagery(invocation: Invocation, raster: Any, layers: list[Any]) -> str:
    if is_file_raster(raster):
        return locate_raster_with_crs(invocation, raster, None)
    area = _compute_basemap_area(invocation, layers)
    return fetch_web_map(invocation, raster, area, MIN_BASEMAP_PIXEL_SIZE_M, BASEMAP_SIZE_PX)


class PlotAlgorithm(CommandAlgorithm):
    COMMAND = "plot"
    TITLE = "Draw a map"
    HELP = (
        "Draws detections, changes or counts over their imagery, with a legend, a scale bar, the counts of any zones, "
        "and a chart if there are several dates.\n"
        "Give the imagery if it has moved, or if the objects were detected in an XYZ or WMS layer."
    )

    def create_parameters(self) -> list[Any]:
        return [
            MultipleLayersParameter("INPUT", "Layers of detections, changes or counts", VECTOR_TYPE),
            create_polygons_parameter("ZONES", "Zones"),
            MultipleLayersParameter("IMAGERY", "Imagery, if not the one that was searched", RASTER_TYPE, optional=True),
            create_text_parameter("TITLE", "Title"),
            create_text_parameter("CLASSES", "Classes, separated by commas"),
            create_merge_parameter(),
            QgsProcessingParameterFileDestination("OUTPUT", "Map", "PDF files (*.pdf);;PNG files (*.png)"),
        ]

    def run_command(self, invocation: Invocation) -> None:
        layers = invocation.get_layers("INPUT")
        rasters = invocation.get_layers("IMAGERY") if invocation.parameters.get("IMAGERY") else []
        options = {
            **invocation.get_options("TITLE", "CLASSES"),
            "merge": invocation.get_items("MERGE"),
            "zones": export_source(invocation, "ZONES"),
            "imagery": [_locate_imagery(invocation, raster, layers) for raster in rasters],
        }
        inputs = [export_result_layer(invocation, layer, needs_imagery=True) for layer in layers]
        invocation.run_command(self.COMMAND, inputs, options)
