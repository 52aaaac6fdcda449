"""Everything that is decided about a raster before its tiles are read."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property

import numpy as np
import shapely
from affine import Affine
from rasterio.io import DatasetReader

from semageo.config import DetectionConfig
from semageo.errors import SemageoError
from semageo.raster.acquisition import Acquisition, combine_acquisitions, read_acquisition
from semageo.raster.aoi import project_aoi
from semageo.raster.georeference import (
    Georeference,
    GeoreferenceMethod,
    parse_assigned_crs,
    read_declared_crs,
    read_georeference,
)
from semageo.raster.grid import ResampledGrid, TileGrid, plan_tile_grids
from semageo.raster.layout import read_layout
from semageo.raster.mask_source import MaskSource
from semageo.raster.masks.planning import MaskPlanner
from semageo.raster.overviews import choose_overview
from semageo.raster.pixel_format import read_pixel_format
from semageo.raster.rendering import Rendering, plan_rendering
from semageo.raster.sheets import Sheet
from semageo.raster.source import Source, open_raster, translate_read_errors
from semageo.types import Array, GridBoxes, GridPoints, MapPoints
from semageo.vector.features import Features

MAX_SIDE_PX = 2_000_000
MAX_PIXEL_COUNT = 10**12
MAX_DOWNSCALE = 500

MAX_UPSCALE = 2
RESOLUTION_TOLERANCE = 0.1
"""Imagery within this fraction of the target resolution is not resampled, which keeps it sharp."""


@dataclass(frozen=True)
class SceneWarning:
    message: str
    """Continues a sentence that starts with the scene's name."""
    option: str | None = None
    """The field of `DetectionConfig` that the warning concerns, if any."""


@dataclass(frozen=True)
class Scene:
    source: Source
    acquisition: Acquisition | None
    georeference: Georeference
    pixel_size: Array | None
    """The width and height of a source pixel in meters, `(2,)`, if known."""
    pixel_size_given: bool
    sheets: tuple[Sheet, ...]
    rendering: Rendering
    grid: ResampledGrid
    overview: int
    """The reduction factor of the overview that is read; 1 for the full resolution."""
    tile_grids: tuple[TileGrid, ...]
    """One per pass, finest first. Empty if no tile needs to be run."""
    aoi: shapely.Geometry | None
    """The area of interest, in grid pixels."""
    warnings: tuple[SceneWarning, ...]

    @property
    def name(self) -> str:
        return self.source.name

    @property
    def acquired(self) -> datetime | None:
        return self.acquisition.time if self.acquisition else None

    @property
    def source_resolution_m(self) -> float | None:
        """Meters per source pixel, if known."""
        return None if self.pixel_size is None else math.sqrt(self.pixel_size.prod())

    @property
    def resolution(self) -> float | None:
        """Meters per grid pixel, if known."""
        return None if self.pixel_size is None else math.sqrt((self.pixel_size * self.grid.scale).prod())

    @cached_property
    def has_masks(self) -> bool:
        return any(sheet.masks for sheet in self.sheets)

    @property
    def footprint_grid_index(self) -> int:
        """The pass whose tiles give the footprint. The coarse one costs less, but would blur the edges of masks."""
        return 0 if self.has_masks else len(self.tile_grids) - 1

    def to_map(self, points: GridPoints) -> MapPoints:
        return self.georeference.to_map(self.grid.to_source(points))

    def measure_distances_m(self, starts: GridPoints, ends: GridPoints) -> Array:
        """Return the distance between each pair of points; NaN if the resolution is unknown."""
        if self.pixel_size_given:
            return np.hypot(*((ends - starts) * self.grid.scale * self.pixel_size).T)
        return self.georeference.measure_distances_m(self.grid.to_source(starts), self.grid.to_source(ends))

    def measure_box_sizes_m(self, boxes: GridBoxes) -> Array:
        """Return the widths and heights in meters, `(N, 2)`; NaN if the resolution is unknown."""
        x0, y0, x1, y1 = boxes.T
        x, y = (x0 + x1) / 2, (y0 + y1) / 2
        # The horizontal center lines of all boxes, then the vertical ones.
        starts, ends = np.column_stack([np.r_[x0, x], np.r_[y, y0]]), np.column_stack([np.r_[x1, x], np.r_[y, y1]])
        return self.measure_distances_m(starts, ends).reshape(2, -1).T


