"""Validating the arguments that hold vector layers and class groups."""

import os
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, TypeAlias, Union

from semageo.arguments import check_list, check_path, check_text, reject_argument

if TYPE_CHECKING:
    from geopandas import GeoDataFrame

    from semageo.vector.features import Features

Layer: TypeAlias = Union[str, os.PathLike[str], "GeoDataFrame"]


def check_layer(name: str, value: Any) -> "str | Features":
    """Return a path as text, and a GeoDataFrame as features."""
    if isinstance(value, str | os.PathLike):
        return check_path(name, value)
    from semageo.vector.frames import read_layer_argument

    return read_layer_argument(name, value)


def check_layers(name: str, value: Any) -> "list[str | Features]":
    """Accept one layer, or a non-empty iterable of them."""
    if isinstance(value, str | bytes | Mapping) or not isinstance(value, Iterable) or hasattr(value, "iloc"):
        return [check_layer(name, value)]
    layers = list(value)
    if not layers:
        reject_argument(name, "at least one layer", layers)
    return [check_layer(f"{name}[{index}]", layer) for index, layer in enumerate(layers)]


def check_merged_classes(name: str, value: Any) -> dict[str, list[str]]:
    """Accept a mapping from a new class name to the classes that it replaces, or None."""
    value = {} if value is None else value
    expected = "a mapping such as {'vehicle': ['small-vehicle', 'large-vehicle']}"
    if not isinstance(value, Mapping):
        reject_argument(name, expected, value)
    merged_classes = {}
    for key, members in value.items():
        members = check_list(name, members.split(",") if isinstance(members, str) else members, check_text)
        members = [member.strip() for member in members if member.strip()]
        if not isinstance(key, str) or not key.strip() or not members:
            reject_argument(name, expected, value)
        merged_classes[key.strip()] = members
    return merged_classes
