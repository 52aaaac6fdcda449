"""Collecting any number of geometries for a panel in bounded memory: as outlines, or as dots if they are tiny."""

from collections import defaultdict

import numpy as np
import shapely
from matplotlib.path import Path
from pyproj import CRS

from semageo.geometry.boxes import compute_box_centers, compute_box_sizes
from semageo.types import Array, Boxes, Geometries, Indices, Mask
from semageo.visualization.maps.frame import Viewport

MIN_OUTLINE_SIZE_PT = 2.5
MAX_OUTLINE_COUNT = 40_000
DOT_SPACING_PT = 1.0
MIN_CURVED_SIZE_PT = 100
"""The edges of a larger geometry are subdivided, since they may be curved in the frame."""
SEGMENT_COUNT = 256
SIMPLIFICATION_PT = 0.05
CLIP_MARGIN_PT = 10


def project_polygons(geometries: Geometries, crs: CRS | None, viewport: Viewport, is_curved: Mask | bool) -> Geometries:
    """Return `geometries` in panel coordinates, without the detail and the parts that the panel cannot show."""
    lengths = np.where(is_curved, shapely.length(geometries) / SEGMENT_COUNT, np.inf)
    geometries = shapely.segmentize(geometries, np.where(lengths > 0, lengths, np.inf))
    geometries = shapely.transform(geometries, lambda points: viewport.to_panel(viewport.frame.project(points, crs)))
    geometries = shapely.make_valid(shapely.simplify(geometries, SIMPLIFICATION_PT), method="structure")
    return shapely.clip_by_rect(geometries, -CLIP_MARGIN_PT, -CLIP_MARGIN_PT, *viewport.size_pt + CLIP_MARGIN_PT)


def build_path(polygons: Geometries) -> Path:
    """Return one path of all rings. Holes stay unfilled."""
    rings = shapely.get_rings(shapely.orient_polygons(shapely.get_parts(polygons)))
    points, ring_ids = shapely.get_coordinates(rings, return_index=True)
    codes = np.where(np.diff(ring_ids, prepend=-1) > 0, Path.MOVETO, Path.LINETO)
    codes[np.diff(ring_ids, append=-1) != 0] = Path.CLOSEPOLY
    return Path(points, codes)


class ShapeCollector:
    """Each shape has an integer style. Where dots coincide, the last one remains."""

    def __init__(self, viewport: Viewport, style_count: int) -> None:
        self._viewport = viewport
        self._outlines: dict[int, list[Geometries]] = defaultdict(list)
        self._outline_count = 0
        self._dot_styles = np.full(np.ceil(viewport.size_pt / DOT_SPACING_PT).astype(int) + 1, -1, np.int32)
        self.counts = np.zeros(style_count, np.int64)
        """How many shapes of each style are in the panel, by their centers."""

    def add_shapes(self, geometries: Geometries, crs: CRS | None, frame_bounds: Boxes, styles: Indices) -> None:
        boxes, size = self._viewport.bounds_to_panel(frame_bounds), self._viewport.size_pt
        centers, sizes = compute_box_centers(boxes), compute_box_sizes(boxes).max(1)
        is_inside = ((centers >= 0) & (centers <= size)).all(1)
        self.counts += np.bincount(styles[is_inside], minlength=len(self.counts))
        is_visible = ((boxes[:, 2:] >= 0) & (boxes[:, :2] <= size)).all(1)
        outlined = np.flatnonzero(is_visible & (sizes >= MIN_OUTLINE_SIZE_PT) & (shapely.area(geometries) > 0))
        outlined = outlined[np.argsort(-sizes[outlined], kind="stable")][: MAX_OUTLINE_COUNT - self._outline_count]
        self._outline_count += len(outlined)
        polygons = project_polygons(geometries[outlined], crs, self._viewport, sizes[outlined] > MIN_CURVED_SIZE_PT)
        for style in np.unique(styles[outlined]).tolist():
            self._outlines[style].append(polygons[styles[outlined] == style])
        dotted = np.setdiff1d(np.flatnonzero(is_inside), outlined, assume_unique=True)
        cells = (centers[dotted] / DOT_SPACING_PT).round().astype(int)
        self._dot_styles[*cells.T] = styles[dotted]

    def get_outlines(self, style: int) -> Geometries:
        return np.concatenate([np.empty(0, object), *self._outlines.get(style, [])])

    def get_dots(self, style: int) -> Array:
        return np.argwhere(self._dot_styles == style) * DOT_SPACING_PT
