"""`semageo count`."""

from pathlib import Path

import click

from semageo.api.counting import GROUPINGS, compute_counts
from semageo.cli import options


@click.command()
@click.argument("layers", nargs=-1, required=True)
@click.option("-o", "--output", type=options.FILE, help="A vector or CSV file.  [default: CSV on stdout]")
@click.option("--zones", metavar="FILE", help="Count in these polygons, in any vector format and CRS.")
@click.option(
    "--grid", type=options.POSITIVE, metavar="M", help="Count in square cells with this side length in metres."
)
@click.option(
    "--by",
    type=click.Choice(GROUPINGS),
    default="auto",
    show_default=True,
    help="Write a row per date or source. auto does so for several layers or overlapping scenes; none counts the "
    "latest view.",
)
@options.merge
@options.class_field
@options.overwrite
def count(
    layers: tuple[str, ...],
    output: Path | None,
    zones: str | None,
    grid: float | None,
    by: str,
    merge: dict[str, list[str]],
    class_field: str,
    overwrite: bool,
) -> None:
    """Count objects per class and date, in zones or on a grid.

    LAYERS are layers of detections or changes, or directories of them.
    """
    if (zones is None) == (grid is None):
        raise click.UsageError("exactly one of --zones and --grid is required")
    counts = compute_counts(layers, zones, grid, by, merge, class_field, output, overwrite)
    if output:
        click.echo(f"{len(counts.table)} rows written to {output}")
    else:
        from semageo.vector.csv import write_csv

        write_csv(click.open_file("-", "w", encoding="utf-8"), counts.table.schema, [counts.table])
