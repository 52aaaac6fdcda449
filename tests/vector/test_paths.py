"""Characters that pyogrio or GDAL parse in a path are part of the file name."""

import os
import shutil
from pathlib import Path

import geopandas
import pytest
from scenes import to_map_boxes

from semageo.vector.formats import list_output_files
from semageo.vector.read import read_features

pytestmark = pytest.mark.usefixtures("fake_detector")
STEMS = ["!out", "a.zip!out", "out;b", "a\\out", "o\tut", "file:out", "zip:out", "{out}", "a|layername=out", "!a/out"]


@pytest.mark.parametrize("suffix", [".gpkg", ".geojson", ".parquet", ".fgb", ".shp", ".csv"])
def test_named_file_is_written_and_read(tmp_path, scene, monkeypatch, cli, suffix):
    monkeypatch.chdir(tmp_path)
    cli("detect", scene, "-o", f"out{suffix}", "--classes", "ship")
    Path("!a").mkdir()
    other_files = {path: path.read_bytes() for path in Path().iterdir() if path.is_file()}
    for stem in STEMS:
        path = Path(stem + suffix)
        cli("detect", scene, "-o", path, "--json")
        assert cli("count", path, "--grid", 1000).out.splitlines()[1].split(",")[-4] == "4"
        for file in list_output_files(path):
            file.unlink(missing_ok=True)
        assert {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()} == other_files


@pytest.mark.parametrize(
    "name", ["!zones.gpkg", "a!zones.zip", "a;b.shp.zip", "zones.gpkg?", os.fsdecode(b"zon\xe9s.gpkg")]
)
def test_containers_with_uri_syntax_are_read(tmp_path, name):
    frame = geopandas.GeoDataFrame({"name": ["expected"]}, geometry=to_map_boxes([(0, 0, 9, 9)]))
    plain_path = tmp_path / ("plain.shp.zip" if "zip" in name else "plain.gpkg")
    frame.to_file(plain_path, layer="zones")
    shutil.move(plain_path, tmp_path / name)
    frame.assign(name="other").to_file(tmp_path / "zones.gpkg")
    assert read_features(f"{tmp_path / name}|layername=zones").fields["name"].tolist() == ["expected"]
