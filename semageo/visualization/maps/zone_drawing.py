"""Drawing zones: outlines or a fill by density, hatching where nothing was imaged, and labels that do not collide."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import shapely
from matplotlib import colormaps
from matplotlib.colors import to_hex
from matplotlib.ticker import MaxNLocator

from semageo.geometry.boxes import compute_box_centers, compute_box_sizes
from semageo.types import Array, Boxes, Indices
from semageo.visualization.maps.canvas import FONT_SIZE_PT, MUTED_COLOR, SMALL_FONT_SIZE_PT, TEXT_COLOR
from semageo.visualization.maps.content import ZoneCounts
from semageo.visualization.maps.panel import Panel
from semageo.visualization.maps.shapes import DOT_SPACING_PT, MIN_OUTLINE_SIZE_PT, ShapeCollector, project_polygons
from semageo.visualization.maps.text import measure_width_pt, wrap_text
from semageo.visualization.maps.zone_summary import select_density_unit

Symbols = dict[str, dict[str, Any]]
"""The Matplotlib style of each legend entry."""

NOT_IMAGED_STYLE, EMPTY_STYLE, FIRST_SHADE_STYLE = range(3)
NOT_IMAGED_FILL: dict[str, Any] = {"hatch": "////", "facecolor": (1, 1, 1, 0.45), "edgecolor": MUTED_COLOR}
MAX_SHADE_COUNT = 5
SHADED_PERCENTILE = 98
"""The last shade takes every value above this percentile, so that a sliver of a zone does not set the scale."""
MAX_LABEL_COUNT = 400
MAX_NAMED_LABEL_COUNT = 30
MAX_SPARSE_ZONE_COUNT = 8
POINTER_LENGTH_PT = 4
MAX_LABEL_WIDTH_PT = 110
LINE_HEIGHT_PT = 9.4
LABEL_PADDING_PT = 2.5


@dataclass(frozen=True)
class Shading:
    """The ranges of the values that zones are filled by."""

    title: str
    edges: Array
    colors: list[str]
    is_open_ended: bool
    styles: Indices
    """Each zone's style: `FIRST_SHADE_STYLE` plus its range, if it has objects."""


def compute_shading(zones: ZoneCounts) -> Shading:
    """Shade by density, or by count if some densities are unknown."""
    has_objects = zones.totals > 0
    title, values = "Objects per zone", zones.totals
    if has_objects.any() and np.isfinite(zones.densities[has_objects]).all():
        unit, values = select_density_unit(zones.densities)
        title = f"Objects per {unit}"
    top = np.percentile(values[has_objects], SHADED_PERCENTILE, method="higher") if has_objects.any() else 1
    locator = MaxNLocator(MAX_SHADE_COUNT, steps=[1, 2, 2.5, 5, 10], integer=values is zones.totals)
    edges = np.asarray(locator.tick_values(0, top or 1))
    colors = [to_hex(color) for color in colormaps["YlOrRd"](np.linspace(0.12, 0.9, len(edges) - 1))]
    styles = np.where(has_objects, FIRST_SHADE_STYLE + np.searchsorted(edges[1:-1], values), EMPTY_STYLE)
    styles[np.isnan(zones.totals)] = NOT_IMAGED_STYLE
    return Shading(title, edges, colors, bool((values[has_objects] > edges[-1]).any()), styles)


