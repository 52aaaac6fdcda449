"""Cloud masks remove ground from the footprint, and its objects from the layer."""

import pickle
import zipfile

import geopandas
import numpy as np
import pytest
import shapely
from affine import Affine
from rasterio.warp import calculate_default_transform, reproject
from scenes import CARS, GRID, UTM, assert_detections_match, paint_scene, to_map_boxes, write_raster
from server import serve_directory

import semageo
from semageo.config import DetectionConfig
from semageo.inputs.fingerprint import compute_fingerprint
from semageo.inputs.mosaic import build_mosaic
from semageo.inputs.protection import check_inputs_preserved
from semageo.raster.mask_source import MaskClass, MaskKind, MaskSource
from semageo.raster.scene import plan_scene
from semageo.raster.source import Source
from semageo.raster.tiles import iter_tiles, select_tiles

pytestmark = pytest.mark.usefixtures("fake_detector")

CLOUD_BOX = np.array([[240, 160, 560, 400]])
CLEAR_CARS = CARS[[0, 3]]
MASK_STEP = 10
MASK_GRID = GRID * Affine.scale(MASK_STEP)


def create_cloud(cloud=1, clear=0):
    pixels = np.full((1, 60, 70), clear, np.uint8)
    x0, y0, x1, y1 = CLOUD_BOX[0] // MASK_STEP
    pixels[:, y0:y1, x0:x1] = cloud
    return pixels


def write_mask(path, pixels, **options):
    return write_raster(path, pixels, **{"transform": MASK_GRID} | options)


def write_udm2(directory):
    bands = np.zeros((8, 60, 70), np.uint8)
    bands[0], bands[5], bands[6] = create_cloud(0, 1), create_cloud(), 100
    bands[[0, 2], :10] = np.array([0, 1])[:, None, None]  # Shadow over the first car.
    return write_mask(directory / "quality.tif", bands)


def write_reprojected(directory):
    transform, _, _ = calculate_default_transform(
        UTM, 4326, 70, 60, *to_map_boxes(np.array([[0, 0, 700, 600]])).total_bounds
    )
    transform *= Affine.scale(0.1)
    pixels = np.zeros((1, 700, 900), np.uint8)
    reproject(create_cloud(), pixels, MASK_GRID, src_crs=UTM, dst_transform=transform, dst_crs="EPSG:4326")
    return write_raster(directory / "mask.tif", pixels, crs="EPSG:4326", transform=transform)


def write_polygons(path, crs=UTM):
    to_map_boxes(CLOUD_BOX).to_crs(crs).to_file(path)
    return path


def write_zipped_polygons(directory):
    write_polygons(directory / "clouds.shp")
    with zipfile.ZipFile(directory / "order.zip", "w") as archive:
        for file in directory.glob("clouds.*"):
            archive.write(file, file.name)
    return f"/vsizip/{directory}/order.zip/clouds.shp"


MASK_WRITERS = {
    "plain": lambda directory: write_mask(directory / "mask.tif", create_cloud(255)),
    "nodata": lambda directory: write_mask(directory / "mask.tif", create_cloud(1, 255), nodata=255),
    "partial": lambda directory: write_mask(
        directory / "mask.tif", np.ones((1, 24, 32), np.uint8), transform=MASK_GRID * Affine.translation(24, 16)
    ),
    "finer": lambda directory: write_mask(
        directory / "mask.tif", create_cloud().repeat(30, 1).repeat(30, 2), transform=GRID * Affine.scale(1 / 3)
    ),
    "ungeoreferenced": lambda directory: write_mask(directory / "mask.tif", create_cloud(), crs=None, transform=None),
    "udm": lambda directory: write_mask(directory / "a_udm.tif", create_cloud(0b10, 0b1000000)),
    "udm2": write_udm2,
    "maxar_ard": lambda directory: write_mask(directory / "103001005D31F500-clouds.tif", create_cloud(2, 1)),
    "reprojected": write_reprojected,
    "geojson": lambda directory: write_polygons(directory / "clouds.geojson", 4326),
    "gml": lambda directory: write_polygons(directory / "clouds.gml"),
    "zipped": write_zipped_polygons,
}


@pytest.fixture
def scene_path(tmp_path):
    return write_raster(tmp_path / "scene.tif", paint_scene())


def read_first_tile(source):
    scene = plan_scene(source, DetectionConfig(tile_size=704))
    ((_, tile),) = iter_tiles(scene, select_tiles(scene), 1)
    return tile and tile.read_image()


