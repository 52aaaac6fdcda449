"""Detection as a library: to a GeoDataFrame, or streamed to files.

The geospatial libraries are imported after the model has started to load on another core.
"""

import os
import warnings
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Unpack

from semageo.api.boundary import public_function
from semageo.api.inputs import Raster, list_inputs
from semageo.api.options import DetectionOptions, Location, build_config
from semageo.arguments import check_flag, check_optional, check_path, check_text
from semageo.backends.factory import load_detector, open_detection_model, resolve_model_device
from semageo.config import DetectionConfig
from semageo.errors import SemageoError, SemageoWarning, rename_options
from semageo.files import check_image_output, check_output

if TYPE_CHECKING:
    from affine import Affine
    from geopandas import GeoDataFrame

    from semageo.inference.context import DetectionContext
    from semageo.inference.outputs import RunSummary
    from semageo.raster.source import Source
    from semageo.vector.layer import OutputLayer


def create_context(config: DetectionConfig, scheduler: str | None, inputs: list["str | Source"]) -> "DetectionContext":
    scheduler = check_optional(check_text, "scheduler", scheduler)
    if scheduler and (names := [item.name for item in inputs if not isinstance(item, str)]):
        raise SemageoError(f"the workers of scheduler cannot read {names[0]} from this process; pass a path or a URL")
    model = open_detection_model(config)
    if not scheduler:
        config = replace(config, device=resolve_model_device(model, config.device))
        if config.device == "cpu":
            load_detector(model, config)  # Returns at once, and loads in the background. A GPU's would block.

    from semageo.inference.context import DetectionContext

    return DetectionContext(model, config, scheduler)


def _write_preview(
    path: Path, context: "DetectionContext", source: "Source", overwrite: bool, read_layer: Callable[[], "OutputLayer"]
) -> None:
    from semageo.visualization.preview import draw_preview

    check_output(path, overwrite=overwrite)
    plan = context.plan_scene(source)
    draw_preview(path, plan.scene, plan.class_names, read_layer)


@public_function
def detect(
    inputs: "Raster | Iterable[Raster]",
    *,
    transform: "Affine | None" = None,
    mosaic: bool = False,
    scheduler: str | None = None,
    progress: bool | None = False,
    **options: Unpack[DetectionOptions],
) -> "GeoDataFrame":
    """Detect objects in one raster or many. Each keyword is the option of `semageo detect` with the same name.

    An input is a path or URL, an open rasterio dataset, a rioxarray DataArray, or a NumPy array `(bands, rows,
    columns)` with `transform` and `crs`. `score` is a number, or a dict by class name with `"*"` for the other
    classes. `aoi` is a vector file, a GeoDataFrame, a GeoSeries, a geometry or bounds. Without a CRS it is in the
    raster's, or else in longitude and latitude if it misses the raster there.

    `tile_size` and `overlap` are in pixels, `pixel_size` and `resolution` in meters, and `bands` count from 1.
    Returns a polygon per object, with `class`, `score`, `width_m`, `height_m`, `length_m`, `breadth_m`, `azimuth`,
    `truncated` and `source`, in the rasters' CRS, or in WGS 84 if theirs differ. Raises `SemageoError` for invalid
    input, and if any scene fails.
    """
    config = build_config(options)
    locations, mosaic = list_inputs(inputs, transform, config), check_flag("mosaic", mosaic)
    progress = check_optional(check_flag, "progress", progress)
    context = create_context(config, scheduler, locations)

    from semageo.inference.outputs import write_to_geodataframe
    from semageo.inputs.inventory import summarize_files
    from semageo.inputs.scenes import find_scenes

    inventory = find_scenes(locations, config, mosaic=mosaic)
    if summary := summarize_files(inventory.statuses.values()):
        warnings.warn(summary, SemageoWarning, stacklevel=3)
    return write_to_geodataframe(context, inventory.sources, progress)


@public_function
def detect_to_file(
    inputs: "Raster | Iterable[Raster]",
    output: Location,
    *,
    overwrite: bool = False,
    preview: Location | None = None,
    format: str | None = None,
    transform: "Affine | None" = None,
    mosaic: bool = False,
    scheduler: str | None = None,
    progress: bool | None = False,
    **options: Unpack[DetectionOptions],
) -> "RunSummary":
    """Like `detect`, but writes a layer and can be resumed. A scene that fails is listed in the summary.

    The suffix of `output` selects the format. A directory gets a file per scene, with the suffix `format`.
    """
    config = build_config(options)
    locations, mosaic = list_inputs(inputs, transform, config), check_flag("mosaic", mosaic)
    progress = check_optional(check_flag, "progress", progress)
    output, overwrite = check_path("output", output), check_flag("overwrite", overwrite)
    preview, format = check_optional(check_path, "preview", preview), check_optional(check_text, "format", format)
    context = create_context(config, scheduler, locations)

    from semageo.inference.outputs import OutputOptions, write_to_directory, write_to_file
    from semageo.inputs.scenes import find_scenes
    from semageo.vector.ogr import start_importing

    inventory = find_scenes(locations, config, mosaic=mosaic)
    sources = inventory.sources
    is_directory = output.endswith(("/", os.sep)) or Path(output).is_dir()
    output_options = OutputOptions(Path(output), context.compute_command_key(locations, mosaic), overwrite, progress)
    write_preview = None
    if preview:
        if is_directory or len(sources) > 1:
            raise SemageoError("--preview shows one scene with one output file; give one raster, or add --mosaic")
        context.check_outputs([Path(preview)], sources)
        check_image_output(Path(preview), overwrite=overwrite)
        write_preview = partial(_write_preview, Path(preview), context, sources[0], overwrite)
    start_importing()
    if is_directory:
        summary = write_to_directory(context, sources, output_options, "." + (format or "gpkg").lstrip("."))
    elif format:
        raise SemageoError(f"--format {format} needs an output directory; end -o in a slash, or in the format's suffix")
    else:
        summary = write_to_file(context, sources, output_options, write_preview)
    failures = [(name, rename_options(cause)) for name, cause in summary.failures]
    return replace(summary, failures=failures, files=tuple(inventory.statuses.values()))
