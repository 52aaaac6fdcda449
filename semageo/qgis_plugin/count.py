"""The Processing algorithm `semageo:count`."""

from __future__ import annotations

from typing import Any

from qgis.core import (
    QgsProcessingException,
    QgsProcessingParameterBoolean,
    QgsProcessingParameterEnum,
    QgsProcessingParameterString,
)

from .algorithm import LayerAlgorithm
from .count_style import apply_count_style
from .invocation import Invocation
from .parameters import (
    VECTOR_TYPE,
    MultipleLayersParameter,
    create_layer_output,
    create_merge_parameter,
    create_number_parameter,
    create_polygons_parameter,
)
from .vectors import export_result_layer, export_source

GROUPING_LABELS = {"auto": "Automatic", "date": "Date", "source": "Scene", "none": "Zone only, from the latest scene"}


class CountAlgorithm(LayerAlgorithm):
    COMMAND = "count"
    TITLE = "Count objects"
    HELP = (
        "Counts the objects of one or more layers of detections or changes, by class, in zones or on a grid. Layers "
        "of several dates give a row for each zone and date. A count is empty where a zone was not searched."
    )

    def create_parameters(self) -> list[Any]:
        return [
            MultipleLayersParameter("INPUT", "Layers of detections or changes", VECTOR_TYPE),
            QgsProcessingParameterBoolean("SELECTED", "Count selected features only", False),
            create_polygons_parameter("ZONES", "Zones"),
            create_number_parameter("GRID", "Or the side of a grid cell, in metres"),
            create_merge_parameter(),
            QgsProcessingParameterEnum("BY", "One row per", list(GROUPING_LABELS.values()), defaultValue=0),
            QgsProcessingParameterString("CLASS_FIELD", "Class field", "class"),
            create_layer_output("Counts"),
        ]

    def run_command(self, invocation: Invocation) -> None:
        options = {
            "zones": export_source(invocation, "ZONES"),
            "grid": invocation.get_number("GRID"),
            "merge": invocation.get_items("MERGE"),
            "by": list(GROUPING_LABELS)[self.parameterAsEnum(invocation.parameters, "BY", invocation.context)],
            **invocation.get_options("CLASS_FIELD"),
        }
        if bool(options["zones"]) == bool(options["grid"]):
            raise QgsProcessingException("Give either zones or the side of a grid cell.")
        layers, selected_only = invocation.get_layers("INPUT"), invocation.get_flag("SELECTED")
        inputs = [export_result_layer(invocation, layer, selected_only) for layer in layers]
        invocation.run_command(self.COMMAND, inputs, options)

    def read_style(self, invocation: Invocation, source: str) -> None:
        return None

    def apply_style(self, layer: Any) -> None:
        apply_count_style(layer)
