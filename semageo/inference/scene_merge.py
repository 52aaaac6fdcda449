"""From a scene's tile results to its features: merging, then filtering by score, AOI and size."""

import math
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
import shapely

from semageo.backends.spec import DetectorSpec
from semageo.geometry.boxes import compute_box_centers
from semageo.geometry.detections import Detections
from semageo.geometry.shapes import compute_lengths
from semageo.inference.features import build_detection_table
from semageo.inference.measurements import measure_detections
from semageo.inference.merge.stream import StreamingMerger
from semageo.inference.merge.tile_detections import TileDetections
from semageo.inference.plan import ScenePlan
from semageo.inference.thresholds import apply_thresholds
from semageo.types import Array

MAX_SCALE_VARIATION = 1.2
"""The factor by which a scene's pixels may be smaller elsewhere than at its center."""


def _get_length_limits_m(spec: DetectorSpec) -> Array:
    """Return the minimum and maximum length of each class, `(2, class_count)`."""
    return np.array([class_info.size_m or (0, np.inf) for class_info in spec.classes]).T


def _iter_feature_tables(plan: ScenePlan, detections: Detections, spec: DetectorSpec) -> Iterator[pa.Table]:
    scene = plan.scene
    detections = apply_thresholds(detections, spec, plan.class_names)
    if scene.aoi is not None:
        detections = detections[shapely.intersects_xy(scene.aoi, compute_box_centers(detections.boxes))]
    if len(detections):
        measurements = measure_detections(scene, detections, spec.classes)
        lengths_m = np.maximum(measurements["length_m"], measurements["breadth_m"])
        lengths_m = np.where(
            np.isnan(lengths_m), np.maximum(measurements["width_m"], measurements["height_m"]), lengths_m
        )
        min_lengths_m, max_lengths_m = _get_length_limits_m(spec)[:, detections.class_ids]
        # A size of NaN, at an unknown resolution, passes.
        keep_mask = ~((lengths_m < min_lengths_m) | (lengths_m > max_lengths_m))
        measurements = {name: values[keep_mask] for name, values in measurements.items()}
        if keep_mask.any():
            yield build_detection_table(plan, detections[keep_mask], measurements, spec.class_names)


class SceneMerger:
    """Converts a scene's tile results to tables of detections in the raster's CRS, from top to bottom."""

    def __init__(self, plan: ScenePlan, spec: DetectorSpec) -> None:
        self._plan = plan
        self._spec = spec
        self._merger = StreamingMerger(spec)

    def merge_rows(self, tile_detections: Iterable[bytes], frontier_y: float = math.inf) -> list[pa.Table]:
        """Add the next values of `TileResult.detections`, which are sorted by the top edges of their tiles.

        Returns the features that are final, given that no later tile extends above `frontier_y`.
        """
        detections = TileDetections.from_byte_strings(filter(None, tile_detections))
        # Drop oversized boxes before merging, so that they cannot suppress true ones.
        _, max_lengths_m = _get_length_limits_m(self._spec) * MAX_SCALE_VARIATION
        lengths_m = compute_lengths(detections) * (self._plan.scene.resolution or 0)
        self._merger.add(detections[lengths_m <= max_lengths_m[detections.class_ids]])
        return list(_iter_feature_tables(self._plan, self._merger.flush(frontier_y), self._spec))
