"""The stretch and the validity mask fit the area that has objects, whatever else a scene contains."""

import json
from contextlib import closing

import cv2
import numpy as np
import pytest
import rasterio
from rasterio.vrt import WarpedVRT
from rasterio.warp import Resampling
from scenes import (
    assert_detections_match,
    assert_same_features,
    paint_scene,
    plan_raster,
    render_raster,
    to_map_boxes,
    write_raster,
)

import semageo

pytestmark = pytest.mark.usefixtures("fake_detector")
TOWN_SIZE_PX = 400


def make_town(seed=0):
    """Return uint16 `(1, 400, 400)` with a smooth background, and small dark and bright rectangles."""
    rng = np.random.default_rng(seed)
    town = make_smooth_field((TOWN_SIZE_PX, TOWN_SIZE_PX), 350, 650) + rng.normal(0, 5, (TOWN_SIZE_PX, TOWN_SIZE_PX))
    for x, y, width, height in rng.integers([0, 0, 4, 4], [TOWN_SIZE_PX, TOWN_SIZE_PX, 20, 12], (500, 4)):
        town[y : y + height, x : x + width] += rng.uniform(-250, 900) + 500 - town[y, x]
    return town.clip(100).astype(np.uint16)[None]


def make_smooth_field(shape, low, high):
    coarse = np.random.default_rng(1).uniform(low, high, (shape[0] // 50, shape[1] // 50))
    return cv2.resize(coarse, shape[::-1], interpolation=cv2.INTER_CUBIC)


def make_background(name, shape):
    noise = np.random.default_rng(2).standard_normal(shape, np.float32)
    backgrounds = {
        "sea": lambda: 150 + 4 * noise,
        "cloud": lambda: make_smooth_field(shape, 5000, 7000) + 10 * noise,
        "snow": lambda: 4000 + 20 * noise,
        "sea and cloud": lambda: np.where(np.indices(shape)[1] < shape[1] / 3, 6000, 150) + 4 * noise,
        "saturated cloud": lambda: np.full(shape, 4095),
        "fill": lambda: np.full(shape, 1),
    }
    return backgrounds[name]().astype(np.uint16)[None]


def write_bands(path, pixels, **options):
    return write_raster(path, pixels, photometric="rgb" if len(pixels) == 3 else "minisblack", tiled=True, **options)


def assert_similar(actual, expected, tolerance=6):
    assert np.abs(actual.astype(int) - expected).mean() <= tolerance


@pytest.fixture
def town_rendering(tmp_path):
    return render_raster(write_bands(tmp_path / "town.tif", make_town())).pixels


@pytest.mark.parametrize("background", ["sea", "cloud", "snow", "sea and cloud", "saturated cloud", "fill"])
@pytest.mark.parametrize(("shape", "top", "left"), [((TOWN_SIZE_PX, 450), 0, 0), ((5000, 5000), 3100, 2300)])
def test_stretch_ignores_background(tmp_path, town_rendering, background, shape, top, left):
    pixels = make_background(background, shape)
    pixels[:, top : top + TOWN_SIZE_PX, left : left + TOWN_SIZE_PX] = make_town()
    image = render_raster(
        write_bands(tmp_path / "scene.tif", pixels), (left, top, left + TOWN_SIZE_PX, top + TOWN_SIZE_PX)
    )
    assert_similar(image.pixels, town_rendering, 15)
    assert image.valid.all()


def test_lone_ship_in_noisy_sea_is_not_clipped(tmp_path):
    rng = np.random.default_rng(0)
    pixels = rng.normal(51, 6, (1, 5000, 5000)).astype(np.uint16)
    pixels[:, 3100:3130, 2300:2420] = rng.integers(120, 260, (6, 24)).repeat(5, 0).repeat(5, 1)
    ship = render_raster(write_bands(tmp_path / "scene.tif", pixels), (2300, 3100, 2420, 3130)).pixels
    assert np.mean(ship == 255) < 0.1
    assert np.ptp(ship) > 80


def test_stretch_keeps_contrast_on_bright_background(tmp_path):
    apron = make_background("snow", (TOWN_SIZE_PX, TOWN_SIZE_PX))
    for x, y in np.ndindex(8, 8):
        apron[:, 50 * y + 10 : 50 * y + 17, 50 * x + 10 : 50 * x + 25] = 4800
        apron[:, 50 * y + 17 : 50 * y + 21, 50 * x + 10 : 50 * x + 25] = 900
    pixels = render_raster(write_bands(tmp_path / "scene.tif", np.dstack([make_town(), make_town(1), apron]))).pixels[0]
    assert int(pixels[12, 2 * TOWN_SIZE_PX + 15]) - int(pixels[40, 2 * TOWN_SIZE_PX + 40]) > 20


@pytest.mark.parametrize(
    ("dtype", "scale", "offset"),
    [
        ("uint16", 1, 32768),
        ("uint16", 20, 7273),
        ("int16", 1, -20000),
        ("float32", 1e-4, -0.10005),
        ("int32", 1000, 10**8),
    ],
)
def test_stretch_is_invariant_to_scale_and_offset(tmp_path, town_rendering, dtype, scale, offset):
    image = render_raster(write_bands(tmp_path / "scene.tif", (make_town() * float(scale) + offset).astype(dtype)))
    assert_similar(image.pixels, town_rendering, 1)
    assert image.valid.all()


@pytest.mark.parametrize("fills", [(-9999, -3.4e38), (-32768, 65535), (3.4e38, 0, -1), (-999,)])
@pytest.mark.parametrize("width", [40, 900])
def test_undeclared_fills_are_invalid(tmp_path, town_rendering, fills, width):
    strips = [np.full((1, TOWN_SIZE_PX, width), fill, np.float32) for fill in fills]
    image = render_raster(write_bands(tmp_path / "scene.tif", np.dstack([make_town() / np.float32(10_000), *strips])))
    assert_similar(image.pixels[:, :, :TOWN_SIZE_PX], town_rendering)
    assert image.valid[:, :TOWN_SIZE_PX].all()
    assert not image.valid[:, TOWN_SIZE_PX:].any()


@pytest.mark.parametrize("method", [Resampling.bilinear, Resampling.cubic, Resampling.lanczos])
@pytest.mark.parametrize("fill", [-9999, -999])
def test_fill_blended_by_reprojection_does_not_set_stretch(tmp_path, method, fill):
    town = make_town() / np.float32(10_000)
    path = write_bands(tmp_path / "scene.tif", np.pad(town, ((0, 0), (60, 60), (60, 60)), constant_values=fill))
    with rasterio.open(path) as raster, closing(WarpedVRT(raster, crs="EPSG:32632", resampling=method)) as warped:
        stretch = plan_raster(write_bands(tmp_path / "warped.tif", warped.read())).rendering.stretch
    np.testing.assert_allclose([*stretch.low, *stretch.high], np.percentile(town, [0.2, 99.8]), atol=0.015)


@pytest.mark.parametrize(("level", "noise"), [(200, 2), (51, 6), (33000, 3)])
def test_open_sea_is_not_stretched_into_noise(tmp_path, level, noise):
    sea = np.random.default_rng(0).normal(level, noise, (1, 600, 600)).astype(np.uint16)
    image = render_raster(write_bands(tmp_path / "sea.tif", sea))
    assert image.pixels.std() < 25
    assert image.valid.all()


def test_stretch_does_not_depend_on_aoi_or_layout(tmp_path):
    pixels = make_background("sea", (3000, 3000))
    pixels[:, :TOWN_SIZE_PX, :TOWN_SIZE_PX] = make_town()
    to_map_boxes([(2000, 2000, 2100, 2100)]).to_file(tmp_path / "sea.gpkg")
    tiled = plan_raster(write_bands(tmp_path / "tiled.tif", pixels), aoi=tmp_path / "sea.gpkg")
    assert tiled.rendering == plan_raster(write_raster(tmp_path / "striped.tif", pixels)).rendering


def test_clipped_pixels_stay_in_footprint(tmp_path, cli):
    pixels = np.dstack([make_town(), make_background("snow", (TOWN_SIZE_PX, TOWN_SIZE_PX))])
    cli("detect", write_bands(tmp_path / "scene.tif", pixels), "-o", tmp_path / "out.gpkg")
    to_map_boxes([(0, 0, 2 * TOWN_SIZE_PX, TOWN_SIZE_PX)]).to_file(tmp_path / "zone.gpkg")
    assert cli("count", tmp_path / "out.gpkg", "--zones", tmp_path / "zone.gpkg").out.split()[1].split(",")[-3] == "1.0"


def make_town_8bit(brightness):
    town = make_town()
    return (town * (250 * brightness / np.percentile(town, 99.8))).round().clip(0, 255).astype(np.uint8)


@pytest.mark.parametrize("brightness", [1, 0.7, 0.45])
def test_normal_8bit_is_unchanged(tmp_path, brightness):
    town = make_town_8bit(brightness)
    assert (render_raster(write_bands(tmp_path / "scene.tif", town)).pixels == town).all()


@pytest.mark.parametrize("sea_level", [8, 30])
def test_normal_8bit_port_in_dark_sea_is_unchanged(tmp_path, sea_level):
    pixels = np.random.default_rng(0).integers(sea_level, sea_level + 5, (1, 5000, 5000), np.uint8)
    assert plan_raster(write_bands(tmp_path / "sea.tif", pixels)).rendering.stretch is None
    pixels[:, 3100:3500, 2300:2700] = make_town_8bit(1)
    assert plan_raster(write_bands(tmp_path / "port.tif", pixels)).rendering.stretch is None


@pytest.mark.parametrize("border", [None, 0, 255, "cloud"])
def test_dark_8bit_is_restored(tmp_path, border):
    town = make_town_8bit(0.1)
    if border is not None:
        strip = (
            make_smooth_field((TOWN_SIZE_PX, 100), 150, 200)
            if border == "cloud"
            else np.full((TOWN_SIZE_PX, 100), border)
        )
        town = np.dstack([town, strip.astype(np.uint8)[None]])
    assert_similar(
        render_raster(write_bands(tmp_path / "scene.tif", town)).pixels[:, :, :TOWN_SIZE_PX], make_town_8bit(1), 10
    )


def test_gain_is_continuous_in_brightness(tmp_path):
    towns = [make_town_8bit(brightness) for brightness in np.arange(0.3, 0.45, 0.01)]
    gains = [render_raster(write_bands(tmp_path / "scene.tif", town)).pixels.mean() / town.mean() for town in towns]
    assert gains[0] > 1.5 and gains[-1] == 1
    assert np.abs(np.diff(np.log(gains))).max() < 0.12


def test_dark_8bit_gives_same_detections(tmp_path, cli):
    boxes = [(x, y, x + 15, y + 7) for x in range(20, 680, 60) for y in range(20, 580, 60)]
    pixels = paint_scene(boxes=boxes)
    path = write_raster(tmp_path / "dark.tif", (pixels * 0.1).round().astype(np.uint8))
    assert_detections_match(semageo.detect(path), to_map_boxes(boxes))
    assert_same_features(semageo.detect(path), semageo.detect(write_raster(tmp_path / "normal.tif", pixels)))
    assert json.loads(cli("inspect", path, "--json").out)["stretch"]["high"][0] < 40
