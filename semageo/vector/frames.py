"""Layers that are given or returned as a GeoDataFrame. Its `attrs` hold the layer's metadata."""

import os
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import pyarrow as pa
from pyproj import CRS

from semageo.arguments import check_path, reject_argument
from semageo.types import Geometries
from semageo.vector.features import Features
from semageo.vector.read import convert_frame, read_features
from semageo.vector.validation import check_coordinates

if TYPE_CHECKING:
    from geopandas import GeoDataFrame


def _convert_fields(frame: "GeoDataFrame") -> pa.Table:
    """Return the columns other than the geometry. One of mixed types becomes text."""
    columns = {}
    for name, column in frame.drop(columns=frame.geometry.name).items():
        try:
            columns[str(name)] = pa.array(column, from_pandas=True)
        except (pa.ArrowException, OverflowError):
            columns[str(name)] = pa.array(column.astype("string"), from_pandas=True)
    return pa.table(columns)


def read_layer_argument(parameter: str, layer: Any) -> Features:
    """Return the features of a vector file, a GeoDataFrame or a GeoSeries. A named index becomes fields."""
    if isinstance(layer, str | os.PathLike):
        return read_features(check_path(parameter, layer))
    from geopandas import GeoDataFrame, GeoSeries

    frame = GeoDataFrame(geometry=layer) if isinstance(layer, GeoSeries) else layer
    if not isinstance(frame, GeoDataFrame) or frame.active_geometry_name not in frame.columns:
        reject_argument(parameter, "a path, or a GeoDataFrame with a geometry column", layer)
    metadata = {key: value for key, value in frame.attrs.items() if str(key).startswith("semageo_")}
    if index_names := [name for name in frame.index.names if name is not None and name not in frame.columns]:
        frame = frame.reset_index(index_names)
    features = convert_frame(frame, f"the {parameter} argument", parameter, metadata)
    check_coordinates(features.name, features.shapes, features.crs)
    return replace(features, get_table=partial(_convert_fields, frame))


def build_geodataframe(
    table: pa.Table, geometries: Geometries, crs: CRS | None, metadata: Mapping[str, str]
) -> "GeoDataFrame":
    """Return `table` with `geometries`. An int64 column has the type `Int64`, which can hold missing values."""
    from geopandas import GeoDataFrame
    from pandas import Int64Dtype

    fields = table.to_pandas(types_mapper={pa.int64(): Int64Dtype()}.get, ignore_metadata=True)
    frame = GeoDataFrame(fields, geometry=geometries, crs=crs)
    frame.attrs.update(metadata)
    return frame
