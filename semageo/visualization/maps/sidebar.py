"""The legend and the tables beside a map."""

from collections.abc import Sequence
from typing import Any

from matplotlib.patches import Rectangle

from semageo.visualization.maps.canvas import (
    FONT_SIZE_PT,
    MUTED_COLOR,
    SMALL_FONT_SIZE_PT,
    Canvas,
    to_matplotlib_color,
)
from semageo.visualization.maps.content import Category, Table
from semageo.visualization.maps.panel import DOTTED_LINE, FILL_OPACITY
from semageo.visualization.maps.text import fit_text, measure_width_pt, wrap_text
from semageo.visualization.maps.zone_drawing import NOT_IMAGED_FILL, Shading

ROW_HEIGHT_PT = 13.0
WRAPPED_LINE_HEIGHT_PT = 9.5
SECTION_GAP_PT = 13
COLUMN_GAP_PT = 8
MAX_LEGEND_ROWS = 10
SWATCH_COLOR = "#3a4048"
SEARCHED_AREA_SYMBOL: dict[str, Any] = {"edgecolor": "white", "linewidth": 0.6, "linestyle": (0, (4, 2.5))}


class Sidebar:
    """Draws sections from the top down. `y` is the top of the next one."""

    def __init__(self, canvas: Canvas, left: float, top: float, width: float) -> None:
        self._canvas = canvas
        self._left, self._right = left, left + width
        self.y = top

    def draw_heading(self, text: str, columns: Sequence[tuple[float, str]] = ()) -> None:
        """`columns` are the right edge and the heading of each column of numbers."""
        first_column = min((x - measure_width_pt(name, SMALL_FONT_SIZE_PT) for x, name in columns), default=self._right)
        text = fit_text(text, first_column - self._left, FONT_SIZE_PT + 0.5, "bold")
        self._canvas.draw_text(self._left, self.y + 7, text, FONT_SIZE_PT + 0.5, weight="bold")
        for x, name in columns:
            self._canvas.draw_text(x, self.y + 7, name, SMALL_FONT_SIZE_PT, ha="right", color=MUTED_COLOR)
        self._canvas.draw_rule(self._left, self._right, self.y + 11.5)
        self.y += 14

    def _draw_box(self, x: float, y: float, width: float, height: float, **style: Any) -> None:
        style = {"facecolor": "none", "snap": False, **style}
        self._canvas.axes.add_patch(Rectangle((x, y), width, height, **style))

    def _draw_legend_row(self, name: str, value: str, symbol: dict[str, Any] | None, weight: str = "normal") -> None:
        if symbol is NOT_IMAGED_FILL:
            self._draw_box(self._left, self.y + 1.3, 17, 10.4, linewidth=0.5, **symbol)
        elif symbol:
            self._draw_box(self._left, self.y + 1.3, 17, 10.4, facecolor=SWATCH_COLOR)
            self._draw_box(self._left + 3, self.y + 3.8, 11, 5.4, **symbol)
        width = self._right - self._left - 23 - measure_width_pt(value, FONT_SIZE_PT, weight) - COLUMN_GAP_PT
        self._canvas.draw_text(self._left + 23, self.y + 9.4, fit_text(name, width, FONT_SIZE_PT), weight=weight)
        self._canvas.draw_text(self._right, self.y + 9.4, value, ha="right", weight=weight)
        self.y += ROW_HEIGHT_PT

    def draw_categories(self, rows: list[tuple[Category, int]], *, has_total: bool) -> None:
        """List the categories with their counts on the map. Of too many, the rarest share a row."""
        total = sum(count for _, count in rows)
        other_rows = []
        if len(rows) > MAX_LEGEND_ROWS:
            rows = sorted(rows, key=lambda row: -row[1])
            rows, other_rows = rows[: MAX_LEGEND_ROWS - 1], rows[MAX_LEGEND_ROWS - 1 :]
        for category, count in rows:
            symbol = {"edgecolor": to_matplotlib_color(category.color), "linewidth": 0.7 if category.is_muted else 1.2}
            symbol["facecolor"] = (symbol["edgecolor"], FILL_OPACITY * category.is_filled)
            symbol["linestyle"] = DOTTED_LINE if category.is_dotted else "solid"
            self._draw_legend_row(category.name, f"{count:,}", symbol)
        if other_rows:
            self._draw_legend_row(f"{len(other_rows)} other classes", f"{sum(row[1] for row in other_rows):,}", None)
        if has_total and len(rows) != 1:
            self._draw_legend_row("Total", f"{total:,}", None, "bold")

    def draw_symbol(self, name: str, symbol: dict[str, Any]) -> None:
        self._draw_legend_row(name, "", symbol)

    def draw_shading(self, shading: Shading) -> None:
        step = (self._right - self._left) / len(shading.colors)
        for index, color in enumerate(shading.colors):
            self._draw_box(self._left + index * step, self.y + 2, step, 9, facecolor=color)
        for index, edge in enumerate(shading.edges):
            is_last = index == len(shading.colors)
            label = f"{edge:,.10g}{'+' * (is_last and shading.is_open_ended)}" if index else "over 0"
            alignment = "right" if is_last else "center" if index else "left"
            self._canvas.draw_text(self._left + index * step, self.y + 20, label, SMALL_FONT_SIZE_PT, ha=alignment)
        self.y += 24

    def draw_table(self, table: Table, bottom: float) -> None:
        """Draw the rows that fit above `bottom`, and say how many more there are."""
        if self.y + 14 + min(len(table.rows), 2) * ROW_HEIGHT_PT > bottom:
            return
        edges = [self._right]
        for column in range(len(table.header) - 1, 0, -1):
            widths = [measure_width_pt(row[column], FONT_SIZE_PT) for row in table.rows]
            edges.insert(0, edges[0] - max([measure_width_pt(table.header[column], SMALL_FONT_SIZE_PT), *widths]))
            edges[0] -= COLUMN_GAP_PT
        self.draw_heading(table.header[0], list(zip(edges[1:], table.header[1:], strict=True)))
        drawn_count = 0
        for name, *values in table.rows:
            # A long name takes the whole width, and its numbers go to the first line that has room for them.
            lines = wrap_text(name, self._right - self._left, FONT_SIZE_PT, 2)
            lines += [""] * (measure_width_pt(lines[-1], FONT_SIZE_PT) > edges[0] - self._left)
            height = ROW_HEIGHT_PT + (len(lines) - 1) * WRAPPED_LINE_HEIGHT_PT
            if self.y + height + ROW_HEIGHT_PT * (drawn_count + 1 < table.row_count) > bottom:
                break
            for index, line in enumerate(lines):
                self._canvas.draw_text(self._left, self.y + 9.4 + index * WRAPPED_LINE_HEIGHT_PT, line)
            for x, value in zip(edges[1:], values, strict=True):
                self._canvas.draw_text(x, self.y + height - 3.6, value, ha="right")
            self.y += height
            drawn_count += 1
        if drawn_count < table.row_count:
            self._canvas.draw_text(
                self._left, self.y + 9.4, f"and {table.row_count - drawn_count:,} more", color=MUTED_COLOR
            )
            self.y += ROW_HEIGHT_PT
        self.y += SECTION_GAP_PT
