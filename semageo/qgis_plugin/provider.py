"""The Processing provider, and the plugin that registers it."""

from __future__ import annotations

from processing.core.ProcessingConfig import ProcessingConfig, Setting
from qgis.core import QgsApplication, QgsProcessingProvider

from .compare import CompareAlgorithm
from .count import CountAlgorithm
from .detect import DetectAlgorithm
from .plot import PlotAlgorithm
from .program import PROGRAM_SETTING
from .train import TrainAlgorithm


class Provider(QgsProcessingProvider):
    def id(self) -> str:
        return "semageo"

    def name(self) -> str:
        return "semageo"

    def load(self) -> bool:
        label = "The semageo program (empty: the one that installed this plugin, or the one on the PATH)"
        ProcessingConfig.addSetting(Setting(self.name(), PROGRAM_SETTING, label, ""))
        ProcessingConfig.readSettings()
        self.refreshAlgorithms()
        return True

    def unload(self) -> None:
        ProcessingConfig.removeSetting(PROGRAM_SETTING)

    def loadAlgorithms(self) -> None:
        for algorithm_class in (CompareAlgorithm, CountAlgorithm, DetectAlgorithm, PlotAlgorithm, TrainAlgorithm):
            self.addAlgorithm(algorithm_class())

    def supportsNonFileBasedOutput(self) -> bool:
        return False

    def supportedOutputVectorLayerExtensions(self) -> list[str]:
        return ["gpkg", "geojson", "fgb", "shp", "csv"]

    def defaultVectorFileExtension(self, has_geometry: bool = True) -> str:
        """GeoPackage, whatever the user's setting, since it holds the style and the footprints."""
        return "gpkg"


class Plugin:
    def initProcessing(self) -> None:
        self.provider = Provider()
        QgsApplication.processingRegistry().addProvider(self.provider)

    def initGui(self) -> None:
        self.initProcessing()

    def unload(self) -> None:
        QgsApplication.processingRegistry().removeProvider(self.provider)