def _choose_resolution(source_resolution_m: float, target_resolution_m: float | None) -> float:
    """Return `target_resolution_m`, limited to an upscaling of `MAX_UPSCALE`."""
    if target_resolution_m is None or abs(source_resolution_m / target_resolution_m - 1) <= RESOLUTION_TOLERANCE:
        return source_resolution_m
    return max(target_resolution_m, source_resolution_m / MAX_UPSCALE)


def _plan_grid(dataset: DatasetReader, name: str, scale: Array, flipped: bool) -> ResampledGrid:
    """Return the grid with `scale` source pixels per grid pixel, in x and y."""
    scale = np.where(np.abs(scale - 1).max() < 0.01, 1, scale)
    width, height = np.maximum(np.round(np.array([dataset.width, dataset.height]) / scale), 1)
    if max(width, height) > MAX_SIDE_PX or width * height > MAX_PIXEL_COUNT:
        raise SemageoError(
            f"{name} would be {width:,.0f} × {height:,.0f} px at the working resolution, past the limit of "
            f"{MAX_SIDE_PX:,} a side and {MAX_PIXEL_COUNT:,} in all; split it, or check --resolution and --pixel-size"
        )
    if scale.max() > MAX_DOWNSCALE:
        raise SemageoError(
            f"{name} would be reduced {scale.max():,.0f} times, past the limit of {MAX_DOWNSCALE}; "
            "check its georeferencing, or give its true resolution with --pixel-size"
        )
    return ResampledGrid(dataset.width, dataset.height, int(width), int(height), flipped)


def _list_warnings(
    georeference: Georeference, source_resolution_m: float | None, sheets: Sequence[Sheet]
) -> list[SceneWarning]:
    warnings = []
    if georeference.crs is None:
        consequence = "so the layer has no CRS and lines up with this raster alone"
        if georeference.method == GeoreferenceMethod.NONE:
            warnings.append(SceneWarning(f"has no georeferencing, {consequence}"))
        else:
            warnings.append(SceneWarning(f"has no CRS, {consequence}; give it with --crs", option="crs"))
    if source_resolution_m is None:
        message = "has an unknown resolution, so it is not resampled; give --pixel-size in metres"
        warnings.append(SceneWarning(message, option="pixel_size"))
    if assumed := next((sheet.pixel_format.bands for sheet in sheets if sheet.pixel_format.bands.assumed), None):
        bands = ",".join(map(str, assumed.indexes))
        message = f"does not name its bands; assumed {bands}, {assumed.reason}; set others with --bands"
        warnings.append(SceneWarning(message, option="bands"))
    return warnings


@dataclass(frozen=True)
class _SheetPlan:
    sheet: Sheet
    overview: int
    acquisition: Acquisition | None


def _plan_sheet(
    dataset: DatasetReader,
    source: Source,
    scene: DatasetReader,
    grid: ResampledGrid,
    config: DetectionConfig,
    source_resolution_m: float | None,
) -> _SheetPlan:
    """Plan one sheet of `scene`, which is `dataset` itself unless it is a mosaic."""
    to_scene = Affine.identity() if dataset is scene else ~scene.transform * dataset.transform
    x0, y0, x1, y1 = np.round([*to_scene * (0, 0), *to_scene * dataset.shape[::-1]], 4).tolist()
    pixel_format = read_pixel_format(dataset, config.bands, source_resolution_m)
    sheet = Sheet(source, pixel_format, read_layout(dataset), (x0, y0, x1, y1))
    return _SheetPlan(
        sheet, choose_overview(dataset, pixel_format, grid.scale.min()), read_acquisition(dataset, source)
    )


def _plan_sheets(
    scene: DatasetReader,
    source: Source,
    grid: ResampledGrid,
    config: DetectionConfig,
    source_resolution_m: float | None,
) -> list[_SheetPlan]:
    if not source.sheets:
        return [_plan_sheet(scene, source, scene, grid, config, source_resolution_m)]
    plans = []
    for sheet_source in source.sheets:
        with open_raster(sheet_source) as dataset, translate_read_errors(sheet_source):
            plans.append(_plan_sheet(dataset, sheet_source, scene, grid, config, source_resolution_m))
        first, last = plans[0].sheet.pixel_format, plans[-1].sheet.pixel_format
        if (first.dtype, first.channel_count) != (last.dtype, last.channel_count):
            raise SemageoError(
                f"{sheet_source.name} and {source.sheets[0].name} differ in bands ({last.channel_count} of "
                f"{last.dtype}, {first.channel_count} of {first.dtype}); convert one, or leave out --mosaic"
            )
    return plans


