"""Laying out a map on a page, and writing it as PNG, JPEG or PDF."""

import io
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import shapely
from matplotlib.figure import Figure
from matplotlib.transforms import Bbox
from PIL import Image

from semageo.files import write_atomically
from semageo.geometry.boxes import compute_box_centers, compute_box_sizes
from semageo.raster.georeference import GeoreferenceMethod
from semageo.types import Array, Boxes, Indices
from semageo.visualization.maps.basemap import VALID_ALPHA, render_basemap
from semageo.visualization.maps.canvas import (
    MUTED_COLOR,
    PAGE_HEIGHT_PT,
    PAGE_WIDTH_PT,
    POINTS_PER_INCH,
    SMALL_FONT_SIZE_PT,
    Canvas,
)
from semageo.visualization.maps.chart import describe_partial_values, draw_chart, measure_chart_height_pt
from semageo.visualization.maps.close_ups import MAX_CLOSE_UPS, select_close_up_windows
from semageo.visualization.maps.content import MISSING, PARTIAL_MARK, MapContent
from semageo.visualization.maps.extent import MapExtent, plan_extent
from semageo.visualization.maps.frame import Viewport
from semageo.visualization.maps.panel import Panel
from semageo.visualization.maps.shapes import ShapeCollector, project_polygons
from semageo.visualization.maps.sidebar import SEARCHED_AREA_SYMBOL, SECTION_GAP_PT, Sidebar
from semageo.visualization.maps.text import fit_text, get_scene_label, measure_width_pt, use_text_style, wrap_text
from semageo.visualization.maps.zone_drawing import (
    MAX_NAMED_LABEL_COUNT,
    Shading,
    Symbols,
    compute_shading,
    draw_zone_labels,
    draw_zones,
)

DPI = 200
MARGIN_PT = 28
SIDEBAR_WIDTH_PT = 200
LEGEND_WIDTH_PT = 150
"""The width of a sidebar that has neither a table nor a chart."""
SIDEBAR_GAP_PT = 20
PANEL_GAP_PT = 7
FOOTER_HEIGHT_PT = 15
TITLE_SIZES_PT = (17, 13)
SUBTITLE_SIZE_PT = 10
CLOSE_UP_SIZE_PT = 128
MIN_CLOSE_UP_SIZE_IN_PIXELS = 128
MIN_LEGIBLE_OBJECT_SIZE_PT = 5
"""A map gets close-ups if its median object is smaller."""
MIN_NUMBERED_BOX_SIZE_PT = 40
"""The number of a smaller close-up window is drawn beside it."""
MAX_NORTH_DIFFERENCE = 0.03
"""In radians. A close-up whose north differs more from the map's gets its own arrow."""
MAX_SAMPLED_OBJECTS = 20_000
"""Per batch, for choosing the close-ups."""
MIN_UNSEARCHED_FRACTION = 0.03
"""The searched area is outlined if it leaves out this much of the map's imagery."""


@dataclass(frozen=True)
class _Placement:
    viewport: Viewport
    left: float
    top: float

    @property
    def bottom_right(self) -> Array:
        return self.viewport.size_pt + np.array([self.left, self.top])


def _get_sidebar_width_pt(content: MapContent) -> int:
    return SIDEBAR_WIDTH_PT if content.tables or content.chart else LEGEND_WIDTH_PT


def _fit_viewport(extent: MapExtent, box_size: Array) -> Viewport:
    bounds = extent.fit_to_box(box_size)
    return Viewport(extent.frame, bounds, float((box_size / (bounds[2:] - bounds[:2])).min()))


