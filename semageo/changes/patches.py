"""Reading square patches of the plane from a scene, whatever its CRS, rotation and pixel size."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

import cv2
import numpy as np

from semageo.changes.objects import BLOCK_SIZE_M
from semageo.changes.plane import Plane
from semageo.raster.block_cache import limit_block_cache
from semageo.raster.resample import read_rectangle
from semageo.raster.scene import Scene
from semageo.raster.sheets import SheetReader
from semageo.types import Array, Mask, Points

MAX_OPEN_SCENES = 8
MARGIN_PX = 2


@dataclass(frozen=True)
class PatchGrid:
    """Square pixels in the plane, with north up."""

    center: Array
    resolution_m: float
    size_px: int

    def to_pixels(self, points: Points) -> Points:
        return (points - self.center) * [1, -1] / self.resolution_m + self.size_px / 2

    def rasterize(self, corners: Array, margin_m: float) -> Mask:
        """Return the pixels within `margin_m` of the quadrilaterals `corners`, `(count, 4, 2)` in the plane."""
        image = np.zeros((self.size_px, self.size_px), np.uint8)
        for ring in np.round((self.to_pixels(corners) - 0.5) * 16).astype(np.int32):
            cv2.fillConvexPoly(image, ring, (1,), shift=4)
        radius = round(margin_m / self.resolution_m)
        return cv2.dilate(image, cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * radius + 1,) * 2)) > 0


@dataclass(frozen=True)
class Patch:
    pixels: Array
    """float32 `(size_px, size_px, 3)`, from 0 to 255."""
    valid: Mask


class PatchReader:
    def __init__(self, plane: Plane) -> None:
        self._plane = plane
        self._readers: dict[int, SheetReader] = {}

    def close(self) -> None:
        while self._readers:
            self._readers.popitem()[1].close()

    def _open_scene(self, scene: Scene) -> SheetReader:
        reader = self._readers.pop(id(scene)) if id(scene) in self._readers else SheetReader(scene.sheets)
        self._readers[id(scene)] = reader
        if len(self._readers) > MAX_OPEN_SCENES:
            self._readers.pop(next(iter(self._readers))).close()
        return reader

    def get_resolution_m(self, scene: Scene) -> float:
        """Return the size of a source pixel in the plane."""
        if self._plane.crs and scene.source_resolution_m:
            return scene.source_resolution_m
        return math.dist(*scene.georeference.to_map(np.eye(2))) / math.sqrt(2) * self._plane.meters_per_unit

    def read_patch(self, scene: Scene, patch_grid: PatchGrid) -> Patch:
        size, georeference = patch_grid.size_px, scene.georeference
        # The center and the middles of the right and bottom edges define an affine approximation.
        points = patch_grid.center + np.array([[0, 0], [1, 0], [0, -1]]) * size / 2 * patch_grid.resolution_m
        longitude = georeference.to_map(np.zeros((1, 2)))[0, 0]
        source_points = georeference.to_pixels(self._plane.unproject_points(points, georeference.crs, longitude))
        steps = (source_points[1:] - source_points[0]) / (size / 2)
        empty_patch = Patch(np.zeros((size, size, 3), np.float32), np.zeros((size, size), bool))
        if not np.isfinite(steps).all():
            return empty_patch

        # Resampling to about the patch's resolution first prevents aliasing in the warp.
        reductions = np.hypot(*steps).clip(1)
        reductions[reductions < 1.3] = 1
        source_size = np.array([scene.grid.source_width, scene.grid.source_height])
        width, height = np.maximum(np.round(source_size / reductions), 1).astype(int).tolist()
        grid = replace(scene.grid, width=width, height=height, flipped=False)
        center, steps = grid.from_source(source_points[0]), steps / grid.scale
        radius = np.abs(steps).sum(0) * size / 2 + MARGIN_PX
        start, stop = np.clip([np.floor(center - radius), np.ceil(center + radius)], 0, [width, height]).astype(int)
        if (stop <= start).any():
            return empty_patch
        overview = scene.overview if scene.overview <= reductions.min() else 1
        image = read_rectangle(
            self._open_scene(scene), scene.rendering, grid, overview, (*start.tolist(), *stop.tolist())
        )
        if image is None:
            return empty_patch

        # OpenCV has whole numbers at pixel centers.
        matrix = np.column_stack([steps.T, center - start - 0.5 - steps.sum(0) * (size - 1) / 2])
        pixels = np.ascontiguousarray(image.pixels.transpose(1, 2, 0), np.float32)
        flags = cv2.WARP_INVERSE_MAP | cv2.INTER_LINEAR
        return Patch(
            cv2.warpAffine(pixels, matrix, (size, size), flags=flags, borderMode=cv2.BORDER_REPLICATE),
            cv2.warpAffine(image.valid.astype(np.float32), matrix, (size, size), flags=flags) > 0.5,
        )


@contextmanager
def open_patch_reader(plane: Plane, scenes: Sequence[Scene]) -> Iterator[PatchReader]:
    """Yield a reader, with a block cache that holds one row of blocks of the formats that cannot seek."""
    reader = PatchReader(plane)
    cache_sizes = [
        sheet.layout.compute_cache_bytes(min(BLOCK_SIZE_M / reader.get_resolution_m(scene), sheet.layout.shape[0]))
        for scene in scenes
        for sheet in scene.sheets
        if sheet.layout.is_sequential
    ]
    with limit_block_cache(3 * max(cache_sizes, default=0)):
        try:
            yield reader
        finally:
            reader.close()
