"""Streaming a layer through one of GDAL's vector drivers."""

import importlib
import sys
import threading
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import pyarrow as pa

from semageo.errors import format_error
from semageo.imports import block_imports, unneeded_modules
from semageo.vector.crs import encode_crs
from semageo.vector.layer import OutputLayer
from semageo.vector.paths import create_literal_path

MAX_BATCH_ROWS = 20_000


def start_importing() -> None:
    """Import pyogrio's slow dependencies on a background thread, while the model loads, or skip them.

    pyogrio itself must be imported by the thread that uses it, which is where it catches GDAL's errors.
    """
    if "pandas" in unneeded_modules and "pandas" not in sys.modules:
        # Both libraries look for pandas once, and write Arrow tables without it.
        with block_imports("pandas", "geopandas"):
            importlib.import_module("pyogrio")
            pa.array([])
    else:
        threading.Thread(target=importlib.import_module, args=("geopandas",)).start()


def _check_disk_space(path: Path) -> None:
    """Raise `OSError` if `path` cannot grow. Some drivers silently truncate a file on a full disk."""
    with path.open("ab") as file:
        size = file.tell()
        file.write(bytes(8192))
        file.flush()
        file.truncate(size)


def write_ogr(path: Path, layer: OutputLayer, name: str, driver: str, options: Mapping[str, Any]) -> None:
    """Write `path`, which must be in a temporary directory and have no URI syntax in its name.

    `options` go to pyogrio's `write_arrow`. GDAL's failures raise OSError.
    """
    import pyogrio
    import pyogrio.errors

    producer_errors: list[BaseException] = []

    def iter_batches() -> Iterator[pa.RecordBatch]:
        # An exception that passed through GDAL would lose its type, and Ctrl-C would become a write error.
        try:
            for table in layer.tables:
                yield from table.to_batches(MAX_BATCH_ROWS)
        except (Exception, KeyboardInterrupt) as error:
            producer_errors.append(error)

    has_geometry = "geometry" in layer.schema.names
    try:
        encoding = encode_crs(layer.crs, driver) if layer.crs else None
        with create_literal_path(path) as literal_path:
            pyogrio.write_arrow(
                pa.RecordBatchReader.from_batches(layer.schema, iter_batches()),
                literal_path,
                layer=name.encode(errors="replace").decode(),
                driver=driver,
                geometry_name="geometry" if has_geometry else None,
                geometry_type=layer.geometry_type if has_geometry else None,
                crs=encoding.wkt if encoding else None,
                **options,
            )
        if encoding:
            encoding.update_prj(path)
        if producer_errors:
            raise producer_errors[0]
    except (pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError) as error:
        raise OSError(format_error(error)) from error
    for file in path.parent.iterdir():
        _check_disk_space(file)
