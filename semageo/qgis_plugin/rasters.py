"""Passing raster layers to semageo: files and COGs by their location, and web maps as fetched GeoTIFFs."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

from osgeo import gdal
from qgis.core import QgsCoordinateReferenceSystem, QgsProcessingException, QgsRectangle

from .area import Area
from .invocation import Invocation, format_options
from .layers import decode_source, get_display_name, get_local_path
from .web_maps import fetch_web_map

DEFAULT_PIXEL_SIZE_M = 0.3
"""At which a web map is fetched for a model that records no resolution."""


def is_file_raster(layer: Any) -> bool:
    return layer.providerType() == "gdal"


def get_assigned_crs(layer: Any) -> str | None:
    """Return the WKT of a file's CRS if it was assigned in QGIS, and the raster has map coordinates."""
    provider = layer.dataProvider()
    # QGIS may give the project's CRS to a non-georeferenced image, which it draws in pixel coordinates.
    has_pixel_extent = provider.extent() == QgsRectangle(0, -provider.ySize(), provider.xSize(), 0)
    if not is_file_raster(layer) or not layer.crs().isValid() or layer.crs() == provider.crs() or has_pixel_extent:
        return None
    return layer.crs().toWkt(QgsCoordinateReferenceSystem.WktVariant.WKT_PREFERRED)


def get_shared_assigned_crs(layers: list[Any]) -> str | None:
    """Return the CRS that is assigned to all `layers`, if any. Unlike a VRT, `--crs` keeps their sidecars and names."""
    assigned_crss = set(map(get_assigned_crs, layers))
    return assigned_crss.pop() if len(assigned_crss) == 1 else None


def _get_fetch_pixel_size_m(invocation: Invocation) -> float:
    pixel_size_m = invocation.get_number("PIXEL_SIZE") or invocation.get_number("RESOLUTION")
    if not pixel_size_m:
        options = format_options(invocation.get_options("CLASS_NAMES", "LAYOUT"))
        model_names = filter(None, [invocation.get_text("MODEL")])
        pixel_size_m = invocation.query_program("models", "--json", *options, "--", *model_names)[0]["resolution"]
    return pixel_size_m or DEFAULT_PIXEL_SIZE_M


def locate_raster(invocation: Invocation, layer: Any, area: Area | None) -> str:
    """Return what semageo opens for `layer`. A web map is fetched over `area`."""
    if not is_file_raster(layer):
        return fetch_web_map(invocation, layer, area, _get_fetch_pixel_size_m(invocation))
    source = decode_source(layer)
    invocation.environment_variables.update(source.get("credentialOptions") or {})
    location = layer.dataProvider().dataSourceUri(True) if source.get("authcfg") else layer.source()
    return re.sub(r"\|(option|credential):.*", "", location)


def locate_raster_with_crs(invocation: Invocation, layer: Any, area: Area | None) -> str:
    """Like `locate_raster`, but apply an assigned CRS through a VRT, for commands that read several rasters."""
    location, crs = locate_raster(invocation, layer, area), get_assigned_crs(layer)
    if crs is None:
        return location
    # The file's name may hold the date.
    path = invocation.create_temp_path(Path(get_local_path(layer) or get_display_name(layer)).stem, ".vrt")
    if gdal.Translate(path, location, format="VRT", outputSRS=crs) is None:
        raise QgsProcessingException(f"Cannot apply the CRS of {get_display_name(layer)}; export it to a GeoTIFF.")
    return path


def get_raster_options(invocation: Invocation, layers: list[Any]) -> dict[str, Any]:
    """Return `--bands` and `--pixel-size`. A fetched web map has its true pixel size already."""
    has_only_files = all(map(is_file_raster, layers))
    return {"bands": invocation.get_text("BANDS"), "pixel-size": has_only_files and invocation.get_number("PIXEL_SIZE")}


def get_search_options(invocation: Invocation, layers: list[Any], area: Area | None) -> dict[str, Any]:
    """Return the options for the parameters of `parameters.create_search_parameters`."""
    return {
        **get_raster_options(invocation, layers),
        **invocation.get_options("CLASSES", "MODEL", "CLASS_NAMES", "LAYOUT"),
        "score": invocation.get_number("SCORE"),
        "resolution": invocation.get_number("RESOLUTION"),
        "aoi": area and area.export(invocation),
        "progress": True,
    }