def draw_zones(panel: Panel, zones: ZoneCounts, bounds: Boxes, shading: Shading | None, has_imagery: bool) -> Symbols:
    """`bounds` are those of the zones in the frame. Without `shading`, imaged zones are only outlined."""
    styles = shading.styles if shading else np.where(np.isnan(zones.totals), NOT_IMAGED_STYLE, EMPTY_STYLE)
    colors = shading.colors if shading else []
    shapes = ShapeCollector(panel.viewport, FIRST_SHADE_STYLE + len(colors))
    shapes.add_shapes(zones.polygons, zones.crs, bounds, styles)
    panel.draw_polygons(shapes.get_outlines(NOT_IMAGED_STYLE), linewidth=0, **NOT_IMAGED_FILL)
    is_sparse = shapes.counts.sum() <= MAX_NAMED_LABEL_COUNT
    opacities = (
        np.linspace(*((0.35, 0.5) if is_sparse else (0.4, 0.8)), len(colors)) if has_imagery else np.ones(len(colors))
    )
    size_pt = np.nan_to_num(np.nanmedian(compute_box_sizes(bounds).max(1)) * panel.viewport.points_per_unit)
    for style, color in enumerate(colors, FIRST_SHADE_STYLE):
        panel.draw_polygons(shapes.get_outlines(style), facecolor=(color, opacities[style - FIRST_SHADE_STYLE]))
        panel.draw_dots(
            shapes.get_dots(style), color, 6 if is_sparse else min(size_pt, MIN_OUTLINE_SIZE_PT) + DOT_SPACING_PT, "s"
        )
    outlines = np.concatenate([shapes.get_outlines(style) for style in range(len(shapes.counts))])
    if is_sparse or size_pt > 60:
        panel.draw_outlines(outlines, "white", 1.3)
    elif size_pt > 8:
        panel.draw_polygons(outlines, edgecolor=("white", 0.6), linewidth=0.35)
    symbols: Symbols = {} if shading else {"Zone": {"edgecolor": "white", "linewidth": 1.2}}
    return symbols | ({"Zone not imaged": NOT_IMAGED_FILL} if len(shapes.get_outlines(NOT_IMAGED_STYLE)) else {})


def _list_label_centers(polygon: shapely.Geometry, size: Array, prefers_inside: bool) -> list[Array]:
    """Return positions for a label in order of preference. One beside the zone touches it."""
    points = shapely.get_coordinates(shapely.segmentize(polygon, 4))
    center = shapely.get_coordinates(shapely.point_on_surface(polygon))[0]
    centers = []
    for axis, sign in ((1, 1), (1, -1), (0, 1), (0, -1)):
        in_line = points[np.abs(points[:, 1 - axis] - center[1 - axis]) <= max(size[1 - axis] / 2, 4)]
        position = center.copy()
        position[axis] = sign * ((sign * in_line[:, axis]).max() + size[axis] / 2 + 0.5)
        centers.append(position)
    return [center, *centers] if prefers_inside else [*centers, center]


def _add_pointer(box: shapely.Polygon, zone: shapely.Geometry) -> shapely.Geometry:
    """Return the label's `box` with a tip toward `zone`, unless it is inside."""
    if zone.contains(box.centroid):
        return box
    path = shapely.LineString([box.centroid, zone.point_on_surface()])
    exit_distance = path.intersection(box).length
    base = path.interpolate(max(exit_distance - POINTER_LENGTH_PT, 0)).buffer(1.2 * POINTER_LENGTH_PT)
    tip = path.interpolate(exit_distance + POINTER_LENGTH_PT)
    return box.union(shapely.convex_hull(base.intersection(box).union(tip)))


def _draw_label(panel: Panel, center: Array, name_lines: list[str], counts: str) -> None:
    y = center[1] + len(name_lines) * LINE_HEIGHT_PT / 2
    for index, line in enumerate([*name_lines, counts]):
        weight = "bold" if index == len(name_lines) else "normal"
        style: dict[str, Any] = {"ha": "center", "color": TEXT_COLOR, "weight": weight, "zorder": 3}
        panel.axes.text(center[0], y - index * LINE_HEIGHT_PT - 2.8, line, fontsize=FONT_SIZE_PT - 0.5, **style)


