"""Accuracy of `semageo compare` on real scenes with a simulated second date.

usage: python benchmarks/changes.py RASTER... [--seed N] [--layers] [--coarser FACTOR] [--keep DIRECTORY]

Each RASTER has its labels in a GeoPackage of the same name, or else its detections serve as labels. The second date is
shifted by a fraction of a pixel and cropped, misregistered by 3 to 10 m with a slow variation of up to 1 m, relit,
blurred and noisier. A tenth of the objects are painted out. The dates are compared in both directions.

A change counts if `detect` finds the object in the unpainted scene: `compare` cannot report any other. The column
`of all` has no such condition. A false change is an arrival or departure that is no painted object.
"""

import argparse
import tempfile
import warnings
import zlib
from collections import Counter
from contextlib import closing
from pathlib import Path

import cv2
import geopandas
import numpy as np
import rasterio
import rasterio.features
import shapely
from affine import Affine

import semageo
from semageo.config import DetectionConfig
from semageo.raster.resample import read_rectangle
from semageo.raster.scene import plan_scene
from semageo.raster.sheets import SheetReader
from semageo.raster.source import Source

PAINTED_FRACTION = 0.1
PAINT_MARGIN_M = 0.6
MIN_OVERLAP = 0.5
"""A feature is a painted object if this fraction of the smaller of the two lies in the other."""
CRS = "EPSG:32633"


def read_scene(path):
    """Return the scene as 8-bit RGB with square pixels, its valid mask, its pixel size, and its labels in pixels."""
    scene = plan_scene(Source.from_location(str(path)), DetectionConfig())
    with closing(SheetReader(scene.sheets)) as reader:
        image = read_rectangle(reader, scene.rendering, scene.grid, 1, (0, 0, scene.grid.width, scene.grid.height))
    label_path = path.with_suffix(".gpkg")
    labels = geopandas.read_file(label_path) if label_path.exists() else semageo.detect(path)
    polygons = shapely.transform(
        labels.geometry.to_numpy(), lambda points: scene.grid.from_source(scene.georeference.to_pixels(points))
    )
    # Saturated pixels are not a collar.
    valid = cv2.morphologyEx(image.valid.astype(np.uint8), cv2.MORPH_CLOSE, np.ones((15, 15), np.uint8)) > 0
    return np.ascontiguousarray(image.pixels.transpose(1, 2, 0)), valid, scene.resolution, polygons


def write_scene(path, pixels, valid, transform):
    profile = {"width": valid.shape[1], "height": len(valid), "count": 3, "dtype": "uint8", "tiled": True}
    with rasterio.open(path, "w", crs=CRS, transform=transform, **profile) as raster:
        raster.write(pixels.transpose(2, 0, 1) * valid)
        raster.write_mask(valid)
    return path


def paint_out(pixels, polygons, other_polygons, resolution_m):
    """Replace `polygons` by the surrounding ground. Other objects stay whole, and are not a source of paint."""
    margins = PAINT_MARGIN_M / resolution_m + 0.04 * np.sqrt(shapely.area(polygons))
    shape = pixels.shape[:2]
    others = rasterio.features.rasterize(other_polygons, shape) > 0
    painted = (rasterio.features.rasterize(shapely.buffer(polygons, margins), shape) > 0) & ~others
    neighbors = others & (cv2.dilate(painted.astype(np.uint8), np.ones((15, 15), np.uint8)) > 0)
    inpainted = cv2.inpaint(pixels, (painted | neighbors).astype(np.uint8), 3, cv2.INPAINT_TELEA)
    return np.where(painted[..., None], inpainted, pixels)


def relight(pixels, resolution_m, rng):
    """Change the gamma, the color balance and the haze, and add uneven shading, blur and noise."""
    shading = cv2.resize(rng.uniform(0.8, 1.1, (4, 4)).astype(np.float32), pixels.shape[1::-1])[..., None]
    values = (pixels.astype(np.float32) / 255) ** np.float32(np.exp(rng.uniform(-0.35, 0.35)))
    values = values * shading * rng.uniform(0.75, 1, 3).astype(np.float32) * 255 + rng.uniform(0, 20)
    values = cv2.GaussianBlur(values, (0, 0), 0.1 / resolution_m)
    # The noise is 4 gray levels at 0.3 m, whatever the pixel size is.
    noise = rng.standard_normal(values.shape, np.float32) * 4 * max(0.3 / resolution_m, 1)
    return (values + noise).clip(1, 254).astype(np.uint8)


