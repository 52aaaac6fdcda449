"""A scene's plan as text and as values, for `semageo inspect`."""

from dataclasses import dataclass
from datetime import datetime

from semageo.config import DetectionConfig
from semageo.errors import rename_options
from semageo.inference.plan import ScenePlan
from semageo.modelfile.metadata import DetectorMetadata
from semageo.raster.pixel_format import PixelFormat
from semageo.raster.rendering import Rendering
from semageo.raster.scene import MAX_UPSCALE, Scene
from semageo.raster.stretch.fit import PERCENTILES
from semageo.raster.tiles import count_tiles, select_tiles


def _describe_stretch(rendering: Rendering, pixel_format: PixelFormat) -> str:
    if not (stretch := rendering.stretch):
        return "none: 8-bit imagery is taken as it is, unless it is dark"
    if pixel_format.dtype == "uint8":
        return f"a gain of {255 / stretch.high[0]:.3g}: this 8-bit imagery is dark"
    ranges = ", ".join(f"{low:.6g} to {high:.6g}" for low, high in zip(stretch.low, stretch.high, strict=True))
    percentiles = f"percentiles {PERCENTILES[0]} and {PERCENTILES[1]}"
    return f"{ranges}, gamma {stretch.gamma:.2f}: from {percentiles} of a sample, without sea, cloud and fill"


def _describe_masking(pixel_format: PixelFormat, has_cloud_masks: bool) -> str:
    mask_sources = {
        f"alpha band {pixel_format.alpha_band}": pixel_format.alpha_band,
        "cloud masks": has_cloud_masks,
        "the raster's mask": pixel_format.has_mask,
        f"nodata {pixel_format.nodata}": pixel_format.nodata is not None,
        "black or white collars" if pixel_format.dtype == "uint8" else "undeclared fill": True,
    }
    return ", ".join(name for name, is_used in mask_sources.items() if is_used)


def _describe_resolution(scene: Scene, metadata: DetectorMetadata, config: DetectionConfig) -> str:
    size = f"{scene.grid.width} × {scene.grid.height} px"
    if scene.resolution is None:
        return f"{size}: the raster's own pixels, since their size is unknown"
    if config.resolution:
        reason = "given with --resolution"
    elif (scene.grid.scale == 1).all():
        reason = "the raster's own pixels"
    elif metadata.resolution and scene.resolution < 1.01 * metadata.resolution:
        reason = "the model's resolution"
    else:
        reason = f"square pixels, enlarged by at most {MAX_UPSCALE:g}"
    overview = f", read from the 1:{scene.overview} overview" if scene.overview > 1 else ""
    return f"{size} at {scene.resolution:.3g} m: {reason}{overview}"


def format_plan(plan: ScenePlan, metadata: DetectorMetadata, config: DetectionConfig) -> dict[str, str]:
    scene = plan.scene
    pixel_format, acquisition = scene.sheets[0].pixel_format, scene.acquisition
    crs, bands, tiles = scene.georeference.crs, pixel_format.bands, select_tiles(scene)
    band_reason = f"assumed, {bands.reason}" if bands.assumed else bands.reason
    pixel_size = "unknown"
    if scene.pixel_size is not None:
        origin = "given with --pixel-size" if scene.pixel_size_given else "measured on the ground at the centre"
        pixel_size = f"{scene.pixel_size[0]:.3g} × {scene.pixel_size[1]:.3g} m: {origin}"
    return {
        "raster": f"{scene.name}, {scene.grid.source_width} × {scene.grid.source_height} px",
        "georeferencing": f"{scene.georeference.description}, {crs.name if crs else 'no CRS'}",
        "pixel size": pixel_size,
        "acquired": f"{acquisition.time.isoformat()}: from {acquisition.origin}" if acquisition else "unknown",
        "bands": f"{','.join(map(str, bands.indexes))}: {band_reason}",
        "stretch": _describe_stretch(scene.rendering, pixel_format),
        "empty ground": _describe_masking(pixel_format, scene.has_masks),
        "resolution": _describe_resolution(scene, metadata, config),
        "tiles": f"{count_tiles(tiles)} of {config.tile_size} px, {count_tiles(tiles[1:])} of them coarse, "
        f"overlapping by {config.min_overlap} px or more; empty ones will be skipped",
        "classes": ", ".join(plan.class_names) or "none",
    }


@dataclass(frozen=True)
class StretchInfo:
    """Each band's values from `low` to `high` map to 8 bits."""

    low: tuple[float, ...]
    high: tuple[float, ...]
    gamma: float


@dataclass(frozen=True)
class SceneInfo:
    """How one scene would be read and tiled. Pairs are width and height."""

    source: str
    size: tuple[int, int]
    georeferencing: str
    crs: str | None
    pixel_size: tuple[float, float] | None
    """In meters."""
    acquired: datetime | None
    acquired_from: str | None
    bands: tuple[int, ...]
    bands_assumed: bool
    alpha: int | None
    stretch: StretchInfo | None
    resolution: float | None
    """The working resolution in meters."""
    working_size: tuple[int, int]
    overview: int
    tiles: int
    classes: tuple[str, ...]
    warnings: tuple[str, ...]


def describe_plan(plan: ScenePlan) -> SceneInfo:
    scene = plan.scene
    crs, pixel_format, stretch = scene.georeference.crs, scene.sheets[0].pixel_format, scene.rendering.stretch
    return SceneInfo(
        source=scene.name,
        size=(scene.grid.source_width, scene.grid.source_height),
        georeferencing=scene.georeference.description,
        crs=crs.to_string() if crs else None,
        pixel_size=None if scene.pixel_size is None else tuple(scene.pixel_size.tolist()),
        acquired=scene.acquired,
        acquired_from=scene.acquisition.origin if scene.acquisition else None,
        bands=pixel_format.bands.indexes,
        bands_assumed=pixel_format.bands.assumed,
        alpha=pixel_format.alpha_band,
        stretch=StretchInfo(stretch.low, stretch.high, stretch.gamma) if stretch else None,
        resolution=scene.resolution,
        working_size=(scene.grid.width, scene.grid.height),
        overview=scene.overview,
        tiles=count_tiles(select_tiles(scene)),
        classes=plan.class_names,
        warnings=tuple(rename_options(warning.message) for warning in scene.warnings),
    )
