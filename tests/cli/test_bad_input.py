"""Bad input gives a one-line error and a non-zero exit status, and creates no files."""

import numpy as np
import pytest
import safetensors.numpy
from affine import Affine
from scenes import break_block, paint_scene, write_raster

from semageo.modelfile.file import open_model

pytestmark = pytest.mark.usefixtures("fake_detector")


@pytest.fixture
def get_detect_error(tmp_path, cli):
    def get_error(source, *options):
        before = set(tmp_path.rglob("*"))
        line = cli.run_expecting_error(
            "detect", source, *(() if "-o" in options else ("-o", tmp_path / "out.gpkg")), *options
        )
        assert set(tmp_path.rglob("*")) == before
        return line

    return get_error


def test_missing_and_non_raster_files_are_rejected(tmp_path, get_detect_error):
    (tmp_path / "notes.tif").write_text("not an image")
    (tmp_path / "empty.tif").touch()
    (tmp_path / "directory").mkdir()
    assert "does not exist" in get_detect_error(tmp_path / "missing.tif")
    assert "as a raster" in get_detect_error(tmp_path / "notes.tif")
    assert "as a raster" in get_detect_error(tmp_path / "empty.tif")
    assert "no rasters" in get_detect_error(tmp_path / "directory")
    assert "complex" in get_detect_error(write_raster(tmp_path / "radar.tif", np.ones((1, 9, 9), np.complex64)))


@pytest.mark.parametrize(
    "options", [{}, {"tiled": True, "compress": "jpeg"}, {"driver": "PNG"}, {"driver": "JPEG"}, {"driver": "COG"}]
)
def test_truncated_file_is_rejected(tmp_path, get_detect_error, options):
    path = write_raster(tmp_path / "scene.tif", paint_scene(), **options)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    assert "truncated or damaged" in get_detect_error(path)


def test_truncated_geotiff_is_rejected_before_inference(tmp_path, get_detect_error, fake_detector):
    path = write_raster(tmp_path / "scene.tif", paint_scene(3000, 3000), tiled=True)
    path.write_bytes(path.read_bytes()[:-300_000])
    assert "truncated" in get_detect_error(path)
    assert fake_detector.tiles == 0


@pytest.mark.parametrize("compress", ["deflate", "jpeg", "lzw", "zstd"])
def test_corrupt_block_is_rejected(tmp_path, get_detect_error, compress):
    path = write_raster(tmp_path / "scene.tif", paint_scene(), tiled=True, compress=compress)
    break_block(path, 1, 1)
    assert "truncated or damaged" in get_detect_error(path)


def test_vrt_error_names_missing_source(tmp_path, scene, get_detect_error):
    import rasterio.shutil

    rasterio.shutil.copy(scene, tmp_path / "scene.vrt", driver="VRT")
    scene.unlink()
    assert "scene.tif" in get_detect_error(tmp_path / "scene.vrt")


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        (["--classes", "car"], "choose from small-vehicle"),
        (["--classes", ""], "choose from small-vehicle"),
        (["--score", "30"], "--score"),
        (["--score", "nan"], "--score"),
        (["--tile-size", "500"], "multiple of 32"),
        (["--tile-size", "65536"], "2048"),
        (["--overlap", "400"], "half the tile"),
        (["--bands", "1,2,9"], "from 1 to 3"),
        (["--bands", "red"], "3,2,1"),
        (["--pixel-size", "0"], "--pixel-size"),
        (["--resolution", "0.00001"], "past the limit"),
        (["--batch-size", "0"], "--batch-size"),
        (["--device", "tpu"], "auto"),
        (["--elevation", "missing.tif"], "does not exist"),
        (["--model", "missing"], "sema-yolo-n"),
        (["--preview", "preview.xyz"], ".png"),
    ],
)
def test_invalid_option_is_rejected_before_inference(scene, get_detect_error, fake_detector, options, expected_message):
    assert expected_message in get_detect_error(scene, *options)
    assert fake_detector.tiles == 0


def test_class_names_are_normalized(tmp_path, scene, cli):
    assert (
        "small-vehicle        4"
        in cli("detect", scene, "-o", tmp_path / "a.csv", "--classes", "Small Vehicle, ship,").out
    )


def test_invalid_output_is_rejected_before_inference(tmp_path, scene, get_detect_error, fake_detector):
    (tmp_path / "existing.gpkg").write_text("mine")
    assert "--overwrite" in get_detect_error(scene, "-o", tmp_path / "existing.gpkg")
    assert "does not exist" in get_detect_error(scene, "-o", tmp_path / "nowhere" / "out.gpkg")
    assert ".gpkg" in get_detect_error(scene, "-o", tmp_path / "out.xlsx")
    assert "writable" in get_detect_error(scene, "-o", "/proc/out.gpkg")
    assert (tmp_path / "existing.gpkg").read_text() == "mine"
    assert fake_detector.tiles == 0


def test_input_is_never_overwritten(tmp_path, get_detect_error):
    path = write_raster(tmp_path / "scene.gpkg", paint_scene(), driver="GPKG")
    assert "also an input" in get_detect_error(path, "-o", path, "--overwrite")


def test_coordinates_inconsistent_with_crs_are_rejected(tmp_path, get_detect_error):
    assert "do not fit its CRS" in get_detect_error(write_raster(tmp_path / "scene.tif", paint_scene(), "EPSG:4326"))
    degrees = Affine(3e-6, 0, 15, 0, -3e-6, 45)
    assert "--pixel-size" in get_detect_error(write_raster(tmp_path / "tiny.tif", paint_scene(), transform=degrees))


def test_invalid_model_file_is_rejected(tmp_path, scene, get_detect_error):
    model_bytes = open_model().path.read_bytes()
    (tmp_path / "cut.safetensors").write_bytes(model_bytes[:100_000])
    safetensors.numpy.save_file({"a": np.zeros(1)}, tmp_path / "other.safetensors")
    safetensors.numpy.save_file({"a": np.zeros(1)}, tmp_path / "newer.safetensors", {"semageo": '{"format": 99}'})
    with (tmp_path / "huge.safetensors").open("wb") as file:
        file.truncate(2**31)
    for name, expected_message in (
        ("cut", "not a whole"),
        ("other", "not a whole"),
        ("newer", "upgrade"),
        ("huge", "limit"),
    ):
        assert expected_message in get_detect_error(scene, "--model", tmp_path / f"{name}.safetensors")


def test_output_name_that_is_not_utf8_is_rejected(scene, tmp_path, cli):
    assert "not valid UTF-8" in cli.run_expecting_error("detect", scene, "-o", tmp_path / "caf\udce9.gpkg")
