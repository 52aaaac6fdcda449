"""Choosing the frame of a map, and the part of it that the map shows."""

from dataclasses import dataclass

import numpy as np
import shapely

from semageo.errors import SemageoError
from semageo.types import Array, Boxes, Mask
from semageo.visualization.maps.basemap import project_scene_bounds, sample_scene_points
from semageo.visualization.maps.content import MapContent
from semageo.visualization.maps.frame import MapFrame

PADDING_FRACTION = 0.08
MIN_SIZE_IN_PIXELS = 200
DEFAULT_PIXEL_SIZE_M = 0.3
VICINITY_SIZE_RATIO = 3
MAX_ZONE_SIZE_M = 1e7
MAX_ASPECT_RATIO = 3.0
MAX_WIDENED_ASPECT_RATIO = 2.0
MIN_IMAGED_FRACTION = 0.05
"""Scenes that fill less of their common bounds are separate sites, and do not limit the margin."""
MAX_ALIGNED_SIZE_M = 100_000
"""A larger map is north-up."""


def _merge_bounds(bounds: Boxes) -> Array:
    """Return the bounds of all `bounds`, which are NaN if there are none."""
    return np.r_[np.fmin.reduce(bounds[:, :2], initial=np.nan), np.fmax.reduce(bounds[:, 2:], initial=np.nan)]


def _clip_bounds(bounds: Boxes, limits: Array) -> Boxes:
    """Clip those of `bounds` that intersect `limits`. One that spans the globe becomes `limits`."""
    if np.isfinite(limits).all():
        bounds = np.where((bounds[:, 2:] - bounds[:, :2] < MAX_ZONE_SIZE_M).all(1, keepdims=True), bounds, limits)
    clipped = np.hstack([np.maximum(bounds[..., :2], limits[:2]), np.minimum(bounds[..., 2:], limits[2:])])
    return np.where((clipped[..., 2:] > clipped[..., :2]).all(-1, keepdims=True), clipped, bounds)


def _resize_bounds(bounds: Array, size: Array) -> Array:
    center = (bounds[:2] + bounds[2:]) / 2
    return np.r_[center - size / 2, center + size / 2]


@dataclass(frozen=True)
class MapExtent:
    """All bounds are in `frame`."""

    frame: MapFrame
    required_bounds: Array
    imagery_bounds: Array
    """NaN if the imagery does not limit the map."""
    zone_bounds: Boxes
    pixel_size: float
    """Of the imagery, in the frame's unit."""

    def fit_to_box(self, box_size: Array) -> Array:
        """Return the required bounds with a margin, widened toward the shape of `box_size` where there is imagery."""
        required = self.required_bounds
        size = required[2:] - required[:2]
        size = np.maximum(size + 2 * PADDING_FRACTION * size.max(), MIN_SIZE_IN_PIXELS * self.pixel_size)
        size[0] = max(size[0], size[1] * box_size[0] / box_size[1])
        size[1] = max(size[1], size[0] / MAX_WIDENED_ASPECT_RATIO)
        bounds = _resize_bounds(required, size)
        limits = _merge_bounds(np.array([required, self.imagery_bounds]))
        # A margin is needed around whatever lies outside the imagery.
        imagery_size = self.imagery_bounds[2:] - self.imagery_bounds[:2]
        if (limits[2:] - limits[:2] <= imagery_size * 1.02).all():
            shift = np.maximum(limits[:2] - bounds[:2], 0) - np.maximum(bounds[2:] - limits[2:], 0)
            is_within = bounds[2:] - bounds[:2] < limits[2:] - limits[:2]
            bounds = np.where(np.tile(is_within, 2), bounds + np.tile(shift, 2), limits)
        size = bounds[2:] - bounds[:2]
        return _resize_bounds(bounds, np.maximum(size, size.max() / MAX_ASPECT_RATIO))


