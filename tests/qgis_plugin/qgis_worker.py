"""A headless QGIS with the plugin from the directory argv[1]. Each line of stdin is a JSON call of a function here."""

import json
import os
import sys
from pathlib import Path

from osgeo import gdal
from qgis.core import (
    QgsApplication,
    QgsCoordinateReferenceSystem,
    QgsFeatureRequest,
    QgsGeometry,
    QgsMapRendererSequentialJob,
    QgsMapSettings,
    QgsProcessingAlgRunnerTask,
    QgsProcessingContext,
    QgsProcessingFeatureSourceDefinition,
    QgsProcessingFeedback,
    QgsProcessingOutputLayerDefinition,
    QgsProject,
    QgsRasterLayer,
    QgsVectorLayer,
    QgsVectorLayerUtils,
)
from qgis.PyQt.QtCore import QEventLoop, QSize


class RecordingFeedback(QgsProcessingFeedback):
    def __init__(self):
        super().__init__()
        self.errors, self.messages = [], []

    def reportError(self, error, is_fatal=False):
        self.errors.append(error)

    def pushInfo(self, message):
        self.messages.append(message)

    pushWarning = pushInfo


def list_drawn_labels(layer):
    settings = QgsMapSettings()
    settings.setLayers([layer])
    settings.setDestinationCrs(layer.crs())
    settings.setOutputSize(QSize(400, 400))
    settings.setExtent(layer.extent())
    job = QgsMapRendererSequentialJob(settings)
    job.start()
    job.waitForFinished()
    results = job.takeLabelingResults()
    return [label.labelText for label in results.labelsWithinRect(layer.extent())]


def describe_style(layer):
    renderer = layer.renderer()
    outlines = {}
    for category in renderer.categories() if renderer.type() == "categorizedSymbol" else []:
        fill = category.symbol().symbolLayer(0)
        outlines[category.value()] = [fill.strokeColor().name(), fill.properties()["style"]]
    return {"features": layer.featureCount(), "outlines": outlines, "drawn_labels": list_drawn_labels(layer)}


def describe_layer(path):
    gdal_messages = []
    gdal.PushErrorHandler(lambda level, number, message: gdal_messages.append(message))
    gdal.OpenEx(path)
    gdal.PopErrorHandler()
    layer = QgsVectorLayer(path, "layer", "ogr")
    is_indexed = layer.hasSpatialIndex() == layer.SpatialIndexPresence.SpatialIndexPresent
    return {**describe_style(layer), "indexed": is_indexed, "gdal_messages": gdal_messages}


def is_inside_raster(path, raster):
    layer, image = QgsVectorLayer(path, "layer", "ogr"), QgsRasterLayer(raster)
    return image.extent().contains(layer.extent())


def create_vector_layer(spec):
    layer = QgsVectorLayer(spec["vector"], spec.get("name", "layer"), "ogr")
    if spec.get("in_memory"):
        layer = layer.materialize(QgsFeatureRequest())
    if "filter" in spec:
        assert layer.setSubsetString(spec["filter"])
    if "unsaved_deletion" in spec:
        layer.startEditing()
        layer.deleteFeatures([feature.id() for feature in layer.getFeatures(spec["unsaved_deletion"])])
    for wkt, values in spec.get("unsaved_features", []):
        layer.startEditing()
        attributes = {layer.fields().indexOf(name): value for name, value in values.items()}
        layer.addFeature(QgsVectorLayerUtils.createFeature(layer, QgsGeometry.fromWkt(wkt), attributes))
    if "selection" in spec:
        layer.selectByExpression(spec["selection"])
    return layer


def create_value(value):
    """Return a parameter value as the algorithm's dialog gives it. A dictionary describes a layer of the project."""
    if isinstance(value, list):
        return list(map(create_value, value))
    if not isinstance(value, dict):
        return value
    if "raster" in value:
        layer = QgsRasterLayer(value["raster"], value.get("name", "layer"), value.get("provider", "gdal"))
    else:
        layer = create_vector_layer(value)
    if "crs" in value:
        layer.setCrs(QgsCoordinateReferenceSystem(value["crs"]))
    QgsProject.instance().addMapLayer(layer)
    return QgsProcessingFeatureSourceDefinition(layer.id(), True) if value.get("selected_only") else layer.id()


def list_history_entries(algorithm, parameters, context):
    """Return what the dialog writes to its log and to the history."""
    entries = [algorithm.asPythonCommand(parameters, context)]
    if hasattr(algorithm, "asMap"):
        entries += [algorithm.asMap(parameters, context), algorithm.asQgisProcessCommand(parameters, context)]
    return list(map(str, entries))


def run_algorithm(name, parameters, cancel_at_percent):
    """Run in a background task and load the result, as the algorithm's dialog does."""
    from processing.gui.Postprocessing import handleAlgorithmResults

    project, context, feedback = QgsProject.instance(), QgsProcessingContext(), RecordingFeedback()
    context.setProject(project)
    algorithm = QgsApplication.processingRegistry().createAlgorithmById(f"semageo:{name}")
    parameters = {key: create_value(value) for key, value in parameters.items()}
    if algorithm.parameterDefinition("OUTPUT").type() == "vectorDestination":
        parameters["OUTPUT"] = QgsProcessingOutputLayerDefinition(parameters["OUTPUT"], project)
    is_valid, message = algorithm.checkParameterValues(parameters, context)
    assert is_valid, message
    outcome = {"progress": [], "history": list_history_entries(algorithm, parameters, context)}
    input_ids = set(project.mapLayers())

    def record_progress(percent):
        outcome["progress"].append(percent)
        if cancel_at_percent and percent >= cancel_at_percent:
            feedback.cancel()

    feedback.progressChanged.connect(record_progress)
    task, loop = QgsProcessingAlgRunnerTask(algorithm, parameters, context, feedback), QEventLoop()
    task.executed.connect(lambda is_successful, results: (outcome.update(output=results.get("OUTPUT")), loop.quit()))
    QgsApplication.taskManager().addTask(task)
    loop.exec()
    if outcome["output"]:
        handleAlgorithmResults(algorithm, context, feedback)
    layers = [describe_style(layer) for key, layer in project.mapLayers().items() if key not in input_ids]
    project.clear()
    return {**outcome, "layers": layers, "errors": feedback.errors, "messages": feedback.messages}


def set_program(path):
    from processing.core.ProcessingConfig import ProcessingConfig

    ProcessingConfig.setSettingValue("SEMAGEO_PROGRAM", path)


def update_environment(variables):
    os.environ.update(variables)


if __name__ == "__main__":
    application = QgsApplication([], True)
    application.initQgis()
    sys.path += [sys.argv[1], str(Path(QgsApplication.pkgDataPath(), "python", "plugins"))]
    import semageo_provider
    from processing.core.ProcessingConfig import ProcessingConfig

    ProcessingConfig.initialize()
    plugin = semageo_provider.classFactory(None)
    plugin.initProcessing()
    for line in sys.stdin:
        function_name, *arguments = json.loads(line)
        print(json.dumps(globals()[function_name](*arguments)), flush=True)
    os._exit(0)
