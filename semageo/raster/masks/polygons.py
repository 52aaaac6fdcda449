"""Masks that are polygons in a vector file."""

from dataclasses import dataclass

import numpy as np
import rasterio.features
import shapely
from affine import Affine

from semageo.raster.gdal_warnings import capture_gdal_warnings
from semageo.types import Array, Mask


@dataclass(frozen=True)
class PolygonMask:
    index: shapely.STRtree
    """The polygons in the scene's source pixels."""

    def compute_masked(self, bounds: Array, shape: tuple[int, int]) -> Mask | None:
        """Return the masked pixels of an image of `shape` that covers `bounds`, or None if no polygon is there."""
        x0, y0, x1, y1 = bounds.tolist()
        polygons = shapely.clip_by_rect(self.index.geometries[self.index.query(shapely.box(*bounds))], x0, y0, x1, y1)
        polygons = polygons[shapely.area(polygons) > 0]
        if not len(polygons):
            return None
        transform = Affine((x1 - x0) / shape[1], 0, x0, 0, (y1 - y0) / shape[0], y0)
        with capture_gdal_warnings():
            return rasterio.features.rasterize(polygons, shape, transform=transform, dtype=np.uint8).view(bool)
