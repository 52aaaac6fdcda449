"""Placing mask files on a scene."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import shapely
from pyproj import CRS
from rasterio.io import DatasetReader

from semageo.errors import SemageoError
from semageo.geo.antimeridian import wrap_longitudes
from semageo.geo.crs import get_transformer
from semageo.raster.georeference import Georeference, GeoreferenceMethod, select_georeference
from semageo.raster.grid import ResampledGrid
from semageo.raster.mask_source import MaskKind, MaskSource
from semageo.raster.masks.polygons import PolygonMask
from semageo.raster.masks.rasters import UDM2_BAND_COUNT, PixelMapping, RasterMask
from semageo.raster.masks.vector_files import read_mask_features
from semageo.raster.source import Source, open_raster, translate_read_errors
from semageo.raster.vector_projection import project_nearby_polygons
from semageo.types import Array, Points, SourcePoints

MAX_ASPECT_ERROR = 0.01


def _resolve_kind(mask: MaskSource, dataset: DatasetReader, name: str) -> MaskKind:
    """Return the kind of mask. The band count identifies a UDM2, whatever the file's name."""
    if mask.kind == MaskKind.CLASSIFICATION:
        required_count = max(entry.band for entry in mask.classes)
    elif dataset.count == UDM2_BAND_COUNT:
        return MaskKind.UDM2
    else:
        required_count = UDM2_BAND_COUNT if mask.kind == MaskKind.UDM2 else 1
    if dataset.count < required_count:
        raise SemageoError(f"the mask {name} needs {required_count} bands, but has {dataset.count}; copy it again")
    return mask.kind


def check_mask(mask: MaskSource) -> None:
    """Raise `SemageoError` if `mask` cannot be read as its kind."""
    if mask.kind == MaskKind.POLYGONS:
        read_mask_features(mask.uri).check_polygons()
        return
    source = Source.from_location(mask.uri)
    with open_raster(source) as dataset:
        _resolve_kind(mask, dataset, source.name)


@dataclass(frozen=True)
class MaskPlanner:
    """Plans masks in the source pixels of one scene, which has `width` × `height` of them."""

    scene_name: str
    georeference: Georeference
    width: int
    height: int
    elevation: float | str | None
    replaced_crs: CRS | None
    """The CRS that the scene declares, if `--crs` replaces it."""

    def _resolve_crs(self, crs: CRS | None) -> CRS | None:
        """Return the scene's CRS for a mask that has none, or that declares the same wrong one as the scene."""
        is_replaced = crs and self.replaced_crs and crs.equals(self.replaced_crs, ignore_axis_order=True)
        return self.georeference.crs if crs is None or is_replaced else crs

    def plan_masks(
        self, masks: Iterable[MaskSource], bounds: Sequence[float] | None = None
    ) -> tuple[PolygonMask | RasterMask, ...]:
        """Plan those of `masks` that reach the scene, or the sheet with `bounds`."""
        area = np.array(bounds or (0, 0, self.width, self.height), float)
        planned_masks = (
            self._plan_polygons(mask) if mask.kind == MaskKind.POLYGONS else self._plan_raster(mask, area)
            for mask in masks
        )
        return tuple(filter(None, planned_masks))

    def _plan_polygons(self, mask: MaskSource) -> PolygonMask | None:
        features = read_mask_features(mask.uri)
        if shapely.is_empty(features.polygon_index.geometries).all():
            return None
        if features.crs is None and self.georeference.method == GeoreferenceMethod.RPCS:
            # The masks of an unrectified product are in its pixel coordinates.
            polygons = features.get_polygons()
        else:
            grid = ResampledGrid(self.width, self.height, self.width, self.height)
            polygons = project_nearby_polygons(features, self._resolve_crs(features.crs), self.georeference, grid)
        polygons = polygons[shapely.intersects(polygons, shapely.box(0, 0, self.width, self.height))]
        if features.crs is None and not len(polygons):
            raise SemageoError(f"the mask {features.name} has no CRS, and misses {self.scene_name}; assign it one")
        return PolygonMask(shapely.STRtree(shapely.get_parts(polygons))) if len(polygons) else None

    def _plan_raster(self, mask: MaskSource, bounds: Array) -> RasterMask | None:
        source = Source.from_location(mask.uri)
        with open_raster(source) as dataset, translate_read_errors(source):
            kind = _resolve_kind(mask, dataset, source.name)
            georeference = select_georeference(dataset, self.elevation, None)
            size = np.array([dataset.width, dataset.height])
            if GeoreferenceMethod.NONE in (georeference.method, self.georeference.method):
                scale = size / (bounds[2:] - bounds[:2])
                if abs(scale[0] / scale[1] - 1) > max(MAX_ASPECT_ERROR, 1 / size.min()):
                    raise SemageoError(
                        f"the mask {source.name} differs in shape from {self.scene_name}, and one of them has no "
                        "georeferencing; georeference both, or give a mask of the same extent"
                    )
                mapping = PixelMapping.from_function(lambda points: (points - bounds[:2]) * scale, bounds)
            else:
                mapping = PixelMapping.from_function(lambda points: self._to_mask(points, georeference, size), bounds)
        is_outside = ((mapping.nodes.max((1, 2)) <= 0) | (mapping.nodes.min((1, 2)) >= size)).any()
        return None if is_outside else RasterMask(source, kind, mask.classes, mapping)

    def _to_mask(self, points: SourcePoints, georeference: Georeference, size: Array) -> Points:
        """Map the scene's pixels to those of a mask of `size`."""
        scene_crs, mask_crs = self.georeference.crs, self._resolve_crs(georeference.crs)
        x, y = self.georeference.to_map(points).T
        if scene_crs and mask_crs and scene_crs != mask_crs:
            x, y = get_transformer(scene_crs, mask_crs).transform(x, y)
        if mask_crs and mask_crs.is_geographic:
            x = wrap_longitudes(x, georeference.to_map(size[None] / 2)[0, 0])
        return georeference.to_pixels(np.column_stack([x, y]))
