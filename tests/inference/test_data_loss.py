"""No command replaces an input, another command's result, or a good file with a damaged one."""

import json
import os
import resource
import shutil
import stat
import subprocess
import sys
import zipfile
from pathlib import Path

import pyproj
import pytest
import rasterio
from affine import Affine
from scenes import CARS, GRID, paint_scene, read_layer, to_map_boxes, write_raster
from server import serve_directory

import semageo
from semageo.modelfile.file import open_model

SUFFIXES = (".gpkg", ".geojson", ".parquet", ".fgb", ".shp", ".csv")


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch, fake_detector):
    monkeypatch.chdir(tmp_path)
    write_raster("scene.tif", paint_scene())
    write_raster("archive/scene.tif", paint_scene(boxes=CARS[:3]))
    Path("archive/bad.tif").write_text("no image")


def read_visible_files():
    return {path: path.read_bytes() for path in Path().rglob("[!.]*") if path.is_file()}


def assert_refused(cli, command, message):
    before = read_visible_files()
    assert message in cli.run_expecting_error(*command.split())
    assert read_visible_files() == before


def write_vrt(path, source):
    Path(path).write_text(
        '<VRTDataset rasterXSize="700" rasterYSize="600"><VRTRasterBand dataType="Byte"><SimpleSource>'
        f'<SourceFilename relativeToVRT="1">{source}</SourceFilename></SimpleSource></VRTRasterBand></VRTDataset>'
    )


@pytest.fixture
def nested_inputs():
    item = {"type": "Feature", "id": "a", "properties": {}, "assets": {"visual": {"href": "scene.tif"}}}
    Path("item.json").write_text(json.dumps(item))
    Path("list.txt").write_text("item.json")
    write_raster("west.png", paint_scene(), driver="PNG")
    write_raster("east.png", paint_scene(), driver="PNG", transform=GRID * Affine.translation(700, 0))
    write_raster("tiles.gpkg", paint_scene(), driver="GPKG")
    write_vrt("inner.xml", "scene.tif")
    write_vrt("outer.vrt", "inner.xml")
    write_vrt("subdataset.vrt", "GPKG:tiles.gpkg:tiles")
    write_vrt("png.vrt", "west.png")
    with zipfile.ZipFile("scenes.zip", "w") as archive:
        archive.write("scene.tif")
    for name in ("aoi.shp", "aoi.gpkg"):
        to_map_boxes(CARS).to_frame("geometry").assign(**{"class": "ship"}).to_file(name)
    Path("aoi.vrt").write_text(
        '<OGRVRTDataSource><OGRVRTLayer name="area"><SrcDataSource relativeToVRT="1">aoi.gpkg</SrcDataSource>'
        "<SrcLayer>aoi</SrcLayer></OGRVRTLayer></OGRVRTDataSource>"
    )
    shutil.copy(open_model().path, "model.onnx")
    for link, target in {"list": "list.txt", "sidecar": "west.png.aux.xml", "zip": "scenes.zip"}.items():
        Path(f"{link}.csv").symlink_to(target)
    Path("model.csv").hardlink_to("model.onnx")


@pytest.mark.parametrize(
    "command",
    [
        "detect item.json -o item.json",
        "detect list.txt -o item.json",
        "detect list.txt -o list.csv",
        "detect west.png east.png --mosaic -o out.gpkg --preview east.png",
        "detect png.vrt -o out.gpkg --preview west.png",
        "detect png.vrt -o sidecar.csv",
        "detect subdataset.vrt -o tiles.gpkg",
        "detect GPKG:tiles.gpkg:tiles -o tiles.gpkg",
        "detect tiles.gpkg -o ./",
        "detect /vsizip/scenes.zip/scene.tif -o zip.csv",
        "detect scene.tif --aoi aoi.dbf -o aoi.shp",
        "detect scene.tif --aoi aoi.vrt -o aoi.gpkg",
        "detect scene.tif --model model.onnx -o model.csv",
        "detect scene.tif --elevation tiles.gpkg -o tiles.gpkg",
        "count aoi.gpkg --zones aoi.shx -o aoi.shp",
        "explain outer.vrt -o scene.tif",
        "explain west.png --elevation outer.vrt -o scene.tif",
        "export model.onnx -o model.onnx",
    ],
)
def test_input_is_never_replaced(cli, nested_inputs, command):
    assert_refused(cli, f"{command} --overwrite", "is also an input")


@pytest.mark.parametrize("output", ["all.gpkg", "all.shp", "layers/"])
def test_incomplete_result_belongs_to_its_command(cli, output):
    assert cli.run("detect", "archive", "-o", output).status == 1
    for other_arguments in ("scene.tif", "archive/scene.tif", "archive --classes ship"):
        assert_refused(cli, f"detect {other_arguments} -o {output}", "--overwrite")
    write_raster("archive/bad.tif", paint_scene(), transform=GRID * Affine.translation(700, 0))
    summary = json.loads(cli("detect", "archive", "-o", output, "--json").out)
    assert (summary["reused"], summary["total"]) == (1, 7)


