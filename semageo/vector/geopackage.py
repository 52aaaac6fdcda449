"""Writing a GeoPackage, or replacing semageo's layers in one while preserving its other content.

A copy is modified, and then replaces the file atomically. A file that another process has open is rejected.
"""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

from semageo.errors import SemageoError, format_error
from semageo.files import create_temp_directory, get_file_signature, replace_atomically
from semageo.vector.layer import OutputLayer
from semageo.vector.ogr import write_ogr
from semageo.vector.read import FOOTPRINT_SUFFIX
from semageo.vector.schema import COMPARISON_KEY
from semageo.vector.style import build_change_style, build_detection_style, build_footprint_style

GEOPACKAGE_VERSION = "1.2"
"""Older GDAL and QGIS warn about later versions."""
CREATE_STYLES_TABLE_SQL = """
    CREATE TABLE layer_styles (
        id INTEGER PRIMARY KEY AUTOINCREMENT NOT NULL, f_table_catalog TEXT(256), f_table_schema TEXT(256),
        f_table_name TEXT(256), f_geometry_column TEXT(256), styleName TEXT(30), styleQML TEXT, styleSLD TEXT,
        useAsDefault BOOLEAN, description TEXT, owner TEXT(30), ui TEXT(30),
        update_time DATETIME DEFAULT (strftime('%Y-%m-%dT%H:%M:%fZ', 'now')));
    INSERT INTO gpkg_contents (table_name, data_type, identifier, srs_id)
    VALUES ('layer_styles', 'attributes', 'layer_styles', 0);
"""
STYLE_DESCRIPTION = "Written by semageo"


def get_layer_name(path: Path) -> str:
    """Return the stem of `path`, with a prefix if GeoPackage reserves that table name."""
    stem = path.stem.encode(errors="replace").decode()
    is_reserved = stem.lower().startswith(("gpkg", "sqlite_", "rtree_", "layer_styles"))
    is_reserved |= not (stem[0].isalnum() or stem[0] == "_")
    return f"detections_{stem}" if is_reserved else stem


def _list_layers_exclusively(path: Path) -> set[str]:
    """Return the lower-case layer names in `path`, if it exists. Raise `SemageoError` if it is open elsewhere."""
    in_use_error = SemageoError(
        f"{path} is open in another program, such as QGIS; close it there, or choose another output"
    )
    layer_names = set()
    if path.exists():
        try:
            with closing(sqlite3.connect(path, timeout=1)) as database:
                database.executescript("PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE; ROLLBACK")
                if database.execute("SELECT 1 FROM sqlite_master").fetchone():
                    layer_names = {name.lower() for (name,) in database.execute("SELECT table_name FROM gpkg_contents")}
        except sqlite3.Error as error:
            if error.sqlite_errorname.startswith("SQLITE_BUSY"):
                raise in_use_error from error
            if error.sqlite_errorname != "SQLITE_NOTADB":
                raise SemageoError(f"cannot update {path}: {format_error(error)}; choose another output") from error
    if Path(f"{path.resolve()}-wal").exists():
        raise in_use_error
    return layer_names


def check_geopackage(path: Path) -> None:
    """Raise `SemageoError` if `path` is locked or cannot be updated."""
    _list_layers_exclusively(path)


def _add_style(database: sqlite3.Connection, layer: str, style: str) -> None:
    """Save the QML `style` as the default of `layer`, unless the user has saved one for it."""
    if not database.execute("SELECT 1 FROM sqlite_master WHERE name = 'layer_styles'").fetchone():
        database.executescript(CREATE_STYLES_TABLE_SQL)
    database.execute("DELETE FROM layer_styles WHERE f_table_name = ? AND description = ?", (layer, STYLE_DESCRIPTION))
    if not database.execute("SELECT 1 FROM layer_styles WHERE f_table_name = ?", (layer,)).fetchone():
        # QGIS ignores a style whose schema is NULL.
        database.execute(
            "INSERT INTO layer_styles (f_table_catalog, f_table_schema, f_table_name, f_geometry_column, styleName,"
            " styleQML, useAsDefault, description) VALUES ('', '', ?, 'geom', 'semageo', ?, 1, ?)",
            (layer, style, STYLE_DESCRIPTION),
        )


def _write_layers(temp_path: Path, layer: OutputLayer, name: str) -> None:
    options = {"dataset_options": {"VERSION": GEOPACKAGE_VERSION}, "layer_metadata": layer.metadata}
    write_ogr(temp_path, layer, name, "GPKG", options)
    styles = {name: build_detection_style(layer.styled_classes)} if layer.styled_classes else {}
    if COMPARISON_KEY in layer.metadata:
        styles[name] = build_change_style()
    if layer.footprints is not None:
        footprints = OutputLayer(layer.footprints.schema, [layer.footprints], layer.crs, "MultiPolygon")
        write_ogr(temp_path, footprints, name + FOOTPRINT_SUFFIX, "GPKG", {})
        styles[name + FOOTPRINT_SUFFIX] = build_footprint_style()
    try:
        with closing(sqlite3.connect(temp_path)) as database, database:
            for layer_name, style in styles.items():
                _add_style(database, layer_name, style)
    except sqlite3.Error as error:
        raise OSError(format_error(error)) from error


def write_geopackage(path: Path, layer: OutputLayer) -> None:
    original_layers = _list_layers_exclusively(path)
    original_signature = get_file_signature(path)
    with create_temp_directory(path) as directory:
        temp_path = directory / "temp.gpkg"
        if original_layers:
            shutil.copy(path, temp_path)
        _write_layers(temp_path, layer, get_layer_name(path))
        # pyogrio deletes an existing file that it cannot open.
        if not original_layers <= _list_layers_exclusively(temp_path):
            raise SemageoError(f"cannot add a layer to {path} without losing its other layers; choose another output")
        if _list_layers_exclusively(path) != original_layers or get_file_signature(path) != original_signature:
            raise SemageoError(f"another program modified {path} during the write; close it there, and run again")
        replace_atomically(temp_path, path)
