"""Warping imagery into a viewport, with memory that depends only on the size of the panel."""

import math
import os
import warnings
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import replace
from itertools import product
from pathlib import Path

import cv2
import numpy as np
from rasterio.io import DatasetReader

from semageo.errors import SemageoError, SemageoWarning
from semageo.geo.antimeridian import wrap_longitudes
from semageo.raster.block_cache import MAX_CACHE_BYTES, limit_block_cache
from semageo.raster.resample import read_rectangle
from semageo.raster.scene import Scene
from semageo.raster.sheets import SheetReader
from semageo.raster.source import Source, open_raster
from semageo.types import Array, GridPoints, MapPoints
from semageo.visualization.maps.frame import MapFrame, Viewport

MESH_SIZE = 17
"""The warp is exact on a mesh with this many nodes a side, and bilinear between them."""
MIN_SCENE_SIZE_PX = 6
MIN_READ_SIZE_PX = 512
"""A window is not reduced below this size, since checking an overview takes memory in the square of its factor."""
MAX_OVERSAMPLING = 2.5
PART_SIZE_PX = 256
MAX_DECODED_PIXELS = 4e9
"""The limit for one panel's windows of rasters that have no overviews."""
MAX_PIXELS_PER_BYTE = 30
"""Of compressed imagery. A GeoTIFF with more is sparse or blank, and quick to read."""
MAX_HOLE_SIZE_PX = 7
"""Smaller groups of invalid pixels are shadows or highlights, and are drawn."""
VALID_ALPHA, SATURATED_ALPHA = 255, 254
"""An invalid pixel that is bright may be a saturated roof or a collar, and is drawn where no scene is valid."""


def sample_scene_points(scene: Scene) -> MapPoints:
    """Return a mesh of points over the raster in its CRS. Some may be off the Earth, as in a geostationary image."""
    axes = (np.linspace(0, length, MESH_SIZE) for length in (scene.grid.width, scene.grid.height))
    return scene.to_map(np.dstack(np.meshgrid(*axes)).reshape(-1, 2))


def project_scene_bounds(scene: Scene, frame: MapFrame) -> Array:
    points = frame.project(sample_scene_points(scene), scene.georeference.crs)
    return np.r_[np.fmin.reduce(points), np.fmax.reduce(points)]


def _to_grid(scene: Scene, viewport: Viewport, panel_points: Array) -> GridPoints:
    crs = scene.georeference.crs
    points = viewport.frame.unproject(viewport.to_frame(panel_points), crs)
    if crs and crs.is_geographic:
        points[:, 0] = wrap_longitudes(points[:, 0], scene.to_map(np.zeros((1, 2)))[0, 0])
    return scene.grid.from_source(scene.georeference.to_pixels(points))


def _interpolate_mesh(mesh: Array, width: int, height: int) -> Array:
    """Return `(height, width, 2)` float32 values, with the outer nodes at the outer pixels."""
    row_weights, column_weights = (
        np.maximum(1 - np.abs(np.linspace(0, MESH_SIZE - 1, length)[:, None] - np.arange(MESH_SIZE)), 0)
        for length in (height, width)
    )
    return np.dstack([(row_weights @ mesh[..., axis] @ column_weights.T).astype(np.float32) for axis in (0, 1)])


def _read_window(scene: Scene, reader: SheetReader, window: Array, zoom: float) -> tuple[Array, Array]:
    """Return RGBA pixels that cover `window` at `zoom` pixels per grid pixel, and their exact bounds on the grid."""
    grid_size = np.array([scene.grid.width, scene.grid.height])
    read_zoom = min(max(zoom, MIN_READ_SIZE_PX / (window[1] - window[0]).max()), 1)
    size = np.maximum((grid_size * read_zoom).round(), 1).astype(int)
    grid = replace(scene.grid, width=int(size[0]), height=int(size[1]))
    corners = np.floor(window * size / grid_size + [[-2], [3]]).clip(0, size).astype(int)
    (x0, y0), (x1, y1) = corners.tolist()
    overview = math.ceil(grid.scale.max() / MAX_OVERSAMPLING)
    pixels = np.zeros((y1 - y0, x1 - x0, 4), np.uint8)
    # Square parts let the reader skip the unwritten blocks of a sparse file.
    part_width = max(x1 - x0, 1) if scene.sheets[0].layout.is_striped else PART_SIZE_PX
    for top, left in product(range(y0, y1, PART_SIZE_PX), range(x0, x1, part_width)):
        right, bottom = min(left + part_width, x1), min(top + PART_SIZE_PX, y1)
        if image := read_rectangle(reader, scene.rendering, grid, overview, (left, top, right, bottom)):
            pixels[top - y0 : bottom - y0, left - x0 : right - x0] = np.dstack(
                [*image.pixels, image.valid * np.uint8(255)]
            )
    kernel = np.ones((MAX_HOLE_SIZE_PX, MAX_HOLE_SIZE_PX), np.uint8)
    pixels[..., 3] = cv2.morphologyEx(pixels[..., 3].copy(), cv2.MORPH_CLOSE, kernel)
    if read_zoom > zoom:
        reduced_size = [math.ceil(length * zoom / read_zoom) for length in (x1 - x0, y1 - y0)]
        return cv2.resize(pixels, reduced_size, interpolation=cv2.INTER_AREA), corners * grid_size / size
    return pixels, corners * grid_size / size


