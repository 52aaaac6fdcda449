"""Detections as Arrow tables, with their geometries as WKB in the column `geometry`."""

import csv
import io
from collections.abc import Sequence

import pyarrow as pa
import shapely
from pyproj import CRS

from semageo.geo.antimeridian import reproject
from semageo.geo.crs import WGS84
from semageo.types import Geometries

TIME = pa.timestamp("ms", "UTC")
DETECTION_SCHEMA = pa.schema(
    {
        "class": pa.string(),
        "score": pa.float64(),
        "width_m": pa.float64(),
        "height_m": pa.float64(),
        "length_m": pa.float64(),
        "breadth_m": pa.float64(),
        "azimuth": pa.float64(),
        "truncated": pa.bool_(),
        "source": pa.string(),
        "acquired": TIME,
        "geometry": pa.binary(),
    }
)
ARRIVED, LEFT, STAYED, UNKNOWN = CHANGES = ("arrived", "left", "stayed", "unknown")
"""The values of the field `change`."""
CHANGE_SCHEMA = DETECTION_SCHEMA.insert(0, pa.field("change", pa.string()))
COMPARISON_KEY = "semageo_comparison"
"""The metadata item of a layer of changes: JSON with the `source` values of `before` and `after`, and the `offset`."""
FOOTPRINT_SCHEMA = pa.schema({"source": pa.string(), "acquired": TIME, "classes": pa.string(), "geometry": pa.binary()})


def join_class_names(names: Sequence[str]) -> str:
    """Format the `classes` field of a footprint: one CSV row, so that a name may contain a comma."""
    row = io.StringIO()
    csv.writer(row).writerow(names)
    return row.getvalue().removesuffix("\r\n")


def split_class_names(text: str) -> list[str]:
    return [name.strip() for row in csv.reader(io.StringIO(text)) for name in row if name.strip()]


def read_geometries(table: pa.Table) -> Geometries:
    return shapely.from_wkb(table["geometry"].to_numpy(zero_copy_only=False))


def reproject_to_wgs84(table: pa.Table, crs: CRS | None) -> pa.Table:
    column = pa.array(shapely.to_wkb(reproject(read_geometries(table), crs, WGS84)), pa.binary())
    return table.set_column(table.schema.get_field_index("geometry"), "geometry", column)