def _select_zone_bounds(zone_bounds: Boxes, is_imaged: Mask, limits: Array) -> Array:
    """Return the bounds of the imaged zones within `limits`, and of the other zones that are near them."""
    bounds = _merge_bounds(_clip_bounds(zone_bounds[is_imaged], limits))
    vicinity = _resize_bounds(bounds, np.full(2, VICINITY_SIZE_RATIO * (bounds[2:] - bounds[:2]).max()))
    is_near = ((zone_bounds[:, :2] >= vicinity[:2]) & (zone_bounds[:, 2:] <= vicinity[2:])).all(1)
    return _merge_bounds(np.vstack([bounds, zone_bounds[is_near & ~is_imaged]]))


def _create_frame(content: MapContent) -> MapFrame:
    zones, scene = content.zones, content.scenes[0] if content.scenes else None
    candidates = [(content.focus, content.crs)]
    if zones:
        candidates += [(zones.polygons[np.isfinite(zones.totals)], zones.crs), (zones.polygons, zones.crs)]
    if scene:
        candidates.append((shapely.points(sample_scene_points(scene)), scene.georeference.crs))
    geometries, crs = next(
        ((items, crs) for items, crs in candidates if not shapely.is_empty(items).all()), (None, None)
    )
    if geometries is None:
        raise SemageoError("the layer has no features and no footprint to draw; give --zones or --imagery")
    geometries = geometries[~shapely.is_empty(geometries)]
    frame = MapFrame(geometries, crs)
    bounds = _merge_bounds(frame.project_bounds(geometries[:: 1 + len(geometries) // 1000], crs))
    if (bounds[2:] - bounds[:2]).max() < MAX_ALIGNED_SIZE_M:
        if scene:
            row = np.array([[0.4, 0.5], [0.6, 0.5]]) * (scene.grid.width, scene.grid.height)
            frame.align_with(scene.to_map(row), scene.georeference.crs)
        elif crs and crs.is_projected:
            frame.align_with(shapely.get_coordinates(geometries[0])[0] + [[0, 0], [1, 0]], crs)
    return frame


def plan_extent(content: MapContent) -> MapExtent:
    """Require the imaged zones if there are any, else `content.focus`, else the imagery."""
    frame = _create_frame(content)
    scene_bounds = [project_scene_bounds(scene, frame) for scene in content.scenes]
    imagery_bounds = _merge_bounds(np.vstack([np.empty((0, 4)), *scene_bounds]))
    pixel_size = DEFAULT_PIXEL_SIZE_M / (frame.meters_per_unit or 1) if content.crs else 0.0
    if content.scenes:
        scene = content.scenes[0]
        points = np.array([[0, 0], [1, 0]]) + np.array([scene.grid.width, scene.grid.height]) / 2
        pixel_size = float(np.hypot(*np.diff(frame.project(scene.to_map(points), scene.georeference.crs), axis=0)[0]))
        if scene.pixel_size_given and scene.resolution:
            frame.meters_per_unit = scene.resolution / pixel_size

    scene_areas = [np.prod(bounds[2:] - bounds[:2]) for bounds in scene_bounds]
    is_scattered = sum(scene_areas) < MIN_IMAGED_FRACTION * np.prod(imagery_bounds[2:] - imagery_bounds[:2])

    focus_bounds = _merge_bounds(frame.project_bounds(content.focus, content.crs))
    candidates, zone_bounds = [focus_bounds, imagery_bounds], np.empty((0, 4))
    if zones := content.zones:
        zone_bounds = frame.project_bounds(zones.polygons, zones.crs)
        limits = focus_bounds if len(content.searched_area) else imagery_bounds
        candidates = [
            _select_zone_bounds(zone_bounds, np.isfinite(zones.totals), limits),
            focus_bounds,
            _merge_bounds(zone_bounds),
            imagery_bounds,
        ]
    required_bounds = next((bounds for bounds in candidates if np.isfinite(bounds).all()), None)
    if required_bounds is None:
        raise SemageoError("the coordinates of the layer do not fit its CRS; assign the layer its true CRS")
    pixel_size = pixel_size or float((required_bounds[2:] - required_bounds[:2]).max()) / 1000 or 1.0
    return MapExtent(
        frame, required_bounds, np.full(4, np.nan) if is_scattered else imagery_bounds, zone_bounds, pixel_size
    )
