"""The OpenVINO graph of a model, built from its tensors without torch."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from semageo.backends.openvino.anchors import AnchorGrid, Anchors, AnchorSubset
from semageo.backends.openvino.fusion import fuse_levels
from semageo.backends.openvino.layers import Layer, LayerBuilder, apply_linear
from semageo.backends.openvino.nodes import (
    Node,
    convert_to_rows,
    create_constant,
    create_indices,
    gather_rows,
    get_side,
    ops,
    reshape,
    slice_channels,
    upsample,
)
from semageo.backends.openvino.pyramids import build_pyramid
from semageo.backends.openvino.runtime import ov
from semageo.backends.spec import DetectorSpec
from semageo.modelfile.calibration import PROBE_LOGIT, Calibration
from semageo.modelfile.metadata import ModelMetadata
from semageo.types import Array

NO_LOGIT = -1e4
MAX_PRUNED_LOGIT = -20


def _apply_probe(builder: LayerBuilder, probe: Mapping[str, Array], levels: Sequence[Node]) -> Node:
    """Return, in row-major order, the outputs of a probe of `semageo.network.probe` for the anchors of `levels[0]`."""

    def apply_input_layer(index: int, stride: int = 1, bias: Array | None = None) -> Node:
        layer = Layer(probe[f"input{index}"], bias, builder.quantizer.get_range(levels[index]))
        return builder.convolve(levels[index], layer, stride)

    hidden = apply_input_layer(0, 2, probe["input_bias"]) + (apply_input_layer(1) + upsample(apply_input_layer(2), 2))
    outputs = builder.convolve(ops.relu(hidden), Layer(probe["output"], probe["output_bias"]))
    blocks = reshape(convert_to_rows(outputs), -1, get_side(outputs), 2, 2)
    return reshape(ops.transpose(blocks, create_indices([0, 2, 1, 3])), -1)


def _drop_underestimated(top_logits: Node, probe_logits: Node) -> Node:
    """Return `top_logits`, lowered to `NO_LOGIT` where a run with a higher minimum score would miss the anchor.

    So the candidates above a score do not depend on the minimum score of the run.
    """
    is_found = ops.greater_equal(probe_logits, ops.minimum(top_logits, create_constant(PROBE_LOGIT)))
    return ops.select(is_found, top_logits, create_constant(NO_LOGIT))


def _is_pruned(builder: LayerBuilder, level: int) -> bool:
    """Return whether the class logits of `level` are constants too low for any candidate."""
    layer = builder.load_layer(f"head.class_branches.{level}.4")
    return not layer.kernel.any() and layer.bias is not None and layer.bias.max() < MAX_PRUNED_LOGIT


def _compute_class_logits(builder: LayerBuilder, name: str, features: Node, anchor_sets: Sequence[Anchors]) -> Node:
    """`features` is given at the first of three `anchor_sets`, and the result is rows at the last."""
    x = features
    for index, source, anchors in zip((0, 2), anchor_sets, anchor_sets[1:], strict=False):
        x = ops.swish(anchors.convolve(x, source, builder.load_layer(f"{name}.{index}")))
        x = ops.swish(anchors.apply_pointwise(x, builder.load_layer(f"{name}.{index + 1}")))
    return anchors.to_rows(anchors.apply_pointwise(x, builder.load_layer(f"{name}.4")))


def _regress_boxes(builder: LayerBuilder, name: str, features: Node, source: Anchors, candidates: AnchorSubset) -> Node:
    """Return the rows of distance logits, followed by the orientation layer's outputs if there is one."""
    hidden_anchors = candidates.dilate()
    x = ops.swish(hidden_anchors.convolve(features, source, builder.load_layer(f"{name}.conv1")))
    x = ops.swish(candidates.convolve(x, hidden_anchors, builder.load_layer(f"{name}.conv2")))
    names = [f"{name}.dfl_conv", f"{name}.orientation"]
    layers = [builder.load_layer(layer_name) for layer_name in names if builder.has_module(layer_name)]
    kernel, bias = (
        np.concatenate(arrays) for arrays in zip(*((layer.kernel, layer.bias) for layer in layers), strict=True)
    )
    return apply_linear(x, Layer(kernel, bias))


