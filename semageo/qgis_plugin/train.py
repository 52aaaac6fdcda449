"""The Processing algorithm `semageo:train`."""

from __future__ import annotations

import re
from typing import Any

from qgis.core import QgsProcessingParameterField, QgsProcessingParameterFileDestination

from .algorithm import CommandAlgorithm
from .area import read_area
from .invocation import Invocation
from .parameters import (
    RASTER_TYPE,
    MultipleLayersParameter,
    create_model_parameter,
    create_number_parameter,
    create_polygons_parameter,
    create_raster_parameters,
)
from .rasters import get_raster_options, locate_raster_with_crs
from .vectors import export_source

DEFAULT_MINUTES = 10
ELAPSED_TIME_PATTERN = re.compile(r"step \d+, ([\d.]+) min")


class TrainAlgorithm(CommandAlgorithm):
    COMMAND = "train"
    TITLE = "Train a model"
    HELP = (
        "Fine-tunes a model on rasters and a layer of polygons, such as corrected detections. Give the result to "
        "Detect objects as its model file.\n"
        "Everything without a polygon is trained as background, so give a labelled area if you labelled only part of "
        "the rasters. An XYZ or WMS layer needs one."
    )

    def create_parameters(self) -> list[Any]:
        return [
            MultipleLayersParameter("INPUT", "Rasters", RASTER_TYPE),
            create_polygons_parameter("LABELS", "Labels", optional=False),
            QgsProcessingParameterField("CLASS_FIELD", "Class field", "class", "LABELS", optional=True),
            create_polygons_parameter("AREA", "Area in which every object is labelled"),
            create_number_parameter("MINUTES", "Training time in minutes", defaultValue=DEFAULT_MINUTES),
            create_model_parameter("Model file to start from", "*.safetensors"),
            *create_raster_parameters(),
            QgsProcessingParameterFileDestination("OUTPUT", "Trained model", "Models (*.safetensors)"),
        ]

    def run_command(self, invocation: Invocation) -> None:
        rasters = invocation.get_layers("INPUT")
        area = read_area(invocation, rasters[0].crs())
        minutes = invocation.get_number("MINUTES") or DEFAULT_MINUTES
        options = {
            **get_raster_options(invocation, rasters),
            "labels": export_source(invocation, "LABELS"),
            **invocation.get_options("CLASS_FIELD"),
            "labelled-area": area and area.export(invocation),
            "minutes": minutes,
            "from": invocation.get_text("MODEL"),
        }

        def log_with_progress(line: str) -> None:
            invocation.feedback.pushInfo(line)
            elapsed_minutes = ELAPSED_TIME_PATTERN.match(line)
            if elapsed_minutes:
                invocation.feedback.setProgress(min(100 * float(elapsed_minutes[1]) / minutes, 100))

        inputs = [locate_raster_with_crs(invocation, raster, area) for raster in rasters]
        invocation.run_command(self.COMMAND, inputs, options, log_with_progress)
