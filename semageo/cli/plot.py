"""`semageo plot`."""

from typing import Any

import click

from semageo.api import plotting as api
from semageo.cli import options


@click.command()
@click.argument("layers", nargs=-1, required=True)
@click.option("-o", "--output", type=options.FILE, required=True, help="The map: a PNG, PDF or JPEG file.")
@click.option("--zones", metavar="FILE", help="Draw these polygons with their counts, and zoom to them.")
@click.option(
    "--imagery",
    metavar="INPUT",
    multiple=True,
    help="The imagery, if it is not where the layer says: anything that detect takes. May be repeated.",
)
@click.option("--no-imagery", is_flag=True, help="Draw no imagery.")
@click.option("--title", help="The title of the map.")
@click.option("--date", metavar="YYYY-MM-DD", help="The date to show.  [default: the last]")
@click.option("--classes", metavar="A,B", help="Draw and count only these classes.")
@options.merge
@click.option("--label-field", metavar="FIELD", help="The field with the zones' names.  [default: the likeliest]")
@options.class_field
@options.bands
@options.overwrite
def plot(imagery: tuple[str, ...], no_imagery: bool, **keywords: Any) -> None:
    """Draw a map of detections, changes or counts over their imagery.

    LAYERS is a layer from detect, compare or count, or several layers of objects, or a directory of them.
    """
    if imagery and no_imagery:
        raise click.UsageError("--imagery and --no-imagery exclude each other")
    click.echo(f"Map written to {api.plot(imagery=[] if no_imagery else imagery or None, **keywords)}")
