"""`semageo export`."""

from pathlib import Path

import click

from semageo.cli import options
from semageo.config import DetectionConfig, check_tile_size
from semageo.files import check_output
from semageo.inputs.protection import check_inputs_preserved
from semageo.modelfile.file import open_model


@click.command()
@click.argument("name", metavar="[MODEL]", required=False)
@click.option("-o", "--output", type=options.FILE, required=True, help="The .onnx file to write.")
@options.model
@options.tile_size
@options.overwrite
def export(name: str | None, output: Path, model: str, tile_size: int | None, overwrite: bool) -> None:
    """Write a model as ONNX, with its classes, thresholds, resolution and licence."""
    if output.suffix.lower() != ".onnx":
        raise click.BadParameter("its name must end in .onnx", param_hint="--output")
    config = DetectionConfig(model=name or model, tile_size=tile_size)
    tile_size = check_tile_size(config.tile_size_px)
    model_file = open_model(config.model)
    check_inputs_preserved([output], files=[model_file.path])
    check_output(output, overwrite=overwrite)
    from semageo.backends.onnx.export import export_onnx

    export_onnx(model_file, output, tile_size)
    click.echo(f"{model_file.path.name} written to {output}")
