"""The QGIS plugin. It is copied into QGIS and runs in QGIS's own Python, so it imports nothing of semageo."""

from typing import Any


def classFactory(iface: Any) -> Any:
    from .provider import Plugin

    return Plugin()