def _decode_dfl(outputs: Node, bin_count: int) -> Node:
    logits = reshape(slice_channels(outputs, 0, 4 * bin_count), -1, 4, bin_count)
    axis = create_indices(2)
    # The plugin's softmax would generate and cache code for each distinct row count.
    exponentials = ops.exp(logits - ops.reduce_max(logits, axis, keep_dims=True))
    return ops.reduce_sum(exponentials * create_constant(np.arange(bin_count)), axis) / ops.reduce_sum(
        exponentials, axis
    )


def build_graph(metadata: ModelMetadata, weights: Mapping[str, Array], calibration: Calibration, tile_size: int) -> Any:
    """Return a graph of `SemaYolo.predict_candidates`, for a uint8 tile `(1, 3, size, size)` and a minimum score.

    Layers with a range in `calibration` run in 8 bits. On a level with a probe, fusion and the class branch run only
    around the anchors where the probe reaches the logit of that score. A pruned level is left out, with the layers that
    only it uses.
    """
    builder = LayerBuilder(weights, calibration)
    components = metadata.architecture.components
    tile, min_score = ops.parameter([1, 3, tile_size, tile_size], np.uint8), ops.parameter([], np.float32)
    pixel_divisor = DetectorSpec.from_metadata(metadata, tile_size).pixel_divisor
    levels = build_pyramid(builder, ops.convert(tile, np.float32), pixel_divisor, shallow=components.sle)

    min_logit = ops.log(min_score / (create_constant(1) - min_score))
    min_probe_logit = ops.minimum(min_logit, create_constant(PROBE_LOGIT))
    results: list[tuple[Node, Node, Node]] = []
    for level, x in enumerate(levels):
        if results and _is_pruned(builder, level):
            continue
        grid = AnchorGrid(builder, get_side(x))
        anchors: Anchors = grid
        if probe := calibration.get_probe(level):
            probe_logits = _apply_probe(builder, probe, levels[level:])
            anchors = grid.select(probe_logits, min_probe_logit)
        hidden_anchors = anchors.dilate()
        feature_anchors = hidden_anchors.dilate()
        if level < len(components.fusion_start_levels):
            start, fused_anchors = components.fusion_start_levels[level], feature_anchors.dilate()
            fused = fuse_levels(builder, f"fusion.{level}", levels[start : start + 3], level - start, fused_anchors)
            output_layer = builder.load_layer(f"fusion.{level}.output_conv")
            features = ops.swish(feature_anchors.convolve(fused, fused_anchors, output_layer))
        else:
            features = feature_anchors.sample(x)
        anchor_sets = feature_anchors, hidden_anchors, anchors
        logits = _compute_class_logits(builder, f"head.class_branches.{level}", features, anchor_sets)
        top_logits = ops.reduce_max(logits, create_indices(1))
        if isinstance(anchors, AnchorSubset):
            top_logits = _drop_underestimated(top_logits, gather_rows(probe_logits, anchors.indices))
        candidates = anchors.select(top_logits, min_logit)
        anchor_table = np.pad(grid.positions, ((0, 0), (1, 1)), constant_values=(0, tile_size // grid.side))
        results.append(
            (
                gather_rows(create_indices(anchor_table), candidates.indices),
                gather_rows(logits, anchors.find_rows(candidates.indices)),
                _regress_boxes(builder, f"head.box_branches.{level}", features, feature_anchors, candidates),
            )
        )

    columns = [ops.concat(list(parts), 0) for parts in zip(*results, strict=True)]
    # Padding rows have a stride of 0.
    kept_rows = reshape(ops.non_zero(reshape(slice_channels(columns[0], 3, 4), -1), "i32"), -1)
    anchor_rows, class_logits, box_outputs = (gather_rows(column, kept_rows) for column in columns)
    bin_count = len(builder.load_layer("head.box_branches.0.dfl_conv").kernel) // 4
    outputs = [anchor_rows, _decode_dfl(box_outputs, bin_count), class_logits]
    if metadata.oriented:
        outputs.append(slice_channels(box_outputs, 4 * bin_count, np.iinfo(np.int32).max))
    return ov.Model(outputs, [tile, min_score])
