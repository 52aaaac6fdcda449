"""Reading vector files: AOIs, zones, labels and detection layers."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import shapely
from pyproj import CRS
from pyproj.exceptions import CRSError

from semageo.errors import SemageoError, format_error
from semageo.geo.antimeridian import LONGITUDE_PERIOD_DEG, wrap_longitudes
from semageo.types import Array, Geometries
from semageo.vector.features import Features
from semageo.vector.paths import create_literal_path
from semageo.vector.validation import check_coordinates, check_geojson_features, check_wkt_column

if TYPE_CHECKING:
    import pyarrow as pa
    from geopandas import GeoDataFrame

FOOTPRINT_SUFFIX = "_footprint"
LAYER_SEPARATOR = "|layername="
"""QGIS's way to name one layer of a file: `survey.gpkg|layername=zones`."""
PARQUET_SUFFIXES = (".parquet", ".geoparquet")
SINGLE_LAYER_SUFFIXES = (".geojson", ".csv", ".shp", ".fgb")


def _select_default_layer(path: Path, layers: Array) -> str:
    """Select from pyogrio's (name, geometry type) rows. Footprint layers are skipped, and polygons preferred."""
    names = [name for name, geometry_type in layers if geometry_type]
    names = [name for name in names if name.removesuffix(FOOTPRINT_SUFFIX) not in set(names) - {name}]
    polygon_layer_names = [
        name
        for name, geometry_type in layers
        if name in names and "Point" not in geometry_type and "Line" not in geometry_type
    ]
    names = polygon_layer_names or names
    if not names:
        raise SemageoError(f"{path} has no layer with geometries; provide a polygon layer")
    if len(names) > 1:
        raise SemageoError(
            f"{path} has the layers {', '.join(names)}; name one, as in '{path}{LAYER_SEPARATOR}{names[0]}'"
        )
    return str(names[0])


def split_layer_name(source: str | Path) -> tuple[str, str]:
    """Split `source` into a file path and a layer name, which is empty if none follows `LAYER_SEPARATOR`."""
    text = str(source)
    if LAYER_SEPARATOR not in text or os.path.exists(text):  # noqa: PTH110
        return text, ""
    file, _, layer = text.rpartition(LAYER_SEPARATOR)
    # The separator can be part of both names: a layer is named after its file.
    while LAYER_SEPARATOR in file and not os.path.exists(file):  # noqa: PTH110
        file, _, prefix = file.rpartition(LAYER_SEPARATOR)
        layer = prefix + LAYER_SEPARATOR + layer
    return file, layer


@contextmanager
def _open_vector_file(path: Path) -> Iterator[Path]:
    """Yield the path to pass to pyogrio, and convert read errors to `SemageoError`."""
    import pyogrio.errors as errors  # Slow to import, and only needed to read a vector file.

    with create_literal_path(path) as literal_path:
        try:
            yield literal_path
        except UnicodeError as error:
            raise SemageoError(f"{path} is not UTF-8 text; save it as UTF-8") from error
        except (errors.DataSourceError, errors.DataLayerError, CRSError, ValueError, shapely.GEOSException) as error:
            cause = format_error(error).partition("; It might help")[0].replace(str(literal_path), str(path))
            raise SemageoError(
                f"cannot read {path} as a vector layer ({cause}); provide a file that QGIS can open"
            ) from error


def _select_metadata(items: Mapping[str, str]) -> dict[str, str]:
    """Return the `semageo_*` items. GeoJSON and FlatGeobuf hold them as a JSON object in the description."""
    with suppress(ValueError, TypeError):
        items = {**json.loads(items.get("DESCRIPTION", "{}")), **items}
    return {key: value for key, value in items.items() if key.startswith("semageo_")}


def convert_frame(frame: "GeoDataFrame", name: str, layer: str, metadata: Mapping[str, str]) -> Features:
    # A nullable column's pd.NA has no truth value.
    fields = {
        str(field): column.to_numpy(object, na_value=None) if column.hasnans else column.to_numpy()
        for field, column in frame.drop(columns=frame.geometry.name).items()
    }
    # A copy of every geometry would double the memory.
    geometries = frame.geometry.force_2d() if frame.geometry.has_z.any() else frame.geometry
    return Features(name, layer, geometries.to_numpy(copy=True), fields, frame.crs, metadata)


def _read_parquet(path: Path) -> Features:
    import geopandas
    import pyarrow.parquet

    with path.open("rb") as file:
        metadata = pyarrow.parquet.read_schema(file).metadata or {}
        geo_frame = geopandas.read_parquet(file)
    items = {key.decode(errors="replace"): value.decode(errors="replace") for key, value in metadata.items()}
    return convert_frame(geo_frame, str(path), path.stem, _select_metadata(items))


