"""`count` on a layer of changes."""

import geopandas
import pytest
from layer_data import write_changes
from scenes import read_layer, to_map_boxes

import semageo

FIELDS = ["arrived", "left", "stayed", "unknown", "small-vehicle", "total"]


@pytest.fixture
def zones():
    return geopandas.GeoDataFrame(geometry=to_map_boxes([(0, 0, 700, 600), (600, 400, 700, 600), (0, 400, 99, 600)]))


@pytest.mark.parametrize("suffix", [".gpkg", ".geojson", ".shp"])
def test_changes_count_in_area_that_both_dates_imaged(tmp_path, zones, suffix):
    counts = semageo.count(write_changes(tmp_path / f"changes{suffix}"), zones=zones)
    assert counts[FIELDS].fillna(-1).to_numpy().tolist() == [[2, 1, 1, 1, 3, 3], [-1, -1, -1, 1, -1, -1], [0] * 6]
    assert counts["imaged"].tolist() == [0.8, 0, 1]


def test_changes_without_footprints_count_the_same(tmp_path, zones):
    read_layer(write_changes(tmp_path / "changes.gpkg")).to_crs(4326).to_file(tmp_path / "saved.geojson")
    counts = semageo.count(tmp_path / "saved.geojson", zones=zones)
    assert counts[FIELDS].fillna(-1).to_numpy().tolist()[:2] == [[2, 1, 1, 1, 3, 3], [-1, -1, -1, 1, -1, -1]]


def test_directory_of_changes_gives_row_per_later_date(tmp_path, zones):
    write_changes(tmp_path / "a.gpkg")
    write_changes(tmp_path / "b.gpkg", ("2024-02-01", "2024-03-01"))
    counts = semageo.count(tmp_path, zones=zones[:1])
    assert counts[["date", "arrived"]].to_numpy().tolist() == [["2024-02-01", 2], ["2024-03-01", 2]]
