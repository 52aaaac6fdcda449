"""The keys under which the resume store holds a run's work."""

import functools
import hashlib
import json
from importlib.metadata import version

from semageo.raster.scene import Scene

TILE_FORMAT_VERSION = 4
"""Increase it when the content or the serialization of a tile result changes."""


@functools.cache
def get_package_version() -> str:
    return version("semageo")


def hash_literals(*values: object) -> str:
    """Hash strings, bytes, numbers, None, and lists and tuples of them, as Python literals.

    Released resume stores hold scene keys in this encoding. Pass no instance of another class: its `repr` may change.
    """
    return hashlib.sha256(ascii(values).encode()).hexdigest()[:32]


def compute_job_key(scene_key: str, scene: Scene) -> str:
    """Return the key of a scene's tile results. Unlike `scene_key`, it changes with the tiling and the version."""
    grid, fill, stretch = scene.grid, scene.rendering.fill, scene.rendering.stretch
    inputs = {
        "version": get_package_version(),
        "tile_format": TILE_FORMAT_VERSION,
        "scene": scene_key,
        "grid": [grid.source_width, grid.source_height, grid.width, grid.height, grid.flipped],
        "overview": scene.overview,
        "tiles": [[tiles.factor, tiles.size, tiles.columns, tiles.rows] for tiles in scene.tile_grids],
        "fill": [fill.black, fill.white, fill.values, fill.min_value],
        "stretch": stretch and [stretch.low, stretch.high, stretch.gamma, stretch.output_range],
    }
    return hash_literals(json.dumps(inputs, default=lambda numpy_value: numpy_value.tolist()))
