"""`plot`. The tests read the text and the artists of the figure that was saved, and the pixels of the file."""

import shutil
import warnings
from pathlib import Path

import cv2
import geopandas
import numpy as np
import pandas as pd
import pytest
import rasterio
import shapely
from affine import Affine
from layer_data import append_features, write_antimeridian_scene, write_boxes, write_changes, write_scene
from matplotlib.figure import Figure
from matplotlib.text import Text
from PIL import Image
from pyproj import Geod, Transformer
from scenes import (
    CAR,
    CARS,
    EXAMPLE_LABELS,
    ROOT,
    SHIP,
    add_objects,
    paint_scene,
    read_layer,
    to_map_boxes,
    write_raster,
)
from server import serve_directory

import semageo
from semageo.vector.style import CHANGE_COLORS, CLASS_COLORS
from semageo.visualization.maps.text import get_scene_label

pytestmark = pytest.mark.usefixtures("fake_detector")
JANUARY, FEBRUARY = "2024-01-01T09:00:00", "2024-02-01T09:00:00"


class Map:
    def __init__(self, figure, path):
        self.panel = figure.axes[1]
        self.texts = [text.get_text() for text in figure.findobj(Text) if text.get_text()]
        self.text = " | ".join(self.texts)
        self.pixels = np.asarray(Image.open(path).convert("RGB"))

    def count_pixels(self, color):
        return cv2.countNonZero(cv2.inRange(self.pixels, np.subtract(color, 11.0), np.add(color, 11.0)))

    def find_centers(self, color):
        """Return the center of the basemap's pixels of `color`, in panel coordinates."""
        basemap = np.asarray(self.panel.images[0].get_array())[::-1, :, :3]
        rows, columns = np.nonzero(cv2.inRange(basemap, np.subtract(color, 40.0), np.add(color, 40.0)))
        return np.array([columns.mean() + 0.5, rows.mean() + 0.5]) * self.panel.get_xlim()[1] / basemap.shape[1]


