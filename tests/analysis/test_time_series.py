"""`count` over several layers, with densities and merged classes, and as a Python function."""

import os
import warnings
from pathlib import Path

import geopandas
import pandas as pd
import pytest
from layer_data import SUFFIXES, write_boxes, write_scene
from scenes import CARS, SHIP, add_objects, paint_scene, read_layer, to_map_boxes

import semageo

pytestmark = pytest.mark.usefixtures("fake_detector")
SCENE_AREA_KM2 = 700 * 600 * 0.3**2 / 0.9996**2 / 1e6
JANUARY, FEBRUARY = "2024-01-01T09:00:00", "2024-02-01T09:00:00"


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "layers").mkdir()


def create_zones(*boxes, **fields):
    boxes = boxes or [(0, 0, 700, 600)]
    return geopandas.GeoDataFrame({"name": list("abcd"[: len(boxes)]), **fields}, geometry=to_map_boxes(boxes))


def detect_layer(path, pixels, time=None, offset=(0, 0), **options):
    semageo.detect_to_file(write_scene(f"{path.replace('/', '-')}.tif", pixels, time, offset), path, **options)
    return path


def list_rows(frame, columns):
    return [tuple(None if pd.isna(value) else value for value in row) for row in frame[columns.split()].to_numpy()]


def test_directory_of_mixed_formats_gives_time_series():
    for month, suffix in enumerate(SUFFIXES, 1):
        detect_layer(f"layers/{7 - month}{suffix}", paint_scene(boxes=CARS[: month % 5]), f"2024-0{month}-01T09:00:00")
    counts = semageo.count("layers", zones=create_zones((0, 0, 1400, 600), (5000, 0, 5100, 100)))
    expected = [("a", f"2024-0{month}-01", month % 5, 0.5) for month in range(1, 7)]
    assert list_rows(counts, "name date total imaged") == [*expected, ("b", None, None, 0)]
    assert counts["area_km2"][0] == pytest.approx(2 * SCENE_AREA_KM2, rel=1e-4)
    assert counts["density"][:6].to_numpy() * SCENE_AREA_KM2 == pytest.approx([1, 2, 3, 4, 0, 1], rel=1e-4)
    assert pd.isna(counts["density"][6])


@pytest.mark.parametrize("crs", [4326, 3857])
def test_density_is_same_in_any_crs_of_zones(crs):
    counts = semageo.count(detect_layer("a.gpkg", paint_scene()), zones=create_zones((-700, 0, 700, 600)).to_crs(crs))
    assert counts["density"][0] == pytest.approx(4 / SCENE_AREA_KM2, rel=1e-4)


def test_overlapping_layers_of_one_date_count_each_object_once():
    west = detect_layer("west.gpkg", paint_scene()[:, :, :600], JANUARY)
    east = detect_layer("east.geojson", paint_scene()[:, :, 100:], "2024-01-01T09:00:12", (100, 0))
    assert list_rows(semageo.count([west, east], zones=create_zones()), "date total imaged") == [("2024-01-01", 4, 1)]


@pytest.mark.parametrize("time", [JANUARY, None])
def test_copy_in_another_format_counts_once(time):
    scene = write_scene("scene.tif", paint_scene(), time)
    for suffix in (".gpkg", ".csv", ".shp"):
        semageo.detect_to_file(scene, f"layers/scene{suffix}")
    with warnings.catch_warnings(action="error", category=semageo.SemageoWarning):
        assert list_rows(semageo.count("layers", zones=create_zones()), "total") == [(4,)]


@pytest.mark.parametrize("time", [JANUARY, None])
def test_corrected_copy_replaces_older_layer(time):
    original = detect_layer("layers/original.gpkg", paint_scene(), time)
    os.utime(original, (0, 0))
    read_layer(Path(original))[:2].to_crs(4326).to_file("layers/revised.geojson")
    with pytest.warns(semageo.SemageoWarning, match="revised.geojson is counted"):
        assert list_rows(semageo.count("layers", zones=create_zones()), "total imaged") == [(2, 1)]


def test_undated_scenes_with_one_file_name_stay_separate():
    for name, cars in (("a", CARS[:1]), ("b", CARS[1:])):
        semageo.detect_to_file(write_scene("ortho.tif", paint_scene(boxes=cars)), f"layers/{name}.gpkg")
    semageo.detect_to_file("ortho.tif", "layers/b.csv")
    counts = semageo.count("layers", zones=create_zones())
    assert list_rows(counts, "source total") == [("ortho.tif in layers/a.gpkg", 1), ("ortho.tif in layers/b.csv", 3)]


def test_layers_of_different_classes_share_row():
    scene = write_scene("scene.tif", add_objects(paint_scene(), [(100, 100, 140, 112)], SHIP))
    for name in ("ship", "small-vehicle"):
        semageo.detect_to_file(scene, f"layers/{name}.gpkg", classes=[name])
    assert list_rows(semageo.count("layers", zones=create_zones()), "ship small-vehicle total") == [(1, 4, 5)]


