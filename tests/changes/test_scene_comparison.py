"""Comparing two rasters."""

import json
from dataclasses import replace

import cv2
import numpy as np
import pytest
import rasterio
import rasterio.vrt
import rasterio.warp
from affine import Affine
from change_scenes import (
    ARRIVING_CARS,
    LEAVING_CARS,
    STAYING_CARS,
    assert_changes_match,
    assert_standard_changes,
    count_changes,
    paint_ground,
    shift_grid,
    write_date,
    write_dates,
)
from scenes import CAR, GRID, SHIP, TRUCK, UTM, add_objects, to_map_boxes, write_raster

import semageo
from semageo import SemageoError, SemageoWarning
from semageo.geometry.detections import Detections

pytestmark = pytest.mark.usefixtures("fake_detector")
FAINT_CAR = (215, 130, 130)
"""The fake detector misses this color."""


def read_offset(changes):
    return json.loads(changes.attrs["semageo_comparison"])["offset"]


@pytest.mark.parametrize("offset_m", [(0, 0), (6.5, -7.3), (-38, 12)])
def test_offset_is_removed(tmp_path, offset_m):
    changes = semageo.compare(*write_dates(tmp_path, shift_grid(*offset_m)))
    assert_standard_changes(changes, shift_grid(*offset_m))
    offset = read_offset(changes)
    assert offset["method"] == "imagery"
    assert (offset["east_m"], offset["north_m"]) == pytest.approx(offset_m, abs=0.2)


def test_reversed_arguments_swap_arrived_and_left(tmp_path):
    before, after = write_dates(tmp_path, shift_grid(4, 3))
    assert_changes_match(semageo.compare(after, before), stayed=STAYING_CARS, left=ARRIVING_CARS, arrived=LEAVING_CARS)


def test_offset_ignores_repeating_rows(tmp_path):
    # The cars alone fit best at an offset that is wrong by one bay.
    bays = np.array([[[60 + 9 * index, y, 66 + 9 * index, y + 15] for index in range(40)] for y in (100, 200, 300)])
    before = write_date(tmp_path / "before.tif", bays[:, :-1].reshape(-1, 4))
    after = write_date(tmp_path / "after.tif", bays[:, 1:].reshape(-1, 4), shift_grid(-2.7, 0))
    stayed = bays[:, 1:-1].reshape(-1, 4)
    changes = semageo.compare(before, after)
    assert_changes_match(changes, shift_grid(-2.7, 0), stayed=stayed, left=bays[:, 0], arrived=bays[:, -1])


def test_offset_varies_across_blocks(tmp_path):
    ground = paint_ground(4500, 300)
    cars = np.array([[x, 150, x + 6, 165] for x in range(100, 4400, 43)])
    transform = shift_grid(-5, 2) * Affine.scale(1.008, 1)
    before = write_date(tmp_path / "before.tif", cars, ground=ground)
    after = write_date(tmp_path / "after.tif", cars[1:-1], transform, ground)
    assert_changes_match(semageo.compare(before, after), transform, 0.5, stayed=cars[1:-1], left=cars[[0, -1]])


@pytest.mark.parametrize("crs", ["EPSG:4326", "EPSG:3857", "EPSG:32634"])
def test_dates_differ_in_crs_pixel_size_and_brightness(tmp_path, crs):
    before, after = write_dates(tmp_path, shift_grid(3, -5))
    with rasterio.open(after) as raster:
        transform, width, height = rasterio.warp.calculate_default_transform(
            UTM, crs, raster.width, raster.height, *raster.bounds, dst_width=760, dst_height=700
        )
        pixels = np.zeros((3, height, width), np.uint8)
        rasterio.warp.reproject(rasterio.band(raster, [1, 2, 3]), pixels, dst_transform=transform, dst_crs=crs)
    changes = semageo.compare(
        before, write_raster(tmp_path / "warped.tif", (pixels * 0.8).astype(np.uint8), crs, transform)
    )
    assert changes.crs == crs
    assert_standard_changes(changes, shift_grid(3, -5), 0.8)


def test_rasters_without_georeferencing_are_compared_by_pixel(tmp_path):
    options = {"transform": None, "crs": None}
    before = write_date(tmp_path / "before.tif", [*STAYING_CARS, *LEAVING_CARS], **options)
    pixels = add_objects(paint_ground(), STAYING_CARS, CAR)[:, 9:, 14:]
    changes = semageo.compare(before, write_raster(tmp_path / "after.tif", pixels, **options))
    assert count_changes(changes) == {"stayed": 3, "left": 1}
    assert changes.crs is None


