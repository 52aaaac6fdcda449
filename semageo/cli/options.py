"""Options and value types that commands share."""

import math
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import click

from semageo.config import BOX_TYPES, DEFAULT_OVERLAP, DEFAULT_TILE_SIZE, LAYOUTS, PRECISIONS, WIDE_OVERLAP_PX
from semageo.modelfile.file import DEFAULT_MODEL
from semageo.scores import OTHER_CLASSES, Score

Command = TypeVar("Command", bound=Callable[..., None])


class Number(click.FloatRange):
    """A finite number in a range."""

    name = "number"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        number: float = super().convert(value, param, ctx)
        if not math.isfinite(number):
            self.fail(f"{value} is not a finite number", param, ctx)
        return number


FILE = click.Path(path_type=Path)
POSITIVE = Number(0, min_open=True)

overwrite = click.option("--overwrite", is_flag=True, help="Replace an existing output.")
quiet = click.option("-q", "--quiet", is_flag=True, help="Suppress progress output.")
mosaic = click.option("--mosaic", is_flag=True, help="Join the inputs as sheets: one scene for each date.")
as_json = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
device = click.option(
    "--device",
    default="auto",
    show_default=True,
    metavar="auto|cpu|cuda[:N]|mps",
    help="The compute device. auto selects CUDA if it is available.",
)
model = click.option(
    "--model",
    default=DEFAULT_MODEL,
    show_default=True,
    help="The name of a bundled model, or a .safetensors or .onnx file.",
)


def parse_bands(context: click.Context, parameter: click.Parameter, text: str | None) -> list[int] | None:
    if text is None:
        return None
    with suppress(ValueError):
        if band_numbers := [int(band) for band in text.replace(",", " ").split()]:
            return band_numbers
    raise click.BadParameter(f"expected band numbers such as 3,2,1, got {text!r}")


def _parse_elevation(context: click.Context, parameter: click.Parameter, text: str | None) -> float | str | None:
    try:
        return None if text is None else float(text)
    except ValueError:
        return text


def _parse_scores(context: click.Context, parameter: click.Parameter, values: tuple[str, ...]) -> Score | None:
    """Parse `0.3`, `ship=0.5` and comma-separated lists of them. A later value for the same class takes precedence."""
    scores = {}
    for value in values:
        items = value.split(",") if "=" in value else [value]
        for name, separator, number in (item.rpartition("=") for item in items):
            try:
                scores[name.strip() if separator else OTHER_CLASSES] = float(number)
            except ValueError:
                raise click.BadParameter(f"expected a number such as 0.3, or ship=0.5, got {value!r}") from None
    return scores.get(OTHER_CLASSES) if scores.keys() <= {OTHER_CLASSES} else scores


def create_score_option(description: str) -> Callable[[Command], Command]:
    description += " Repeat it for several classes: --score ship=0.5 --score 0.3."
    return click.option("--score", metavar="[CLASS=]SCORE", multiple=True, callback=_parse_scores, help=description)


def _parse_merged_classes(
    context: click.Context, parameter: click.Parameter, values: tuple[str, ...]
) -> dict[str, list[str]]:
    merged_classes: dict[str, list[str]] = {}
    for value in values:
        name, _, members = value.partition("=")
        member_names = [member.strip() for member in members.split(",") if member.strip()]
        if not name.strip() or not member_names:
            raise click.BadParameter(f"expected NAME=CLASS,CLASS, got {value!r}")
        merged_classes.setdefault(name.strip(), []).extend(member_names)
    return merged_classes


merge = click.option(
    "--merge",
    metavar="NAME=CLASS,...",
    multiple=True,
    callback=_parse_merged_classes,
    help="Treat these classes as one. May be repeated.",
)
tile_size = click.option(
    "--tile-size",
    type=int,
    metavar="PX",
    help=f"The side of the model's input tiles.  [default: an ONNX model's own, or {DEFAULT_TILE_SIZE}]",
)
class_names = click.option(
    "--class-names",
    metavar="A,B|FILE",
    help="An ONNX model's classes in id order, or a .txt file with one per line, overriding its metadata.",
)
layout = click.option(
    "--layout", type=click.Choice(LAYOUTS), help="An ONNX model's task and output layout, if its file does not tell."
)
coarse_pass = click.option(
    "--coarse-pass", is_flag=True, help="Also run an ONNX model at a quarter of the resolution, for large objects."
)
bands = click.option(
    "--bands", metavar="R,G,B", callback=parse_bands, help="Three band numbers, or one for grayscale, starting at 1."
)
pixel_size = click.option(
    "--pixel-size", type=POSITIVE, metavar="M", help="The raster's pixel size in meters, overriding its georeference."
)
asset = click.option(
    "--asset", metavar="KEY[,KEY...]", help="The STAC asset to read; or pan,multispectral; or red,green,blue."
)
ignore_masks = click.option("--ignore-masks", is_flag=True, help="Ignore the cloud masks that come with the imagery.")
score = create_score_option("The minimum score, overriding the model's thresholds.")
class_field = click.option("--class-field", default="class", show_default=True, help="The field with class names.")
boxes = click.option(
    "--boxes",
    type=click.Choice(BOX_TYPES),
    default="rotated",
    show_default=True,
    help="The geometry: a rectangle along each object's axis, if the model predicts one, or its upright envelope.",
)

_SCENE_OPTIONS = [
    click.option("--classes", metavar="A,B", help="Report only these classes."),
    click.option("--aoi", metavar="FILE", help="Search only these polygons, in any vector format and CRS."),
    click.option(
        "--mask",
        metavar="FILE",
        multiple=True,
        help="Treat this ground as not imaged: cloud polygons, a Planet UDM, or a raster's nonzero pixels. Repeatable.",
    ),
    click.option("--acquired", metavar="TIME", help="The acquisition date or time in ISO 8601, overriding metadata."),
    model,
    tile_size,
    click.option(
        "--overlap",
        type=int,
        metavar="PX",
        help=f"The minimum overlap of tiles.  [default: {DEFAULT_OVERLAP}; {WIDE_OVERLAP_PX} without a coarse pass]",
    ),
    bands,
    click.option("--crs", metavar="CRS", help="The raster's CRS, if it is missing or wrong: EPSG:32633, or WKT."),
    pixel_size,
    click.option(
        "--resolution", type=POSITIVE, metavar="M", help="Detect at this many meters per pixel, overriding the model's."
    ),
    click.option(
        "--elevation",
        metavar="M|DEM",
        callback=_parse_elevation,
        help="The terrain height for a raster with RPCs: meters, or an elevation raster.",
    ),
]
_RUN_OPTIONS = [
    device,
    click.option(
        "--precision",
        type=click.Choice(PRECISIONS),
        default="auto",
        show_default=True,
        help="The numeric precision. auto is int8 on x86, and float16 on CUDA.",
    ),
    click.option("--batch-size", type=int, help="Tiles per batch on a GPU."),
    click.option("--scheduler", metavar="ADDRESS|local", help="Run on this Dask cluster, or on all local GPUs."),
    click.option("--progress", is_flag=True, default=None, help="Show progress even when stderr is not a terminal."),
]


def _add_options(command: Command, options: list[Any]) -> Command:
    for option in reversed(options):
        command = option(command)
    return command


def add_scene_options(command: Command) -> Command:
    """Add the options that control how a scene is read and tiled. Each is a field of `DetectionConfig`."""
    return _add_options(command, _SCENE_OPTIONS)


def add_run_options(command: Command) -> Command:
    """Add the options that control where and how the model runs."""
    return _add_options(command, _RUN_OPTIONS)
