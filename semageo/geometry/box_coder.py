"""The network's box encoding: distances from an anchor's center to the left, top, right and bottom sides.

The functions take NumPy arrays or torch tensors, with `np.concatenate` or `torch.cat`, or the module, to match.
"""

from collections.abc import Callable
from types import ModuleType
from typing import Any, TypeVar

ArrayOrTensor = TypeVar("ArrayOrTensor", bound=Any)

DOUBLED_ANGLE_WEIGHT = 0.05


def decode_boxes(
    distances: ArrayOrTensor, centers: ArrayOrTensor | float, concatenate: Callable[..., ArrayOrTensor]
) -> ArrayOrTensor:
    """Convert `distances` `(..., 4)` from `centers` `(..., 2)` to x0, y0, x1, y1, all in one unit."""
    return concatenate([centers - distances[..., :2], centers + distances[..., 2:]], -1)


def encode_boxes(
    boxes: ArrayOrTensor, centers: ArrayOrTensor | float, concatenate: Callable[..., ArrayOrTensor]
) -> ArrayOrTensor:
    """The inverse of `decode_boxes`."""
    return concatenate([centers - boxes[..., :2], boxes[..., 2:] - centers], -1)


def decode_axis_angles(doubled: ArrayOrTensor, quadrupled: ArrayOrTensor, array_module: ModuleType) -> ArrayOrTensor:
    """Return θ `(..., 1)`, from 0 to π, given multiples of cos 2θ, sin 2θ and of cos 4θ, sin 4θ, each `(..., 2)`.

    4θ gives the angle modulo 90°, and 2θ selects one of the two perpendicular axes. Where the 4θ outputs are near
    zero, as on a level that was not trained for them, 2θ gives the angle too.
    """
    cosines, sines = doubled[..., :1], doubled[..., 1:]
    coarse = array_module.arctan2(sines, cosines) / 2
    squared = array_module.concatenate([cosines**2 - sines**2, 2 * cosines * sines], -1)
    quadrupled = quadrupled + DOUBLED_ANGLE_WEIGHT * squared
    fine = array_module.arctan2(quadrupled[..., 1:], quadrupled[..., :1]) / 4
    quarter_turn = array_module.pi / 2
    return (fine + ((coarse - fine) / quarter_turn).round() * quarter_turn) % array_module.pi


def decode_rotated_boxes(outputs: ArrayOrTensor, boxes: ArrayOrTensor, array_module: ModuleType) -> ArrayOrTensor:
    """Convert the `outputs` `(..., 8)` of `semageo.network.orientation` to rotated boxes, in the unit of `boxes`."""
    sizes = boxes[..., 2:] - boxes[..., :2]
    diagonals = array_module.sqrt(sizes[..., :1] ** 2 + sizes[..., 1:] ** 2)
    centers = boxes[..., :2] + sizes / 2 + outputs[..., 4:6] * diagonals
    angles = decode_axis_angles(outputs[..., :2], outputs[..., 6:], array_module)
    return array_module.concatenate([centers, array_module.exp(outputs[..., 2:4]) * diagonals, angles], -1)
