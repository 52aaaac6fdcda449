"""A scene's detections and footprint as Arrow tables."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import shapely

from semageo.geometry.detections import Detections
from semageo.geometry.rotated_boxes import compute_corners
from semageo.inference.measurements import format_measurements
from semageo.inference.plan import ScenePlan
from semageo.types import Array
from semageo.vector.schema import DETECTION_SCHEMA, FOOTPRINT_SCHEMA, TIME, join_class_names


def build_detection_table(
    plan: ScenePlan, detections: Detections, measurements: dict[str, Array], class_names: Sequence[str]
) -> pa.Table:
    """Convert `detections` from grid pixels to the raster's CRS. `measurements` is from `measure_detections`."""
    scene = plan.scene
    if plan.upright_boxes or detections.rotated_boxes is None:
        x0, y0, x1, y1 = detections.boxes.T
        counterclockwise_corners = np.column_stack([x0, y0, x0, y1, x1, y1, x1, y0])
    else:
        counterclockwise_corners = compute_corners(detections.rotated_boxes)[:, [0, 3, 2, 1]]
    polygons = shapely.polygons(scene.to_map(counterclockwise_corners.reshape(-1, 2)).reshape(-1, 4, 2))
    columns = {
        "class": np.array(class_names, object)[detections.class_ids],
        "score": detections.scores,
        **format_measurements(measurements),
        "truncated": detections.truncated,
        "source": pa.repeat(scene.name, len(detections)),
        "acquired": pa.repeat(pa.scalar(scene.acquired, TIME), len(detections)),
        "geometry": shapely.to_wkb(polygons),
    }
    return pa.table(columns, schema=DETECTION_SCHEMA)


def build_footprint_table(plan: ScenePlan, footprint: shapely.MultiPolygon) -> pa.Table:
    """`footprint` is in the raster's CRS."""
    if footprint.is_empty:
        return FOOTPRINT_SCHEMA.empty_table()
    columns = {
        "source": [plan.scene.name],
        "acquired": [plan.scene.acquired],
        "classes": [join_class_names(plan.class_names)],
        "geometry": [footprint.wkb],
    }
    return pa.table(columns, schema=FOOTPRINT_SCHEMA)
