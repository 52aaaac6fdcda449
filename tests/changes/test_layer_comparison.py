"""Comparing layers of detections."""

import geopandas
import numpy as np
import pandas as pd
import pytest
import shapely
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
from scenes import GRID, UTM, add_objects, to_map_boxes

import semageo
from semageo import SemageoError, SemageoWarning

pytestmark = pytest.mark.usefixtures("fake_detector")
SHIFTED_GRID = shift_grid(6, -4)


def write_layers(rasters, suffix=".gpkg", **options):
    return [semageo.detect_to_file(raster, raster.with_suffix(suffix), **options).output for raster in rasters]


def build_labels(boxes, transform=GRID):
    return geopandas.GeoDataFrame({"class": ["car"] * len(boxes)}, geometry=to_map_boxes(boxes, transform))


@pytest.mark.parametrize("suffix", [".gpkg", ".geojson", ".parquet", ".fgb", ".shp", ".csv"])
@pytest.mark.filterwarnings("error::semageo.SemageoWarning")
def test_layers_are_registered_by_their_imagery(tmp_path, suffix):
    changes = semageo.compare(*write_layers(write_dates(tmp_path, SHIFTED_GRID), suffix))
    assert_standard_changes(changes, SHIFTED_GRID)
    assert not changes["truncated"].any()
    assert changes["score"].between(0.8, 0.95).all()


@pytest.mark.filterwarnings("error::semageo.SemageoWarning")
def test_imagery_is_found_after_project_moves(tmp_path):
    write_layers(write_dates(tmp_path / "old", SHIFTED_GRID))
    directory = (tmp_path / "old").rename(tmp_path / "new")
    assert_standard_changes(semageo.compare(directory / "before.gpkg", directory / "after.gpkg"), SHIFTED_GRID)


def test_geodataframe_is_compared_with_raster(tmp_path):
    before, after = write_dates(tmp_path, SHIFTED_GRID)
    assert_standard_changes(semageo.compare(semageo.detect(before), after), SHIFTED_GRID)


def test_offset_falls_back_to_objects(tmp_path):
    rasters = write_dates(tmp_path, SHIFTED_GRID)
    layers = write_layers(rasters)
    rasters[0].unlink()
    with pytest.warns(SemageoWarning, match=r"imagery of .*before.gpkg was not found.* estimated from the objects"):
        assert_standard_changes(semageo.compare(*layers), SHIFTED_GRID)


def test_repeating_row_gives_no_offset():
    bays = np.array([[9 * index, 0, 6 + 9 * index, 15] for index in range(30)])
    with pytest.warns(SemageoWarning, match="is unknown, and taken as zero"):
        changes = semageo.compare(build_labels(bays[:-1]), build_labels(bays[1:]))
    assert_changes_match(changes, stayed=bays[1:-1], left=bays[:1], arrived=bays[-1:])


def test_corrected_layer_keeps_its_footprint(tmp_path):
    added_box = [[350, 60, 365, 67]]
    rasters = write_dates(tmp_path)
    ground = add_objects(paint_ground(), added_box, [200] * 3)
    write_date(rasters[1], [*STAYING_CARS, *ARRIVING_CARS], SHIFTED_GRID, ground)
    before, after = write_layers(rasters)
    detections = geopandas.read_file(after, layer="after")
    added = geopandas.GeoDataFrame({"class": ["Small Vehicle"]}, geometry=to_map_boxes(added_box, SHIFTED_GRID))
    is_deleted = detections.intersects(to_map_boxes(ARRIVING_CARS[:1], SHIFTED_GRID)[0])
    corrected = pd.concat([detections[~is_deleted], added])
    corrected.to_file(after, layer="corrected", promote_to_multi=True)
    changes = semageo.compare(before, f"{after}|layername=corrected")
    arrived = [ARRIVING_CARS[1], *added_box]
    assert_changes_match(changes, SHIFTED_GRID, stayed=STAYING_CARS, left=LEAVING_CARS, arrived=arrived)
    assert set(changes["class"]) == {"small-vehicle"}


