"""The tensors of a model file that are fitted to its weights after training, and only speed up CPU inference."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np

from semageo.types import Array

RANGES_PREFIX = "ranges/"
PROBES_PREFIX = "probes/"
ACTIVATIONS_PREFIX = "activations/"
POOLED_ATTENTION_NAME = "flags/pooled_attention"
PROBE_LOGIT = math.log(0.1 / 0.9)
"""The logit of the default minimum score of a candidate, at which a probe's recall is calibrated."""


def _select_tensors(tensors: Mapping[str, Array], prefix: str) -> dict[str, Array]:
    return {name.removeprefix(prefix): array for name, array in tensors.items() if name.startswith(prefix)}


class ActivationParameters(NamedTuple):
    """The parameters of the approximation of SiLU that `semageo.network.activations` defines, in order of use."""

    input_scale: Any
    input_offset: Any
    slope1: Any
    offset1: Any
    slope2: Any
    offset2: Any
    output_scale: Any
    output_offset: Any


@dataclass(frozen=True)
class Calibration:
    """Valid only for the weights that it was fitted to. The box branches may change without invalidating it."""

    ranges: dict[str, Array] = field(default_factory=dict)
    """By module name, the minimum and maximum `(2, in_channels)` of a convolution's input."""
    probes: dict[str, Array] = field(default_factory=dict)
    """The tensors of the probes, each named `LEVEL.TENSOR`. A pyramid level without a probe runs densely."""
    activations: dict[str, Array] = field(default_factory=dict)
    """By module name, the `ActivationParameters` `(8, out_channels)` of a convolution."""
    pools_attention: bool = False
    """Whether the scores hardly change if attention averages its keys and values over 2×2 positions."""

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, Array]) -> Self:
        prefixes = RANGES_PREFIX, PROBES_PREFIX, ACTIVATIONS_PREFIX
        ranges, probes, activations = (_select_tensors(tensors, prefix) for prefix in prefixes)
        return cls(ranges, probes, activations, POOLED_ATTENTION_NAME in tensors)

    def to_tensors(self) -> dict[str, Array]:
        sections = {RANGES_PREFIX: self.ranges, PROBES_PREFIX: self.probes, ACTIVATIONS_PREFIX: self.activations}
        tensors = {prefix + name: array for prefix, section in sections.items() for name, array in section.items()}
        return tensors | ({POOLED_ATTENTION_NAME: np.ones(1, bool)} if self.pools_attention else {})

    def get_probe(self, level: int) -> dict[str, Array]:
        """Return the tensors of the probe of `level`, or an empty dict if it has none."""
        return _select_tensors(self.probes, f"{level}.")
