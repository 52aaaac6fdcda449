"""The base class of the algorithms, each of which runs one semageo command."""

from __future__ import annotations

import tempfile
from pathlib import Path
from typing import Any

from qgis.core import QgsProcessingAlgorithm, QgsProcessingUtils
from qgis.PyQt.QtXml import QDomDocument

from . import flatpak
from .invocation import Invocation
from .layers import list_vector_layers
from .parameters import create_text_parameter, mark_advanced
from .program import CanceledError


class CommandAlgorithm(QgsProcessingAlgorithm):
    COMMAND: str
    TITLE: str
    HELP: str

    def create_parameters(self) -> list[Any]:
        """Return the parameter definitions, of which OUTPUT is the destination."""
        raise NotImplementedError

    def run_command(self, invocation: Invocation) -> None:
        """Write `invocation.output`."""
        raise NotImplementedError

    def name(self) -> str:
        return self.COMMAND

    def displayName(self) -> str:
        return self.TITLE

    def shortHelpString(self) -> str:
        return self.HELP

    def createInstance(self) -> CommandAlgorithm:
        return type(self)()

    def initAlgorithm(self, config: Any = None) -> None:
        extra = mark_advanced(create_text_parameter("EXTRA", f"Additional options of semageo {self.COMMAND}"))
        for parameter in (*self.create_parameters(), extra):
            self.addParameter(parameter)

    def get_output_path(self, parameters: dict[str, Any], context: Any) -> str:
        return self.parameterAsFileOutput(parameters, "OUTPUT", context)

    def finish_output(self, invocation: Invocation) -> str:
        """Return the value of the OUTPUT result, after the command has written it."""
        return invocation.output

    def processAlgorithm(self, parameters: dict[str, Any], context: Any, feedback: Any) -> dict[str, str]:
        output = self.get_output_path(parameters, context)
        parent_directory = flatpak.get_shared_directory() or QgsProcessingUtils.tempFolder()
        with tempfile.TemporaryDirectory(prefix="semageo-", dir=parent_directory) as temp_directory:
            invocation = Invocation(self, parameters, context, feedback, temp_directory, output)
            try:
                self.run_command(invocation)
                return {"OUTPUT": self.finish_output(invocation)}
            except CanceledError:
                return {}


def _locate_output_layer(path: str) -> str:
    """Return `path`, with the name of semageo's layer if it is not the first of a GeoPackage."""
    stem = Path(path).stem
    names = list_vector_layers(path) if path.lower().endswith(".gpkg") else []
    # semageo adds the prefix to a name that GeoPackage reserves.
    own_names = [name for name in names[1:] if name in (stem, f"detections_{stem}")]
    return f"{path}|layername={own_names[0]}" if own_names and names[0] != stem else path


class LayerAlgorithm(CommandAlgorithm):
    """An algorithm whose output is a vector layer, which is styled if Processing loads it."""

    _loaded_source: str | None = None
    _style: str | None = None

    def get_output_path(self, parameters: dict[str, Any], context: Any) -> str:
        return self.parameterAsOutputLayer(parameters, "OUTPUT", context)

    def finish_output(self, invocation: Invocation) -> str:
        source = _locate_output_layer(invocation.output)
        layers_to_load = invocation.context.layersToLoadOnCompletion()
        if invocation.output in layers_to_load:
            if source != invocation.output:
                layers_to_load[source] = layers_to_load.pop(invocation.output)
                invocation.context.setLayersToLoadOnCompletion(layers_to_load)
            self._loaded_source = source
            self._style = self.read_style(invocation, source)
        return source

    def read_style(self, invocation: Invocation, source: str) -> str | None:
        """Return the QML for an output whose format holds no style."""
        is_geopackage = invocation.output.lower().endswith(".gpkg")
        return None if is_geopackage else invocation.query_program("qgis-plugin", "style", "--", source)

    def apply_style(self, layer: Any) -> None:
        """Style an output that has no default style. This runs on the main thread."""
        if self._style:
            document = QDomDocument()
            document.setContent(self._style)
            layer.importNamedStyle(document)

    def postProcessAlgorithm(self, context: Any, feedback: Any) -> dict[str, str]:
        # Processing adds this same layer object to the project, and would not load its default style.
        layer = QgsProcessingUtils.mapLayerFromString(self._loaded_source, context) if self._loaded_source else None
        if layer is not None and not layer.loadDefaultStyle()[1]:
            self.apply_style(layer)
        return {}
