"""Scenes and vector layers for the tests of writing, counting and evaluating layers."""

import json
from datetime import datetime

import geopandas
import pyarrow as pa
import pyogrio
import shapely
from affine import Affine
from pyproj import CRS, Transformer
from scenes import CARS, GRID, UTM, paint_scene, to_map_boxes, write_raster

from semageo.vector.formats import get_format
from semageo.vector.layer import OutputLayer
from semageo.vector.schema import CHANGE_SCHEMA, COMPARISON_KEY, FOOTPRINT_SCHEMA

SUFFIXES = [".gpkg", ".geojson", ".parquet", ".fgb", ".shp", ".csv"]


def write_scene(path, pixels, time=None, offset=(0, 0), scale=1):
    tags = {"ACQUISITIONDATETIME": time} if time else {}
    transform = GRID * Affine.translation(*offset) * Affine.scale(scale)
    return write_raster(path, pixels, transform=transform, edit=lambda dataset: dataset.update_tags(**tags))


def write_boxes(path, boxes, **fields):
    geopandas.GeoDataFrame(fields, geometry=to_map_boxes(boxes)).to_file(path)
    return path


def append_features(path, boxes, **fields):
    frame = geopandas.GeoDataFrame(fields, geometry=to_map_boxes(boxes))
    pyogrio.write_dataframe(frame, path, layer=path.stem, append=True)


def write_antimeridian_scene(path, crs):
    """Write a scene whose second car lies on the antimeridian, and return its geotransform."""
    x, y = Transformer.from_crs(4326, crs, always_xy=True).transform(180, 10)
    size = 2.7e-6 if crs == "EPSG:4326" else 0.3
    transform = Affine(size, 0, x - 302 * size, 0, -size, y + 207 * size)
    write_raster(path, paint_scene(), crs, transform)
    return transform


def write_changes(path, dates=("2024-01-01", "2024-02-01")):
    """Write a layer as `compare` does. The later scene lacks the right fifth, and the last object is there."""
    scenes = [{"source": f"{date}.tif", "acquired": datetime.fromisoformat(f"{date}T09:00Z")} for date in dates]
    boxes = to_map_boxes([(100, 100, 115, 107), *CARS]).to_wkb()
    changes = [("arrived", 1), ("arrived", 1), ("left", 0), ("stayed", 1), ("unknown", 0)]
    rows = [
        {"change": change, "class": "small-vehicle", "score": 0.9, "geometry": box, **scenes[index]}
        for (change, index), box in zip(changes, boxes, strict=True)
    ]
    areas = [shapely.MultiPolygon([area]).wkb for area in to_map_boxes([(0, 0, 700, 600), (0, 0, 560, 600)])]
    footprints = [{"classes": "small-vehicle", "geometry": areas[index], **scenes[index]} for index in (0, 1)]
    record = json.dumps({"before": [scenes[0]["source"]], "after": [scenes[1]["source"]]})
    layer = OutputLayer(
        CHANGE_SCHEMA,
        [pa.Table.from_pylist(rows, CHANGE_SCHEMA)],
        CRS(UTM),
        metadata={COMPARISON_KEY: record},
        footprints=pa.Table.from_pylist(footprints, FOOTPRINT_SCHEMA),
    )
    get_format(path).write(path, layer)
    return path
