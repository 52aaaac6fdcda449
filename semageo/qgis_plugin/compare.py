"""The Processing algorithm `semageo:compare`."""

from __future__ import annotations

from typing import Any

from qgis.core import QgsRasterLayer

from .algorithm import LayerAlgorithm
from .area import read_area
from .invocation import Invocation
from .parameters import (
    POLYGON_TYPE,
    RASTER_TYPE,
    MapLayerParameter,
    create_layer_output,
    create_polygons_parameter,
    create_search_parameters,
    create_text_parameter,
)
from .rasters import get_search_options, get_shared_assigned_crs, locate_raster, locate_raster_with_crs
from .vectors import export_result_layer, export_source


class CompareAlgorithm(LayerAlgorithm):
    COMMAND = "compare"
    TITLE = "Compare two dates"
    HELP = (
        "Marks each object as arrived, left, stayed, or unknown where a date was not imaged. Each date is a raster or "
        "a layer of detections. Rasters give fewer false changes, since a faint object can be checked in them.\n"
        "The log shows the counts by class, and by zone if you give zones. An XYZ or WMS layer needs an extent or an "
        "area."
    )

    def create_parameters(self) -> list[Any]:
        return [
            MapLayerParameter("BEFORE", "Earlier raster or detections", types=[RASTER_TYPE, POLYGON_TYPE]),
            MapLayerParameter("AFTER", "Later raster or detections", types=[RASTER_TYPE, POLYGON_TYPE]),
            create_polygons_parameter("ZONES", "Zones to count in"),
            *create_search_parameters(),
            create_text_parameter("BEFORE_ACQUIRED", "Earlier date, such as 2024-05-31"),
            create_text_parameter("AFTER_ACQUIRED", "Later date"),
            create_layer_output("Changes"),
        ]

    def run_command(self, invocation: Invocation) -> None:
        layers = [invocation.get_layer(name) for name in ("BEFORE", "AFTER")]
        rasters = [layer for layer in layers if isinstance(layer, QgsRasterLayer)]
        area, crs = read_area(invocation, layers[1].crs()), get_shared_assigned_crs(rasters)
        options = {
            **get_search_options(invocation, rasters, area),
            **invocation.get_options("BEFORE_ACQUIRED", "AFTER_ACQUIRED"),
            "zones": export_source(invocation, "ZONES"),
            "crs": crs,
        }
        locate = locate_raster if crs else locate_raster_with_crs
        inputs = [
            locate(invocation, layer, area)
            if layer in rasters
            else export_result_layer(invocation, layer, needs_imagery=True)
            for layer in layers
        ]
        invocation.run_command(self.COMMAND, inputs, options)
