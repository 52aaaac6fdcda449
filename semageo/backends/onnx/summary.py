"""What semageo must know of an ONNX graph before it runs. It is cached, which spares a run from reading the graph."""

import hashlib
import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from semageo.backends.openvino.cache import read_cache_entry, write_cache_entry
from semageo.backends.openvino.sources import hash_imported_sources
from semageo.config import MAX_BATCH_SIZE, MAX_TILE_SIZE_PX, check_tile_size
from semageo.errors import SemageoError
from semageo.modelfile.architecture import COARSEST_STRIDE
from semageo.modelfile.onnx_properties import OnnxProperties, clean_text

DEFAULT_INPUT_SIZE_PX = 640
"""YOLO's default, for a graph with a dynamic size and no metadata."""
MIN_INPUT_SIZE_PX = COARSEST_STRIDE
MAX_CAUSE_LENGTH = 200


@dataclass(frozen=True)
class GraphSummary:
    properties: dict[str, str]
    operators: list[str]
    data_files: list[str]
    """The external data files, relative to the model's directory."""
    batch_size: int | None
    """None if it is dynamic."""
    input_height_px: int
    input_width_px: int
    output_shapes: dict[str, list[int | None]]
    """By output name, for that input size and a batch of `batch_size` or 1. None depends on the pixels."""


def describe_runtime_error(error: Exception) -> str:
    """Return the line of a runtime's error that gives the cause. The others are source locations and consequences."""
    lines = [line for line in str(error).splitlines() if line.strip() and not line.startswith(("To facil", "https:"))]
    lines = [line for line in lines if "No conversion rule" in line] or lines
    return clean_text(lines[-1] if lines else type(error).__name__)[:MAX_CAUSE_LENGTH].strip("-. ")


def _choose_input_size(
    height: int | None, width: int | None, tile_size: int | None, properties: OnnxProperties, path: Path
) -> tuple[int, int]:
    """Fill in the dynamic ones of `height` and `width`."""
    if fixed_sides := [side for side in (height, width) if side]:
        side = min(fixed_sides)
        if tile_size not in (None, side):
            raise SemageoError(f"--tile-size must be {side}, the fixed input size of {path}, got {tile_size}; omit it")
    elif tile_size is None:
        stride = properties.get_stride() or COARSEST_STRIDE
        side = -(-max(properties.get_input_size() or [DEFAULT_INPUT_SIZE_PX]) // stride) * stride
    else:
        side = check_tile_size(tile_size, properties.get_stride() or COARSEST_STRIDE)
    height, width = height or side, width or side
    if min(height, width) < MIN_INPUT_SIZE_PX or max(height, width) > MAX_TILE_SIZE_PX:
        raise SemageoError(
            f"{path} has an input of {width} × {height} px; export it with sides from {MIN_INPUT_SIZE_PX} to "
            f"{MAX_TILE_SIZE_PX} px"
        )
    return height, width


def _infer_output_shapes(content: bytes, path: Path) -> list[list[int | None]]:
    from semageo.backends.openvino.runtime import ov

    try:
        shapes: list[Any] = [output.partial_shape for output in ov.Core().read_model(content).outputs]
    except RuntimeError as error:
        raise SemageoError(
            f"cannot load {path} ({describe_runtime_error(error)}); export it again with standard ONNX operators"
        ) from None
    return [
        [dim.get_length() if dim.is_static else None for dim in shape] if shape.rank.is_static else []
        for shape in shapes
    ]


def _read_summary(path: Path, tile_size: int | None) -> GraphSummary:
    from semageo.backends.onnx.graph import add_preprocessing, load_graph, read_input_dimensions

    model, data_files = load_graph(path)
    # Protobuf returns bytes for a string that is not UTF-8.
    properties = {
        entry.key: entry.value if isinstance(entry.value, str) else entry.value.decode("cp1252", "replace")
        for entry in model.metadata_props
        if isinstance(entry.key, str)
    }
    operators = sorted({str(node.op_type) for node in model.graph.node})
    batch_size, height, width = read_input_dimensions(model, path)
    if batch_size and batch_size > MAX_BATCH_SIZE:
        raise SemageoError(f"{path} has a fixed batch size of {batch_size}; export it with at most {MAX_BATCH_SIZE}")
    height, width = _choose_input_size(height, width, tile_size, OnnxProperties(properties, str(path)), path)
    add_preprocessing(model, (batch_size or 1, height, width))
    shapes = _infer_output_shapes(model.SerializeToString(), path)
    output_shapes = {output.name: shape for output, shape in zip(model.graph.output, shapes, strict=True)}
    return GraphSummary(properties, operators, data_files, batch_size, height, width, output_shapes)


def summarize_graph(path: Path, file_digest: str, tile_size: int | None) -> GraphSummary:
    """Return the summary for tiles of `tile_size`, or by default for the model's own input size."""
    key_inputs = [file_digest, tile_size, hash_imported_sources(__name__)]
    key = hashlib.sha256(json.dumps(key_inputs).encode()).hexdigest()[:32]
    if content := read_cache_entry(key):
        summary = GraphSummary(**json.loads(content))
        if all((path.parent / name).is_file() for name in summary.data_files):
            return summary
    summary = _read_summary(path, tile_size)
    write_cache_entry(key, json.dumps(asdict(summary)).encode())
    return summary