def test_ground_imaged_once_is_unknown(tmp_path):
    before = write_date(tmp_path / "before.tif", [*STAYING_CARS, *LEAVING_CARS])
    pixels = add_objects(paint_ground(), [*STAYING_CARS, *ARRIVING_CARS], CAR)[:, :, :400]
    pixels[:, 100:150, 130:190] = 0
    after = write_raster(tmp_path / "after.tif", pixels, nodata=0)
    to_map_boxes([[230, 380, 290, 430]]).to_file(tmp_path / "cloud.gpkg")
    changes = semageo.compare(before, after, before_mask=tmp_path / "cloud.gpkg")
    unknown = [STAYING_CARS[2], *LEAVING_CARS, ARRIVING_CARS[0]]
    assert_changes_match(changes, stayed=STAYING_CARS[:2], arrived=ARRIVING_CARS[1:], unknown=unknown)


def test_cloud_without_mask_is_unknown(tmp_path):
    before = write_date(tmp_path / "before.tif", [*STAYING_CARS, *LEAVING_CARS])
    after = write_date(
        tmp_path / "after.tif", STAYING_CARS, ground=add_objects(paint_ground(), [[100, 80, 220, 170]], [235] * 3)
    )
    assert_changes_match(semageo.compare(before, after), stayed=STAYING_CARS, unknown=LEAVING_CARS)


def test_class_too_small_for_coarser_date_is_unknown(tmp_path):
    before = write_date(tmp_path / "before.tif", LEAVING_CARS)
    pixels = paint_ground().reshape(3, 96, 5, 100, 5).mean((2, 4)).astype(np.uint8)
    after = write_raster(tmp_path / "after.tif", pixels, transform=GRID * Affine.scale(5))
    assert count_changes(semageo.compare(before, after)) == {"unknown": 1}


def test_low_score_on_other_date_prevents_change(tmp_path, fake_detector):
    detect_tile = fake_detector.detect_tile

    def detect_trucks_weakly(pixels, valid):
        candidates = detect_tile(pixels, valid)
        return replace(candidates, scores=candidates.scores * np.where(candidates.class_ids == 1, 0.1, 1))

    fake_detector.detect_tile = detect_trucks_weakly
    before = write_date(tmp_path / "before.tif", STAYING_CARS)
    after = write_date(tmp_path / "after.tif", [*STAYING_CARS, *ARRIVING_CARS], color=TRUCK)
    changes = semageo.compare(before, after)
    assert_changes_match(changes, stayed=STAYING_CARS)
    assert set(changes["class"]) == {"small-vehicle"}


def test_missed_object_with_same_pixels_stays(tmp_path):
    before = write_date(tmp_path / "before.tif", STAYING_CARS, color=(240, 130, 130))
    after = write_date(tmp_path / "after.tif", STAYING_CARS, shift_grid(2, 2), color=FAINT_CAR)
    assert len(semageo.detect(after)) == 0
    assert_changes_match(semageo.compare(before, after), shift_grid(2, 2), stayed=STAYING_CARS)


@pytest.mark.parametrize(("classes", "expected_class"), [(None, "large-vehicle"), (["small-vehicle"], "small-vehicle")])
def test_class_flicker_is_no_change(tmp_path, classes, expected_class):
    before = write_date(tmp_path / "before.tif", STAYING_CARS)
    changes = semageo.compare(before, write_date(tmp_path / "after.tif", STAYING_CARS, color=TRUCK), classes=classes)
    assert_changes_match(changes, stayed=STAYING_CARS)
    assert set(changes["class"]) == {expected_class}


def test_truck_in_position_of_car_is_two_changes(tmp_path):
    car, truck = [[200, 200, 215, 207]], [[192, 199, 226, 208]]
    before, after = write_date(tmp_path / "before.tif", car), write_date(tmp_path / "after.tif", truck, color=TRUCK)
    assert_changes_match(semageo.compare(before, after), left=car, arrived=truck)


def test_boats_that_drift_in_their_berths_stay(tmp_path):
    boats = np.array([[100 + 24 * index, 200, 112 + 24 * index, 240] for index in range(8)])
    drifted_boats = boats + np.array([4, 3, 4, 3])
    before = write_date(tmp_path / "before.tif", boats, color=SHIP)
    changes = semageo.compare(before, write_date(tmp_path / "after.tif", drifted_boats, color=SHIP))
    assert_changes_match(changes, stayed=drifted_boats)