def _select_windows(content: MapContent, extent: MapExtent, viewport: Viewport) -> list[Array]:
    """Return the windows of the close-ups. Except in a preview, there are none if the objects are legible."""
    is_muted = np.array([category.is_muted for category in content.categories], bool)
    median_sizes = []

    def iter_samples() -> Iterator[tuple[Boxes, Indices]]:
        for geometries, category_ids in content.iter_objects():
            indices = np.flatnonzero(~is_muted[category_ids])
            indices = indices[:: 1 + len(indices) // MAX_SAMPLED_OBJECTS]
            boxes = extent.frame.project_bounds(geometries[indices], content.crs)
            centers = compute_box_centers(boxes)
            is_inside = ((centers >= viewport.bounds[:2]) & (centers <= viewport.bounds[2:])).all(1)
            if is_inside.any():
                median_sizes.append(np.median(compute_box_sizes(boxes[is_inside]).max(1)))
                yield boxes[is_inside], category_ids[indices[is_inside]]

    pixel_size = extent.pixel_size if content.is_preview or not content.crs else max(extent.pixel_size, 0.4)
    windows = select_close_up_windows(iter_samples(), viewport.bounds, MIN_CLOSE_UP_SIZE_IN_PIXELS * pixel_size)
    if content.is_preview or not windows:
        return windows
    is_legible = np.median(median_sizes) * viewport.points_per_unit >= MIN_LEGIBLE_OBJECT_SIZE_PT
    min_scale = 2 * viewport.points_per_unit
    return [] if is_legible else [item for item in windows if CLOSE_UP_SIZE_PT / (item[2] - item[0]) > min_scale]


def _place_panels(content: MapContent, extent: MapExtent, top: float) -> list[_Placement]:
    """Return the main panel, then the close-ups, which are below or beside it, whichever leaves it larger."""
    box_size = np.array(
        [PAGE_WIDTH_PT - _get_sidebar_width_pt(content) - SIDEBAR_GAP_PT, PAGE_HEIGHT_PT - FOOTER_HEIGHT_PT]
    )
    box_size = box_size - (2 * MARGIN_PT, MARGIN_PT + top)
    viewport = _fit_viewport(extent, box_size)
    if not content.scenes or not (windows := _select_windows(content, extent, viewport)):
        return [_Placement(viewport, MARGIN_PT, top)]
    viewports = [_fit_viewport(extent, box_size - (CLOSE_UP_SIZE_PT + PANEL_GAP_PT) * row) for row in np.eye(2)]
    axis = int(viewports[1].points_per_unit > viewports[0].points_per_unit)
    viewport = viewports[axis]
    # The close-ups fill a column for `axis` 0, and a row for 1.
    size = np.empty(2)
    size[1 - axis] = max((viewport.size_pt[1 - axis] + PANEL_GAP_PT) / MAX_CLOSE_UPS - PANEL_GAP_PT, 100)
    size[axis] = min(box_size[axis] - viewport.size_pt[axis] - PANEL_GAP_PT, size[1 - axis])
    placements = [_Placement(viewport, MARGIN_PT, top)]
    for index, window in enumerate(windows):
        scale = size.min() / (window[2] - window[0])
        half_size = size / scale / 2
        center = ((window[:2] + window[2:]) / 2).clip(viewport.bounds[:2] + half_size, viewport.bounds[2:] - half_size)
        corner = np.array([MARGIN_PT, top])
        corner[axis] += viewport.size_pt[axis] + PANEL_GAP_PT
        corner[1 - axis] += index * (size[1 - axis] + PANEL_GAP_PT)
        placements.append(
            _Placement(Viewport(extent.frame, np.r_[center - half_size, center + half_size], scale), *corner)
        )
    return placements


def _draw_header(canvas: Canvas, content: MapContent) -> tuple[float, float]:
    """Return the right and the bottom edge of the header."""
    width = PAGE_WIDTH_PT - 2 * MARGIN_PT
    size = TITLE_SIZES_PT[len(wrap_text(content.title, width, TITLE_SIZES_PT[0], 2, "bold")) - 1]
    lines = wrap_text(content.title, width, size, 3, "bold")
    y = MARGIN_PT - 0.45 * size
    for line in lines:
        y += 1.2 * size
        canvas.draw_text(MARGIN_PT, y, line, size, weight="bold")
    if subtitle := fit_text(content.subtitle, width, SUBTITLE_SIZE_PT):
        y += 16
        canvas.draw_text(MARGIN_PT, y, subtitle, SUBTITLE_SIZE_PT, color=MUTED_COLOR)
    widths = [measure_width_pt(subtitle, SUBTITLE_SIZE_PT), *(measure_width_pt(line, size, "bold") for line in lines)]
    return MARGIN_PT + max(widths), y + 12


def _draw_searched_area(panel: Panel, content: MapContent, basemap: Array) -> bool:
    """Outline the searched area, unless it is all of the imagery. Return whether it was drawn."""
    polygons = project_polygons(content.searched_area, content.crs, panel.viewport, True)
    area = shapely.union_all(shapely.make_valid(polygons))
    imaged_fraction = (basemap[..., 3] == VALID_ALPHA).mean() or 1
    searched_fraction = shapely.clip_by_rect(area, 0, 0, panel.width, panel.height).area / panel.width / panel.height
    if area.is_empty or searched_fraction > imaged_fraction * (1 - MIN_UNSEARCHED_FRACTION):
        return False
    if content.scenes:
        panel.draw_polygons(np.array([shapely.box(0, 0, panel.width, panel.height) - area]), facecolor=("white", 0.35))
    else:
        panel.draw_polygons(np.array([area]), facecolor="#c5cad1")
    panel.draw_outlines(np.array([area]), "white", 0.7, linestyle=SEARCHED_AREA_SYMBOL["linestyle"])
    return True


def _draw_panels(
    canvas: Canvas, content: MapContent, extent: MapExtent, placements: list[_Placement], shading: Shading | None
) -> tuple[list[int], Symbols]:
    """Return the count of each category on the map, and the other symbols on it."""
    panels = [Panel(canvas, item.viewport, item.left, item.top) for item in placements]
    collectors = [ShapeCollector(panel.viewport, len(content.categories)) for panel in panels]
    for geometries, category_ids in content.iter_objects():
        bounds = extent.frame.project_bounds(geometries, content.crs)
        for collector in collectors:
            collector.add_shapes(geometries, content.crs, bounds, category_ids)
    main_panel = panels[0]
    symbols: Symbols = {}
    is_in_pixels = any(scene.georeference.method == GeoreferenceMethod.NONE for scene in content.scenes)
    for panel, collector in zip(panels, collectors, strict=True):
        basemap = render_basemap(
            content.scenes, panel.viewport, canvas.pixels_per_point, is_limited=not content.is_preview
        )
        if content.scenes:
            panel.draw_image(basemap)
        if panel is main_panel and _draw_searched_area(panel, content, basemap):
            symbols["Searched area"] = SEARCHED_AREA_SYMBOL
        if content.zones:
            symbols |= draw_zones(panel, content.zones, extent.zone_bounds, shading, bool(content.scenes))
        panel.draw_objects(collector, content.categories, bool(content.scenes))
        panel.draw_scale_bar("px" if is_in_pixels else "map units")
    main_panel.draw_north_arrow()
    for number, panel in enumerate(panels[1:], 1):
        x0, y0, x1, y1 = main_panel.viewport.bounds_to_panel(panel.viewport.bounds)
        main_panel.draw_outlines(np.array([shapely.box(x0, y0, x1, y1)]), "white", 0.6)
        is_large = x1 - x0 > MIN_NUMBERED_BOX_SIZE_PT
        main_panel.draw_number(x0 if is_large else x1 + 2, y1, number)
        panel.draw_number(0, panel.height, number)
        if not np.allclose(panel.north, main_panel.north, atol=MAX_NORTH_DIFFERENCE):
            panel.draw_north_arrow()
    if content.zones:
        draw_zone_labels(main_panel, content.zones, extent.zone_bounds, bool(content.categories))
    return collectors[0].counts.tolist(), symbols


def _draw_legend(
    sidebar: Sidebar,
    content: MapContent,
    counts: list[int],
    shading: Shading | None,
    symbols: Symbols,
) -> None:
    if shading:
        sidebar.draw_heading(shading.title)
        sidebar.draw_shading(shading)
    else:
        sidebar.draw_heading("Objects on the map")
        has_changes = any(category.is_muted for category in content.categories)
        has_zeros = content.is_preview or has_changes or not any(counts)
        rows = [row for row in zip(content.categories, counts, strict=True) if row[1] or has_zeros]
        sidebar.draw_categories(rows, has_total=not has_changes)
    for name, symbol in symbols.items():
        sidebar.draw_symbol(name, symbol)
    sidebar.y += SECTION_GAP_PT


def _draw_footer(canvas: Canvas, content: MapContent, viewport: Viewport, right: float, baseline: float) -> None:
    notes = []
    if position := viewport.frame.locate(viewport.to_frame(viewport.size_pt / 2)):
        longitude, latitude = position
        notes.append(f"Centre {abs(latitude):.4f}° {'NS'[latitude < 0]}, {abs(longitude):.4f}° {'EW'[longitude < 0]}")
    if content.scenes and (label := get_scene_label(content.scenes[0].name)):
        notes.append(f"Imagery: {label}" + f" and {len(content.scenes) - 1} more" * (len(content.scenes) > 1))
    has_marks = any(value.endswith(PARTIAL_MARK) for table in content.tables for row in table.rows for value in row[1:])
    footnotes = [
        f"{PARTIAL_MARK} partly imaged" * has_marks,
        describe_partial_values(content.chart) if content.chart else "",
    ]
    if content.zones and content.tables and np.isnan(content.zones.totals).any():
        footnotes.append(f"{MISSING} not imaged")
    footnote = "    ".join(filter(None, dict.fromkeys(footnotes)))
    width = right - MARGIN_PT - measure_width_pt(footnote, SMALL_FONT_SIZE_PT) - 20
    text = fit_text(" · ".join(notes), width, SMALL_FONT_SIZE_PT)
    canvas.draw_text(MARGIN_PT, baseline, text, SMALL_FONT_SIZE_PT, color=MUTED_COLOR)
    canvas.draw_text(right, baseline, footnote, SMALL_FONT_SIZE_PT, color=MUTED_COLOR, ha="right")


def _draw_page(content: MapContent) -> tuple[Figure, Array]:
    """Return the figure, and the width and height in points that it uses, with its margins."""
    canvas = Canvas(DPI)
    extent = plan_extent(content)
    header_right, top = _draw_header(canvas, content)
    placements = _place_panels(content, extent, top)
    shading = compute_shading(content.zones) if content.zones and not content.categories else None
    counts, symbols = _draw_panels(canvas, content, extent, placements, shading)

    map_right, bottom = np.max([placement.bottom_right for placement in placements], axis=0).tolist()
    max_bottom = PAGE_HEIGHT_PT - MARGIN_PT - FOOTER_HEIGHT_PT
    left = map_right + SIDEBAR_GAP_PT
    right = left + _get_sidebar_width_pt(content)
    sidebar = Sidebar(canvas, left, top, right - left)
    _draw_legend(sidebar, content, counts, shading, symbols)
    chart, chart_height = content.chart, 0.0
    if chart:
        chart_height = measure_chart_height_pt(chart, SIDEBAR_WIDTH_PT) + SECTION_GAP_PT
        wide_bottom = bottom + SECTION_GAP_PT + measure_chart_height_pt(chart, map_right - MARGIN_PT)
        if wide_bottom <= max_bottom:
            draw_chart(canvas, chart, MARGIN_PT, bottom + SECTION_GAP_PT, map_right - MARGIN_PT)
            chart, chart_height, bottom = None, 0, wide_bottom
    for table in content.tables:
        sidebar.draw_table(table, max_bottom - chart_height)
    if chart:
        draw_chart(canvas, chart, left, sidebar.y, SIDEBAR_WIDTH_PT)
    bottom = max(bottom, sidebar.y + chart_height - SECTION_GAP_PT) + FOOTER_HEIGHT_PT
    _draw_footer(canvas, content, placements[0].viewport, right, bottom - 2)
    return canvas.figure, np.array([max(right, header_right), bottom]) + MARGIN_PT


def _iter_texts(content: MapContent) -> Iterator[str]:
    yield from (content.title, content.subtitle)
    yield from (category.name for category in content.categories)
    yield from (get_scene_label(scene.name) for scene in content.scenes[:1])
    yield from (row[0] for table in content.tables for row in table.rows)
    if content.chart:
        yield from (*content.chart.names, *content.chart.periods)
    if content.zones:
        yield from (
            content.zones.get_label(index)[0] for index in range(len(content.zones.totals))[:MAX_NAMED_LABEL_COUNT]
        )


def write_map(path: Path, content: MapContent) -> None:
    """Write an A4 PDF, or an RGB image that is cropped to the content."""
    is_pdf = path.suffix.lower() == ".pdf"
    buffer = io.BytesIO()
    with use_text_style(_iter_texts(content)):
        figure, size = _draw_page(content)
        page_size = np.array([PAGE_WIDTH_PT, PAGE_HEIGHT_PT]) if is_pdf else size
        corner = np.array([(size[0] - page_size[0]) / 2, PAGE_HEIGHT_PT - page_size[1]])
        box = Bbox(np.array([corner, corner + page_size]) / POINTS_PER_INCH)
        metadata = {"Creator": "semageo", "CreationDate": None} if is_pdf else None
        figure.savefig(buffer, format="pdf" if is_pdf else "tiff", bbox_inches=box, metadata=metadata)
    if not is_pdf:
        image, buffer = Image.open(buffer).convert("RGB"), io.BytesIO()
        image_format = "PNG" if path.suffix.lower() == ".png" else "JPEG"
        image.save(buffer, image_format, dpi=(DPI, DPI), quality=92, subsampling=0, compress_level=3)
    write_atomically(path, buffer.getbuffer())
