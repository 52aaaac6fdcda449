"""A model's convolutions as arrays, with their batch norms folded in, and their OpenVINO nodes."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from semageo.backends.openvino.nodes import (
    Node,
    apply_kernel,
    create_channel_constant,
    create_constant,
    ops,
)
from semageo.backends.openvino.quantize import Quantizer
from semageo.modelfile.architecture import BATCH_NORM_EPSILON
from semageo.modelfile.calibration import ActivationParameters, Calibration
from semageo.types import Array

EXACT_LAYER_NAMES = ("pyramid.b2.1", "pyramid.b2.2.split_conv")
"""Their inputs grow with the image's contrast, so in 8 bits they would be the main error on hazy or dark imagery."""


@dataclass(frozen=True)
class Layer:
    """A convolution with zero padding, without its activation."""

    kernel: Array
    """`(out_channels, in_channels, size, size)`. A depthwise kernel has one input channel."""
    bias: Array | None = None
    input_range: Array | None = None
    """The minima and maxima `(2, in_channels)` of the input. With them, the layer runs on maps in 8 bits."""
    activation: Array | None = None
    """The `ActivationParameters` `(8, out_channels)` that replace the SiLU after the layer."""

    @property
    def matrix(self) -> Array:
        """The kernel for rows of patches: `(out_channels, size² × in_channels)`, with the channels innermost."""
        return self.kernel.transpose(0, 2, 3, 1).reshape(len(self.kernel), -1)

    def scale_outputs(self, scales: Array) -> Self:
        bias = None if self.bias is None else self.bias * scales
        return replace(self, kernel=self.kernel * scales.reshape(-1, 1, 1, 1), bias=bias)

    def split_inputs(self, count: int) -> tuple["Layer", "Layer"]:
        """Return the layers for the first `count` input channels and for the others, whose outputs add up."""
        first_range, second_range = (None, None) if self.input_range is None else np.split(self.input_range, [count], 1)
        return Layer(self.kernel[:, :count], None, first_range), Layer(self.kernel[:, count:], self.bias, second_range)

    def select_outputs(self, indices: Array | slice) -> Self:
        bias, activation = (None if array is None else array[..., indices] for array in (self.bias, self.activation))
        return replace(self, kernel=self.kernel[indices], bias=bias, activation=activation)


def add_bias(x: Node, layer: Layer) -> Node:
    return x if layer.bias is None else x + create_channel_constant(layer.bias, x)


def apply_activation(feature_map: Node, layer: Layer) -> Node:
    """Apply the SiLU that follows `layer`. The CPU plugin fuses its approximation into the convolution."""
    if layer.activation is None:
        return ops.swish(feature_map)
    fields = ActivationParameters(*(create_channel_constant(values, feature_map) for values in layer.activation))
    x = ops.prelu(feature_map * fields.input_scale + fields.input_offset, fields.slope1) + fields.offset1
    return ops.hswish(ops.prelu(x, fields.slope2) + fields.offset2) * fields.output_scale + fields.output_offset


def apply_linear(rows: Node, layer: Layer) -> Node:
    """Apply `layer` to rows that each hold one patch, in floating point."""
    return add_bias(ops.matmul(rows, create_constant(layer.matrix), False, True), layer)


class LayerBuilder:
    """Builds nodes from a state dict. Layers are named as the modules of `semageo.network`."""

    def __init__(self, weights: Mapping[str, Array], calibration: Calibration) -> None:
        self._weights = {name: array.astype(np.float32) for name, array in weights.items()}
        self.calibration = calibration
        self.quantizer = Quantizer()

    def has_module(self, name: str) -> bool:
        return any(key.startswith(f"{name}.") for key in self._weights)

    def load_layer(self, name: str) -> Layer:
        """Return a `Conv` block or a bare convolution."""
        if f"{name}.weight" in self._weights:
            return Layer(self._weights[f"{name}.weight"], self._weights.get(f"{name}.bias"))
        return self.load_normalized_layer(name, "conv")

    def load_normalized_layer(self, name: str, convolution_name: str) -> Layer:
        """Return a convolution of the module `name`, followed by that module's batch norm."""
        weight, bias, mean, variance = (
            self._weights[f"{name}.norm.{part}"] for part in ("weight", "bias", "running_mean", "running_var")
        )
        scales = weight / np.sqrt(variance + BATCH_NORM_EPSILON)
        kernel = self._weights[f"{name}.{convolution_name}.weight"] * scales.reshape(-1, 1, 1, 1)
        calibration = Calibration() if name in EXACT_LAYER_NAMES else self.calibration
        return Layer(kernel, bias - mean * scales, calibration.ranges.get(name), calibration.activations.get(name))

    def convolve(self, feature_map: Node, layer: Layer, stride: int = 1) -> Node:
        if layer.input_range is None:
            operands = feature_map, create_constant(layer.kernel)
        else:
            operands = self.quantizer.quantize_operands(feature_map, layer.kernel, layer.input_range)
        return add_bias(apply_kernel(*operands, stride), layer)

    def apply_conv(self, feature_map: Node, layer: Layer | str, stride: int = 1, *, linear: bool = False) -> Node:
        """Apply `semageo.network.blocks.Conv`, given as a layer or by name."""
        layer = self.load_layer(layer) if isinstance(layer, str) else layer
        output = self.convolve(feature_map, layer, stride)
        return output if linear else apply_activation(output, layer)
