"""Where the data of a QGIS layer is, and what to call it in messages."""

from __future__ import annotations

import os
import re
from typing import Any
from urllib.parse import unquote

from osgeo import gdal
from qgis.core import QgsProviderRegistry


def decode_source(layer: Any) -> dict[str, Any]:
    """Return the parts of a layer's source, such as `path` and `layerName`."""
    return QgsProviderRegistry.instance().decodeUri(layer.providerType(), layer.source())


def is_remote(layer: Any) -> bool:
    return "://" in unquote(layer.source())


def get_display_name(layer: Any) -> str:
    """Return the layer's name, unless it may be part of a URL with credentials, as QGIS's default names are."""
    name = unquote(layer.name())
    is_from_url = is_remote(layer) and (name in unquote(layer.source()) or re.search("[=@]|://", name))
    return "remote layer" if is_from_url else layer.name()


def get_local_path(layer: Any) -> str | None:
    """Return the path of the layer's file, or None if it is not a plain local file."""
    source = decode_source(layer)
    path = source.get("path") or ""
    return path if os.path.isfile(path) and not source.get("vsiPrefix") else None  # noqa: PTH113


def list_vector_layers(path: str) -> list[str]:
    """Return the layer names of a file in GDAL's order, whose first is the one that QGIS opens by default."""
    dataset = gdal.OpenEx(path, gdal.OF_VECTOR)
    return [dataset.GetLayer(index).GetName() for index in range(dataset.GetLayerCount())] if dataset else []


def get_layer_name(layer: Any) -> str | None:
    """Return the name of a vector layer within its local file, or None if the format has a single layer."""
    source = decode_source(layer)
    if source.get("layerName") or layer.providerType() != "ogr" or not source["path"].lower().endswith(".gpkg"):
        return source.get("layerName")
    return list_vector_layers(source["path"])[source.get("layerId") or 0]
