"""The precedence among the origins of a raster's acquisition time."""

import random
from datetime import UTC, date, datetime, timedelta

import pytest
from scenes import paint_scene, write_raster

import semageo
from semageo.raster.name_dates import parse_name_time

pytestmark = pytest.mark.usefixtures("fake_detector")


@pytest.mark.parametrize(
    ("name", "tags", "expected", "origin"),
    [
        ("scene.tif", {}, "2024-05-01T09:00:00", "write time"),
        ("scene.tif", {"ACQUISITION_DATE": "2019-03-04"}, "2019-03-04T00:00:00", "ACQUISITION_DATE"),
        ("scene.tif", {"EXIF_DateTimeOriginal": "2019:03:04 05:06:07"}, "2019-03-04T05:06:07", "EXIF"),
        ("19MAR04050607-S2AS-012345678010_01_P001.TIF", {}, "2019-03-04T05:06:07", "file name"),
        ("20190304_050607_ssc1_u0001_visual.tif", {}, "2019-03-04T05:06:07", "file name"),
        ("20190304_050607_12_2251_3B_Visual.tif", {}, "2019-03-04T05:06:07", "file name"),
        ("m_4208701_ne_16_060_20190304.tif", {}, "2019-03-04T00:00:00", "file name"),
    ],
)
def test_write_time_is_last_origin_of_acquisition_time(tmp_path, cli, name, tags, expected, origin):
    tags = tags | {"TIFFTAG_DATETIME": "2024:05:01 09:00:00"}
    path = write_raster(tmp_path / name, paint_scene(), edit=lambda raster: raster.update_tags(**tags))
    assert semageo.detect(path)["acquired"].iloc[0].isoformat() == f"{expected}+00:00"
    (line,) = (line for line in cli("inspect", path).out.splitlines() if line.startswith("acquired"))
    assert expected in line and origin in line


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("port_2019-03-04.tif", "2019-03-04T00:00:00"),
        ("port_2019_03_04_ortho.tif", "2019-03-04T00:00:00"),
        ("port20190304.tif", "2019-03-04T00:00:00"),
        ("20190304_000123.tif", "2019-03-04T00:00:00"),
        ("20190304_0012.tif", "2019-03-04T00:00:00"),
        ("site_20190304T050607Z.tif", "2019-03-04T05:06:07"),
        ("2019-03-04 05.06.07.tif", "2019-03-04T05:06:07"),
        ("2019-03-04_05-06-07_R1C1.tif", "2019-03-04T05:06:07"),
        ("IMG_PHR1A_P_201903040506071_SEN_1234567101_R1C1.JP2", "2019-03-04T05:06:07"),
        ("m_4208701_ne_16_060_20190304_20190801.tif", "2019-03-04T00:00:00"),
        ("flight 4 March 2019.tif", "2019-03-04T00:00:00"),
        ("Mar 4, 2019.tif", "2019-03-04T00:00:00"),
        ("25.03.2019.tif", "2019-03-25T00:00:00"),
        ("03-25-2019.tif", "2019-03-25T00:00:00"),
        ("03-04-2019.tif", None),
        ("2019-01-01_2019-03-31.tif", None),
        ("2019-02-30.tif", None),
        ("20990304.tif", None),
        ("tile_2019_10_12.tif", None),
        ("x20190304_y5012345.tif", None),
        ("20190304_5012345.tif", None),
        ("45.20190304_9.1.tif", None),
        ("120190304.tif", None),
        ("5c8a20190304fe10.tif", None),
        ("dop_32_500_5000_2019.tif", None),
    ],
)
def test_parse_name_time(name, expected):
    assert parse_name_time(name) == (expected and datetime.fromisoformat(f"{expected}Z"))


def test_formatted_times_round_trip():
    rng = random.Random(0)
    for _ in range(300):
        time = datetime(1995, 1, 1, tzinfo=UTC) + timedelta(days=rng.randrange(10_000), seconds=rng.randrange(86_400))
        text = time.strftime(rng.choice(["%Y%m%dT%H%M%S", "%Y%m%d%H%M%S", "%Y-%m-%d_%H-%M-%S", "%d%b%Y %H:%M:%S"]))
        assert parse_name_time(f"site{rng.randrange(100)}_{text}_{rng.randrange(1000)}.tif") == time


@pytest.mark.parametrize("name", ["2019-03-04/odm_orthophoto/a.tif", "2019/03/04/a.tif", "2020-01-01/20190304.tif"])
def test_directory_names_date_only_if_file_does_not(tmp_path, name):
    (tmp_path / name).parent.mkdir(parents=True)
    path = write_raster(tmp_path / name, paint_scene())
    assert semageo.detect(path)["acquired"].iloc[0].date() == date(2019, 3, 4)


def test_acquired_option_replaces_time(tmp_path, cli):
    path = write_raster(tmp_path / "20190304.tif", paint_scene())
    with pytest.warns(semageo.SemageoWarning, match="which acquired replaces"):
        detections = semageo.detect(path, acquired="2020-01-02T03:04+02:00")
    assert detections["acquired"].iloc[0].isoformat() == "2020-01-02T01:04:00+00:00"
    assert semageo.detect(path, acquired=date(2019, 3, 4))["acquired"].iloc[0].date() == date(2019, 3, 4)
    assert "ISO 8601" in cli.run_expecting_error("inspect", path, "--acquired", "03/04/2019")
