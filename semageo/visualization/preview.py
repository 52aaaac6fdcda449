"""The map that `detect --preview` writes, from the detections as they stream."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import pandas as pd

from semageo.raster.scene import Scene
from semageo.types import Geometries, Indices
from semageo.vector.layer import OutputLayer
from semageo.vector.schema import read_geometries
from semageo.vector.style import assign_class_colors
from semageo.visualization.maps.content import Category, MapContent, format_dates
from semageo.visualization.maps.page import write_map
from semageo.visualization.maps.text import get_scene_label


def draw_preview(
    path: Path, scene: Scene, legend_names: Sequence[str], create_layer: Callable[[], OutputLayer]
) -> None:
    """Write a PNG or JPEG. `create_layer` streams the detections in the scene's CRS, and is called once per pass."""

    def iter_objects() -> Iterator[tuple[Geometries, Indices]]:
        for table in create_layer().tables:
            yield read_geometries(table), pd.Index(legend_names).get_indexer(table["class"].to_pandas())

    colors = assign_class_colors(create_layer().styled_classes)
    content = MapContent(
        title=get_scene_label(scene.name) or "Detected objects",
        crs=scene.georeference.crs,
        subtitle=format_dates([scene.acquired.date().isoformat()] if scene.acquired else []),
        categories=[Category(name, colors[name]) for name in legend_names],
        iter_objects=iter_objects,
        scenes=[scene],
        is_preview=True,
    )
    write_map(path, content)
