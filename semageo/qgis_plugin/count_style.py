"""The style of a layer of counts: zones shaded by density and labeled with their total."""

from __future__ import annotations

from typing import Any

from qgis.core import (
    QgsClassificationEqualInterval,
    QgsExpression,
    QgsFillSymbol,
    QgsGradientColorRamp,
    QgsGraduatedSymbolRenderer,
    QgsPalLayerSettings,
    QgsVectorLayerSimpleLabeling,
)
from qgis.PyQt.QtGui import QColor

CLASS_COUNT = 5
RAMP_COLORS = ((255, 245, 200, 110), (200, 40, 20, 110))


def _select_latest(layer: Any, field_name: str) -> str:
    """Return an expression for a field that is NULL except on the last date, since a zone's rows lie on each other."""
    if layer.fields().indexOf("date") < 0:
        return QgsExpression.quotedColumnRef(field_name)
    return f'if(coalesce("date" = maximum("date"), true), {QgsExpression.quotedColumnRef(field_name)}, NULL)'


def apply_count_style(layer: Any) -> None:
    # semageo prefixes its field if the zones have one of that name.
    names = layer.fields().names()
    renderer = QgsGraduatedSymbolRenderer(
        _select_latest(layer, "count_density" if "count_density" in names else "density")
    )
    renderer.setSourceSymbol(QgsFillSymbol.createSimple({"outline_color": "white"}))
    renderer.setSourceColorRamp(QgsGradientColorRamp(*(QColor(*color) for color in RAMP_COLORS)))
    method = QgsClassificationEqualInterval()
    method.setLabelFormat("%1 – %2 per km²")
    method.setLabelPrecision(0)
    renderer.setClassificationMethod(method)
    renderer.updateClasses(layer, CLASS_COUNT)
    if renderer.ranges():
        layer.setRenderer(renderer)
    settings = QgsPalLayerSettings()
    settings.fieldName, settings.isExpression = _select_latest(layer, "total"), True
    text_format = settings.format()
    text_format.buffer().setEnabled(True)
    settings.setFormat(text_format)
    layer.setLabeling(QgsVectorLayerSimpleLabeling(settings))
    layer.setLabelsEnabled(True)
