"""Reading and rewriting ONNX graphs. Importing `onnx` is slow, so a run with a warm cache avoids this module."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import TensorProto, external_data_helper, helper, numpy_helper

from semageo.errors import SemageoError, format_error
from semageo.modelfile.file import MAX_FILE_BYTES
from semageo.types import Array

PIXEL_DIVISOR = 255
Dimensions = tuple[int | None, ...]
"""A tensor's shape, with None for a dynamic dimension."""


def load_graph(path: Path) -> tuple[onnx.ModelProto, list[str]]:
    """Return the model with its external data included, and the names of the files that held that data."""
    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
    except DecodeError:
        model = onnx.ModelProto()
    if not model.graph.node or not model.opset_import:
        raise SemageoError(f"{path} is not a whole ONNX model; copy or export it again")
    tensors = filter(external_data_helper.uses_external_data, external_data_helper._get_all_tensors(model))
    data_files = sorted(
        {entry.value for tensor in tensors for entry in tensor.external_data if entry.key == "location"}
    )
    try:
        if sum((path.parent / name).stat().st_size for name in data_files) > MAX_FILE_BYTES:
            raise SemageoError(f"the data of {path} is over the 1 GiB limit for a model; give a smaller one")
        # It rejects a location outside the directory.
        onnx.load_external_data_for_model(model, str(path.parent))
    except (onnx.checker.ValidationError, OSError, ValueError) as error:
        raise SemageoError(
            f"cannot read the external data of {path} ({format_error(error)}); "
            f"copy {', '.join(map(repr, data_files[:3]))} into its directory"
        ) from None
    return model, data_files


def _list_inputs(model: onnx.ModelProto) -> list[onnx.ValueInfoProto]:
    """Old exporters also list the weights as inputs."""
    weight_names = {tensor.name for tensor in model.graph.initializer}
    return [value for value in model.graph.input if value.name not in weight_names]


def read_input_dimensions(model: onnx.ModelProto, path: Path) -> Dimensions:
    """Return the batch size, height and width of the only input, which must be a batch of float RGB images."""
    inputs = _list_inputs(model)
    if len(inputs) != 1:
        raise SemageoError(f"{path} has {len(inputs)} inputs, an unknown layout; give a YOLO detector, which has one")
    tensor_type = inputs[0].type.tensor_type
    shape = tuple(dim.dim_value if dim.dim_value > 0 else None for dim in tensor_type.shape.dim)
    is_float = tensor_type.elem_type in (TensorProto.FLOAT, TensorProto.FLOAT16)
    if not is_float or len(shape) != 4 or shape[1] not in (3, None):
        raise SemageoError(
            f"{path} has the input {helper.printable_type(inputs[0].type)!r}, an unknown layout; "
            "export it for float RGB images of shape (batch, 3, height, width)"
        )
    return shape[0], *shape[2:]


def create_constant_node(name: str, value: Array) -> onnx.NodeProto:
    return helper.make_node("Constant", [], [name], value=numpy_helper.from_array(value))


def add_preprocessing(
    model: onnx.ModelProto, dimensions: Dimensions, standardization: Sequence[Sequence[float]] | None = None
) -> None:
    """Make the input uint8 with the batch size, height and width in `dimensions`, and scale it in the graph."""
    graph, (image,) = model.graph, _list_inputs(model)
    operands = [("Div", np.float32(PIXEL_DIVISOR))]
    if standardization:
        operands += zip(("Sub", "Div"), np.array(standardization, np.float32).reshape(2, 1, 3, 1, 1), strict=True)
    nodes = [helper.make_node("Cast", ["semageo/pixels"], ["semageo/scaled0"], to=TensorProto.FLOAT)]
    for index, (operator, operand) in enumerate(operands):
        operand_name = f"semageo/operand{index}"
        nodes += [
            create_constant_node(operand_name, np.asarray(operand)),
            helper.make_node(operator, [nodes[-1].output[0], operand_name], [f"semageo/scaled{index + 1}"]),
        ]
    nodes.append(helper.make_node("Cast", nodes[-1].output, [image.name], to=image.type.tensor_type.elem_type))
    for index, node in enumerate(nodes):
        graph.node.insert(index, node)
    batch_size, height, width = dimensions
    image.CopyFrom(helper.make_tensor_value_info("semageo/pixels", TensorProto.UINT8, [batch_size, 3, height, width]))
    # Exporters leave shapes that hold only for the example input.
    graph.ClearField("value_info")
    for output in graph.output:
        output.type.tensor_type.ClearField("shape")


def select_outputs(model: onnx.ModelProto, names: Sequence[str]) -> None:
    outputs = {output.name: output for output in model.graph.output}
    model.graph.ClearField("output")
    model.graph.output.extend(outputs[name] for name in names)


def build_probe_graph() -> bytes:
    """Return a graph of one convolution of the input `x`, `(1, 1, 1, 1)`, which needs every library of a runtime."""
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, 1, 1, 1]) for name in "xy")
    graph = helper.make_graph([helper.make_node("Conv", ["x", "x"], ["y"])], "probe", [x], [y])
    return helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 17)]).SerializeToString()