def test_weak_detection_of_empty_ground_hides_no_change(tmp_path, fake_detector):
    detect_tile = fake_detector.detect_tile
    weak_box = Detections(LEAVING_CARS + np.array([0.0, 4, 0, 4]), np.array([0]), np.array([0.08]))
    fake_detector.detect_tile = lambda pixels, valid: Detections.concatenate([detect_tile(pixels, valid), weak_box])
    assert_standard_changes(semageo.compare(*write_dates(tmp_path)))


def test_ships_at_anchor_on_featureless_sea(tmp_path):
    def write_sea(name, ships, seed):
        sea = cv2.GaussianBlur(np.random.default_rng(seed).normal(100, 25, (500, 500)), (0, 0), 1).astype(np.uint8)
        return write_date(tmp_path / name, ships, ground=np.stack([sea] * 3), color=SHIP)

    # The first ship swings, the second is displaced by the unknown offset, and the third is replaced by a longer one.
    before_ships = [[50, 100, 130, 116], [400, 60, 440, 72], [200, 400, 250, 414]]
    after_ships = [[140, 120, 156, 200], [400, 85, 440, 97], [300, 350, 320, 450]]
    with pytest.warns(SemageoWarning, match="offset between the dates is unknown"):
        changes = semageo.compare(write_sea("before.tif", before_ships, 1), write_sea("after.tif", after_ships, 2))
    assert_changes_match(changes, stayed=after_ships[:2], left=before_ships[2:], arrived=after_ships[2:])


def test_aoi_applies_after_alignment(tmp_path):
    transform = shift_grid(8, 0)
    aoi = to_map_boxes([[145, 110, 170, 135], [295, 195, 312, 220]], transform)
    changes = semageo.compare(*write_dates(tmp_path, transform), aoi=aoi)
    assert_changes_match(changes, transform, left=LEAVING_CARS, stayed=STAYING_CARS[1:2])


def test_overlapping_sheets_report_each_object_once(tmp_path):
    before, after = write_dates(tmp_path, shift_grid(5, 5))
    with rasterio.open(before) as raster:
        pixels = raster.read()
    write_raster(tmp_path / "sheets" / "west.tif", pixels[:, :, :330])
    write_raster(tmp_path / "sheets" / "east.tif", pixels[:, :, 280:], transform=GRID * Affine.translation(280, 0))
    assert_standard_changes(semageo.compare(tmp_path / "sheets", after), shift_grid(5, 5))


def test_scenes_without_objects_give_empty_layer(tmp_path):
    changes = semageo.compare(write_date(tmp_path / "before.tif", []), write_date(tmp_path / "after.tif", []))
    assert changes.empty
    assert list(changes.columns[:3]) == ["change", "class", "score"]


def test_unusable_pairs_fail_before_detection(tmp_path, fake_detector):
    before, after = write_dates(tmp_path / "dates")
    with pytest.raises(SemageoError, match="do not overlap"):
        semageo.compare(before, write_date(tmp_path / "far.tif", [], shift_grid(1000, 0)))
    with pytest.raises(SemageoError, match="has no CRS that it can share"):
        semageo.compare(before, write_date(tmp_path / "plain.tif", [], crs=None))
    with pytest.raises(SemageoError, match="give the scenes of one date"):
        semageo.compare([before, write_date(tmp_path / "other.tif", [], shift_grid(20, 0))], after)
    with pytest.raises(SemageoError, match="give the earlier one first, or pass ignore_dates"):
        semageo.compare(before, after, before_acquired="2024-06-01", after_acquired="2024-05-01")
    assert fake_detector.tiles == 0


def test_ignore_dates_keeps_argument_order(tmp_path):
    options = {"before_acquired": "2024-06-01", "after_acquired": "2024-05-01", "ignore_dates": True}
    changes = semageo.compare(*write_dates(tmp_path), **options)
    assert_standard_changes(changes)
    assert changes.groupby("change")["acquired"].first().dt.month.to_dict() == {"arrived": 5, "left": 6, "stayed": 5}


def test_rasters_in_memory(tmp_path):
    before, after = write_dates(tmp_path)
    with rasterio.open(before) as first, rasterio.open(after) as second, rasterio.vrt.WarpedVRT(second) as warped:
        assert_standard_changes(semageo.compare(first, warped))
        assert_standard_changes(semageo.compare(first.read(), second.read(), transform=GRID, crs=UTM))
        with pytest.raises(SemageoError, match="cannot read array from this process"):
            semageo.compare(first.read(), second.read(), scheduler="local")
    with pytest.raises(SemageoError, match=r"^after has the closed dataset"):
        semageo.compare(before, second)
