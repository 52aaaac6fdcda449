"""Time each feature through the command line and Python, on a small input and one ten times larger. Linux and macOS.

usage: python benchmarks/features.py SCENE [--features NAME...] [--interfaces CLI Python] [--keep DIRECTORY]

The inputs are cut from SCENE, which is dense-8192.tif from make_scenes.py. Each figure is one run of a whole process.
"""

import argparse
import functools
import math
import re
import resource
import shutil
import sys
import tempfile
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import geopandas
import numpy as np
import rasterio
import shapely
from affine import Affine
from maps import write_objects
from rasterio.enums import Resampling
from speed import measure_command

import semageo

SCALES = (1, 10)
LATENCY_S = 0.05
SCENE_SIZE_PX = 1024
FILE_SIZE_PX = 256
FILE_COUNT = 10
OBJECT_COUNT = 5000
STEP_COUNT = 1
COLOR_REDUCTION = 4
SECOND_DATE_OFFSET_M = (1.2, -0.9)
# For each feature: its unit, the command's arguments, and the Python call. `@` is the directory of one scale's inputs.
FEATURES = {
    "detect": ("px", "detect @/before.tif -o OUT", "detect('@/before.tif')"),
    "delivery": ("px", "detect @/delivery -o OUT", "detect('@/delivery')"),
    "onnx": ("px", "detect @/before.tif --model @/m.onnx -o OUT", "detect('@/before.tif', model='@/m.onnx')"),
    "remote": ("px", "detect URL/before.tif -o OUT", "detect('URL/before.tif')"),
    "files": ("files", "detect @/files -o OUT", "detect('@/files')"),
    "compare-scenes": ("px", "compare @/before.tif @/after.tif -o OUT", "compare('@/before.tif', '@/after.tif')"),
    "compare-layers": ("objects", "compare @/a.gpkg @/b.gpkg -o OUT", "compare('@/a.gpkg', '@/b.gpkg')"),
    "count": ("objects", "count @/a.gpkg --grid 100 -o OUT", "count('@/a.gpkg', grid=100)"),
    "evaluate": ("objects", "evaluate @/a.gpkg @/b.gpkg", "evaluate('@/a.gpkg', '@/b.gpkg')"),
    "plot": ("objects", "plot @/cars.parquet -o OUT.png", "plot('@/cars.parquet', 'OUT.png')"),
    "train": (
        "steps",
        "train @/../1/before.tif --steps STEPS --batch-size 2 --crop-size 160 --review 0 -o OUT.safetensors",
        "train('@/../1/before.tif', 'OUT.safetensors', steps=STEPS, batch_size=2, crop_size=160, review=0)",
    ),
}


class DelayedRangeHandler(SimpleHTTPRequestHandler):
    def do_GET(self):
        time.sleep(LATENCY_S)
        path = Path(self.translate_path(self.path))
        if not path.is_file():
            return self.send_error(404)
        size = path.stat().st_size
        byte_range = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        start, stop = (int(byte_range[1]), min(int(byte_range[2]) + 1, size)) if byte_range else (0, size)
        self.send_response(206 if byte_range else 200)
        self.send_header("Content-Length", str(stop - start))
        self.send_header("Content-Range", f"bytes {start}-{stop - 1}/{size}")
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(np.fromfile(path, np.uint8, stop - start, offset=start))

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


def get_input_sizes(scale):
    size_px = COLOR_REDUCTION * round(SCENE_SIZE_PX * scale**0.5 / COLOR_REDUCTION)
    return {"px": size_px, "files": FILE_COUNT * scale, "objects": OBJECT_COUNT * scale, "steps": STEP_COUNT * scale}


