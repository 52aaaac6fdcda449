"""A Matplotlib figure whose coordinates are typographic points from the top left corner."""

from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from semageo.vector.style import Color

POINTS_PER_INCH = 72
PAGE_WIDTH_PT, PAGE_HEIGHT_PT = 842, 595
"""A4 landscape."""
TEXT_COLOR = "#1d232b"
MUTED_COLOR = "#626b76"
RULE_COLOR = "#c9ced4"
FONT_SIZE_PT = 8.0
SMALL_FONT_SIZE_PT = 6.8


def to_matplotlib_color(color: Color) -> str:
    return "#{:02x}{:02x}{:02x}".format(*color)


class Canvas:
    def __init__(self, dpi: int) -> None:
        self.figure = Figure((PAGE_WIDTH_PT / POINTS_PER_INCH, PAGE_HEIGHT_PT / POINTS_PER_INCH), dpi)
        self.pixels_per_point = dpi / POINTS_PER_INCH
        self.axes = self.add_axes(0, 0, PAGE_WIDTH_PT, PAGE_HEIGHT_PT)
        self.axes.set(xlim=(0, PAGE_WIDTH_PT), ylim=(PAGE_HEIGHT_PT, 0))
        self.axes.set_axis_off()

    def add_axes(self, left: float, top: float, width: float, height: float) -> Axes:
        bottom = 1 - (top + height) / PAGE_HEIGHT_PT
        return self.figure.add_axes((left / PAGE_WIDTH_PT, bottom, width / PAGE_WIDTH_PT, height / PAGE_HEIGHT_PT))

    def draw_text(self, x: float, baseline: float, text: str, size_pt: float = FONT_SIZE_PT, **style: Any) -> None:
        style = {"fontsize": size_pt, "color": TEXT_COLOR, **style}
        self.axes.text(x, baseline, text, **style)

    def draw_rule(self, left: float, right: float, y: float) -> None:
        self.axes.plot([left, right], [y, y], color=RULE_COLOR, linewidth=0.5)
