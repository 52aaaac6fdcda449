"""Comparing two dates: to a GeoDataFrame, or streamed to a file."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

from semageo.api.boundary import public_function
from semageo.api.detection import create_context
from semageo.api.inputs import Raster, list_inputs
from semageo.api.layer_arguments import Layer, check_layer
from semageo.api.options import DetectionOptions, Location, build_config
from semageo.arguments import check_flag, check_optional, check_path, check_positive, check_text
from semageo.config import check_bands, normalize_acquired, normalize_masks
from semageo.errors import SemageoError

if TYPE_CHECKING:
    from affine import Affine
    from geopandas import GeoDataFrame

    from semageo.changes.inputs import ComparisonInputs
    from semageo.changes.outputs import ComparisonSummary


def _open_inputs(arguments: Mapping[str, Any]) -> "ComparisonInputs":
    """`arguments` are those of `compare`, by name."""
    config = build_config(arguments["options"])

    from semageo.changes.inputs import EpochArguments, open_inputs

    epoch_arguments = []
    for name in ("before", "after"):
        value = arguments[name]
        is_frame = hasattr(value, "geometry")
        inputs = check_layer(name, value) if is_frame else list_inputs(value, arguments["transform"], config, name)
        if not inputs:
            raise SemageoError(f"{name} must name at least one input, got an empty list")
        overrides: dict[str, Any] = {
            "bands": check_bands(arguments[f"{name}_bands"], f"--{name}-bands"),
            "acquired": normalize_acquired(arguments[f"{name}_acquired"], f"--{name}-acquired"),
        }
        epoch_config = replace(
            config,
            mask=config.mask + normalize_masks(arguments[f"{name}_mask"], f"--{name}-mask"),
            **{key: override for key, override in overrides.items() if override is not None},
        )
        epoch_arguments.append(EpochArguments(inputs, epoch_config))
    return open_inputs(
        epoch_arguments,
        config,
        lambda epoch_config, inputs: create_context(epoch_config, arguments["scheduler"], list(inputs)),
        class_field=check_text("--class-field", arguments["class_field"]),
        mosaic=check_flag("--mosaic", arguments["mosaic"]),
        ignore_dates=check_flag("--ignore-dates", arguments["ignore_dates"]),
    )


@public_function
def compare(
    before: "Layer | Raster | Iterable[Raster]",
    after: "Layer | Raster | Iterable[Raster]",
    *,
    before_mask: Location | Sequence[Location] | None = None,
    after_mask: Location | Sequence[Location] | None = None,
    before_bands: Sequence[int] | None = None,
    after_bands: Sequence[int] | None = None,
    before_acquired: str | date | None = None,
    after_acquired: str | date | None = None,
    transform: "Affine | None" = None,
    ignore_dates: bool = False,
    class_field: str = "class",
    mosaic: bool = False,
    scheduler: str | None = None,
    progress: bool | None = False,
    **options: Unpack[DetectionOptions],
) -> "GeoDataFrame":
    """Find what arrived, left and stayed. Each keyword is the option of `semageo compare` with the same name.

    `before` and `after` are each imagery, as for `detect`, or a layer of detections: a file or a GeoDataFrame.
    `transform` is that of both dates, if they are arrays.
    Returns a polygon per object, aligned with `after` and in its CRS, with the fields of `detect` and `change`:
    `arrived`, `left`, `stayed`, or `unknown` where the other date was not imaged.
    """
    inputs = _open_inputs(locals())

    from semageo.changes.outputs import compare_to_geodataframe

    return compare_to_geodataframe(inputs, check_optional(check_flag, "progress", progress))


@public_function
def compare_to_file(
    before: "Layer | Raster | Iterable[Raster]",
    after: "Layer | Raster | Iterable[Raster]",
    output: Location,
    *,
    overwrite: bool = False,
    zones: Layer | None = None,
    grid: float | None = None,
    before_mask: Location | Sequence[Location] | None = None,
    after_mask: Location | Sequence[Location] | None = None,
    before_bands: Sequence[int] | None = None,
    after_bands: Sequence[int] | None = None,
    before_acquired: str | date | None = None,
    after_acquired: str | date | None = None,
    transform: "Affine | None" = None,
    ignore_dates: bool = False,
    class_field: str = "class",
    mosaic: bool = False,
    scheduler: str | None = None,
    progress: bool | None = False,
    **options: Unpack[DetectionOptions],
) -> "ComparisonSummary":
    """Like `compare`, but streams to a layer and can be resumed.

    The summary has the counts by class and change, in total and for each of `zones`, or for each cell of a `grid` with
    that size in meters.
    """
    arguments = dict(locals())
    path, overwrite = Path(check_path("output", output)), check_flag("--overwrite", overwrite)
    zone_source, grid = check_optional(check_layer, "--zones", zones), check_optional(check_positive, "--grid", grid)
    if zone_source and grid:
        raise SemageoError("--zones and --grid exclude each other; give one of them")
    progress = check_optional(check_flag, "progress", progress)

    from semageo.changes.outputs import compare_to_layer
    from semageo.vector.formats import check_layer_output
    from semageo.vector.read import read_features

    check_layer_output(path, overwrite=overwrite)
    zone_features = read_features(zone_source) if isinstance(zone_source, str) else zone_source
    return compare_to_layer(_open_inputs(arguments), path, zone_features or grid, overwrite, progress)
