"""`semageo detect`."""

import json
import logging
from typing import TYPE_CHECKING, Any

import click

from semageo.cli import options
from semageo.errors import SemageoError

if TYPE_CHECKING:
    from semageo.inference.outputs import RunSummary


def _format_summary_json(summary: "RunSummary") -> str:
    from semageo.inputs.inventory import count_files

    return json.dumps(
        {
            "output": summary.output and str(summary.output),
            "complete": not summary.failures,
            "total": sum(summary.counts.values()),
            "counts": summary.counts,
            "scenes": summary.scenes,
            "reused": summary.reused,
            "failed": [{"source": name, "cause": cause} for name, cause in summary.failures],
            "skipped": summary.skipped,
            "files": count_files(summary.files),
        }
    )


def _format_summary_text(summary: "RunSummary") -> str:
    from semageo.inputs.inventory import summarize_files

    name_width = max(map(len, summary.counts))
    lines = [f"{name:<{name_width}}  {count:>7}" for name, count in summary.counts.items()]
    total_count = sum(summary.counts.values())
    description = f"{total_count} {'object' if total_count == 1 else 'objects'}"
    if summary.scenes > 1:
        description += f" from {summary.scenes - len(summary.failures)} of {summary.scenes} scenes"
        if summary.reused:
            description += f" ({summary.reused} done earlier)"
    lines += filter(None, [summarize_files(summary.files)])
    lines.append(f"{description} written to {summary.output}")
    return "\n".join(lines)


@click.command()
@click.argument("inputs", metavar="INPUT...", nargs=-1, required=True)
@click.option(
    "-o",
    "--output",
    required=True,
    help="A .gpkg, .geojson, .parquet, .fgb, .shp or .csv file, or a directory/ for one file per scene.",
)
@options.score
@options.boxes
@click.option("--preview", metavar="PNG", help="Also write an image of the scene with its detections.")
@options.add_scene_options
@options.class_names
@options.layout
@options.coarse_pass
@options.ignore_masks
@options.asset
@options.mosaic
@click.option(
    "--format",
    "output_format",
    metavar="SUFFIX",
    help="The format of the files in an output directory.  [default: gpkg]",
)
@options.add_run_options
@options.overwrite
@options.as_json
@options.quiet
def detect(
    inputs: tuple[str, ...],
    output: str,
    preview: str | None,
    mosaic: bool,
    output_format: str | None,
    scheduler: str | None,
    progress: bool | None,
    overwrite: bool,
    as_json: bool,
    quiet: bool,
    **config_fields: Any,
) -> None:
    """Detect the objects in rasters, and write them as a vector layer.

    INPUT is a raster, a directory, a zip or tar, a glob, a .txt list, a URL, or a STAC item, catalog or search.
    After an interruption or a failed scene, the same command resumes the run.
    """
    from semageo.api.detection import detect_to_file

    logging.getLogger("semageo").setLevel(logging.WARNING if quiet else logging.INFO)
    summary = detect_to_file(
        inputs,
        output,
        overwrite=overwrite,
        preview=preview,
        format=output_format,
        mosaic=mosaic,
        scheduler=scheduler,
        progress=False if quiet else progress or None,
        **config_fields,
    )
    if as_json or summary.output:
        click.echo(_format_summary_json(summary) if as_json else _format_summary_text(summary))
    if summary.failures:
        for _, cause in summary.failures:
            click.echo(f"Failed: {cause}", err=True)
        outcome = f"{summary.output} is incomplete" if summary.output else "nothing was written"
        raise SemageoError(
            f"{len(summary.failures)} of {summary.scenes} scenes failed, so {outcome}; "
            "run the same command again to retry only those"
        )
