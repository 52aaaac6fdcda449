"""The color of each class and change, and the QGIS styles that use them."""

import itertools
from collections.abc import Mapping, Sequence
from xml.etree.ElementTree import Element, SubElement, tostring

from semageo.vector.schema import ARRIVED, LEFT, STAYED, UNKNOWN

Color = tuple[int, int, int]
"""Red, green and blue, from 0 to 255."""

# Bright enough to stand out on imagery.
CLASS_COLORS = (
    (255, 230, 0),
    (255, 90, 30),
    (0, 230, 255),
    (255, 60, 230),
    (70, 255, 70),
    (255, 255, 255),
    (110, 140, 255),
    (255, 170, 170),
)
# Distinct with red-green color blindness too.
CHANGE_COLORS = {ARRIVED: (0, 230, 255), LEFT: (255, 90, 30), STAYED: (255, 255, 255), UNKNOWN: (255, 230, 0)}
CHANGE_LINE_STYLES = {UNKNOWN: "dot"}


def assign_class_colors(class_names: Sequence[str]) -> dict[str, Color]:
    return dict(zip(class_names, itertools.cycle(CLASS_COLORS)))


def _add_outline_symbol(parent: Element, name: str, color: Color, line_style: str) -> None:
    symbol = SubElement(parent, "symbol", type="fill", name=name, alpha="1")
    options = SubElement(SubElement(symbol, "layer", {"class": "SimpleFill", "enabled": "1"}), "Option", type="Map")
    color_text = ",".join(map(str, (*color, 255)))
    values = {"style": "no", "outline_style": line_style, "outline_color": color_text, "outline_width": "0.4"}
    for key, value in values.items():
        SubElement(options, "Option", type="QString", name=key, value=value)


def _create_style(renderer_type: str) -> tuple[Element, Element]:
    root = Element("qgis", version="3.22.0", styleCategories="Symbology")
    return root, SubElement(root, "renderer-v2", type=renderer_type)


def _build_categorized_style(field: str, colors: Mapping[str, Color], line_styles: Mapping[str, str]) -> str:
    root, renderer = _create_style("categorizedSymbol")
    renderer.set("attr", field)
    categories, symbols = SubElement(renderer, "categories"), SubElement(renderer, "symbols")
    for index, (name, color) in enumerate(colors.items()):
        SubElement(categories, "category", value=name, label=name, symbol=str(index), render="true")
        _add_outline_symbol(symbols, str(index), color, line_styles.get(name, "solid"))
    return tostring(root, "unicode")


def build_detection_style(class_names: Sequence[str]) -> str:
    """Return QML that draws outlines in the color of each class."""
    return _build_categorized_style("class", assign_class_colors(class_names), {})


def build_change_style() -> str:
    """Return QML that draws outlines in the color of each value of `change`."""
    return _build_categorized_style("change", CHANGE_COLORS, CHANGE_LINE_STYLES)


def build_footprint_style() -> str:
    """Return QML that draws a dashed outline without a fill."""
    root, renderer = _create_style("singleSymbol")
    _add_outline_symbol(SubElement(renderer, "symbols"), "0", (160, 160, 160), "dash")
    return tostring(root, "unicode")
