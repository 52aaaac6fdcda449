"""`semageo explain`."""

from pathlib import Path
from typing import Any

import click

from semageo.cli import options
from semageo.cli.planning import plan_single_scene
from semageo.config import DetectionConfig
from semageo.files import check_output, list_geotiff_files
from semageo.inputs.protection import check_inputs_preserved, list_auxiliary_inputs
from semageo.modelfile.file import open_model


@click.command()
@click.argument("source", metavar="SCENE")
@click.option("-o", "--output", type=options.FILE, required=True, help="The GeoTIFF to write.")
@options.score
@options.add_scene_options
@options.device
@options.overwrite
def explain(source: str, output: Path, overwrite: bool, **config_fields: Any) -> None:
    """Write a Grad-CAM heat map of the pixels that contribute to the detections in a scene, or in its --aoi."""
    if output.suffix.lower() not in (".tif", ".tiff"):
        raise click.BadParameter(f"the name must end in .tif, got {output.name}", param_hint="--output")
    config = DetectionConfig(**config_fields)
    model = open_model(config.model)
    output_files = list_geotiff_files(output)
    check_inputs_preserved(
        output_files,
        files=[model.path],
        vectors=[config.aoi] if isinstance(config.aoi, str) else [],
        rasters=[source, *list_auxiliary_inputs(config)],
    )
    for file in output_files:
        check_output(file, overwrite=overwrite)
    scene = plan_single_scene(source, model, config)
    from semageo.visualization.gradcam import write_heat_map

    write_heat_map(scene, model, config.score, config.device, output, overwrite=overwrite)
    click.echo(f"Heat map written to {output}")