@pytest.fixture
def draw_map(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    figures, save_figure = [], Figure.savefig
    monkeypatch.setattr(
        Figure, "savefig", lambda self, *args, **kwargs: figures.append(self) or save_figure(self, *args, **kwargs)
    )

    def draw(layers, expected_warning=None, **options):
        is_strict = warnings.catch_warnings(action="error", category=semageo.SemageoWarning)
        with pytest.warns(semageo.SemageoWarning, match=expected_warning) if expected_warning else is_strict:
            path = semageo.plot(layers, "map.png", overwrite=True, **options)
        return Map(figures[-1], path)

    return draw


@pytest.fixture
def zones():
    boxes = to_map_boxes([(0, 0, 400, 300), (400, 300, 700, 600), (5000, 0, 5100, 100)])
    return geopandas.GeoDataFrame({"path": "/home/ann/lots.shp", "lot": ["West", "East", "Far"]}, geometry=boxes)


@pytest.fixture
def series(tmp_path):
    """Three cars in January, and four in February. A blue patch tells January's imagery."""
    scenes = [
        write_scene(
            tmp_path / "in" / "a.tif", add_objects(paint_scene(boxes=CARS[:3]), [(500, 50, 560, 70)], SHIP), JANUARY
        ),
        write_scene(tmp_path / "in" / "b.tif", paint_scene(), FEBRUARY),
    ]
    semageo.detect_to_file(scenes, tmp_path / "series.gpkg", classes=["small-vehicle"])
    return tmp_path / "series.gpkg"


def create_grid(crs, longitude, latitude, pixel_size, angle=0):
    x, y = Transformer.from_crs(4326, crs, always_xy=True).transform(longitude, latitude)
    return crs, Affine.translation(x, y) * Affine.rotation(angle) * Affine.scale(*pixel_size) * Affine.translation(
        -350, -300
    )


@pytest.mark.parametrize(
    ("crs", "transform"),
    [
        create_grid("EPSG:32633", 18, 70, (0.3, -0.3)),
        create_grid("EPSG:32633", 15, 45, (0.3, 0.3), 35),
        create_grid("EPSG:4326", 180, 60, (2.7e-6, -2.7e-6)),
        create_grid("EPSG:3857", 10, 60, (0.6, -0.6)),
        create_grid("EPSG:3031", 120, -88, (0.3, -0.3)),
        create_grid("EPSG:2263", -74, 40.7, (1, -1)),
    ],
    ids=["utm", "rotated-mirrored", "antimeridian", "mercator", "polar", "feet"],
)
def test_scale_bar_north_arrow_and_outline_agree_with_imagery(draw_map, crs, transform):
    boxes = np.array([(100, 100, 120, 120), (560, 460, 580, 480)])
    write_raster(Path("scene.tif"), add_objects(paint_scene(boxes=boxes[:1]), boxes[1:], SHIP), crs, transform)
    polygons = geopandas.GeoSeries(shapely.box(*boxes.T), crs=crs).affine_transform(transform.to_shapely()).to_crs(4326)
    result = draw_map(geopandas.GeoDataFrame({"class": ["a", "b"], "source": "scene.tif"}, geometry=polygons))
    start, end = (
        Transformer.from_crs(crs, 4326, always_xy=True).transform(*transform * (box[:2] + 10)) for box in boxes
    )
    azimuth, _, distance_m = Geod(ellps="WGS84").inv(*start, *end)
    vector = result.find_centers(SHIP) - result.find_centers(CAR)

    bar, _, label = result.panel.findobj(lambda artist: artist.get_gid() == "scale")
    assert np.hypot(*vector) * float(label.get_text().removesuffix(" m")) / (2 * bar.get_width()) == pytest.approx(
        distance_m, rel=0.005
    )
    tip, _, tail, _ = result.panel.findobj(lambda artist: artist.get_gid() == "north")[0].get_xy()
    angle = np.degrees(np.arctan2(*vector) - np.arctan2(*tip - tail))
    assert (angle - azimuth + 180) % 360 - 180 == pytest.approx(0, abs=0.3)
    outline_centers = [
        patch.get_path().vertices[:-1].mean(0)
        for patch in result.panel.patches
        if patch.get_edgecolor()[:3] == (1, 230 / 255, 0)
    ]
    np.testing.assert_allclose(outline_centers[0], result.find_centers(CAR), atol=0.5)


def test_last_date_is_shown_with_zones_and_chart(draw_map, series, zones):
    result = draw_map(series, zones=zones)
    assert "2024-02-01 | Objects on the map | small-vehicle | 4" in result.text
    assert "West | 2 | 2 | 0 | East | 1 | 2 | +1 | Far | – | – | –" in result.text
    assert "Objects by date" in result.texts and "Imagery: b.tif" in result.text
    assert result.count_pixels(CLASS_COLORS[0]) > 300 and not result.count_pixels(SHIP)
    assert "/" not in result.text

    result = draw_map(series, date="2024-01-01")
    assert "small-vehicle | 3" in result.text and result.count_pixels(SHIP)


@pytest.mark.parametrize("suffix", [".gpkg", ".shp", ".parquet", ".csv"])
def test_count_layer_has_zones_chart_and_imagery(draw_map, series, zones, suffix):
    semageo.count(series, zones=zones.assign(spaces=[7, 8, 9]), output=f"counts{suffix}")
    result = draw_map(f"counts{suffix}", **({"imagery": "in"} if suffix == ".csv" else {}))
    assert "sum over zones | small-vehicle | 4 | Zone" in result.text
    assert "West | 2 | 2 | 0 | East | 1 | 2 | +1 | Far | – | – | –" in result.text
    assert "Objects by date" in result.texts and "Imagery: b.tif" in result.text


def test_grid_of_counts_is_labelled_and_charted(draw_map, series):
    result = draw_map(semageo.count(series, grid=100))
    assert [text.get_text() for text in result.panel.texts if text.get_text().isdigit()] == ["2", "2"]
    assert "All zones | 3 | 4" in result.text


@pytest.mark.parametrize("is_counted", [False, True])
def test_changes_are_drawn_in_colors_of_qgis_style(draw_map, zones, is_counted):
    write_scene("2024-02-01.tif", paint_scene(boxes=[]))
    layer = write_changes(Path("changes.gpkg"))
    result = draw_map(semageo.count(layer, zones=zones)) if is_counted else draw_map(layer, zones=zones)
    assert "2024-01-01 to 2024-02-01" in result.text and "Imagery: 2024-02-01.tif" in result.text
    assert "West | 2 | 1 | 0 | East | 0 | 0 | 1*" in result.text
    assert is_counted or all(result.count_pixels(CHANGE_COLORS[change]) > 100 for change in ("arrived", "left"))


def test_corrected_layer_in_another_format_and_crs(draw_map, scene):
    semageo.detect_to_file(scene, "out.gpkg")
    append_features(Path("out.gpkg"), [(100, 100, 115, 107), (200, 100, 215, 107)], **{"class": [None, "bus"]})
    read_layer(Path("out.gpkg")).to_crs(3857).to_file("saved.shp")
    for layer in ("out.gpkg", "saved.shp"):
        result = draw_map(layer)
        assert "small-vehicle | 4 | bus | 1 | unclassified | 1 | Total | 6" in result.text
        assert result.count_pixels(CAR) and result.count_pixels(CLASS_COLORS[0]) > 300


def test_classes_and_merge_select_what_is_counted(draw_map, zones):
    layer = write_boxes("labels.gpkg", CARS, **{"class": ["car", "van", "ship", "car"]})
    result = draw_map(layer, zones=zones, imagery=[], classes=["vehicle"], merge={"vehicle": ["car", "van"]})
    assert "vehicle | 3" in result.text and "ship" not in result.texts and "East | 1 |" in result.text


def test_moved_imagery(draw_map, series):
    Path("in").rename("moved")
    assert not draw_map(series, "cannot open .*b.tif.*imagery").count_pixels(CAR)
    assert "Imagery: b.tif" in draw_map(series, imagery="moved").text
    Path("moved/b.tif").rename("moved/renamed.tif")
    assert "Imagery: renamed.tif" in draw_map(series, imagery="moved").text
    # It is found beside the layer, unless it is of another date.
    Path("moved/a.tif").rename("b.tif")
    assert not draw_map(series, "cannot open").count_pixels(CAR)
    Path("moved/renamed.tif").replace("b.tif")
    assert draw_map(series).count_pixels(CAR)


def test_imagery_of_another_location_is_rejected(draw_map, series):
    with pytest.raises(semageo.SemageoError, match=r"far\.tif does not cover"):
        draw_map(series, imagery=write_scene("far.tif", paint_scene(), offset=(9000, 0)))


def test_mosaic_has_imagery_of_all_sheets(draw_map):
    pixels = add_objects(paint_scene(), [(500, 50, 560, 70)], SHIP)
    write_scene(Path("sheets/a.tif"), pixels[:, :, :350])
    write_scene(Path("sheets/b.tif"), pixels[:, :, 350:], offset=(350, 0))
    semageo.detect_to_file("sheets", "out.gpkg", mosaic=True)
    assert draw_map("out.gpkg").count_pixels(SHIP) > 1000


def test_delivery_is_drawn_in_color_from_its_own_date(draw_map):
    shutil.copytree(ROOT / "examples" / "parking", "order")
    objects = geopandas.read_file(EXAMPLE_LABELS).assign(source=r"D:\study\order\may\harbour_pan.tif")
    objects.to_file("order/objects.gpkg")
    basemaps = [
        np.asarray(draw_map("order/objects.gpkg", imagery=imagery).panel.images[0].get_array())
        for imagery in (None, "order", "order/may", "order/june")
    ]
    assert [np.array_equal(basemap, basemaps[0]) for basemap in basemaps] == [True, True, True, False]
    assert np.ptp(basemaps[0][..., :3], axis=2).mean() > 5


def test_remote_imagery_is_read_without_showing_its_address(tmp_path, draw_map, scene):
    with serve_directory(tmp_path) as host:
        semageo.detect_to_file(f"http://{host}/scene.tif?token=secret", "out.gpkg")
        result = draw_map("out.gpkg")
    assert "Imagery: scene.tif" in result.text and result.count_pixels(CAR)
    assert "127.0.0.1" not in result.text and "secret" not in result.text


def test_zone_around_globe_and_zone_without_count(draw_map, series, zones):
    world = geopandas.GeoDataFrame({"name": ["World"]}, geometry=[shapely.box(-180, -90, 180, 90)], crs=4326)
    result = draw_map(series, zones=world)
    assert "World | 3* | 4* | +1" in result.text and "20 m" in result.texts
    added_zone = geopandas.GeoDataFrame({"lot": ["New"]}, geometry=to_map_boxes([(450, 0, 700, 250)]))
    result = draw_map(pd.concat([semageo.count(series, zones=zones), added_zone]), imagery="in")
    assert "New | not counted" in result.text and "Imagery: b.tif" in result.text


def test_of_too_many_scenes_those_under_zones_are_drawn(draw_map, zones, monkeypatch):
    for module in ("object_content", "imagery"):
        monkeypatch.setattr(f"semageo.visualization.maps.{module}.MAX_SCENE_COUNT", 1)
    scenes = [write_scene(f"{name}.tif", paint_scene(), offset=(x, 0)) for name, x in (("a", -2000), ("b", 0))]
    semageo.detect_to_file(scenes, "out.gpkg")
    assert "Imagery: a.tif" in draw_map("out.gpkg", "1 of 2 scenes").text
    assert "Imagery: b.tif" in draw_map("out.gpkg", zones=zones).text


def test_layer_cut_at_antimeridian(draw_map):
    write_antimeridian_scene(Path("scene.tif"), "EPSG:32660")
    semageo.detect_to_file("scene.tif", "out.geojson")
    result = draw_map("out.geojson")
    assert "small-vehicle | 4" in result.text and "20 m" in result.texts and result.count_pixels(CAR)


def test_raster_without_georeferencing_has_no_north_arrow(draw_map):
    Image.fromarray(np.dstack(paint_scene())).save("photo.png")
    semageo.detect_to_file("photo.png", "pixels.gpkg")
    semageo.detect_to_file("photo.png", "meters.gpkg", pixel_size=0.3)
    result = draw_map("pixels.gpkg")
    assert "100 px" in result.texts and "N" not in result.texts and result.count_pixels(CAR)
    assert "20 m" in draw_map("meters.gpkg").texts
    with pytest.raises(semageo.SemageoError, match="also an input"):
        semageo.plot("pixels.gpkg", "photo.png", overwrite=True)


def test_empty_layer_shows_its_imagery(draw_map):
    semageo.detect_to_file(write_scene("scene.tif", paint_scene(boxes=[])), "out.geojson")
    result = draw_map("out.geojson")
    assert "Total | 0" in result.text and "Imagery: scene.tif" in result.text


def test_text_stays_text_and_fits_page(draw_map, zones):
    names = [r"$\frac$ _lot", "Стоянка " * 40, "x"]
    layer = write_boxes("labels.gpkg", CARS, **{"class": ["$a^$", "_b", "c" * 300, "مواقف"]})
    result = draw_map(layer, zones=zones.assign(lot=names), title=r"From $5 to $\6 " * 30, imagery=[])
    assert {r"$\frac$ _lot", "$a^$", "_b", "مواقف"} <= set(result.texts)
    assert (result.pixels[:, -40:] == 255).all() and (result.pixels[-40:] == 255).all()
    draw_map(layer, "no installed font", title="\U0010fffd", imagery=[])


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("/home/ann/a.tif", "a.tif"),
        (r"C:\Users\ann\a.tif and 2 more", "a.tif and 2 more"),
        ("https://ann:secret@example.com/x/a.tif?token=secret", "a.tif"),
        ("https://example.com/tiles/secret", ""),
        ("PG:user=ann password=secret host=db.example", ""),
    ],
)
def test_scene_label_has_no_path_or_secret(source, expected):
    assert get_scene_label(source) == expected