@pytest.mark.parametrize("kind", MASK_WRITERS)
def test_masked_ground_has_no_objects_and_no_footprint(tmp_path, scene_path, kind):
    mask = MASK_WRITERS[kind](tmp_path)
    semageo.detect_to_file(scene_path, tmp_path / "out.gpkg", mask=mask)
    assert_detections_match(geopandas.read_file(tmp_path / "out.gpkg", layer="out"), to_map_boxes(CLEAR_CARS))
    footprint = geopandas.read_file(tmp_path / "out.gpkg", layer="out_footprint").geometry[0]
    scene_box, cloud = to_map_boxes(np.vstack([[0, 0, 700, 600], CLOUD_BOX])).geometry
    assert footprint.symmetric_difference(scene_box - cloud).area < 0.04 * cloud.area


def test_count_reports_clouded_zone_as_not_imaged(tmp_path, scene_path, cli):
    zones = write_polygons(tmp_path / "clouds.gpkg")
    semageo.detect_to_file(scene_path, tmp_path / "out.gpkg", mask=zones)
    cli("count", tmp_path / "out.gpkg", "--zones", zones, "-o", tmp_path / "counts.geojson")
    counts = geopandas.read_file(tmp_path / "counts.geojson")
    assert counts["imaged"].tolist() == [0] and counts["total"].isna().all()


@pytest.mark.parametrize("transform", [GRID * Affine.rotation(30), GRID * Affine(1, 0, 0, 0, -1, 600)])
def test_raster_and_polygon_masks_agree_on_rotated_and_flipped_scenes(tmp_path, transform):
    source = Source.from_location(str(write_raster(tmp_path / "scene.tif", paint_scene(), transform=transform)))
    masks = [MASK_WRITERS[kind](tmp_path) for kind in ("plain", "geojson")]
    first, second = (read_first_tile(source.add_masks(MaskSource.from_location(str(mask)))).valid for mask in masks)
    assert (~first[:600, :700]).sum() > 20_000
    assert (first != second).sum() < 20


def test_classification_mask_matches_bit_fields(tmp_path, scene_path):
    path = write_mask(tmp_path / "qa.tif", create_cloud(0b1001, 0b0001))
    mask = MaskSource(str(path), MaskKind.CLASSIFICATION, (MaskClass(0b1000, 0b1000),))
    valid = read_first_tile(Source.from_location(str(scene_path)).add_masks(mask)).valid
    np.testing.assert_array_equal(valid[:600:MASK_STEP, :700:MASK_STEP], create_cloud(0, 1)[0])


@pytest.mark.parametrize("kind", ["plain", "geojson"])
def test_clouded_mosaic_pixel_comes_from_other_sheet(tmp_path, kind):
    lower = write_raster(tmp_path / "lower.tif", np.full((3, 600, 400), 50, np.uint8))
    upper_transform = GRID * Affine.translation(100, 0)
    upper = write_raster(tmp_path / "upper.tif", np.full((3, 600, 600), 150, np.uint8), transform=upper_transform)
    mask = MaskSource.from_location(str(MASK_WRITERS[kind](tmp_path)))
    mosaic = build_mosaic([Source.from_location(str(lower)), Source.from_location(str(upper)).add_masks(mask)])
    image = read_first_tile(mosaic)
    assert image.pixels[0, 300, [239, 240, 399, 400, 559, 560]].tolist() == [150, 50, 50, 0, 0, 150]
    assert image.valid[300, [399, 400]].tolist() == [True, False]


def test_fully_masked_16_bit_scene_is_empty(tmp_path):
    scene = write_raster(tmp_path / "scene.tif", paint_scene().astype(np.uint16) * 8)
    assert semageo.detect(scene, mask=write_mask(tmp_path / "mask.tif", create_cloud(1, 1))).empty


def test_empty_and_distant_masks_warn_and_mask_nothing(tmp_path, scene_path):
    (tmp_path / "empty.geojson").write_text('{"type": "FeatureCollection", "features": []}')
    (tmp_path / "empty.gml").write_text(
        '<Mask xmlns:gml="http://www.opengis.net/gml/3.2"><gml:name>a</gml:name></Mask>'
    )
    write_mask(tmp_path / "distant.tif", create_cloud(1, 1), transform=MASK_GRID * Affine.translation(1000, 0))
    masks = [tmp_path / name for name in ("empty.geojson", "empty.gml", "distant.tif")]
    with pytest.warns(semageo.SemageoWarning, match="does not intersect mask"):
        assert len(semageo.detect(scene_path, mask=masks)) == len(CARS)
    assert not list(tmp_path.glob("*.gfs"))