def _draw_named_labels(panel: Panel, zones: ZoneCounts, indices: Indices, has_objects: bool) -> None:
    panel_box = shapely.box(0, 0, panel.width, panel.height)
    polygons = shapely.intersection(
        project_polygons(zones.polygons[indices], zones.crs, panel.viewport, True), panel_box
    )
    for index, polygon in zip(indices.tolist(), polygons, strict=True):
        if polygon.is_empty:
            continue
        name, counts = zones.get_label(index)
        lines = wrap_text(name, MAX_LABEL_WIDTH_PT, FONT_SIZE_PT - 0.5, 2) if name else []
        widths = [measure_width_pt(line, FONT_SIZE_PT - 0.5) for line in lines]
        width = max([*widths, measure_width_pt(counts, FONT_SIZE_PT - 0.5, "bold")]) + 2
        size = np.array([width, (len(lines) + 1) * LINE_HEIGHT_PT]) + 2 * LABEL_PADDING_PT
        # Beside its zone, a label hides none of the zone's objects, but among many zones it is harder to attribute.
        is_inside = polygon.area > size.prod() * 1.2 and (not has_objects or len(indices) > MAX_SPARSE_ZONE_COUNT)
        centers = np.clip(_list_label_centers(polygon, size, is_inside), size / 2, panel.viewport.size_pt - size / 2)
        boxes = shapely.box(*(centers - size / 2).T, *(centers + size / 2).T)
        is_free = ~shapely.intersects(boxes, shapely.union_all(panel.occupied_boxes))
        # A label that lies on another zone would be read as that zone's.
        other_zones = shapely.union_all([other for other in polygons if not other.covers(polygon.point_on_surface())])
        is_on_other = shapely.area(shapely.intersection(boxes, other_zones)) > 0.2 * size.prod()
        if is_free.any():
            choice = int(np.argmax(is_free.astype(int) + (is_free & ~is_on_other)))
            panel.occupied_boxes.append(boxes[choice])
            outline = _add_pointer(boxes[choice], polygon)
            panel.draw_polygons(np.array([outline]), facecolor=("white", 0.92), zorder=2)
            _draw_label(panel, centers[choice], lines, counts)


def draw_zone_labels(panel: Panel, zones: ZoneCounts, bounds: Boxes, has_objects: bool) -> None:
    """Label a few zones with names and counts, the fullest first. Of many, those that have room get their count."""
    boxes = panel.viewport.bounds_to_panel(bounds)
    indices = np.flatnonzero(((boxes[:, 2:] > 0) & (boxes[:, :2] < panel.viewport.size_pt)).all(1))
    indices = indices[np.argsort(-zones.totals[indices], kind="stable")]
    if len(indices) <= MAX_NAMED_LABEL_COUNT and any(zones.get_label(index)[0] for index in indices.tolist()):
        return _draw_named_labels(panel, zones, indices, has_objects)
    indices = indices[(zones.totals[indices] > 0) & (compute_box_sizes(boxes[indices]).min(1) > LINE_HEIGHT_PT + 4)]
    if len(indices) > MAX_LABEL_COUNT:
        return
    polygons = project_polygons(zones.polygons[indices], zones.crs, panel.viewport, False)
    centers = compute_box_centers(shapely.bounds(shapely.point_on_surface(polygons)))
    for center, total in zip(centers, zones.totals[indices], strict=True):
        label = f"{total:,.0f}"
        size = np.array([measure_width_pt(label, SMALL_FONT_SIZE_PT, "bold") + 5, LINE_HEIGHT_PT])
        center = np.nan_to_num(center).clip(size / 2, panel.viewport.size_pt - size / 2)
        box = shapely.box(*center - size / 2, *center + size / 2)
        if not shapely.intersects(box, panel.occupied_boxes).any():
            panel.occupied_boxes.append(box)
            panel.draw_polygons(np.array([box]), facecolor=("white", 0.85), zorder=2)
            style: dict[str, Any] = {"ha": "center", "color": TEXT_COLOR, "weight": "bold"}
            panel.axes.text(center[0], center[1] - 2.5, label, fontsize=SMALL_FONT_SIZE_PT, **style)