def test_unsearched_area_and_class_are_unknown(tmp_path):
    before, after = write_dates(tmp_path)
    to_map_boxes([[0, 0, 200, 480]]).to_file(tmp_path / "west.gpkg")
    changes = semageo.compare(*write_layers([before], aoi=tmp_path / "west.gpkg"), after)
    unknown = [*STAYING_CARS[1:], ARRIVING_CARS[0]]
    assert_changes_match(
        changes, stayed=STAYING_CARS[:1], left=LEAVING_CARS, arrived=ARRIVING_CARS[1:], unknown=unknown
    )
    assert count_changes(semageo.compare(*write_layers([before], ".fgb", classes=["ship"]), after)) == {"unknown": 5}


def test_features_below_score_only_show_presence():
    before = build_labels([*STAYING_CARS, *LEAVING_CARS]).assign(score=[0.9, 0.1, 0.1, 0.1])
    after = build_labels(STAYING_CARS).assign(score=[0.1, 0.9, 0.1])
    assert_changes_match(semageo.compare(before, after, score=0.5), stayed=STAYING_CARS[:2])


@pytest.mark.parametrize("seed", range(3))
def test_each_object_is_reported_once_across_blocks(seed):
    rng = np.random.default_rng(seed)
    cells = rng.choice(250**2, 3000, replace=False)
    corners = np.column_stack(np.divmod(cells, 250)) * 40 + rng.uniform(0, 10, (len(cells), 2))
    boxes = np.hstack([corners, corners + np.array([15, 7])])
    jittered_boxes = boxes + np.tile(rng.uniform(-1, 1, corners.shape), 2)
    changes = semageo.compare(build_labels(boxes[:2700]), build_labels(jittered_boxes[200:], SHIFTED_GRID))
    assert count_changes(changes) == {"stayed": 2500, "left": 200, "arrived": 300}


def test_layers_across_antimeridian():
    def build_ships(longitudes, crs):
        boxes = shapely.box(longitudes, -17, np.add(longitudes, 0.0004), -16.9999)
        return geopandas.GeoDataFrame({"class": ["ship"] * len(boxes)}, geometry=boxes, crs=4326).to_crs(crs)

    changes = semageo.compare(build_ships([179.99, 179.9998], 32760), build_ships([179.9998, -179.99], 4326))
    assert count_changes(changes) == {"stayed": 1, "left": 1, "arrived": 1}
    assert (changes.bounds["maxx"] - changes.bounds["minx"]).max() < 0.001


def test_unusable_layers_are_rejected(tmp_path):
    labels = build_labels(STAYING_CARS)
    with pytest.raises(SemageoError, match=r"feature 1 of .*before.* has no area"):
        semageo.compare(labels.set_geometry(labels.centroid), labels)
    with pytest.raises(SemageoError, match="has no features"):
        semageo.compare(labels, geopandas.GeoDataFrame(geometry=[], crs=UTM))
    with pytest.raises(SemageoError, match="is a result of compare"):
        semageo.compare(semageo.compare(labels, labels), labels)
    with pytest.raises(SemageoError, match="bands applies to imagery"):
        semageo.compare(labels, write_date(tmp_path / "after.tif", []), before_bands=[3, 2, 1])


def test_offset_is_not_measured_in_a_raster_that_was_replaced(tmp_path):
    cars = np.random.default_rng(0).permutation(np.mgrid[30:450:23, 30:450:29].reshape(2, -1).T)[:25]
    boxes = np.hstack([cars, cars + np.array([15, 7])])
    before = semageo.detect(write_date(tmp_path / "latest.tif", boxes))
    after = semageo.detect(write_date(tmp_path / "latest.tif", boxes[1:], SHIFTED_GRID))
    with pytest.warns(SemageoWarning, match="both dates name the same raster"):
        assert count_changes(semageo.compare(before, after)) == {"stayed": 24, "left": 1}
