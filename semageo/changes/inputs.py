"""Opening the two inputs of a comparison, each of which is imagery or a layer."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path

import numpy as np
import pyarrow as pa
import shapely

from semageo.analysis.detection_layer import DetectionLayer
from semageo.analysis.zones import ZoneIndex, Zones
from semageo.changes.layer_epoch import build_layer_epoch, get_recorded_thresholds, is_layer_location, read_layer_input
from semageo.changes.pair import EpochPair
from semageo.changes.scene_epoch import SceneInput, plan_scene_input
from semageo.config import DetectionConfig
from semageo.errors import SemageoError
from semageo.geo.crs import WGS84
from semageo.inference.context import DetectionContext
from semageo.inference.resume_store import ResumeStore
from semageo.inputs.inventory import format_names
from semageo.inputs.protection import check_inputs_preserved
from semageo.raster.aoi import UnreferencedAoi, read_aoi
from semageo.raster.source import Source
from semageo.scores import resolve_scores
from semageo.urls import redact_location
from semageo.vector.dependencies import check_input_layers_preserved
from semageo.vector.features import Features
from semageo.vector.formats import list_output_files
from semageo.vector.read import read_features

LAYER_OPTIONS = ("classes", "score", "aoi", "device", "precision", "batch_size")
"""The fields of `DetectionConfig` that apply to layers too, or that cannot change a result much."""


@dataclass(frozen=True)
class EpochArguments:
    inputs: Sequence[str | Source] | Features
    config: DetectionConfig
    """The shared config, with the options of this epoch."""


@dataclass(frozen=True)
class ComparisonInputs:
    """Inputs that have been checked. Detection has not run yet."""

    planned_pair: EpochPair
    scene_inputs: Mapping[int, SceneInput]
    """By epoch index."""
    layers: Sequence[Features]
    """The vector inputs, with the AOI."""
    class_names: Sequence[str]
    """The classes to report."""
    aoi: Zones | None

    def check_output(self, output: Path) -> None:
        """Raise `SemageoError` if writing the layer `output` would replace an input, or the imagery of a layer."""
        output_files = list_output_files(output)
        check_input_layers_preserved(output, self.layers)
        check_inputs_preserved(output_files, rasters=[scene.source for scene in self.planned_pair.list_scenes()])
        for scene_input in self.scene_inputs.values():
            scene_input.context.check_outputs(output_files, [])

    def detect_objects(self, store: ResumeStore, show_progress: bool | None) -> EpochPair:
        epochs = list(self.planned_pair.epochs)
        for epoch_index, scene_input in self.scene_inputs.items():
            epochs[epoch_index] = scene_input.detect_objects(store, show_progress)
        return EpochPair.create(epochs[0], epochs[1], self.planned_pair.plane)


def _read_layer_features(inputs: Sequence[str | Source] | Features) -> Features | None:
    """Return None if `inputs` are imagery."""
    if isinstance(inputs, Features):
        return inputs
    layer_locations = [item for item in inputs if isinstance(item, str) and is_layer_location(item)]
    if layer_locations and len(inputs) > 1:
        raise SemageoError(f"the layer {layer_locations[0]} is one of {len(inputs)} inputs of a date; give it alone")
    return read_features(layer_locations[0]) if layer_locations else None


def _check_layer_options(features: Features, config: DetectionConfig, default_config: DetectionConfig) -> None:
    for name in (field.name for field in fields(config) if field.name not in LAYER_OPTIONS):
        if getattr(config, name) != getattr(default_config, name):
            option = "--" + name.replace("_", "-")
            raise SemageoError(
                f"{option} applies to imagery, but {features.name} is a layer; give it to detect instead"
            )


def _compute_min_scores(
    layer: DetectionLayer, other_layers: Sequence[DetectionLayer], requested_scores: Mapping[str, float]
) -> dict[str, float]:
    """Return the score that makes a feature confident. The other layer cannot show one below its threshold absent."""
    own_thresholds = get_recorded_thresholds(layer)
    return {
        name: threshold
        for other_layer in other_layers
        for name, threshold in get_recorded_thresholds(other_layer).items()
        if threshold > own_thresholds.get(name, 1)
    } | dict(requested_scores)


def _build_aoi_zones(aoi: Features, pair: EpochPair) -> Zones:
    """Return `aoi` as zones, which must intersect one of the epochs."""
    areas = pair.plane.unproject(np.concatenate([coverage.areas for coverage in pair.coverages]), pair.crs)
    crs_candidates = [aoi.crs]
    if isinstance(aoi, UnreferencedAoi):
        crs_candidates = [pair.crs, WGS84] if aoi.fits_lon_lat and pair.plane.crs else [pair.crs]
    for crs in crs_candidates:
        if (crs is None) != (pair.crs is None):
            raise SemageoError(f"only one of {aoi.name} and {pair.epochs[1].name} has a CRS; assign the other one")
        zones = Zones(pa.table({}), aoi.get_polygons(), crs)
        index = ZoneIndex(zones, pair.crs)
        if len(index.compute_covered_fractions(index.transform(shapely.envelope(areas)))[0]):
            return zones
    raise SemageoError(f"{aoi.name} does not overlap the inputs; check the area and its CRS")


def open_inputs(
    arguments: Sequence[EpochArguments],
    config: DetectionConfig,
    create_context: Callable[[DetectionConfig, Sequence[str | Source]], DetectionContext],
    *,
    class_field: str,
    mosaic: bool,
    ignore_dates: bool,
) -> ComparisonInputs:
    """Open the earlier and the later epoch. `config` has the options that they share."""
    layer_features = [_read_layer_features(epoch_arguments.inputs) for epoch_arguments in arguments]
    features = {epoch_index: item for epoch_index, item in enumerate(layer_features) if item}
    layers = {epoch_index: read_layer_input(item, class_field) for epoch_index, item in features.items()}
    scene_inputs = {}
    for epoch_index, epoch_arguments in enumerate(arguments):
        locations = epoch_arguments.inputs
        if epoch_index in layers or isinstance(locations, Features):
            default_config = DetectionConfig() if len(layers) == len(arguments) else config
            _check_layer_options(features[epoch_index], epoch_arguments.config, default_config)
        else:
            name = format_names([redact_location(item) if isinstance(item, str) else item.name for item in locations])
            context = create_context(epoch_arguments.config, locations)
            scene_inputs[epoch_index] = plan_scene_input(locations, name, context, mosaic)

    epochs = {epoch_index: scene_input.planned_epoch for epoch_index, scene_input in scene_inputs.items()}
    all_class_names = [name for epoch in epochs.values() for name in epoch.class_names]
    all_class_names += [name for layer in layers.values() for name in layer.class_names]
    for epoch_index, layer in layers.items():
        min_scores = _compute_min_scores(layer, list(layers.values()), resolve_scores(config.score, all_class_names))
        epochs[epoch_index] = build_layer_epoch(features[epoch_index], layer, min_scores)
    pair = EpochPair.create(epochs[0], epochs[1])
    pair.check_overlap()
    if not ignore_dates:
        pair.check_time_order()
    aoi = read_aoi(config.aoi) if config.aoi else None
    vector_inputs = list(filter(None, [*features.values(), aoi]))
    class_names = config.resolve_class_names(pair.class_names)
    return ComparisonInputs(
        pair, scene_inputs, vector_inputs, class_names, _build_aoi_zones(aoi, pair) if aoi else None
    )
