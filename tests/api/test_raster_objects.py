"""A raster that is a Python object gives the same result as its pixels in a file."""

import tracemalloc
import zlib
from collections import Counter

import dask.array
import numpy as np
import pandas as pd
import pytest
import rasterio
import rioxarray
import xarray
from affine import Affine
from rasterio.control import GroundControlPoint
from rasterio.enums import ColorInterp
from rasterio.io import MemoryFile
from rasterio.vrt import WarpedVRT
from scenes import CARS, GRID, UTM, assert_detections_match, paint_scene, read_layer, to_map_boxes, write_raster

import semageo
from semageo.inputs.objects import chunk_cache


@pytest.fixture
def detect(fake_detector):
    """Return a function that gives the checksums of the tiles that the detector saw, and the features."""

    def detect(inputs, **keywords):
        checksums = []
        fake_detector.on_tile = lambda pixels: checksums.append(zlib.crc32(pixels.tobytes()))
        frame = semageo.detect(inputs, **keywords)
        assert checksums
        return sorted(checksums), frame.crs, frame.score.tolist(), frame.bounds.round(6).to_numpy().tolist()

    return detect


def paint_with_gap(dtype, gain, gap_value):
    pixels = paint_scene().astype(dtype) * gain
    pixels[:, 100:180, 200:420] = gap_value
    pixels[0, 400:410, 100:110] = gap_value
    return pixels


def tag_as_rgb(raster):
    raster.colorinterp = [ColorInterp.red, ColorInterp.green, ColorInterp.blue, ColorInterp.undefined]


FILES = {
    "rgb": (paint_scene(), {}),
    "gray": (paint_scene()[:1], {}),
    "rgba": (np.vstack([paint_scene(), (paint_with_gap("uint8", 1, 0)[1:2] > 0) * np.uint8(255)]), {}),
    "black_nodata": (paint_with_gap("uint8", 1, 0), {"nodata": 0}),
    "white_nodata": (paint_with_gap("uint8", 1, 255), {"nodata": 255}),
    "uint16": (paint_with_gap("uint16", 8, 65535), {"nodata": 65535}),
    "int16": (paint_with_gap("int16", 8, -9999), {"nodata": -9999}),
    "nan": (paint_with_gap("float32", 0.004, np.nan), {}),
    "resampled": (paint_scene(), {"transform": GRID * Affine.scale(0.5)}),
    "rotated": (paint_scene(), {"transform": GRID * Affine.rotation(20)}),
    "south_up": (paint_with_gap("uint16", 8, 0), {"transform": GRID * Affine.scale(1, -1)}),
}


@pytest.mark.parametrize("kind", FILES)
def test_objects_match_file(detect, tmp_path, kind):
    pixels, options = FILES[kind]
    path = write_raster(tmp_path / "scene.tif", pixels, **options)
    expected = detect(path)
    with rasterio.open(path) as dataset:
        array = dataset.read(masked=True)
        assert detect(array, transform=dataset.transform, crs=dataset.crs) == expected
        assert array.data.tobytes() == pixels.tobytes()
    with MemoryFile(path.read_bytes()) as file, file.open() as dataset:
        assert detect(dataset) == expected
    assert detect(rioxarray.open_rasterio(path)) == expected
    assert detect(rioxarray.open_rasterio(path, masked=True, chunks={"x": 300, "y": 200})) == expected


@pytest.mark.parametrize(
    "convert",
    [
        lambda pixels: pixels.transpose(1, 2, 0).copy(),
        np.asfortranarray,
        lambda pixels: pixels.astype(">u2"),
        lambda pixels: np.ma.MaskedArray(pixels),
        lambda pixels: [pixels],
    ],
)
def test_array_layouts(detect, tmp_path, convert):
    pixels = paint_scene().astype("uint16")
    assert detect(convert(pixels), transform=GRID, crs=32633) == detect(write_raster(tmp_path / "a.tif", pixels))


@pytest.mark.parametrize("dtype", ["int64", "float16", "float64"])
def test_two_dimensional_array(detect, tmp_path, dtype):
    pixels = paint_scene()[:1]
    path = write_raster(tmp_path / "a.tif", pixels.astype(dtype.replace("16", "32")))
    assert detect(pixels[0].astype(dtype), transform=GRID, crs=UTM) == detect(path)


def test_masked_pixels_are_not_searched(fake_detector):
    pixels = np.ma.MaskedArray(paint_scene())
    pixels[:, :100] = np.ma.masked
    assert_detections_match(semageo.detect(pixels, transform=GRID, crs=UTM), to_map_boxes(CARS[1:]))


def test_open_datasets_stay_usable(detect, tmp_path):
    pixels = paint_scene(2400, 2000, CARS * 2)  # Large enough for reader threads.
    path = write_raster(tmp_path / "scene.tif", pixels, transform=GRID * Affine.scale(0.5), tiled=True)
    with rasterio.open(path, "r+") as dataset:
        dataset.build_overviews([2])
    with (
        rasterio.open(path) as plain,
        rasterio.open(path, overview_level=0) as overview,
        WarpedVRT(plain, transform=plain.transform * Affine.translation(8, 4), width=2200, height=1990) as warped,
    ):
        for index, dataset in enumerate([plain, overview, warped]):
            result = detect(dataset)
            copy = write_raster(tmp_path / f"{index}.tif", dataset.read(), transform=dataset.transform, tiled=True)
            assert result == detect(copy), index


