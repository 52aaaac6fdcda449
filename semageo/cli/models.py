"""`semageo models`."""

import json
from dataclasses import asdict
from typing import Any

import click

from semageo.backends.factory import DetectionModel, open_detection_model
from semageo.backends.onnx.model import OnnxModel
from semageo.cli import options
from semageo.config import DetectionConfig
from semageo.modelfile.file import list_bundled_models, serialize_metadata
from semageo.modelfile.metadata import ModelMetadata


def _count_bytes(model: DetectionModel) -> int:
    return sum(file.stat().st_size for file in model.files)


def _format_model(model: DetectionModel) -> str:
    metadata = model.metadata
    lines = [f"{model.path.stem}", f"  file        {model.path} ({_count_bytes(model) / 1e6:.1f} MB)"]
    if isinstance(metadata, ModelMetadata):
        lines.append(f"  network     {metadata.architecture.variant}, size {metadata.architecture.size}")
    if isinstance(model, OnnxModel):
        height, width = model.input_size_px
        lines += [
            f"  layout      {model.decoder.layout.name}, {'rotated' if metadata.oriented else 'upright'} boxes",
            f"  input       {width} × {height} px, in batches of {model.batch_size or 'any size'}",
        ]
    lines += [
        f"  resolution  {f'{metadata.resolution:g} m per pixel' if metadata.resolution else 'not recorded'}",
        f"  licence     {metadata.licence or 'not recorded'}",
        "  classes",
    ]
    name_width = max(map(len, metadata.class_names))
    for class_info in metadata.classes:
        size = f", {class_info.size_m[0]:g} to {class_info.size_m[1]:g} m long" if class_info.size_m else ""
        lines.append(f"    {class_info.name:<{name_width}}  score from {class_info.threshold:.2f}{size}")
    return "\n".join(lines)


def _serialize_model(model: DetectionModel) -> dict[str, Any]:
    metadata = model.metadata
    values = {"name": model.path.stem, "path": str(model.path), "bytes": _count_bytes(model)}
    if isinstance(model, OnnxModel):
        values |= {
            "layout": model.decoder.layout.name,
            "input_size": model.input_size_px,
            "batch_size": model.batch_size,
        }
    return values | (
        json.loads(serialize_metadata(metadata)) if isinstance(metadata, ModelMetadata) else asdict(metadata)
    )


@click.command()
@click.argument("names", metavar="[MODEL]...", nargs=-1)
@options.class_names
@options.layout
@options.as_json
def models(names: tuple[str, ...], as_json: bool, **config_fields: Any) -> None:
    """List the classes, resolution, size and licence of the bundled models, or of the given ones."""
    configs = [DetectionConfig(model=name, **config_fields) for name in names or list_bundled_models()]
    opened_models = list(map(open_detection_model, configs))
    if as_json:
        click.echo(json.dumps([_serialize_model(model) for model in opened_models]))
    else:
        click.echo("\n\n".join(map(_format_model, opened_models)))
