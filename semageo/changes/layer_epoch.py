"""An epoch that is given as a layer of detections, which the user may have corrected."""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import datetime
from pathlib import Path

import numpy as np
import pyarrow as pa
import shapely
from pyproj import CRS

from semageo.analysis.change_layer import is_change_layer
from semageo.analysis.detection_layer import DetectionLayer, read_detection_layer
from semageo.analysis.reprojection import transform_near
from semageo.changes.epoch import OBJECT_SCHEMA, Epoch, EpochView, compute_scene_area
from semageo.config import DetectionConfig
from semageo.errors import SemageoError, SemageoWarning
from semageo.inputs.scene_search import SceneSearch, build_recorded_config, has_date
from semageo.raster.scene import Scene, plan_scene
from semageo.types import Array
from semageo.vector.columns import read_flags, read_numbers
from semageo.vector.features import Features
from semageo.vector.footprints import METADATA_KEY, add_sidecar_metadata
from semageo.vector.formats import FORMATS
from semageo.vector.read import list_layer_names, split_layer_name
from semageo.vector.schema import TIME

LAYER_SUFFIXES = {*FORMATS, ".gml", ".kml", ".tab", ".mif", ".sqlite", ".gdb", ".geojsonl", ".geojsons"}
STAC_PROBE_BYTES = 2**20
TABLE_ROW_COUNT = 50_000
MIN_IMAGED_FRACTION = 0.9
"""A raster is a view's imagery only if it covers this fraction of the view's footprint."""


def is_layer_location(location: str) -> bool:
    """Return whether `location` names a vector layer. A GeoPackage may also be a raster, and JSON a STAC document."""
    file, layer_name = split_layer_name(location)
    path = Path(file)
    suffix = path.suffix.lower()
    if suffix not in LAYER_SUFFIXES or not path.exists():
        return False
    if suffix in (".json", ".geojson"):
        with path.open("rb") as stream:
            return b'"stac_version"' not in stream.read(STAC_PROBE_BYTES)
    if suffix == ".gpkg" and not layer_name:
        with suppress(SemageoError):
            return bool(list_layer_names(path))
        return False
    return True


def get_recorded_thresholds(layer: DetectionLayer) -> Mapping[str, float]:
    thresholds = (layer.settings or {}).get("thresholds")
    return thresholds if isinstance(thresholds, dict) else {}


def _find_imagery(layer: DetectionLayer, view_id: int, search: SceneSearch, config: DetectionConfig) -> Scene | None:
    """Return the scene that a view's `source` names, if it can be opened, has its date and covers it."""
    view, extents = layer.views[view_id], layer.extents[[view_id]]
    is_date_assigned = not layer.settings or bool(layer.settings.get("acquired"))
    with warnings.catch_warnings(action="ignore", category=SemageoWarning):
        for source in search.iter_sources(view.source) if view.source else ():
            with suppress(SemageoError, shapely.GEOSException):
                scene = plan_scene(source, config)
                areas = transform_near(
                    np.array([compute_scene_area(scene)]), scene.georeference.crs, layer.crs, extents
                )
                is_covering = areas[0].intersection(extents[0]).area >= MIN_IMAGED_FRACTION * extents[0].area
                if is_covering and (is_date_assigned or has_date(scene, view.acquired)):
                    return scene
    return None


def _build_view(layer: DetectionLayer, view_id: int, scene: Scene | None) -> EpochView:
    view = layer.views[view_id]
    acquired = datetime.fromisoformat(view.acquired) if view.acquired else None
    class_names = tuple(np.array(layer.class_names, object)[layer.searched_classes[view_id]])
    if view.footprint is None and scene and not (layer.settings or {}).get("aoi"):
        return EpochView(view.source, acquired, class_names, scene.georeference.crs, compute_scene_area(scene), scene)
    if view.footprint is None and not layer.is_inventory:
        message = f"{layer.name} does not record the searched area, so the other date's objects outside"
        warnings.warn(f"{message} its outermost detections are unknown; give the imagery", SemageoWarning, stacklevel=2)
    return EpochView(view.source, acquired, class_names, layer.crs, layer.extents[view_id], scene)


def _convert_to_polygons(layer: DetectionLayer) -> Array:
    """Return one valid polygon per feature: itself, its only part, or else its convex hull."""
    polygons = layer.geometries.copy()
    is_single_part = shapely.get_num_geometries(polygons) == 1
    polygons[is_single_part] = shapely.get_geometry(polygons[is_single_part], 0)
    needs_hull = ~is_single_part | ~shapely.is_valid(polygons)
    polygons[needs_hull] = shapely.convex_hull(polygons[needs_hull])
    is_polygon = shapely.get_type_id(polygons) == shapely.GeometryType.POLYGON
    if not is_polygon.all():
        number = layer.feature_indices[np.argmin(is_polygon)] + 1
        raise SemageoError(f"feature {number} of {layer.name} has no area; compare needs a polygon for each object")
    return polygons


def read_layer_input(features: Features, class_field: str) -> DetectionLayer:
    if is_change_layer(features):
        raise SemageoError(f"{features.name} is a result of compare; give imagery, or a layer that detect wrote")
    layer = read_detection_layer(features, class_field)
    if not layer.views:
        raise SemageoError(f"{features.name} has no features, and does not record a searched area; give the imagery")
    return layer


def build_layer_epoch(features: Features, layer: DetectionLayer, min_scores: Mapping[str, float]) -> Epoch:
    """A feature is confident unless its score is below the entry of its class in `min_scores`."""
    config = build_recorded_config(layer.settings, None)
    search = SceneSearch(config, [Path(layer.name).parent])
    view_ids = range(len(layer.views))
    views = [_build_view(layer, view_id, _find_imagery(layer, view_id, search, config)) for view_id in view_ids]
    numbers = {
        field.name: read_numbers(features, field.name)[layer.feature_indices]
        for field in OBJECT_SCHEMA
        if pa.types.is_floating(field.type)
    }
    class_min_scores = np.array([min_scores.get(name, 0.0) for name in layer.class_names])
    columns = {
        **{name: pa.array(values, mask=np.isnan(values)) for name, values in numbers.items()},
        "class": pa.array(layer.class_names, pa.string()).take(layer.class_ids),
        "truncated": read_flags(features, "truncated")[layer.feature_indices],
        "source": pa.array([view.source for view in views]).take(layer.view_ids),
        "acquired": pa.array([view.acquired for view in views], TIME).take(layer.view_ids),
        "geometry": pa.array(shapely.to_wkb(_convert_to_polygons(layer)), pa.binary()),
        "view_id": layer.view_ids,
        "confident": ~(numbers["score"] < class_min_scores[layer.class_ids]),
    }
    table = pa.table(columns, schema=OBJECT_SCHEMA)

    def iter_objects() -> Iterator[tuple[pa.Table, CRS | None]]:
        for start in range(0, len(table), TABLE_ROW_COUNT):
            yield table.slice(start, TABLE_ROW_COUNT), layer.crs

    metadata = {key: value for key, value in add_sidecar_metadata(features).metadata.items() if key != METADATA_KEY}
    return Epoch(layer.name, views, layer.class_names, iter_objects, metadata, layer.is_inventory)