def test_dataset_from_file_object(detect, tmp_path):
    path = write_raster(tmp_path / "scene.tif", paint_scene(2200, 2000), tiled=True)
    expected = detect(path)
    with path.open("rb") as file, rasterio.open(file) as dataset:
        assert detect(dataset) == expected
    with rasterio.open(
        "other.tif", opener=lambda name, mode="rb": (path.parent / name.replace("other", "scene")).open(mode)
    ) as dataset:
        assert detect(dataset) == expected


def test_unflushed_writes_are_read(fake_detector):
    profile = {"driver": "GTiff", "width": 700, "height": 600, "count": 3, "dtype": "uint8", "sparse_ok": True}
    with MemoryFile() as file:
        with file.open(crs=UTM, transform=GRID, **profile) as dataset:
            dataset.write(paint_scene())
            assert_detections_match(semageo.detect(dataset), to_map_boxes(CARS))
        assert set(semageo.detect(file).source) == {"MemoryFile.tif"}


def test_reprojected_dataset(scene, fake_detector):
    with rasterio.open(scene) as dataset, WarpedVRT(dataset, crs="EPSG:3857") as warped:
        assert_detections_match(semageo.detect(warped), to_map_boxes(CARS), tolerance_m=0.5)


@pytest.mark.parametrize(
    "convert",
    [
        lambda array: array.transpose("x", "band", "y"),
        lambda array: array.sortby("y"),
        lambda array: array.isel(x=slice(None, None, -1)).chunk(250),
        lambda array: array.rename(x="longitude", y="latitude", band="channel"),
        lambda array: array.rename(x="east", y="north").rio.set_spatial_dims("east", "north"),
        lambda array: array.rename(x="lon", y="lat"),
        lambda array: array.drop_vars(["x", "y", "band"]),
        lambda array: array.assign_coords(band=["red", "green", "blue"]).isel(band=[2, 0, 1]),
        lambda array: array.assign_attrs(long_name=("red", "green", "blue")).sel(band=[3, 2, 1]),
        lambda array: (
            xarray.DataArray(array.values, {"y": array.y.values, "x": array.x.values}, array.dims)
            .sortby("y")
            .rio.write_crs(UTM)
        ),
    ],
)
def test_data_array_layouts(detect, tmp_path, convert):
    path = write_raster(tmp_path / "scene.tif", paint_scene().astype("uint16") * 8)
    assert detect(convert(rioxarray.open_rasterio(path))) == detect(path)


@pytest.mark.parametrize("transform", [GRID, GRID * Affine.rotation(20)])
def test_sliced_data_array(detect, tmp_path, transform):
    path = write_raster(tmp_path / "scene.tif", paint_scene(), transform=transform)
    part_transform = transform * Affine.translation(19.5, 9.5) * Affine.scale(2)
    part = write_raster(tmp_path / "part.tif", paint_scene()[:, 10::2, 20::2], transform=part_transform)
    assert detect(rioxarray.open_rasterio(path)[:, 10::2, 20::2]) == detect(part)


def test_data_array_keeps_metadata_of_its_file(detect, tmp_path):
    pixels = np.vstack([paint_scene(), paint_scene()[:1]]).astype("uint16")
    path = write_raster(tmp_path / "scene.tif", pixels, edit=tag_as_rgb)
    assert detect(rioxarray.open_rasterio(path)) == detect(path)


def test_data_array_with_control_points(fake_detector, tmp_path):
    points = [GroundControlPoint(row, column, *GRID * (column, row)) for row in (0, 600) for column in (0, 700)]
    path = write_raster(tmp_path / "scene.tif", paint_scene(), transform=None, gcps=points)
    array = rioxarray.open_rasterio(path)
    assert_detections_match(semageo.detect(array), to_map_boxes(CARS))
    with pytest.raises(semageo.SemageoError, match="without x and y"):
        semageo.detect(array[:, 10:, 20:])


def test_stale_encoding_is_ignored(scene, detect, tmp_path):
    array = rioxarray.open_rasterio(scene, masked=True)
    array = array.copy(data=array.values / 255)
    assert detect(array) == detect(write_raster(tmp_path / "float.tif", array.values))


def test_time_coordinate_is_acquisition_time(scene, fake_detector):
    cube = rioxarray.open_rasterio(scene).expand_dims(time=pd.to_datetime(["2024-05-01T10:30", "2024-06-01T00:00"]))
    assert set(semageo.detect(cube.isel(time=[0])).acquired) == {pd.Timestamp("2024-05-01T10:30Z")}
    assert semageo.detect(list(cube)).acquired.nunique() == 2
    for series in (cube, cube.isel(band=0)):
        with pytest.raises(semageo.SemageoError, match="2 steps of time"):
            semageo.detect(series)


