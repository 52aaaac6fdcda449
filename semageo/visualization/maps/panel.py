"""Drawing one window of a map: imagery, objects, a scale bar and a north arrow."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import shapely
from matplotlib.patches import Circle, PathPatch, Polygon, Rectangle

from semageo.types import Array, Geometries
from semageo.visualization.maps.canvas import (
    MUTED_COLOR,
    SMALL_FONT_SIZE_PT,
    TEXT_COLOR,
    Canvas,
    to_matplotlib_color,
)
from semageo.visualization.maps.content import Category
from semageo.visualization.maps.frame import Viewport
from semageo.visualization.maps.shapes import ShapeCollector, build_path
from semageo.visualization.maps.text import measure_width_pt

BACKGROUND_COLOR = "#e9ebee"
HALO_COLOR = (0, 0, 0, 0.55)
MAX_VECTOR_SHAPES = 10_000
"""More shapes of one style are rasterized in a PDF, which would otherwise open slowly."""
INSET_PT = 7
ARROW_RADIUS_PT = 16
NUMBER_SIZE_PT = 10
FILL_OPACITY = 0.45
DOTTED_LINE = (0, (1, 1.2))


def round_down(value: float) -> float:
    """Return the largest number up to `value` that is 1, 2 or 5 times a power of ten."""
    decade = 10.0 ** math.floor(math.log10(value))
    return decade * next((step for step in (5, 2) if step * decade <= value), 1)


class Panel:
    """Its axes are in panel coordinates. Everything is drawn in the order of the calls."""

    def __init__(self, canvas: Canvas, viewport: Viewport, left: float, top: float) -> None:
        self.viewport = viewport
        self.width, self.height = viewport.size_pt.tolist()
        self.axes = canvas.add_axes(left, top, self.width, self.height)
        self.axes.set(xlim=(0, self.width), ylim=(0, self.height), xticks=[], yticks=[], facecolor=BACKGROUND_COLOR)
        self.axes.spines[:].set(color=MUTED_COLOR, linewidth=0.6)
        self.occupied_boxes: list[shapely.Polygon] = []
        """The parts of the panel that a label must not cover."""
        self._arrow_center = viewport.size_pt - INSET_PT - ARROW_RADIUS_PT
        self.north = viewport.frame.compute_north(viewport.to_frame(self._arrow_center))

    def draw_image(self, pixels: Array) -> None:
        extent = (0, self.width, 0, self.height)
        self.axes.imshow(pixels, extent=extent, aspect="auto", interpolation="none", interpolation_stage="rgba")

    def draw_polygons(self, polygons: Geometries, **style: Any) -> None:
        if len(polygons):
            style = {"facecolor": "none", "edgecolor": "none", "joinstyle": "round", "snap": False} | style
            # `add_patch` would iterate over every segment to update the data limits.
            self.axes.add_artist(PathPatch(build_path(polygons), rasterized=len(polygons) > MAX_VECTOR_SHAPES, **style))

    def draw_outlines(self, polygons: Geometries, color: str, width_pt: float, **style: Any) -> None:
        """Draw lines with a dark edge, so that they show on any ground."""
        self.draw_polygons(polygons, edgecolor=HALO_COLOR, linewidth=width_pt + min(width_pt, 0.7))
        self.draw_polygons(polygons, edgecolor=color, linewidth=width_pt, **style)

    def draw_dots(self, points: Array, color: Any, diameter_pt: float, marker: str = "o") -> None:
        style: dict[str, Any] = {"markeredgewidth": 0, "rasterized": len(points) > MAX_VECTOR_SHAPES, "zorder": 1}
        self.axes.plot(*points.T, marker, color=color, markersize=diameter_pt, scalex=False, scaley=False, **style)

    def draw_objects(self, shapes: ShapeCollector, categories: Sequence[Category], has_imagery: bool) -> None:
        order = sorted(
            range(len(categories)), key=lambda index: (not categories[index].is_muted, -shapes.counts[index])
        )
        dots = {index: shapes.get_dots(index) for index in order}
        dot_count = sum(map(len, dots.values()))
        diameter_pt = float(np.interp(dot_count, [50, 1000, 20_000], [3.6, 2, 1.3]))
        self.draw_dots(np.concatenate([np.empty((0, 2)), *dots.values()]), HALO_COLOR, diameter_pt + 0.8)
        for index in order:
            category, outlines = categories[index], shapes.get_outlines(index)
            color = to_matplotlib_color(category.color)
            self.draw_dots(dots[index], color, diameter_pt)
            if len(outlines):
                width_pt = float(np.interp(np.median(shapely.length(outlines)), [10, 45, 150], [0.5, 0.95, 1.3]))
                if category.is_filled or not has_imagery:
                    self.draw_polygons(outlines, facecolor=(color, FILL_OPACITY if has_imagery else 1))
                line_style = DOTTED_LINE if category.is_dotted else "solid"
                self.draw_outlines(outlines, color, width_pt * (0.6 if category.is_muted else 1), linestyle=line_style)

    def draw_scale_bar(self, unknown_unit: str) -> None:
        """Draw a bar that is true where it lies. `unknown_unit` names the frame's unit if its size is unknown."""
        unit_m = self.viewport.frame.measure_unit_m(self.viewport.to_frame(np.array([self.width / 8, INSET_PT])))
        length_per_point = (unit_m or 1) / self.viewport.points_per_unit
        length = round_down(length_per_point * min(self.width * 0.3, 130))
        label = (
            f"{length / 1000:,g} km" if unit_m and length >= 1000 else f"{length:,g} {'m' if unit_m else unknown_unit}"
        )
        length_pt = length / length_per_point
        box = (INSET_PT, INSET_PT, length_pt + measure_width_pt(label, SMALL_FONT_SIZE_PT) + 14, 13.0)
        self.axes.add_patch(Rectangle(box[:2], *box[2:], facecolor="white", edgecolor="none", alpha=0.9, zorder=4))
        for index, color in enumerate((TEXT_COLOR, "white")):
            corner = (INSET_PT + 5 + index * length_pt / 2, INSET_PT + 4.8)
            style: dict[str, Any] = {"facecolor": color, "edgecolor": TEXT_COLOR, "linewidth": 0.5, "gid": "scale"}
            self.axes.add_patch(Rectangle(corner, length_pt / 2, 3.4, zorder=4, **style))
        x = INSET_PT + length_pt + 9
        self.axes.text(x, INSET_PT + 4, label, fontsize=SMALL_FONT_SIZE_PT, color=TEXT_COLOR, zorder=4, gid="scale")
        self.occupied_boxes.append(shapely.box(0, 0, box[0] + box[2], box[1] + box[3]))

    def draw_north_arrow(self) -> None:
        """Draw an arrow that points to true north from where it lies."""
        center, north = self._arrow_center, self.north
        if not north.any():
            return
        rotation = np.array([[north[1], -north[0]], north])
        self.axes.add_patch(Circle(tuple(center), ARROW_RADIUS_PT, facecolor="white", alpha=0.9, zorder=4))
        for side, color in ((-1, TEXT_COLOR), (1, "white")):
            corners = center + np.array([[0, 4.5], [4.6 * side, -12], [0, -8.5]]) @ rotation
            style: dict[str, Any] = {"facecolor": color, "edgecolor": TEXT_COLOR, "linewidth": 0.5, "gid": "north"}
            self.axes.add_patch(Polygon(corners, zorder=4, joinstyle="round", **style))
        x, y = center + 9.7 * north
        angle = -math.degrees(math.atan2(*north))
        style = {"ha": "center", "va": "center_baseline", "rotation_mode": "anchor", "weight": "bold", "zorder": 4}
        self.axes.text(x, y, "N", fontsize=7.5, color=TEXT_COLOR, rotation=angle, **style)
        self.occupied_boxes.append(shapely.box(*center - ARROW_RADIUS_PT, self.width, self.height))

    def draw_number(self, x: float, y: float, number: int) -> None:
        """Draw a close-up's number below and to the right of a point, or past the numbers that are there."""
        x, y = min(x, self.width - NUMBER_SIZE_PT), max(y, NUMBER_SIZE_PT)
        while shapely.intersects(shapely.Point(x + 4, y - 5), self.occupied_boxes).any() and x < self.width - 20:
            x += NUMBER_SIZE_PT
        box = {"boxstyle": "square,pad=0.22", "facecolor": "white", "edgecolor": "none"}
        style: dict[str, Any] = {"va": "top", "weight": "bold", "color": TEXT_COLOR, "bbox": box, "zorder": 5}
        self.axes.text(x + 1.8, y - 1.8, str(number), fontsize=SMALL_FONT_SIZE_PT, **style)
        self.occupied_boxes.append(shapely.box(x, y - NUMBER_SIZE_PT, x + NUMBER_SIZE_PT, y))