def _estimate_stored_pixels(dataset: DatasetReader) -> float:
    """Return an upper bound on the pixels that a reduced read of the whole raster decodes; 0 with overviews."""
    if dataset.overviews(1):
        return 0
    if dataset.driver == "VRT" and len(dataset.files) > 1:
        # A VRT does not list the overviews of its sources, but reads them.
        with suppress(SemageoError), open_raster(Source.from_location(dataset.files[-1])) as source:
            return 0 if source.overviews(1) else math.inf
    is_local_tiff = dataset.driver == "GTiff" and os.path.isfile(dataset.name)  # noqa: PTH113
    return Path(dataset.name).stat().st_size * MAX_PIXELS_PER_BYTE if is_local_tiff else math.inf


def _count_decoded_pixels(scene: Scene, reader: SheetReader, window: Array) -> float:
    pixel_count = float(((window[1] - window[0]) * scene.grid.scale).prod())
    return min(
        pixel_count, reader.access_sheet(0, lambda dataset, _: _estimate_stored_pixels(dataset) * len(scene.sheets))
    )


def _paint_scene(canvas: Array, scene: Scene, viewport: Viewport, pixel_budget: float) -> float:
    """Paint the transparent pixels of `canvas` that `scene` covers. Return what remains of `pixel_budget`."""
    canvas_size = np.array(canvas.shape[1::-1])
    pixel_size_pt = viewport.size_pt / canvas_size * (1, -1)
    origin_pt = np.array([0, viewport.size_pt[1]])
    outline = project_scene_bounds(scene, viewport.frame).reshape(2, 2)
    outline = np.nan_to_num((viewport.to_panel(outline) - origin_pt) / pixel_size_pt)
    (x0, y0), (x1, y1) = np.clip([np.floor(outline.min(0)), np.ceil(outline.max(0))], 0, canvas_size).astype(int)
    target = canvas[y0:y1, x0:x1]
    if (
        min(x1 - x0, y1 - y0) < 2
        or np.ptp(outline, axis=0).max() < MIN_SCENE_SIZE_PX
        or (target[..., 3] == VALID_ALPHA).all()
    ):
        return pixel_budget

    nodes = np.dstack(
        np.meshgrid(np.linspace(x0 + 0.5, x1 - 0.5, MESH_SIZE), np.linspace(y0 + 0.5, y1 - 0.5, MESH_SIZE))
    )
    mesh = _to_grid(scene, viewport, nodes.reshape(-1, 2) * pixel_size_pt + origin_pt)
    mesh = np.where(np.isfinite(mesh), mesh, -1e6).reshape(nodes.shape)
    window = np.clip([mesh.min((0, 1)), mesh.max((0, 1))], 0, (scene.grid.width, scene.grid.height))
    if not (window[1] > window[0]).all():
        return pixel_budget
    zoom = (nodes[0, 1, 0] - nodes[0, 0, 0]) / np.median(np.linalg.norm(np.diff(mesh, axis=1), axis=2))
    with closing(SheetReader(scene.sheets)) as reader:
        pixel_budget -= _count_decoded_pixels(scene, reader, window)
        if pixel_budget < 0:
            raise SemageoError(
                f"{scene.name} takes the imagery without overviews past {MAX_DECODED_PIXELS:,.0f} px; "
                "build overviews with gdaladdo"
            )
        pixels, corners = _read_window(scene, reader, window, zoom)
    mesh = (mesh - corners[0]) / (corners[1] - corners[0]) * pixels.shape[1::-1] - 0.5
    positions = _interpolate_mesh(mesh, x1 - x0, y1 - y0)
    warped = cv2.remap(pixels, positions[..., 0], positions[..., 1], cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)
    alpha = np.where(pixels[..., 3] > 127, VALID_ALPHA, (pixels[..., :3].min(2) > 127) * SATURATED_ALPHA)
    warped[..., 3] = cv2.remap(alpha.astype(np.uint8), positions[..., 0], positions[..., 1], cv2.INTER_NEAREST)
    np.copyto(target, warped, where=warped[..., 3:] > target[..., 3:])
    return pixel_budget


def render_basemap(scenes: Sequence[Scene], viewport: Viewport, pixels_per_point: float, *, is_limited: bool) -> Array:
    """Return uint8 RGBA `(height, width, 4)`, with the first scene on top. A scene that cannot be read is left out.

    If `is_limited`, so is one that would take the pixels to decode past `MAX_DECODED_PIXELS`.
    """
    width, height = np.ceil(viewport.size_pt * pixels_per_point).astype(int)
    canvas = np.zeros((height, width, 4), np.uint8)
    pixel_budget = MAX_DECODED_PIXELS if is_limited else math.inf
    with limit_block_cache(MAX_CACHE_BYTES / 2):
        for scene in scenes:
            try:
                pixel_budget = _paint_scene(canvas, scene, viewport, pixel_budget)
            except SemageoError as error:
                warnings.warn(f"the map lacks some imagery: {error}", SemageoWarning, stacklevel=2)
    return canvas