def test_command_identity_ignores_only_signature(tmp_path):
    with serve_directory(tmp_path) as host:

        def detect(query, **options):
            return semageo.detect_to_file([f"http://{host}/scene.tif?{query}", "missing.tif"], "all.gpkg", **options)

        assert [detect("date=1&sig=a").reused, detect("date=1&sig=b").reused] == [0, 1]
        with pytest.raises(semageo.SemageoError, match="overwrite=True"):
            detect("date=2&sig=b")
        # The server gives both dates one ETag, which is only unique per URL.
        assert detect("date=2&sig=b", overwrite=True).reused == 0


def test_edited_part_of_incomplete_shapefile_is_kept(cli):
    cli.run("detect", "archive", "-o", "all.shp")
    Path("all.dbf").write_bytes(Path("all.dbf").read_bytes().replace(b"small", b"large"))
    assert_refused(cli, "detect archive -o all.shp", "--overwrite")


@pytest.mark.parametrize("other_arguments", ["missing.tif", "scene.tif --aoi far.gpkg", "other.tif"])
def test_other_command_keeps_resume_state(cli, other_arguments):
    to_map_boxes(CARS + 5000).to_file("far.gpkg")
    shutil.copy("scene.tif", "other.tif")
    cli.run("detect", "archive", "-o", "layers/")
    cli.run("detect", *other_arguments.split(), "-o", "layers/", "--overwrite")
    assert json.loads(cli.run("detect", "archive", "-o", "layers/", "--json").out)["reused"] == 1


@pytest.mark.parametrize(
    ("options", "name"),
    [("-o out.csv", "out.csv"), ("-o ./", "scene.gpkg"), ("-o out.csv --preview out.png", "out.png")],
)
def test_file_created_during_run_is_kept(cli, fake_detector, options, name):
    fake_detector.on_tile = lambda pixels: Path(name).write_text("mine")
    assert "--overwrite" in cli.run_expecting_error("detect", "scene.tif", *options.split())
    assert Path(name).read_text() == "mine"


def test_aoi_outside_all_scenes_replaces_no_layer(cli):
    to_map_boxes(CARS + 5000).to_file("far.gpkg")
    write_raster("far.tif", paint_scene(), transform=GRID * Affine.translation(5000, 5000))
    cli("detect", "scene.tif", "-o", "layers/")
    assert_refused(cli, "detect scene.tif --aoi far.gpkg -o layers/ --overwrite", "does not overlap")
    cli("detect", "scene.tif", "far.tif", "--aoi", "far.gpkg", "-o", "layers/", "--overwrite")
    assert [len(read_layer(Path("layers", name))) for name in ("scene.gpkg", "far.gpkg")] == [0, 4]


def test_changed_sidecar_of_vrt_source_invalidates_resume_state():
    write_vrt("scene.vrt", "scene.tif")

    def count_reused():
        return semageo.detect_to_file(["scene.vrt", "missing.tif"], "all.gpkg").reused

    assert [count_reused(), count_reused()] == [0, 1]
    Path("scene.tif.aux.xml").write_text("<PAMDataset/>")
    assert count_reused() == 0


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_overwrite_keeps_mode(suffix):
    semageo.detect_to_file("scene.tif", f"out{suffix}", preview="out.png")
    for path in Path().glob("out*"):
        path.chmod(0o600)
    semageo.detect_to_file("archive/scene.tif", f"out{suffix}", preview="out.png", overwrite=True)
    assert len(read_layer(Path(f"out{suffix}"))) == 3
    assert {stat.S_IMODE(path.stat().st_mode) for path in Path().glob("out*")} == {0o600}


def test_pipe_is_not_replaced(cli):
    os.mkfifo("out.csv")
    assert_refused(cli, "detect scene.tif -o out.csv --overwrite", "regular file")


@pytest.mark.parametrize(
    "command", ["explain small.tif --tile-size 128 -o out.tif", "detect scene.tif -o a.csv --preview out.jpg"]
)
def test_full_disk_keeps_old_image(cli, command):
    write_raster("small.tif", paint_scene(128, 128))
    cli(*command.split())
    output = Path(command.split()[-1])
    content = output.read_bytes()
    script = "from scenes import *; import semageo.inference.pipeline as r, semageo.cli.main as m"
    script += "; r.load_detector = lambda *_: FakeDetector(); m.main()"
    process = subprocess.run(
        [sys.executable, "-B", "-c", script, *command.split(), "--overwrite"],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (len(content) - 300,) * 2),
        capture_output=True,
        text=True,
    )
    assert process.returncode == 1
    assert process.stderr.startswith(f"Error: cannot write {output}") and process.stderr.count("\n") == 1
    assert output.read_bytes() == content


def test_heat_map_replaces_stale_sidecars_and_keeps_crs(cli):
    crs = "+proj=eqearth +lon_0=15 +datum=WGS84"
    write_raster("custom.tif", paint_scene(128, 128), crs)
    write_raster("small.tif", paint_scene(128, 128))
    cli("explain", "custom.tif", "-o", "heat.tif", "--tile-size", 128)
    with rasterio.Env(TIFF_USE_OVR=True), rasterio.open("heat.tif", "r+") as raster:
        assert pyproj.CRS(raster.crs) == crs
        raster.build_overviews([2])
    cli("explain", "small.tif", "-o", "heat.tif", "--tile-size", 128, "--overwrite")
    with rasterio.open("heat.tif") as raster:
        assert (raster.crs.to_epsg(), raster.overviews(1)) == (32633, [])