@pytest.mark.parametrize("kind", ["udm2", "geojson"])
def test_signed_mask_url_reaches_no_output(tmp_path, scene_path, kind):
    name = MASK_WRITERS[kind](tmp_path).name
    with serve_directory(tmp_path) as host:
        summary = semageo.detect_to_file(scene_path, tmp_path / "out.gpkg", mask=f"http://{host}/{name}?sig=SECRET")
    assert summary.counts["small-vehicle"] == len(CLEAR_CARS)
    assert b"SECRET" not in (tmp_path / "out.gpkg").read_bytes()


@pytest.mark.parametrize("kind", ["plain", "geojson", "zipped"])
def test_mask_is_fingerprinted_and_protected(tmp_path, scene_path, kind):
    location = str(MASK_WRITERS[kind](tmp_path))
    path = tmp_path / ("order.zip" if kind == "zipped" else location)
    source = Source.from_location(str(scene_path)).add_masks(MaskSource.from_location(location))
    fingerprint = compute_fingerprint(source)
    assert fingerprint == compute_fingerprint(source)
    with pytest.raises(semageo.SemageoError, match="input"):
        check_inputs_preserved([path], rasters=[build_mosaic([source, source])])
    path.write_bytes(path.read_bytes() + b" ")
    assert fingerprint != compute_fingerprint(source)


def test_invalid_mask_option_is_rejected(tmp_path, scene_path, cli):
    clouds = write_polygons(tmp_path / "clouds.geojson")
    geopandas.GeoSeries([shapely.Point(0, 0)], crs=4326).to_file(tmp_path / "points.geojson")
    write_mask(tmp_path / "a_udm2.tif", create_cloud())
    cases = {"clouds.geojson": "input", "missing.tif": "not exist", "points.geojson": "Point", "a_udm2.tif": "8 bands"}
    for name, message in cases.items():
        arguments = ("detect", scene_path, "--mask", tmp_path / name, "-o", clouds, "--overwrite")
        assert message in cli.run_expecting_error(*arguments)


def test_detection_centered_on_mask_is_dropped(tmp_path):
    scene = write_raster(tmp_path / "scene.tif", paint_scene(boxes=np.array([[100, 100, 121, 109]])))
    to_map_boxes(np.array([[108, 102, 113, 107]])).to_file(tmp_path / "center.gpkg")
    assert len(semageo.detect(scene)) == 1
    assert semageo.detect(scene, mask=tmp_path / "center.gpkg").empty


def test_planned_masks_survive_serialization_for_workers(tmp_path, scene_path):
    masks = tuple(str(MASK_WRITERS[kind](tmp_path)) for kind in ("reprojected", "geojson"))
    scene = plan_scene(Source.from_location(str(scene_path)), DetectionConfig(tile_size=704, mask=masks))
    scene = pickle.loads(pickle.dumps(scene))
    ((_, tile),) = iter_tiles(scene, select_tiles(scene), 1)
    assert tile.read_image().valid[[150, 170], 300].tolist() == [True, False]


def test_inspect_reports_cloud_mask(tmp_path, scene_path, cli):
    assert "cloud masks" not in cli("inspect", scene_path).out
    assert "cloud masks" in cli("inspect", scene_path, "--mask", MASK_WRITERS["plain"](tmp_path)).out


@pytest.mark.parametrize("kind", ["plain", "gml"])
def test_crs_option_also_applies_to_mask_with_same_wrong_crs(tmp_path, scene_path, kind):
    assert len(semageo.detect(scene_path, mask=MASK_WRITERS[kind](tmp_path), crs=32634)) == len(CLEAR_CARS)


def test_delivered_mask_applies_unless_ignored(tmp_path):
    scene = write_raster(tmp_path / "20240501_101010_ssc1_u0001_visual.tif", paint_scene())
    write_mask(tmp_path / "20240501_101010_ssc1_u0001_udm.tif", create_cloud(0b10))
    for location in (scene, tmp_path):
        assert len(semageo.detect(location)) == len(CLEAR_CARS)
        assert len(semageo.detect(location, ignore_masks=True)) == len(CARS)