def test_earlier_counts_and_zones_in_directory_are_not_counted(tmp_path, cli):
    detect_layer("layers/a.gpkg", paint_scene(), JANUARY)
    detect_layer("layers/b.gpkg", paint_scene(boxes=CARS[:1]), FEBRUARY)
    create_zones(**{"class": "lot", "score": 1}).to_file("layers/zones.gpkg")
    (tmp_path / "layers" / "catalog.json").write_text("{}")
    expected = cli("count", "layers", "--zones", "layers/zones.gpkg").out
    (tmp_path / "layers" / "stdout.csv").write_text(expected)
    for suffix in [*SUFFIXES, ".gpkg"]:
        cli("count", "layers", "--zones", "layers/zones.gpkg", "-o", f"layers/counts{suffix}", "--overwrite")
    assert cli("count", "layers", "--zones", "layers/zones.gpkg").out == expected
    assert cli("count", *(tmp_path / "layers").glob("*.gpkg"), "--zones", "layers/zones.gpkg").out == expected
    assert "holds counts" in cli.run_expecting_error("count", "layers/counts.gpkg", "--grid", 100)
    arguments = ("count", "layers", "--zones", "layers/zones.gpkg", "-o", "layers/a.gpkg", "--overwrite")
    assert "also an input" in cli.run_expecting_error(*arguments)


def test_directory_without_layers_or_with_corrupt_layer_is_rejected(tmp_path, cli):
    assert "no layer of detections" in cli.run_expecting_error("count", "layers", "--grid", 100)
    detect_layer("layers/a.gpkg", paint_scene())
    (tmp_path / "layers" / "b.gpkg").write_text("truncated")
    assert "b.gpkg" in cli.run_expecting_error("count", "layers", "--grid", 100)


def test_merge_adds_up_classes(cli):
    layer = detect_layer("a.gpkg", add_objects(paint_scene(), [(100, 100, 140, 112)], SHIP))
    counts = semageo.count(layer, zones=create_zones(), merge={"craft": ["Small Vehicle", "ship"]})
    assert list_rows(counts, "craft airplane total") == [(5, 0, 5)] and "ship" not in counts
    assert "craft" in cli("count", layer, "--grid", 500, "--merge", "craft=ship,airplane").out
    assert "names none of the classes" in cli.run_expecting_error("count", layer, "--grid", 500, "--merge", "a=b")


def test_zone_field_named_density_is_unchanged():
    counts = semageo.count(detect_layer("a.gpkg", paint_scene()), zones=create_zones(density="high"))
    assert counts["density"][0] == "high" and counts["count_density"][0] > 0


def test_geodataframes_give_same_counts_as_files():
    scenes = [write_scene("a.tif", paint_scene(), JANUARY), write_scene("b.tif", paint_scene(boxes=[]), FEBRUARY)]
    zones = create_zones((0, 0, 1400, 600), (0, 400, 100, 500))
    zones.to_file("zones.gpkg")
    semageo.detect_to_file(scenes, "layers/")
    expected = semageo.count("layers", zones="zones.gpkg", output="counts.gpkg")
    counts = semageo.count(map(semageo.detect, scenes), zones=zones.set_index("name"))
    pd.testing.assert_frame_equal(counts, expected)
    assert counts["total"].tolist() == read_layer(Path("counts.gpkg"))["total"].tolist() == [4, 0, 0, 0]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "zones and grid.*neither"),
        ({"grid": -1}, "^grid.*-1"),
        ({"grid": "5"}, "^grid.*'5'"),
        ({"zones": 3}, "^zones.*3"),
        ({"grid": 5, "by": "week"}, "^by.*'week'"),
        ({"grid": 5, "merge": ["ship"]}, "^merge.*ship"),
        ({"grid": 5, "merge": {"all": []}}, "^merge.*all"),
        ({"grid": 5, "output": 1}, "^output.*1"),
        ({"grid": 5, "layers": []}, r"^layers.*\[\]"),
        ({"grid": 5, "layers": pd.DataFrame({"a": [1]})}, "^layers.*DataFrame"),
        ({"grids": 5}, "grids=5"),
    ],
)
def test_wrong_argument_names_parameter_and_value(arguments, message):
    layer = write_boxes("labels.gpkg", CARS, **{"class": ["car"] * len(CARS)})
    with pytest.raises(semageo.SemageoError, match=message):
        semageo.count(**{"layers": layer} | arguments)


def test_concatenated_frames_with_added_dates_have_no_undated_row(scene):
    objects, dates = semageo.detect(scene), ["2024-01-01", "2024-02-01"]
    with pytest.warns(semageo.SemageoWarning, match="searched area"):
        counts = semageo.count(pd.concat([objects.assign(acquired=date) for date in dates]), grid=10_000)
    assert counts.groupby("date", dropna=False)["total"].sum().to_dict() == dict.fromkeys(dates, len(objects))
