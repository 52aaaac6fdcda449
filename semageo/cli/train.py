"""`semageo train`."""

import logging
from typing import Any

import click

from semageo.api import training as api
from semageo.api.training import DEFAULT_CHIP_MINUTES, DEFAULT_RASTER_MINUTES
from semageo.cli import options
from semageo.evaluation.report import format_metrics_table
from semageo.modelfile.architecture import SIZES, VARIANTS
from semageo.modelfile.file import DEFAULT_MODEL
from semageo.training.recipe import RECIPES

RECIPE_DEFAULT = "[default: from --recipe]"


@click.command()
@click.argument("data", metavar="DATA...", nargs=-1, required=True)
@click.option("-o", "--output", type=options.FILE, required=True, help="The .safetensors model file to write.")
@click.option(
    "--weight",
    type=options.POSITIVE,
    multiple=True,
    help="One per data set, in order: a factor on how often its chips are sampled.  [default: 1]",
)
@click.option(
    "--labels",
    metavar="FILE",
    multiple=True,
    help="Vector labels of the rasters.  [default: the file with each raster's name]",
)
@options.class_field
@click.option(
    "--labelled-area",
    metavar="FILE",
    help="Polygons within which every object is labelled.  [default: the whole raster]",
)
@options.bands
@options.pixel_size
@click.option(
    "--minutes",
    type=options.POSITIVE,
    help=f"Training time limit.  [default: {DEFAULT_CHIP_MINUTES:g} for chips, {DEFAULT_RASTER_MINUTES:g} for rasters]",
)
@click.option("--steps", type=click.IntRange(1), help="Step limit, in place of the default time limit.")
@click.option(
    "--resolution", type=options.POSITIVE, metavar="M", help="The model's input resolution, in metres per pixel."
)
@click.option("--licence", default="", help="Terms of use to record in the model.")
@click.option(
    "--from", "from_model", metavar="MODEL|none", help=f"Initial weights.  [default: {DEFAULT_MODEL} for rasters]"
)
@click.option("--keep-classes", is_flag=True, help="Add the labelled classes to those of the starting model.")
@click.option("--teacher", metavar="MODEL", help="Distil this model: its outputs are targets beside the labels.")
@click.option(
    "--size",
    type=click.Choice(list(SIZES)),
    help="Network size. With --from, s widens a model of size n.  [default: n]",
)
@click.option("--variant", type=click.Choice(list(VARIANTS)), help="Network variant.  [default: sema]")
@click.option(
    "--recipe",
    type=click.Choice(list(RECIPES)),
    help="Hyperparameter preset.  [default: add with --keep-classes, tune for rasters, else cpu]",
)
@click.option("--batch-size", type=click.IntRange(1, api.MAX_BATCH_SIZE), help=f"Images per step.  {RECIPE_DEFAULT}")
@click.option("--crop-size", type=int, help=f"Side of a training image in pixels.  {RECIPE_DEFAULT}")
@click.option("--learning-rate", type=options.POSITIVE, help=f"Peak learning rate.  {RECIPE_DEFAULT}")
@click.option("--mosaic", type=options.Number(0, 1), help=f"Fraction of images made of four crops.  {RECIPE_DEFAULT}")
@click.option(
    "--retouch",
    type=options.Number(0, 1),
    help="Fraction of crops with synthetic object transparency or distractors.  [default: 0]",
)
@click.option(
    "--review",
    type=options.Number(0, 1),
    help=f"Fraction of crops that contain a hard example: an error of the starting model.  {RECIPE_DEFAULT}",
)
@click.option("--class-weight", type=options.POSITIVE, help=f"Weight of the class loss.  {RECIPE_DEFAULT}")
@click.option("--seed", type=click.IntRange(0, api.MAX_SEED), help=f"Random seed.  {RECIPE_DEFAULT}")
@click.option("--checkpoint", type=options.FILE, help="Keep the resumable state here, also after the run ends.")
@click.option(
    "--validate-every",
    type=options.POSITIVE,
    default=30,
    show_default=True,
    metavar="MINUTES",
    help="Training time between validations.",
)
@click.option("--cache", type=options.Number(0), default=4, show_default=True, help="GiB of decoded chips to keep.")
@options.device
@click.option("--compile", is_flag=True, help="On CUDA, compile the network before the first step.")
@options.overwrite
@options.quiet
def train(quiet: bool, **keywords: Any) -> None:
    """Train a model on a data set of chips, or on rasters with vector labels.

    DATA is one or more data sets, each a data.yaml or its directory, or else rasters and directories of them.
    After an interruption, the same command resumes from its last checkpoint.
    """
    logging.getLogger("semageo").setLevel(logging.WARNING if quiet else logging.INFO)
    keywords["labels"] = keywords["labels"] or None
    click.echo(format_metrics_table(api.train(progress=not quiet, **keywords).metrics))
