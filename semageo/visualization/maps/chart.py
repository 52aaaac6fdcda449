"""The chart of counts by date: bars for a few dates, and lines for more."""

import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_hex
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter, date2num
from matplotlib.patches import Rectangle
from matplotlib.ticker import MaxNLocator, StrMethodFormatter

from semageo.visualization.maps.canvas import MUTED_COLOR, RULE_COLOR, SMALL_FONT_SIZE_PT, TEXT_COLOR, Canvas
from semageo.visualization.maps.content import PARTIAL_MARK, Chart
from semageo.visualization.maps.sidebar import Sidebar
from semageo.visualization.maps.text import fit_text, measure_width_pt

MAX_BAR_PERIODS = 3
PERIOD_COLORS = ("#c3d3e3", "#86a9cc", "#1f4e79")
SERIES_COLORS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
"""Okabe and Ito's palette, which is distinct with color blindness."""
CLASS_COLOR_BRIGHTNESS = 0.8
HEADING_HEIGHT_PT = 14
KEY_ROW_HEIGHT_PT = 10
BAR_HEIGHT_PT = 7.5
GROUP_GAP_PT = 6
LINE_PLOT_HEIGHT_PT = 105


def _has_bars(chart: Chart) -> bool:
    return len(chart.periods) <= MAX_BAR_PERIODS