def test_tiny_objects_become_bounded_number_of_dots(draw_map):
    corners = np.random.default_rng(0).normal(0, [10, 10], (20_000, 2)) + np.repeat([[0, 0], [90_000, 0]], 10_000, 0)
    objects = geopandas.GeoDataFrame(geometry=to_map_boxes(np.hstack([corners, corners + 10])))
    result = draw_map(objects, imagery=[])
    assert "object | 20,000" in result.text
    assert 0 < sum(len(line.get_xdata()) for line in result.panel.lines) < 100


def test_imagery_past_limit_needs_overviews(draw_map, scene, monkeypatch):
    monkeypatch.setattr("semageo.visualization.maps.basemap.MAX_DECODED_PIXELS", 1000)
    semageo.detect_to_file(scene, "out.gpkg")
    assert not draw_map("out.gpkg", "gdaladdo").count_pixels(CAR)
    with rasterio.open(scene, "r+") as dataset:
        dataset.build_overviews([2])
    assert draw_map("out.gpkg").count_pixels(CAR)


def test_command_writes_pdf_without_paths(tmp_path, series, cli):
    cli("plot", series, "-o", tmp_path / "map.pdf")
    content = (tmp_path / "map.pdf").read_bytes()
    assert content.startswith(b"%PDF") and b"/MediaBox [ 0 0 842 595 ]" in content
    assert tmp_path.name.encode() not in content
    assert "--overwrite" in cli.run_expecting_error("plot", series, "-o", tmp_path / "map.pdf")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"output": "map.svg"}, "^output.*map.svg"),
        ({"title": 3}, "^title.*3"),
        ({"date": "1/2/2024"}, "^date.*1/2/2024"),
        ({"date": "2024-03-01"}, "^date.*2024-03-01"),
        ({"classes": ["bus"]}, "^classes.*bus"),
        ({"imagery": 3}, "^imagery.*3"),
        ({"imagery": "absent.tif"}, "absent.tif does not exist"),
        ({"bands": [0]}, "^bands.*0"),
        ({"label_field": "name"}, "^label_field.*name"),
        ({"layers": pd.DataFrame()}, "^layers.*DataFrame"),
    ],
)
def test_wrong_argument_names_parameter_and_value(tmp_path, arguments, message):
    layer = write_boxes(tmp_path / "labels.gpkg", CARS, **{"class": ["car"] * 4})
    with pytest.raises(semageo.SemageoError, match=message):
        semageo.plot(**{"layers": layer, "output": tmp_path / "map.png"} | arguments)


def test_imagery_in_memory(scene, draw_map):
    with rasterio.open(scene) as dataset:
        pixels, transform, crs = dataset.read(), dataset.transform, dataset.crs
    objects = semageo.detect(pixels, transform=transform, crs=crs)
    expected = draw_map(objects, imagery=scene).find_centers(CAR)
    assert draw_map(objects, imagery=pixels, transform=transform).find_centers(CAR) == pytest.approx(expected)


def test_missing_band_is_an_error(scene, draw_map):
    with pytest.raises(semageo.SemageoError, match="bands"):
        draw_map(semageo.detect(scene), bands=[9])