def write_dates(path, directory, seed, coarser):
    """Return the paths of the two dates, and the painted objects in the map coordinates of each."""
    rng = np.random.default_rng([seed, zlib.crc32(path.name.encode())])
    pixels, valid, resolution_m, labels = read_scene(path)
    transform = Affine(resolution_m, 0, 500_000, 0, -resolution_m, 5_000_000)
    is_painted = rng.permutation(len(labels)) < max(PAINTED_FRACTION * len(labels), 1)
    second = relight(paint_out(pixels, labels[is_painted], labels[~is_painted], resolution_m), resolution_m, rng)

    # `warp` maps the first date's pixels to the second's.
    size = np.array(valid.shape[::-1])
    crop = rng.uniform(1, 8, 2)
    distortion = rng.uniform(-1, 1, 2) / (size.max() * resolution_m)
    warp = Affine.translation(*-crop) * Affine.rotation(np.degrees(distortion[0])) * Affine.scale(1 + distortion[1])
    matrix, second_size = np.reshape(warp[:6], (2, 3)), (size - 10).tolist()
    second = cv2.warpAffine(second, matrix, second_size, flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)
    second_valid = cv2.warpAffine(valid.astype(np.uint8), matrix, second_size, flags=cv2.INTER_NEAREST) > 0
    error = rng.uniform(3, 10) * np.exp(2j * np.pi * rng.uniform())
    second_transform = Affine.translation(error.real, error.imag) * transform * Affine.translation(*crop)
    painted = geopandas.GeoSeries(labels[is_painted])
    painted = [painted.affine_transform(item.to_shapely()).to_numpy() for item in (transform, second_transform * warp)]
    if coarser > 1:
        coarse_size = np.round(np.divide(second_size, coarser)).astype(int).tolist()
        second = cv2.resize(second, coarse_size, interpolation=cv2.INTER_AREA)
        second_valid = cv2.resize(second_valid.astype(np.uint8), coarse_size, interpolation=cv2.INTER_NEAREST) > 0
        second_transform *= Affine.scale(*np.divide(second_size, coarse_size))
    paths = [
        write_scene(directory / f"{path.stem}-1.tif", pixels, valid, transform),
        write_scene(directory / f"{path.stem}-2.tif", second, second_valid, second_transform),
    ]
    return paths, painted


def find_overlaps(first, second):
    """Return masks of the polygons of `first` and of `second` that are the same object as one of the others."""
    i, j = shapely.STRtree(second).query(first, "intersects")
    areas = np.array([shapely.area(first[i]), shapely.area(second[j])])
    shared_areas = shapely.area(shapely.intersection(first[i], second[j]))
    is_same = (shared_areas > MIN_OVERLAP * areas.min(0)) & (areas.min(0) > 0.15 * areas.max(0))
    return np.isin(np.arange(len(first)), i[is_same]), np.isin(np.arange(len(second)), j[is_same])


def score_changes(changes, expected_change, painted, is_detected):
    changed = changes[changes["change"].isin(["arrived", "left"])]
    is_true, is_found = find_overlaps(changed[changed["change"] == expected_change].geometry.to_numpy(), painted)
    return Counter(
        objects=len(changes),
        unknown=int((changes["change"] == "unknown").sum()),
        painted=len(painted),
        detected=int(is_detected.sum()),
        found=int((is_found & is_detected).sum()),
        found_of_all=int(is_found.sum()),
        false=len(changed) - int(is_true.sum()),
    )


def print_row(name, counts):
    print(
        f"| {name} | {counts['objects']} | {counts['detected']} | {counts['found'] / max(counts['detected'], 1):.1%} "
        f"| {counts['found_of_all'] / counts['painted']:.1%} | {counts['false'] / max(counts['objects'], 1):.1%} "
        f"| {counts['unknown']} |",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("rasters", nargs="+", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--layers", action="store_true", help="compare the layers of `detect` instead of the scenes")
    parser.add_argument("--coarser", type=float, default=1, help="enlarge the second date's pixels by this factor")
    parser.add_argument("--keep", type=Path, help="keep the scenes and the changes in this directory")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    print("| scene | objects | changes | found | of all | false changes | unknown |\n|---|---|---|---|---|---|---|")
    totals = Counter()
    with tempfile.TemporaryDirectory() as temp_directory:
        directory = arguments.keep or Path(temp_directory)
        directory.mkdir(exist_ok=True)
        for path in arguments.rasters:
            inputs, painted = write_dates(path, directory, arguments.seed, arguments.coarser)
            detections = semageo.detect(inputs[0])
            is_detected = find_overlaps(detections.geometry.to_numpy(), painted[0])[1]
            if arguments.layers:
                inputs = [detections, semageo.detect(inputs[1])]
            counts = Counter()
            for before, after, expected_change in ((0, 1, "left"), (1, 0, "arrived")):
                changes = semageo.compare(inputs[before], inputs[after])
                changes.to_parquet(directory / f"{path.stem}-{expected_change}.parquet")
                counts += score_changes(changes, expected_change, painted[after], is_detected)
            print_row(path.stem, counts)
            totals += counts
    print_row("all", totals)


if __name__ == "__main__":
    main()
