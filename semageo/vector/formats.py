"""The output formats, selected by file suffix. Every write is atomic."""

import json
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import shapely
from pyproj import CRS

from semageo.errors import SemageoError
from semageo.files import check_output, copy_permissions, create_temp_directory, replace_atomically
from semageo.geo.crs import WGS84
from semageo.types import Geometries
from semageo.vector.crs import SHAPEFILE_DRIVER, encode_crs, remove_wrong_id
from semageo.vector.csv import GEOMETRY_COLUMNS, write_csv
from semageo.vector.fields import MAX_DBF_NAME_BYTES, convert_to_ogr_types, make_names_unique, shorten_sources
from semageo.vector.footprints import MAX_EMBEDDED_BYTES, METADATA_KEY, encode_footprints, get_sidecar_path
from semageo.vector.geopackage import check_geopackage, write_geopackage
from semageo.vector.layer import OutputLayer
from semageo.vector.ogr import write_ogr
from semageo.vector.schema import reproject_to_wgs84

SHAPEFILE_PARTS = (".shx", ".dbf", ".prj", ".cpg", ".qix", ".sbn", ".sbx", ".qpj")


def _reproject_layer_to_wgs84(layer: OutputLayer) -> OutputLayer:
    return replace(layer, tables=(reproject_to_wgs84(table, layer.crs) for table in layer.tables), crs=WGS84)


def _write_geojson(temp_path: Path, layer: OutputLayer, name: str) -> None:
    options = {"RFC7946": "YES", "COORDINATE_PRECISION": "12", "DESCRIPTION": json.dumps(layer.metadata)}
    write_ogr(temp_path, _reproject_layer_to_wgs84(layer), name, "GeoJSON", {"layer_options": options})


def _write_flatgeobuf(temp_path: Path, layer: OutputLayer, name: str) -> None:
    write_ogr(temp_path, layer, name, "FlatGeobuf", {"layer_options": {"DESCRIPTION": json.dumps(layer.metadata)}})


def _write_shapefile(temp_path: Path, layer: OutputLayer, name: str) -> None:
    write_ogr(temp_path, layer, temp_path.stem, SHAPEFILE_DRIVER, {"encoding": "UTF-8"})


def _write_geoparquet(temp_path: Path, layer: OutputLayer, name: str) -> None:
    import pyarrow.parquet

    crs = layer.crs and remove_wrong_id(layer.crs).to_json_dict()
    column = {"encoding": "WKB", "geometry_types": [layer.geometry_type], "crs": crs}
    geo = {"version": "1.0.0", "primary_column": "geometry", "columns": {"geometry": column}}
    schema = layer.schema.with_metadata({"geo": json.dumps(geo), **layer.metadata})
    with temp_path.open("wb") as file, pyarrow.parquet.ParquetWriter(file, schema) as writer:
        for table in layer.tables:
            writer.write_table(table)


def _write_csv(temp_path: Path, layer: OutputLayer, name: str) -> None:
    with temp_path.open("w", newline="", encoding="utf-8") as file:
        write_csv(file, layer.schema, _reproject_layer_to_wgs84(layer).tables if layer.crs else layer.tables)


@dataclass(frozen=True)
class Format:
    name: str
    driver: str | None
    """The GDAL driver that writes the format, if one does."""
    write_single_layer: Callable[[Path, OutputLayer, str], None] | None
    """Takes a temporary path, the layer and its name. None for GeoPackage, which is updated instead of replaced."""
    wgs84: bool = False
    """Whether the format stores WGS 84 coordinates only."""
    has_metadata: bool = True
    """Whether the file can store layer metadata. Otherwise it goes to a sidecar."""

    def check_crs(self, crs: CRS | None) -> None:
        """Raise `SemageoError` if the format would store `crs` as a different CRS."""
        if crs and self.driver and not self.wgs84:
            encode_crs(crs, self.driver)

    def write(self, path: Path, layer: OutputLayer) -> None:
        if not self.write_single_layer:
            return write_geopackage(path, layer)
        if self.driver == SHAPEFILE_DRIVER and layer.footprints is not None:
            layer = replace(
                layer, tables=map(shorten_sources, layer.tables), footprints=shorten_sources(layer.footprints)
            )
        with create_temp_directory(path) as directory:
            # The FlatGeobuf driver interprets a path with an upper-case suffix as a directory.
            temp_path = directory / f"temp{path.suffix.lower()}"
            if layer.footprints is not None:
                record = encode_footprints(layer.footprints, layer.crs)
                metadata = layer.metadata | {METADATA_KEY: record}
                if self.has_metadata and len(record) <= MAX_EMBEDDED_BYTES:
                    layer = replace(layer, metadata=metadata)
                else:
                    get_sidecar_path(temp_path).write_text(json.dumps(metadata, indent=1), "ascii")
            elif layer.metadata and self.driver == SHAPEFILE_DRIVER:
                get_sidecar_path(temp_path).write_text(json.dumps(layer.metadata, indent=1), "ascii")
            self.write_single_layer(temp_path, layer, path.stem)
            _replace_output_files(temp_path, path)


