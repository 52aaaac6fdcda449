"""`semageo inspect`."""

import json
from typing import Any

import click

from semageo.cli import options
from semageo.errors import SemageoError


@click.command()
@click.argument("inputs", metavar="INPUT...", nargs=-1, required=True)
@options.add_scene_options
@options.class_names
@options.layout
@options.coarse_pass
@options.ignore_masks
@options.asset
@options.mosaic
@options.as_json
def inspect(inputs: tuple[str, ...], as_json: bool, **keywords: Any) -> None:
    """Show which files detect would use, and how it would read and tile each scene.

    INPUT is anything that detect takes.
    """
    from semageo.api import inspection as api

    inspection = api.inspect(inputs, **keywords)
    click.echo(json.dumps(inspection.to_dict()) if as_json else str(inspection))
    for _, cause in inspection.failures:
        click.echo(f"Failed: {cause}", err=True)
    if inspection.failures:
        scene_count = len(inspection.scenes) + len(inspection.failures)
        raise SemageoError(f"{len(inspection.failures)} of {scene_count} scenes cannot be read")
