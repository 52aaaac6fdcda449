"""`semageo compare`."""

import json
import logging
import math
from typing import TYPE_CHECKING, Any

import click

from semageo.cli import options

if TYPE_CHECKING:
    from semageo.changes.comparison import Offset
    from semageo.changes.outputs import ComparisonSummary


def _sum_counts(summary: "ComparisonSummary") -> dict[str, int]:
    from semageo.vector.schema import CHANGES

    return {change: sum(counts[change] for counts in summary.counts.values()) for change in CHANGES}


def _format_summary_json(summary: "ComparisonSummary") -> str:
    totals = _sum_counts(summary)
    return json.dumps(
        {
            "output": str(summary.output),
            "total": sum(totals.values()),
            "changes": totals,
            "counts": summary.counts,
            "zones": [{"zone": name, "counts": counts} for name, counts in summary.zones],
            "offset": vars(summary.offset),
        }
    )


def _format_table(label_names: list[str], changes: list[str], rows: list[tuple[list[str], dict[str, int]]]) -> str:
    cells = [[*label_names, *changes], *([*labels, *map(str, counts.values())] for labels, counts in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    alignments = "<" * len(label_names) + ">" * len(changes)
    return "\n".join(
        "  ".join(f"{cell:{alignment}{width}}" for cell, alignment, width in zip(row, alignments, widths, strict=True))
        for row in cells
    )


def _format_offset(offset: "Offset") -> str:
    if offset.method == "none":
        return "offset: not measured"
    east, north = "east" if offset.east_m >= 0 else "west", "north" if offset.north_m >= 0 else "south"
    return (
        f"offset: {math.hypot(offset.east_m, offset.north_m):.1f} m ({abs(offset.east_m):.1f} {east}, "
        f"{abs(offset.north_m):.1f} {north}), measured from the {offset.method} and removed"
    )


def _format_summary_text(summary: "ComparisonSummary") -> str:
    totals = _sum_counts(summary)
    zone_rows = []
    for zone_name, zone_counts in summary.zones:
        rows = [([zone_name, name], counts) for name, counts in zone_counts.items() if any(counts.values())]
        zone_rows += rows or [([zone_name, "-"], dict.fromkeys(totals, 0))]
    class_rows = [([name], counts) for name, counts in (*summary.counts.items(), ("total", totals))]
    total_count = sum(totals.values())
    lines = [
        *([_format_table(["zone", "class"], list(totals), zone_rows), ""] if zone_rows else []),
        _format_table(["class"], list(totals), class_rows),
        _format_offset(summary.offset),
        f"{total_count} {'object' if total_count == 1 else 'objects'} written to {summary.output}",
    ]
    return "\n".join(lines)


def _add_epoch_options(command: options.Command) -> options.Command:
    """Add `--before-NAME` and `--after-NAME` for the options in which two dates often differ."""
    settings_by_name: dict[str, dict[str, Any]] = {
        "acquired": {"metavar": "TIME"},
        "bands": {"metavar": "R,G,B", "callback": options.parse_bands},
        "mask": {"metavar": "FILE", "multiple": True},
    }
    for name, settings in settings_by_name.items():
        for epoch in ("after", "before"):
            command = click.option(f"--{epoch}-{name}", help=f"--{name} for {epoch.upper()} only.", **settings)(command)
    return command


@click.command()
@click.argument("before")
@click.argument("after")
@click.option("-o", "--output", required=True, help="A .gpkg, .geojson, .parquet, .fgb, .shp or .csv file.")
@click.option("--zones", metavar="FILE", help="Also count in these polygons, in any vector format and CRS.")
@click.option("--grid", type=options.POSITIVE, metavar="M", help="Also count in square cells of this size in metres.")
@options.score
@options.boxes
@options.add_scene_options
@options.class_names
@options.layout
@options.coarse_pass
@_add_epoch_options
@click.option("--ignore-dates", is_flag=True, help="Compare even if BEFORE was acquired later than AFTER.")
@options.class_field
@options.ignore_masks
@options.asset
@options.mosaic
@options.add_run_options
@options.overwrite
@options.as_json
@options.quiet
def compare(
    before: str, after: str, output: str, progress: bool | None, as_json: bool, quiet: bool, **arguments: Any
) -> None:
    """Find the objects that arrived, left or stayed between two dates.

    BEFORE and AFTER are each imagery, in any form that detect takes, or a layer of detections. The output has a feature
    per object, whose `change` is arrived, left, stayed, or unknown where the other date was not imaged.
    """
    from semageo.api.comparison import compare_to_file

    logging.getLogger("semageo").setLevel(logging.WARNING if quiet else logging.INFO)
    summary = compare_to_file(before, after, output, progress=False if quiet else progress or None, **arguments)
    click.echo(_format_summary_json(summary) if as_json else _format_summary_text(summary))