def _replace_output_files(temp_path: Path, path: Path) -> None:
    """Move a written layer's files to `path`, in an order that never leaves old and new files readable together."""
    files = list(zip(list_output_files(temp_path), list_output_files(path), strict=True))
    main_file, *shapefile_parts, sidecar = files
    for temp_file, file in files:
        if temp_file.exists() and path.exists():
            copy_permissions(file if file.exists() else path, temp_file)
    get_sidecar_path(path).unlink(missing_ok=True)
    if shapefile_parts:
        # Several files cannot be replaced atomically. Without its .shp, a mixture of old and new parts does not open.
        path.unlink(missing_ok=True)
    for temp_file, file in (*shapefile_parts, main_file, sidecar):
        if temp_file.exists():
            replace_atomically(temp_file, file)
        else:
            file.unlink(missing_ok=True)


_GEOJSON = Format("GeoJSON", "GeoJSON", _write_geojson, wgs84=True)
_GEOPARQUET = Format("GeoParquet", None, _write_geoparquet)
FORMATS = {
    ".gpkg": Format("GeoPackage", "GPKG", None),
    ".geojson": _GEOJSON,
    ".json": _GEOJSON,
    ".parquet": _GEOPARQUET,
    ".geoparquet": _GEOPARQUET,
    ".fgb": Format("FlatGeobuf", "FlatGeobuf", _write_flatgeobuf),
    ".shp": Format("Shapefile", SHAPEFILE_DRIVER, _write_shapefile, has_metadata=False),
    ".csv": Format("CSV", None, _write_csv, wgs84=True, has_metadata=False),
}


def get_format(path: Path, *, accepts_directory: bool = False) -> Format:
    if path.suffix.lower() not in FORMATS:
        alternative = ", or / for a directory" if accepts_directory else ""
        raise SemageoError(f"output {path} has an unknown suffix; use one of {', '.join(FORMATS)}{alternative}")
    return FORMATS[path.suffix.lower()]


def list_output_files(path: Path) -> list[Path]:
    """Return every file that writing the layer `path` may replace or delete, `path` first. They need not exist."""
    suffix = path.suffix.lower()
    parts = SHAPEFILE_PARTS if suffix == ".shp" else ()
    sidecars = [] if suffix == ".gpkg" else [get_sidecar_path(path)]
    return [path, *(path.with_suffix(part.upper() if path.suffix.isupper() else part) for part in parts), *sidecars]


def check_layer_output(path: Path, *, overwrite: bool) -> None:
    """Raise `SemageoError` if the layer `path` cannot be written. Call this before any expensive work."""
    get_format(path)
    for file in list_output_files(path):
        is_orphaned_sidecar = file == get_sidecar_path(path) and not path.exists()
        check_output(file, overwrite=overwrite or is_orphaned_sidecar)
    if path.suffix.lower() == ".gpkg":
        check_geopackage(path)


def _adapt_fields(table: pa.Table, output_format: Format, has_geometry: bool) -> pa.Table:
    """Rename and convert the columns that `output_format` cannot store as they are."""
    if output_format.driver == SHAPEFILE_DRIVER:
        names = make_names_unique(table.column_names, ["geometry"], MAX_DBF_NAME_BYTES)
    else:
        reserved_names = GEOMETRY_COLUMNS if output_format.name == "CSV" and has_geometry else ()
        names = make_names_unique(table.column_names, reserved_names)
    table = table.rename_columns(names).replace_schema_metadata()
    return convert_to_ogr_types(table) if output_format.driver else table


def write_polygons(
    path: Path, table: pa.Table, polygons: Geometries, crs: CRS | None, metadata: dict[str, str]
) -> None:
    """Write `polygons`, in `crs`, with the fields in `table`. Without a geodetic CRS, a CSV holds the fields alone."""
    output_format = get_format(path)
    has_geometry = not output_format.wgs84 or bool(crs and crs.geodetic_crs)
    table = _adapt_fields(table, output_format, has_geometry)
    if not has_geometry:
        if output_format.name != "CSV":
            raise SemageoError(
                f"{output_format.name} needs a geodetic CRS, which the layer for {path} lacks; write a .gpkg instead"
            )
        return output_format.write(path, OutputLayer(table.schema, [table], None))
    is_single_part = (shapely.get_type_id(polygons) == shapely.GeometryType.POLYGON).all()
    if not is_single_part:
        polygons = np.array([shapely.MultiPolygon(shapely.get_parts(polygon).tolist()) for polygon in polygons])
    table = table.append_column("geometry", pa.array(shapely.to_wkb(polygons), pa.binary()))
    return output_format.write(
        path, OutputLayer(table.schema, [table], crs, "Polygon" if is_single_part else "MultiPolygon", metadata)
    )
