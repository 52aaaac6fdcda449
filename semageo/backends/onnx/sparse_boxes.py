"""Box regression only at the anchors that reach the minimum score. It is a fifth of a small YOLO network's work."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from semageo.backends.onnx.patterns import BoxBranch
from semageo.backends.openvino.anchors import AnchorGrid
from semageo.backends.openvino.layers import Layer, LayerBuilder, apply_linear
from semageo.backends.openvino.nodes import (
    Node,
    convert_to_map,
    create_constant,
    create_indices,
    gather_rows,
    get_side,
    ops,
)
from semageo.modelfile.calibration import Calibration

SCORE_MARGIN = 0.99
"""The minimum score is lowered by this factor, so that rounding cannot leave a candidate without a box."""


def _regress_boxes(branch: BoxBranch, features: Node, class_logits: Node, min_score: Node) -> Node:
    """Return the map of `branch`, with zeros at the anchors below `min_score`."""
    grid = AnchorGrid(LayerBuilder({}, Calibration()), get_side(features))
    candidates = grid.select(ops.sigmoid(ops.reduce_max(class_logits, create_indices(1))), min_score)
    hidden_anchors = candidates.dilate()
    first, second, last = (Layer(*parameters) for parameters in branch.parameters)
    x = ops.swish(hidden_anchors.convolve(features, grid, first))
    x = apply_linear(ops.swish(candidates.convolve(x, hidden_anchors, second)), last)
    return convert_to_map(gather_rows(x, candidates.find_rows(create_indices(np.arange(grid.side**2)))), grid.side)


def sparsify_box_branches(graph: Any, branches: Sequence[BoxBranch]) -> None:
    """Add the minimum score as an input of the OpenVINO `graph`, and replace the `branches` of one square map."""
    min_score = ops.parameter([], np.float32)
    graph.add_parameters([min_score])
    lowered_score = min_score * create_constant(SCORE_MARGIN)
    nodes = {
        name: node for node in graph.get_ops() if node.get_output_size() == 1 for name in node.output(0).get_names()
    }
    for branch in branches:
        names = branch.input_name, branch.class_logits_name, branch.output_name
        if all(name in nodes for name in names):
            features, class_logits, dense_boxes = (nodes[name] for name in names)
            shape = features.get_output_partial_shape(0)
            if shape.is_static and shape[0] == 1 and shape[2] == shape[3]:
                dense_boxes.output(0).replace(_regress_boxes(branch, features, class_logits, lowered_score).output(0))
    graph.validate_nodes_and_infer_types()