def _choose_acquisition(
    plans: Sequence[_SheetPlan], given_time: datetime | None
) -> tuple[Acquisition | None, list[SceneWarning]]:
    """Return the scene's acquisition, and any warning about it. `given_time` is the value of `--acquired`."""
    acquisition = combine_acquisitions([plan.acquisition for plan in plans])
    warnings = []
    if given_time:
        if acquisition and not acquisition.is_write_time and acquisition.time.date() != given_time.date():
            message = f"has another date in {acquisition.origin}, which --acquired replaces"
            warnings.append(SceneWarning(message, option="acquired"))
        acquisition = Acquisition(given_time, "--acquired")
    elif not acquisition and any(plan.acquisition for plan in plans):
        warnings.append(SceneWarning("has sheets that were acquired more than a day apart, so `acquired` is empty"))
    return acquisition, warnings


def plan_scene(
    source: Source,
    config: DetectionConfig,
    target_resolution_m: float | None = None,
    aoi: Features | None = None,
    *,
    coarse_pass: bool = True,
) -> Scene:
    """Plan how `source` is read, resampled and tiled.

    The grid's pixel size is `config.resolution`, or else near `target_resolution_m`, or else the raster's own.
    """
    name = source.name
    assigned_crs = parse_assigned_crs(config.crs) if config.crs else None
    with open_raster(source) as dataset, translate_read_errors(source):
        georeference, pixel_size = read_georeference(dataset, name, config.elevation, assigned_crs)
        replaced_crs = read_declared_crs(dataset) if assigned_crs and georeference.crs is assigned_crs else None
        if config.pixel_size:
            pixel_size = np.full(2, config.pixel_size)
        if pixel_size is None and config.resolution:
            raise SemageoError(f"--resolution needs the resolution of {name}, which is unknown; give --pixel-size too")
        source_resolution_m, scale = None, np.ones(2)
        if pixel_size is not None:
            source_resolution_m = math.sqrt(pixel_size.prod())
            scale = (config.resolution or _choose_resolution(source_resolution_m, target_resolution_m)) / pixel_size
        grid = _plan_grid(dataset, name, scale, georeference.is_mirrored(np.array(dataset.shape[::-1]) / 2))
        plans = _plan_sheets(dataset, source, grid, config, source_resolution_m)

    mask_planner = MaskPlanner(
        name, georeference, grid.source_width, grid.source_height, config.elevation, replaced_crs
    )
    given_masks = mask_planner.plan_masks(map(MaskSource.from_location, config.mask))
    scene_masks = given_masks + mask_planner.plan_masks(source.masks if source.sheets else ())
    sheets = tuple(
        replace(sheet, masks=scene_masks + mask_planner.plan_masks(sheet.source.masks, sheet.bounds))
        for sheet in (plan.sheet for plan in plans)
    )
    acquisition, acquisition_warnings = _choose_acquisition(plans, config.acquired)
    grid_aoi = project_aoi(aoi, georeference, grid) if aoi else None
    tile_grids = plan_tile_grids(grid, config.tile_size_px, config.min_overlap, coarse_pass=coarse_pass)
    warnings = _list_warnings(georeference, source_resolution_m, sheets)
    if replaced_crs and assigned_crs and not replaced_crs.equals(assigned_crs, ignore_axis_order=True):
        warnings.append(SceneWarning(f"declares the CRS {replaced_crs.name}, which --crs replaces", option="crs"))
    if config.mask and not given_masks:
        warnings.append(SceneWarning("does not intersect --mask, so none of it is masked", option="mask"))
    return Scene(
        source=source,
        acquisition=acquisition,
        georeference=georeference,
        pixel_size=pixel_size,
        pixel_size_given=bool(config.pixel_size),
        sheets=sheets,
        rendering=plan_rendering(sheets),
        grid=grid,
        overview=min(plan.overview for plan in plans),
        tile_grids=tile_grids if grid_aoi is None or grid_aoi.area else (),
        aoi=grid_aoi,
        warnings=(*warnings, *acquisition_warnings),
    )
