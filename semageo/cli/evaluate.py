"""`semageo evaluate`."""

import json
from typing import Any

import click

from semageo.api import evaluation as api
from semageo.cli import options
from semageo.evaluation.metrics import DEFAULT_IOU


@click.command()
@click.argument("data", metavar="DATA|DETECTIONS")
@click.argument("labels", required=False)
@options.model
@options.class_names
@options.layout
@options.tile_size
@options.class_field
@options.create_score_option("The score threshold for precision, recall and F1.")
@click.option(
    "--iou",
    type=options.Number(api.MIN_IOU, 1),
    default=DEFAULT_IOU,
    show_default=True,
    help="The minimum IoU of a match, for precision, recall, F1 and one more AP column.",
)
@options.merge
@click.option(
    "--boxes",
    type=click.Choice(["rotated", "upright"]),
    default="rotated",
    show_default=True,
    help="The boxes that IoU compares. Rotated ones apply only where both the detections and the labels have them.",
)
@click.option("--plot", type=options.FILE, metavar="PNG", help="Write an image of the precision-recall curves.")
@options.device
@options.overwrite
@options.as_json
@options.quiet
def evaluate(as_json: bool, quiet: bool, **keywords: Any) -> None:
    """Evaluate a model on a dataset, or a layer of detections against LABELS.

    DATA is a data.yaml, its directory, or a COCO JSON file. The layers may be in any CRS.
    """
    evaluation = api.evaluate(progress=not quiet, **keywords)
    click.echo(json.dumps(evaluation.to_dict()) if as_json else str(evaluation))
