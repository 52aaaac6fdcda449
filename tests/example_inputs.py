"""The files that the manual's examples name, made from the example scene. A file's name decides what it holds."""

import json
import re
import shutil
import tempfile
from pathlib import Path

import geopandas
import rasterio
import shapely
from chip_data import write_bar_dataset
from onnx_graphs import write_detector
from scenes import EXAMPLE, EXAMPLE_LABELS, write_raster

import semageo
from semageo.modelfile.file import open_model

VECTOR_SUFFIXES = r"\.(gpkg|geojson|shp|fgb|parquet)"


def _get_date(path):
    return "2024-06-01" if re.search("after|june|next", path.name) else "2024-05-01"


def _write_scene(path, bands=(1, 2, 3)):
    with rasterio.open(EXAMPLE) as scene:

        def add_date(raster):
            raster.update_tags(ACQUISITIONDATETIME=_get_date(path))

        write_raster(path, scene.read(bands), scene.crs, scene.transform, add_date)


def _write_scenes(directory):
    for name in ("before.tif", "after.tif"):
        _write_scene(directory / name)


def _write_zip(path):
    with tempfile.TemporaryDirectory() as directory:
        _write_scene(Path(directory, "scene.tif"))
        shutil.make_archive(path.with_suffix(""), "zip", directory)


def _write_stac_item(path):
    bands_by_asset = {"visual": (1, 2, 3), "ms": (1, 2, 3), "pan": (2,)}
    assets = {key: {"href": f"{key}.tif", "type": "image/tiff"} for key in bands_by_asset}
    for key, bands in bands_by_asset.items():
        _write_scene(path.with_name(f"{key}.tif"), bands)
    properties = {"datetime": "2024-05-01T10:00:00Z"}
    item = {"type": "Feature", "stac_version": "1.0.0", "id": "harbour", "properties": properties, "assets": assets}
    path.write_text(json.dumps(item))


def _write_stac_catalog(path):
    _write_stac_item(path.with_name("item.json"))
    links = [{"rel": "item", "href": "item.json"}]
    path.write_text(json.dumps({"type": "Catalog", "stac_version": "1.0.0", "id": "archive", "links": links}))


def _write_dataset(directory):
    description = write_bar_dataset(directory) / "data.yaml"
    description.write_text(description.read_text().replace("bar, no", "small-vehicle, large-vehicle"))


def _write_frame(path, frame):
    (frame.to_parquet if path.suffix == ".parquet" else frame.to_file)(path)


def _write_labels(path):
    _write_frame(path, geopandas.read_file(EXAMPLE_LABELS))


def _write_zones(path, zone_count=2):
    """Write the western and the eastern half of the scene."""
    with rasterio.open(EXAMPLE) as scene:
        left, bottom, right, top = scene.bounds
        halves = shapely.box([left, (left + right) / 2], bottom, [(left + right) / 2, right], top)
        _write_frame(
            path, geopandas.GeoDataFrame({"name": ["west", "east"]}, geometry=halves, crs=scene.crs)[:zone_count]
        )


def _write_detections(path):
    semageo.detect_to_file(EXAMPLE, path, acquired=_get_date(path))


def _write_layers(directory):
    directory.mkdir(exist_ok=True)
    for name in ("before.gpkg", "after.gpkg"):
        _write_detections(directory / name)


def _write_counts(path):
    semageo.count(semageo.detect(EXAMPLE), grid=100, output=path)


# The first pattern that matches a whole name applies.
WRITERS = {
    r".*\.tiff?": _write_scene,
    r".*\.zip": _write_zip,
    r"catalog\.json": _write_stac_catalog,
    r"item\.json": _write_stac_item,
    r".*\.safetensors": lambda path: shutil.copy(open_model().path, path),
    r".*\.onnx": write_detector,
    r".*(label|corrected).*" + VECTOR_SUFFIXES: _write_labels,
    r".*cloud.*" + VECTOR_SUFFIXES: lambda path: _write_zones(path, 1),
    r".*(zone|park|apron|checked|aoi|area).*" + VECTOR_SUFFIXES: _write_zones,
    r".*count.*" + VECTOR_SUFFIXES: _write_counts,
    r".*" + VECTOR_SUFFIXES: _write_detections,
    r"(data|aerial|satellite)/": _write_dataset,
    r"layers/": _write_layers,
    r".*/": _write_scenes,
}


def write_input(name):
    """Write `name` in the working directory, unless it exists or is no file name."""
    writer = next((writer for pattern, writer in WRITERS.items() if re.fullmatch(pattern, name)), None)
    if writer and not Path(name).exists():
        writer(Path(name).absolute())