def write_raster(path, pixels, crs, transform, driver="COG", **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    band_count, height, width = pixels.shape
    with rasterio.open(path, "w", driver, width, height, band_count, crs, transform, pixels.dtype, **options) as raster:
        raster.write(pixels)


def write_rasters(directory, scene, sizes):
    window = ((0, sizes["px"]),) * 2
    with rasterio.open(scene) as raster:
        pixels, crs, transform = raster.read(window=window), raster.crs, raster.transform
        color_shape = (3, *(sizes["px"] // COLOR_REDUCTION,) * 2)
        colors = raster.read(window=window, out_shape=color_shape, resampling=Resampling.average, out_dtype="uint16")
    write_raster(directory / "before.tif", pixels, crs, transform, compress="jpeg", quality=90)
    after_transform = Affine.translation(*SECOND_DATE_OFFSET_M) * transform
    write_raster(directory / "after.tif", pixels, crs, after_transform, compress="jpeg", quality=70)
    for name, bands in (("pan", pixels.sum(0, np.uint16, keepdims=True) * 2), ("ms", colors * 6)):
        band_transform = transform * Affine.scale(sizes["px"] / bands.shape[1])
        write_raster(directory / f"delivery/scene_{name}.tif", bands, crs, band_transform, "GTiff", tiled=True)
    corners = np.random.default_rng(0).integers(sizes["px"] - FILE_SIZE_PX, size=(sizes["files"], 2))
    for index, (x, y) in enumerate(corners):
        chip = pixels[:, y : y + FILE_SIZE_PX, x : x + FILE_SIZE_PX]
        chip_transform = transform * Affine.translation(2 * FILE_SIZE_PX * index, 0)
        write_raster(directory / f"files/{index}.tif", chip, crs, chip_transform, compress="jpeg")


def write_layers(directory, detections_path, object_count):
    """Write two dates of copies of the detections on a square grid. Each date lacks a different tenth of them."""
    detections = geopandas.read_file(detections_path, layer=detections_path.stem)
    footprint = geopandas.read_file(detections_path, layer=f"{detections_path.stem}_footprint")
    copy_indices, row_indices = np.divmod(np.arange(round(object_count / 0.9)), len(detections))
    column_count = math.isqrt(copy_indices[-1]) + 1
    corner, size_m = footprint.total_bounds[:2], footprint.area[0] ** 0.5
    offsets = size_m * np.column_stack(np.divmod(copy_indices, column_count))
    footprint.geometry = [shapely.box(*corner, *(corner + size_m * column_count))]
    corners = shapely.get_coordinates(detections.geometry).reshape(-1, 5, 2)[row_indices] + offsets[:, None]
    for seed, (name, offset_m) in enumerate((("a", 0), ("b", 0.2))):
        layer = detections.iloc[row_indices].set_geometry(shapely.polygons(corners + offset_m), crs=detections.crs)
        layer.sample(object_count, random_state=seed).sort_index().to_file(directory / f"{name}.gpkg", index=False)
        footprint.to_file(directory / f"{name}.gpkg", layer=f"{name}_footprint")


def write_inputs(root_directory, scene):
    """Write a directory of inputs for each scale. This also fills the cache of compiled models."""
    detections_path, model_path = root_directory / "1/before.gpkg", root_directory / "m.onnx"
    for scale in SCALES:
        write_rasters(root_directory / str(scale), scene, get_input_sizes(scale))
    semageo.detect_to_file(detections_path.with_suffix(".tif"), detections_path)
    measure_command([sys.executable, "-m", "semageo", "export", "-o", "{scene}"], model_path)
    semageo.detect(root_directory / "1/files/0.tif", model=model_path)
    for scale in SCALES:
        directory = root_directory / str(scale)
        shutil.copy(model_path, directory)
        write_layers(directory, detections_path, OBJECT_COUNT * scale)
        write_objects(directory / "cars.parquet", scene, OBJECT_COUNT * scale)


def measure_feature(name, interface, directory, url, step_count):
    """Return the wall seconds, CPU seconds and peak MiB of one run."""
    _, command, call = FEATURES[name]
    template = ["-m", "semageo", *command.split()] if interface == "CLI" else ["-c", f"import semageo; semageo.{call}"]
    values = {"@": "{scene}", "OUT": "{output}", "URL": url, "STEPS": str(step_count)}
    arguments = [re.sub("|".join(values), lambda match: values[match[0]], argument) for argument in template]
    start_cpu_seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    wall_seconds, peak_mib = measure_command([sys.executable, *arguments], directory)
    return wall_seconds, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - start_cpu_seconds, peak_mib


def print_table(root_directory, names, interfaces):
    server = ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(DelayedRangeHandler, directory=root_directory))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    print("| feature | through |" + " input | wall s | CPU s | peak MiB |" * len(SCALES))
    print("|---" * (2 + 4 * len(SCALES)) + "|")
    for name in names:
        for interface in interfaces:
            cells, unit = [name, interface], FEATURES[name][0]
            for scale in SCALES:
                sizes, url = get_input_sizes(scale), f"http://127.0.0.1:{server.server_port}/{scale}"
                wall, cpu, peak = measure_feature(name, interface, root_directory / str(scale), url, sizes["steps"])
                cells += [f"{sizes[unit]:,} {unit}", f"{wall:.1f}", f"{cpu:.1f}", f"{peak:.0f}"]
            print(f"| {' | '.join(cells)} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("scene", type=Path)
    parser.add_argument("--features", nargs="+", choices=FEATURES, default=FEATURES)
    parser.add_argument("--interfaces", nargs="+", choices=("CLI", "Python"), default=("CLI", "Python"))
    parser.add_argument("--keep", type=Path, help="a directory that keeps the inputs between invocations")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        root_directory = (arguments.keep or Path(temporary_directory)).resolve()
        if not (root_directory / f"{SCALES[-1]}/cars.parquet").exists():
            # A child's peak memory starts at its parent's, so the inputs are written by another process.
            with ProcessPoolExecutor(1) as executor:
                executor.submit(write_inputs, root_directory, arguments.scene.resolve()).result()
        print_table(root_directory, arguments.features, arguments.interfaces)


if __name__ == "__main__":
    main()