def _matches_longitudes(geometries: Geometries, values: Array) -> bool:
    """Whether the x coordinates of `geometries` are the longitudes in `values`, as in a CSV from semageo."""
    import pandas as pd

    differences = shapely.bounds(geometries)[:, 0] - pd.to_numeric(values, errors="coerce")
    differences = differences[np.isfinite(differences)]
    return not len(differences) or bool(
        np.median(np.abs(wrap_longitudes(differences))) < 1 and np.abs(differences).max() < LONGITUDE_PERIOD_DEG + 1
    )


def _get_encoding(path: Path) -> str | None:
    """Return UTF-8 for a CSV file, which pyogrio would decode by the locale. Other formats declare an encoding."""
    return "UTF-8" if path.suffix.lower() == ".csv" else None


def _read_ogr(path: Path, literal_path: Path, layer: str) -> Features:
    import pyogrio
    import pyogrio.raw

    if path.suffix.lower() in SINGLE_LAYER_SUFFIXES:
        # Listing the layers would parse a GeoJSON file once more. `literal_path` may have another stem.
        layer = "" if layer == path.stem else layer
    elif not layer:
        layer = _select_default_layer(path, pyogrio.list_layers(literal_path))
    options = {"layer": layer or None, "encoding": _get_encoding(path)}
    info = pyogrio.read_info(literal_path, **options)
    header, _, wkb, columns = pyogrio.raw.read(literal_path, force_2d=True, datetime_as_string=True, **options)
    if wkb is None:
        remedy = "name the column WKT in its first row" if info["driver"] == "CSV" else "provide a polygon layer"
        raise SemageoError(f"{path} has no layer with geometries; {remedy}")
    crs = CRS(header["crs"]).to_2d() if header["crs"] else None
    # GeoPackage encodes a missing CRS as one of these placeholders.
    crs = None if crs and crs.name.lower().startswith("undefined") else crs
    fields = dict(zip(header["fields"], columns, strict=True))
    geometries = shapely.from_wkb(wkb, on_invalid="fix")
    if info["driver"] == "GeoJSON" and path.suffix.lower() in (".geojson", ".json"):
        check_geojson_features(path, geometries)
    if info["driver"] == "CSV":
        csv_columns = {name.casefold(): values for name, values in fields.items()}
        if "wkt" in csv_columns:
            check_wkt_column(path, geometries, csv_columns["wkt"])
        # The driver takes the CRS from a .prj file of the same stem, which may belong to a Shapefile.
        if "longitude" in csv_columns and (not crs or _matches_longitudes(geometries, csv_columns["longitude"])):
            crs = CRS.from_epsg(4326)
    metadata = _select_metadata(info["layer_metadata"] or {})
    return Features(str(path), info["layer_name"], geometries, fields, crs, metadata)


def read_layer(path: Path, layer: str = "") -> Features:
    """Read the named layer, or the file's only layer of geometries. Dates and times of OGR formats are ISO text."""
    with _open_vector_file(path) as literal_path:
        is_parquet = path.suffix.lower() in PARQUET_SUFFIXES
        features = _read_parquet(path) if is_parquet else _read_ogr(path, literal_path, layer)
    check_coordinates(path, features.shapes, features.crs)
    return features


def read_features(source: str | Path) -> Features:
    """Read a file's only layer of geometries, or the layer whose name follows `LAYER_SEPARATOR`."""
    file, layer = split_layer_name(source)
    if not os.path.exists(file):  # noqa: PTH110
        raise SemageoError(f"{file} does not exist; check the path")
    return read_layer(Path(file), layer)


def list_layer_names(path: Path, *, spatial_only: bool = False) -> list[str]:
    import pyogrio

    with _open_vector_file(path) as literal_path:
        return [name for name, geometry_type in pyogrio.list_layers(literal_path) if geometry_type or not spatial_only]


def read_attribute_table(features: Features) -> "pa.Table":
    """Read the fields of `features` again with their exact types, which NumPy lacks for nulls, lists and offsets."""
    import pyarrow.parquet
    import pyogrio

    if features.get_table:
        return features.get_table()
    path = Path(features.name)
    with _open_vector_file(path) as literal_path:
        if path.suffix.lower() not in PARQUET_SUFFIXES:
            options = {"layer": features.layer, "read_geometry": False, "datetime_as_string": True}
            table = pyogrio.read_arrow(literal_path, encoding=_get_encoding(path), **options)[1]
            table.validate(full=True)
            return table
        with path.open("rb") as file:
            table = pyarrow.parquet.read_table(file)
        geometry_columns = json.loads(table.schema.metadata[b"geo"])["columns"]
        names = [name for name in table.column_names if name not in geometry_columns]
        return table.select([name for name in names if not name.startswith("__index_level_")])
