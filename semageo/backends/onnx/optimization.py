"""Rewrites of an ONNX graph for OpenVINO. They change neither its weights nor its precision."""

import math

import numpy as np
import onnx
from onnx import helper

from semageo.backends.onnx.graph import create_constant_node
from semageo.backends.onnx.patterns import GraphIndex, get_attribute
from semageo.types import Array


def protect_gathered_slices(model: onnx.ModelProto) -> None:
    """Insert `Max(x, x)`, an identity, between each Slice and a GatherElements of its output.

    OpenVINO removes such a Slice as redundant, and then rejects the shapes. YOLO26's rotated head has one.
    """
    slice_outputs = {node.output[0] for node in model.graph.node if node.op_type == "Slice"}
    for index, node in reversed(list(enumerate(model.graph.node))):
        if node.op_type == "GatherElements" and (data := node.input[0]) in slice_outputs:
            node.input[0] = f"semageo/gathered{index}"
            model.graph.node.insert(index, helper.make_node("Max", [data, data], [node.input[0]]))


def _build_silu_convolution(convolution: onnx.NodeProto, parameters: list[Array], output: str) -> list[onnx.NodeProto]:
    """Return the nodes of `convolution` with other `parameters`, and of its SiLU."""
    prefix = f"semageo/{output}"
    names = [f"{prefix}/parameter{index}" for index in range(len(parameters))]
    nodes = [create_constant_node(name, array) for name, array in zip(names, parameters, strict=True)]
    nodes.append(helper.make_node("Conv", [convolution.input[0], *names], [f"{prefix}/conv"]))
    nodes[-1].attribute.extend(convolution.attribute)
    nodes.append(helper.make_node("Sigmoid", [f"{prefix}/conv"], [f"{prefix}/sigmoid"]))
    return [*nodes, helper.make_node("Mul", [f"{prefix}/conv", f"{prefix}/sigmoid"], [output])]


def split_convolutions(model: onnx.ModelProto) -> None:
    """Replace Conv, SiLU and a Split of the channels by a Conv and a SiLU per part, as in YOLO's C2f blocks.

    OpenVINO stores channels last, where a Split is a slow strided copy. It drops the nodes that become unused.
    """
    nodes, index = model.graph.node, GraphIndex(model.graph)
    for position, split in reversed(list(enumerate(nodes))):
        if split.op_type != "Split" or get_attribute(split, "axis") != 1:
            continue
        whole = split.input[0]
        convolution, split_inputs = index.find_silu_convolution(whole), index.read_parameters(split)
        parameters = convolution and get_attribute(convolution, "group", 1) == 1 and index.read_parameters(convolution)
        # A simplifier may have replaced both parts by the whole in a Concat.
        concats = [node for node in index.consumers[whole] if node != split]
        are_spliceable = all(node.op_type == "Concat" and get_attribute(node, "axis") == 1 for node in concats)
        if not convolution or not parameters or split_inputs is None or not are_spliceable:
            continue
        channel_count, part_count = len(parameters[0]), len(split.output)
        equal_sizes = [math.ceil(channel_count / part_count)] * part_count
        sizes = split_inputs[0] if split_inputs else get_attribute(split, "split", equal_sizes)
        parts = zip(*(np.split(array, np.cumsum(sizes)[:-1]) for array in parameters), strict=True)
        part_names = list(split.output)
        for concat in concats:
            concat.input[:] = [part for name in concat.input for part in (part_names if name == whole else [name])]
        del nodes[position]
        for part_name, part in zip(part_names, parts, strict=True):
            for node in reversed(_build_silu_convolution(convolution, list(part), part_name)):
                nodes.insert(position, node)
