"""Storing the footprints and searched classes of a detection layer, and reading them back.

A GeoPackage holds them as a second layer. Other formats hold a JSON record, in their metadata or in a sidecar file.
"""

import base64
import json
from collections.abc import Set
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import shapely
from pyproj import CRS
from pyproj.exceptions import CRSError

from semageo.errors import SemageoError
from semageo.files import read_text
from semageo.urls import redact_location
from semageo.vector.features import Features
from semageo.vector.read import FOOTPRINT_SUFFIX, list_layer_names, read_layer

METADATA_KEY = "semageo_footprints"
SIDECAR_SUFFIX = ".semageo.json"
RECORD_VERSION = 1
MAX_EMBEDDED_BYTES = 8_000_000
"""A larger record goes to the sidecar, because readers reject a FlatGeobuf header of over 10 MiB."""


def get_sidecar_path(path: Path) -> Path:
    """Return the sidecar's path, which is next to the target if `path` is a symbolic link."""
    target = path.resolve() if path.is_symlink() else path
    return target.with_name(target.name + SIDECAR_SUFFIX)


def add_sidecar_metadata(detections: Features) -> Features:
    """Return `detections` with the metadata items of its sidecar file, if it has one. Its own items take precedence."""
    sidecar = get_sidecar_path(Path(detections.name))
    if not sidecar.is_file():
        return detections
    try:
        return replace(detections, metadata={**json.loads(read_text(sidecar)), **detections.metadata})
    except (ValueError, TypeError) as error:
        raise SemageoError(f"{sidecar} is corrupt; delete it, or run detect again with --overwrite") from error


def encode_footprints(footprints: pa.Table, crs: CRS | None) -> str:
    """Serialize a table of `FOOTPRINT_SCHEMA` as ASCII JSON, with geometries as Base64 WKB in `crs`."""
    scenes = [
        {
            "source": row["source"],
            "acquired": row["acquired"].isoformat() if row.get("acquired") else None,
            "classes": row["classes"],
            "geometry": base64.b64encode(row["geometry"]).decode(),
        }
        for row in footprints.to_pylist()
    ]
    return json.dumps({"version": RECORD_VERSION, "crs": crs and crs.to_wkt(), "scenes": scenes})


def _decode_footprints(text: str, name: str) -> Features:
    try:
        record = json.loads(text)
        if record["version"] > RECORD_VERSION:
            raise SemageoError(f"the footprints in {name} were written by a newer semageo; upgrade semageo")
        scenes = record["scenes"]
        fields = {key: np.array([scene[key] for scene in scenes], object) for key in ("source", "acquired", "classes")}
        geometries = shapely.from_wkb(np.array([base64.b64decode(scene["geometry"]) for scene in scenes], object))
        return Features(name, "", geometries, fields, CRS(record["crs"]) if record["crs"] else None)
    except (ValueError, KeyError, TypeError, CRSError, shapely.errors.ShapelyError) as error:
        raise SemageoError(f"the footprints in {name} are corrupt; run detect again with --overwrite") from error


def _read_footprint_layer(detections: Features, layer: str) -> Features | None:
    footprints = read_layer(Path(detections.name), layer)
    return footprints if {"source", "classes"} <= footprints.fields.keys() else None


def _has_any_source(footprints: Features, sources: Set[str]) -> bool:
    return not sources.isdisjoint(redact_location(str(source).strip()) for source in footprints.fields["source"])


def read_footprints(detections: Features, sources: Set[str]) -> Features | None:
    """Read the footprints of `detections`, with the fields `source`, `classes` and optionally `acquired`.

    `sources` are the scene names in the layer. Footprints that share none of them are stale, and are ignored.
    """
    path = Path(detections.name)
    own_layer = detections.layer + FOOTPRINT_SUFFIX
    is_geopackage = path.suffix.lower() == ".gpkg"
    layers = [name for name in list_layer_names(path) if name.endswith(FOOTPRINT_SUFFIX)] if is_geopackage else []
    footprints = None
    if own_layer in layers:
        footprints = _read_footprint_layer(detections, own_layer)
    elif METADATA_KEY in detections.metadata:
        footprints = _decode_footprints(detections.metadata[METADATA_KEY], detections.name)
    if footprints and (not sources or _has_any_source(footprints, sources)):
        return footprints
    # A copy of the detection layer under another name shares the original's footprint layer.
    candidates = filter(None, (_read_footprint_layer(detections, name) for name in layers if name != own_layer))
    matches = [candidate for candidate in candidates if _has_any_source(candidate, sources)]
    return matches[0] if len(matches) == 1 else None
