"""Finding the layers of YOLO networks among the nodes of an ONNX graph."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import onnx
from onnx import helper, numpy_helper

from semageo.types import Array

LAYOUT_OPERATORS = ("Reshape", "Concat", "Split", "Slice")
"""They move values without changing them."""
ANGLE_CHANNEL_COUNT = 1
BOX_CHANNEL_COUNTS = (4, 64)
"""Four distances, or a distribution of 16 bins for each."""


def get_attribute(node: onnx.NodeProto, name: str, default: Any = None) -> Any:
    return next((helper.get_attribute_value(entry) for entry in node.attribute if entry.name == name), default)


@dataclass(frozen=True)
class BoxBranch:
    """The box regression of one pyramid level of a YOLOv8 head: two 3×3 convolutions with SiLU, and a 1×1 one."""

    input_name: str
    output_name: str
    class_logits_name: str
    """The output of the class branch with the same input."""
    parameters: list[list[Array]]
    """The kernel and the bias of each convolution."""


class GraphIndex:
    def __init__(self, graph: onnx.GraphProto) -> None:
        self._producers = {name: node for node in graph.node for name in node.output}
        self.consumers: dict[str, list[onnx.NodeProto]] = defaultdict(list)
        self._constants = {tensor.name: tensor for tensor in graph.initializer}
        for node in graph.node:
            for name in node.input:
                self.consumers[name].append(node)
            if node.op_type == "Constant" and (tensor := get_attribute(node, "value")):
                self._constants[node.output[0]] = tensor

    def read_parameters(self, node: onnx.NodeProto) -> list[Array] | None:
        """Return the inputs after the first, or None unless all are constant."""
        names = node.input[1:]
        if not all(name in self._constants for name in names):
            return None
        return [numpy_helper.to_array(self._constants[name]) for name in names]

    def _find_producer(self, name: str, operator: str) -> onnx.NodeProto | None:
        node = self._producers.get(name)
        return node if node and node.op_type == operator else None

    def find_silu_convolution(self, name: str) -> onnx.NodeProto | None:
        """Return the convolution whose SiLU is the tensor `name`."""
        product = self._find_producer(name, "Mul")
        sigmoid = product and self._find_producer(product.input[1], "Sigmoid")
        if not product or not sigmoid or sigmoid.input[0] != product.input[0]:
            return None
        return self._find_producer(product.input[0], "Conv")

    def _trace_branch(self, last: onnx.NodeProto) -> list[onnx.NodeProto]:
        """Return the convolutions up to `last`, from the nearest tensor that has another consumer."""
        branch = [last]
        while len(self.consumers[name := branch[0].input[0]]) == 1 and (previous := self.find_silu_convolution(name)):
            branch.insert(0, previous)
        return branch

    def _find_next_operators(self, name: str) -> set[str]:
        """Return the types of the first nodes that compute with the values of the tensor `name`."""
        operators, pending_names, seen_names = set(), [name], {name}
        while pending_names:
            for node in self.consumers[pending_names.pop()]:
                if node.op_type in LAYOUT_OPERATORS:
                    pending_names += set(node.output) - seen_names
                    seen_names.update(node.output)
                else:
                    operators.add(node.op_type)
        return operators

    def _read_plain_parameters(self, convolution: onnx.NodeProto, size: int) -> list[Array] | None:
        """Return the float32 kernel and bias of an ungrouped convolution of `size` that keeps the map's shape."""
        parameters = self.read_parameters(convolution)
        if not parameters or len(parameters) != 2 or parameters[0].shape[2:] != (size, size):
            return None
        is_plain = (
            parameters[0].dtype == "float32"
            and get_attribute(convolution, "group", 1) == 1
            and get_attribute(convolution, "pads", [0] * 4) == [size // 2] * 4
            and all(get_attribute(convolution, name, [1, 1]) == [1, 1] for name in ("strides", "dilations"))
        )
        return parameters if is_plain else None

    def list_box_branches(self, class_count: int) -> list[BoxBranch]:
        """Return the box branches whose class branch is certain: no other branch has `class_count` channels."""
        branches_by_input = defaultdict(list)
        for name, node in self._producers.items():
            is_last = all(consumer.op_type in LAYOUT_OPERATORS for consumer in self.consumers[name])
            if node.op_type == "Conv" and is_last and (parameters := self._read_plain_parameters(node, 1)):
                branch = self._trace_branch(node)
                branches_by_input[branch[0].input[0]].append((len(parameters[0]), branch))

        box_branches = []
        for input_name, branches in branches_by_input.items():
            class_outputs = [branch[-1].output[0] for count, branch in branches if count == class_count]
            is_known = all(count in (class_count, ANGLE_CHANNEL_COUNT, *BOX_CHANNEL_COUNTS) for count, _ in branches)
            if not is_known or len(class_outputs) != 1 or "Sigmoid" not in self._find_next_operators(class_outputs[0]):
                continue
            for count, branch in branches:
                if count in BOX_CHANNEL_COUNTS and count != class_count and len(branch) == 3:
                    layers = list(filter(None, map(self._read_plain_parameters, branch, (3, 3, 1))))
                    if len(layers) == 3:
                        box_branches.append(BoxBranch(input_name, branch[-1].output[0], class_outputs[0], layers))
        return box_branches