def test_mosaic_of_data_arrays(scene, fake_detector):
    array = rioxarray.open_rasterio(scene)
    assert_detections_match(semageo.detect([array[..., :303], array[..., 303:]], mosaic=True), to_map_boxes(CARS))


def test_chunks_are_computed_lazily_in_bounded_memory(fake_detector):
    compute_counts, chunk = Counter(), paint_scene(1024, 1024, CARS[:1])

    def compute_chunk(block_id=None):
        compute_counts[block_id] += 1
        return chunk.copy()

    chunks = ((3,), (1024,) * 40, (1024,))
    pixels = dask.array.map_blocks(compute_chunk, chunks=chunks, meta=np.empty((0, 0, 0), "uint8"))
    array = xarray.DataArray(pixels, dims=("band", "y", "x"))
    semageo.detect(chunk, transform=GRID, crs=UTM)  # Imports are not measured.
    tracemalloc.start()
    try:
        assert len(semageo.detect(array, transform=GRID, crs=UTM)) == 40
        assert tracemalloc.get_traced_memory()[1] < pixels.nbytes / 2
    finally:
        tracemalloc.stop()
    assert compute_counts.total() <= 40 + 4  # The exposure check samples a few.


@pytest.mark.parametrize("seed", range(5))
def test_chunk_cache_reads_any_window(monkeypatch, seed):
    monkeypatch.setattr(chunk_cache, "MIN_BLOCK_SIZE_PX", 8)
    monkeypatch.setattr(chunk_cache, "MAX_CACHE_BYTES", 4000)
    rng = np.random.default_rng(seed)
    chunks = rng.integers(0, 30, (2, 6)).tolist()
    pixels = rng.integers(0, 255, (3, *map(sum, chunks)), np.uint8)
    cache = chunk_cache.ChunkCache(lambda bands, *window: pixels[list(bands), *window], *chunks, 3)
    for _ in range(50):
        window = [slice(*sorted(rng.choice(length + 1, 2, replace=False))) for length in pixels.shape[1:]]
        assert np.array_equal(cache((2, 0), *window), pixels[[2, 0], *window])


def test_changed_array_is_not_resumed(fake_detector, tmp_path):
    pixels = paint_scene()
    for boxes in (CARS, CARS[:2]):
        pixels[:] = paint_scene(boxes=boxes)
        summary = semageo.detect_to_file(pixels, f"{tmp_path}/out/", transform=GRID, crs=UTM, overwrite=True)
        assert summary.reused == 0
        assert_detections_match(read_layer(tmp_path / "out" / "array.gpkg"), to_map_boxes(boxes))
    with pytest.raises(semageo.SemageoError, match="exists"):
        semageo.detect_to_file(pixels, f"{tmp_path}/out/", transform=GRID, crs=UTM)


def test_file_behind_object_is_not_replaced(fake_detector, tmp_path):
    path = write_raster(tmp_path / "scene.png", paint_scene(), driver="PNG")
    with rasterio.open(path) as dataset, WarpedVRT(dataset) as warped:
        for inputs in (dataset, warped, rioxarray.open_rasterio(path)):
            with pytest.raises(semageo.SemageoError, match="also an input"):
                semageo.detect_to_file(inputs, tmp_path / "out.gpkg", preview=path, overwrite=True)


@pytest.mark.parametrize(
    ("array", "keywords", "message"),
    [
        (np.zeros((1, 3, 64, 64)), {}, r"inputs.*\(1, 3, 64, 64\)"),
        (np.zeros((100, 100, 40)), {}, "band-first"),
        (np.zeros((3, 0, 64)), {}, "hold pixels"),
        (np.zeros((64, 64), bool), {}, "dtype bool"),
        (np.zeros((64, 64)), {"crs": UTM}, "needs transform"),
        (np.zeros((64, 64)), {"transform": GRID.to_gdal()}, "transform must be an Affine"),
        (np.zeros((64, 64)), {"transform": Affine.scale(0)}, "invertible"),
        (np.zeros((64, 64)), {"scheduler": "local"}, "scheduler cannot read array"),
        ("scene.tif", {"transform": GRID}, "if transform is given"),
        (xarray.DataArray(np.zeros((4, 4))), {}, "name the spatial ones"),
        (xarray.DataArray(np.zeros((3, 3)), {"y": [0, 1, 5], "x": [0, 1, 2]}), {}, "evenly spaced"),
        (xarray.Dataset(), {}, "to_dataarray"),
    ],
)
def test_unusable_object_is_rejected(array, keywords, message):
    with pytest.raises(semageo.SemageoError, match=message):
        semageo.detect(array, **keywords)


def test_closed_dataset_is_rejected(scene):
    with rasterio.open(scene) as dataset:
        warped = WarpedVRT(dataset)
    for inputs in (dataset, warped):
        with pytest.raises(semageo.SemageoError, match="closed dataset"):
            semageo.detect(inputs)
