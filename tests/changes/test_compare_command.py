"""`semageo compare`: its output files, its summary, and resuming."""

import json
import sqlite3
from contextlib import closing
from xml.etree import ElementTree

import geopandas
import pytest
from change_scenes import STAYING_CARS, assert_standard_changes, paint_ground, shift_grid, write_date, write_dates
from scenes import read_layer, to_map_boxes

import semageo

pytestmark = pytest.mark.usefixtures("fake_detector")


@pytest.fixture
def dates(tmp_path):
    return write_dates(tmp_path, shift_grid(3, -4))


@pytest.fixture
def zones(tmp_path):
    polygons = to_map_boxes([[0, 0, 230, 480], [230, 0, 520, 500], [900, 0, 950, 50]])
    geopandas.GeoDataFrame({"name": ["West", "East", None]}, geometry=polygons).to_crs(4326).to_file(
        tmp_path / "zones.gpkg"
    )
    return tmp_path / "zones.gpkg"


@pytest.mark.parametrize("suffix", [".gpkg", ".geojson", ".parquet", ".fgb", ".shp", ".csv"])
def test_every_format_has_fields_of_detect_and_change(cli, tmp_path, dates, suffix):
    cli("compare", *dates, "-o", tmp_path / f"changes{suffix}")
    changes = read_layer(tmp_path / f"changes{suffix}")
    assert_standard_changes(changes, shift_grid(3, -4))
    assert {"change", *semageo.detect(dates[0]).columns} <= set(changes.columns)
    assert not list(tmp_path.glob(".*"))


def test_geopackage_has_style_and_footprints(cli, tmp_path, dates):
    cli("compare", *dates, "-o", tmp_path / "changes.gpkg")
    with closing(sqlite3.connect(tmp_path / "changes.gpkg")) as database:
        (style,) = database.execute("SELECT styleQML FROM layer_styles WHERE f_table_name = 'changes'").fetchone()
    renderer = ElementTree.fromstring(style).find("renderer-v2")
    assert renderer.get("attr") == "change"
    assert [item.get("value") for item in renderer.iter("category")] == ["arrived", "left", "stayed", "unknown"]
    footprints = geopandas.read_file(tmp_path / "changes.gpkg", layer="changes_footprint")
    assert footprints["source"].tolist() == list(map(str, dates))


def test_text_summary_counts_by_zone_and_class(cli, tmp_path, dates, zones):
    result = cli("compare", *dates, "-o", tmp_path / "changes.gpkg", "--zones", zones)
    assert "neither date imaged the zones 3," in result.err
    lines = result.out.splitlines()
    assert [line.split() for line in lines[:4]] == [
        ["zone", "class", "arrived", "left", "stayed", "unknown"],
        ["West", "small-vehicle", "1", "1", "1", "0"],
        ["East", "small-vehicle", "1", "0", "2", "0"],
        ["3", "-", "0", "0", "0", "0"],
    ]
    assert lines[-3].split() == ["total", "2", "1", "3", "0"]
    assert lines[-2] == "offset: 5.0 m (3.0 east, 4.0 south), measured from the imagery and removed"


def test_json_summary_counts_on_grid(cli, tmp_path, dates):
    summary = json.loads(cli("compare", *dates, "-o", tmp_path / "changes.fgb", "--grid", 100, "--json").out)
    expected = {"arrived": 2, "left": 1, "stayed": 3, "unknown": 0}
    assert summary["changes"] == summary["counts"]["small-vehicle"] == expected
    totals = {zone["zone"]: sum(zone["counts"]["small-vehicle"].values()) for zone in summary["zones"]}
    assert totals == {"500000 4999900": 4, "500000 4999800": 1, "500100 4999800": 1}


def test_no_input_is_replaced(cli, tmp_path, dates, zones):
    layer = semageo.detect_to_file(dates[0], tmp_path / "before.gpkg").output
    contents = layer.read_bytes(), zones.read_bytes()
    for arguments in (
        ["-o", layer],
        ["-o", zones, "--zones", zones],
        ["-o", zones, "--aoi", zones],
        ["-o", zones, "--after-mask", zones],
    ):
        assert "is also an input" in cli.run_expecting_error("compare", layer, dates[1], *arguments, "--overwrite")
    assert "--overwrite" in cli.run_expecting_error("compare", *dates, "-o", zones)
    assert (layer.read_bytes(), zones.read_bytes()) == contents


def test_bad_input_gives_one_line(cli, tmp_path, dates):
    output = tmp_path / "changes.gpkg"
    assert "does not exist" in cli.run_expecting_error("compare", tmp_path / "missing.gpkg", dates[1], "-o", output)
    assert "is no class 'bus'" in cli.run_expecting_error("compare", *dates, "-o", output, "--classes", "bus")
    assert "unknown suffix" in cli.run_expecting_error("compare", *dates, "-o", tmp_path / "changes.png")
    assert sorted(tmp_path.iterdir()) == sorted(dates)


def test_interrupted_run_resumes(tmp_path, fake_detector):
    dates = [write_date(tmp_path / name, STAYING_CARS, ground=paint_ground(1400)) for name in ("a.tif", "b.tif")]
    expected = semageo.compare(*dates)
    tile_count, fake_detector.tiles = fake_detector.tiles, 0

    def interrupt_second_date(pixels):
        if fake_detector.tiles > tile_count / 2:
            raise KeyboardInterrupt

    fake_detector.on_tile = interrupt_second_date
    with pytest.raises(KeyboardInterrupt):
        semageo.compare_to_file(*dates, tmp_path / "changes.gpkg")
    assert not (tmp_path / "changes.gpkg").exists()
    fake_detector.on_tile, fake_detector.tiles = lambda pixels: None, 0
    semageo.compare_to_file(*dates, tmp_path / "changes.gpkg")
    assert 0 < fake_detector.tiles <= tile_count / 2
    assert read_layer(tmp_path / "changes.gpkg").geometry.to_wkb().tolist() == expected.geometry.to_wkb().tolist()