def _count_key_columns(labels: Sequence[str], width: float) -> int:
    """Return how many labels fit in a row. Long ones are shortened to fit two."""
    column_width = max(measure_width_pt(label, SMALL_FONT_SIZE_PT) for label in labels) + 18
    return min(max(int(width // column_width), 2), len(labels))


def _measure_key_height_pt(chart: Chart, width: float) -> float:
    labels = chart.periods if _has_bars(chart) else chart.names
    return math.ceil(len(labels) / _count_key_columns(labels, width)) * KEY_ROW_HEIGHT_PT + 5


def measure_chart_height_pt(chart: Chart, width: float) -> float:
    bars_height = len(chart.names) * (len(chart.periods) * BAR_HEIGHT_PT + GROUP_GAP_PT)
    plot_height = bars_height if _has_bars(chart) else LINE_PLOT_HEIGHT_PT
    return HEADING_HEIGHT_PT + _measure_key_height_pt(chart, width) + plot_height


def _draw_key(
    canvas: Canvas, labels: Sequence[str], colors: Sequence[str], left: float, top: float, width: float
) -> None:
    column_count = _count_key_columns(labels, width)
    column_width = min(width / column_count, max(measure_width_pt(label, SMALL_FONT_SIZE_PT) for label in labels) + 24)
    for index, (label, color) in enumerate(zip(labels, colors, strict=False)):
        row, column = divmod(index, column_count)
        x, y = left + column * column_width, top + 2 + row * KEY_ROW_HEIGHT_PT
        canvas.axes.add_patch(Rectangle((x, y), 6.5, 6.5, facecolor=color))
        canvas.draw_text(x + 10, y + 5.8, fit_text(label, column_width - 13, SMALL_FONT_SIZE_PT), SMALL_FONT_SIZE_PT)


def _draw_bars(canvas: Canvas, chart: Chart, colors: Sequence[str], left: float, top: float, width: float) -> None:
    name_width = min(max(measure_width_pt(name, SMALL_FONT_SIZE_PT) for name in chart.names) + 0.1, width * 0.4)
    maximum = max(np.nan_to_num(chart.values).max(), 1)
    x = left + name_width + 6
    points_per_object = (left + width - x - measure_width_pt(f"{maximum:,.0f}**", SMALL_FONT_SIZE_PT)) / maximum
    y = top
    for name, values, is_partial in zip(chart.names, chart.values, chart.is_partial, strict=True):
        label = fit_text(name, name_width, SMALL_FONT_SIZE_PT)
        canvas.draw_text(left, y + len(values) * BAR_HEIGHT_PT / 2 + 2, label, SMALL_FONT_SIZE_PT)
        for value, color, has_mark in zip(values, colors, is_partial, strict=True):
            length = np.nan_to_num(value) * points_per_object
            canvas.axes.add_patch(Rectangle((x, y), max(length, 0.4), BAR_HEIGHT_PT - 0.8, facecolor=color))
            label = "not imaged" if np.isnan(value) else f"{value:,.0f}{PARTIAL_MARK * bool(has_mark)}"
            canvas.draw_text(x + length + 2.5, y + 5.7, label, SMALL_FONT_SIZE_PT - 0.4, color=MUTED_COLOR)
            y += BAR_HEIGHT_PT
        y += GROUP_GAP_PT


def _set_period_axis(axes: Axes, periods: Sequence[str], width: float) -> Any:
    """Label the horizontal axis, and return the position of each period on it."""
    if all(re.fullmatch(r"\d{4}-\d\d-\d\d", period) for period in periods):
        locator = AutoDateLocator(minticks=2, maxticks=max(int(width // 32), 5))
        axes.xaxis.set(major_locator=locator, major_formatter=ConciseDateFormatter(locator))
        axes.xaxis.get_offset_text().set(fontsize=SMALL_FONT_SIZE_PT, color=MUTED_COLOR)
        return date2num(np.array(periods, "datetime64[D]"))
    axes.set_xticks(range(len(periods)), [fit_text(name, width / len(periods), SMALL_FONT_SIZE_PT) for name in periods])
    return np.arange(len(periods))


def _draw_lines(canvas: Canvas, chart: Chart, colors: Sequence[str], left: float, top: float, width: float) -> None:
    maximum = max(np.nan_to_num(chart.values).max(), 1)
    margin = measure_width_pt(f"{maximum * 1.1:,.0f}", SMALL_FONT_SIZE_PT) + 5
    axes = canvas.add_axes(left + margin, top, width - margin, LINE_PLOT_HEIGHT_PT - 21)
    positions = _set_period_axis(axes, chart.periods, width - margin)
    marker_size = 3.6 if len(positions) <= 30 else 1.8
    for values, is_partial, color in zip(chart.values, chart.is_partial, colors, strict=False):
        # A count from partial imagery is not part of the trend.
        is_complete = np.isfinite(values) & ~is_partial
        style: dict[str, Any] = {"color": color, "markersize": marker_size, "clip_on": False, "markeredgewidth": 0.8}
        axes.plot(positions[is_complete], values[is_complete], "o-", linewidth=1.2, **style)
        axes.plot(positions[is_partial], values[is_partial], "o", markerfacecolor="white", **style)
    axes.set_ylim(0, maximum * 1.08)
    axes.yaxis.set(major_locator=MaxNLocator(4, integer=True), major_formatter=StrMethodFormatter("{x:,.0f}"))
    axes.tick_params(labelsize=SMALL_FONT_SIZE_PT, labelcolor=TEXT_COLOR, color=RULE_COLOR, length=2, pad=2)
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.spines["bottom"].set(color=RULE_COLOR, linewidth=0.6)
    axes.grid(axis="y", color=RULE_COLOR, linewidth=0.4)


def describe_partial_values(chart: Chart) -> str:
    """Return the footnote for the chart's values from partial imagery, if it has any."""
    return (f"{PARTIAL_MARK if _has_bars(chart) else '○'} partly imaged") * bool(chart.is_partial.any())


def draw_chart(canvas: Canvas, chart: Chart, left: float, top: float, width: float) -> None:
    Sidebar(canvas, left, top, width).draw_heading(chart.title)
    top += HEADING_HEIGHT_PT
    plot_top = top + _measure_key_height_pt(chart, width)
    if _has_bars(chart):
        colors: Sequence[str] = PERIOD_COLORS[-len(chart.periods) :]
        _draw_key(canvas, chart.periods, colors, left, top, width)
        _draw_bars(canvas, chart, colors, left, plot_top, width)
    else:
        # The colors of classes are chosen for imagery, and are too light for paper.
        colors = [to_hex(np.array(color) / 255 * CLASS_COLOR_BRIGHTNESS) for color in chart.colors] or SERIES_COLORS
        _draw_key(canvas, chart.names, colors, left, top, width)
        _draw_lines(canvas, chart, colors, left, plot_top, width)
