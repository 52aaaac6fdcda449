"""The Processing algorithm `semageo:detect`."""

from __future__ import annotations

from typing import Any

from .algorithm import LayerAlgorithm
from .area import read_area
from .invocation import Invocation
from .parameters import RasterLayerParameter, create_layer_output, create_search_parameters, create_text_parameter
from .rasters import get_assigned_crs, get_search_options, locate_raster


class DetectAlgorithm(LayerAlgorithm):
    COMMAND = "detect"
    TITLE = "Detect objects"
    HELP = (
        "Finds objects in a satellite or UAV raster, and outlines each with a box. An XYZ or WMS layer needs an "
        "extent or an area.\n"
        "The bundled model knows small-vehicle, large-vehicle, ship, airplane and storage-tank, and is for "
        "non-commercial research use."
    )

    def create_parameters(self) -> list[Any]:
        return [
            RasterLayerParameter("INPUT", "Raster"),
            *create_search_parameters(),
            create_text_parameter("ACQUIRED", "Date of the imagery, such as 2024-05-31"),
            create_layer_output("Detections"),
        ]

    def run_command(self, invocation: Invocation) -> None:
        raster = invocation.get_layer("INPUT")
        area = read_area(invocation, raster.crs())
        options = get_search_options(invocation, [raster], area)
        options.update(crs=get_assigned_crs(raster), acquired=invocation.get_text("ACQUIRED"))
        invocation.run_command(self.COMMAND, [locate_raster(invocation, raster, area)], options)
