"""Accuracy of whole-scene detection: unmodified, with the tile grid shifted, and in other pixel formats and CRSs.

usage: python benchmarks/accuracy.py DIRECTORY [--shifts] [--forms] [--model FILE] [--precision float32]

DIRECTORY holds north-up 8-bit GeoTIFFs in metres, each with its labels as a GeoPackage of the same name.
"""

import argparse
import tempfile
import warnings
from collections import defaultdict
from pathlib import Path

import cv2
import geopandas
import numpy as np
import pyproj
import rasterio
from affine import Affine
from rasterio.warp import Resampling, calculate_default_transform, reproject

import semageo
from semageo.backends.factory import open_detection_model
from semageo.config import DetectionConfig
from semageo.evaluation.metrics import compute_metrics
from semageo.evaluation.report import format_metrics_table
from semageo.geometry.boxes import (
    compute_box_areas,
    compute_box_sizes,
    compute_iou,
    find_overlapping_pairs,
    intersect_boxes,
)
from semageo.geometry.detections import Detections
from semageo.modelfile.file import DEFAULT_MODEL

MIN_SCORE = 0.02
SHIFTS_PX = (97, 230)
MIN_LARGE_OBJECT_SIZE_M = 25


def read_metadata(model):
    return open_detection_model(DetectionConfig(model=model)).metadata


def convert_to_detections(frame, class_names):
    scores = frame["score"].to_numpy() if "score" in frame else np.ones(len(frame))
    return Detections(
        frame.bounds.to_numpy(), np.array([class_names.index(name) for name in frame["class"]], int), scores
    )


def detect(raster, labels, model, **options):
    class_names, labels = read_metadata(model).class_names, geopandas.read_file(labels)
    detections = semageo.detect(raster, score=MIN_SCORE, boxes="upright", model=model, **options).to_crs(labels.crs)
    return convert_to_detections(detections, class_names), convert_to_detections(labels, class_names)


def count_duplicated_objects(pairs, metadata):
    """Return the count of large objects with duplicate detections at the default thresholds, and of all large ones."""
    duplicated_count = large_count = 0
    for detections, labels in pairs:
        detections = detections[
            detections.scores
            >= np.array([class_info.threshold for class_info in metadata.classes])[detections.class_ids]
        ]
        i, j = find_overlapping_pairs(np.vstack([detections.boxes, labels.boxes]))
        box, label = (index[(i < len(detections)) & (j >= len(detections))] for index in (i, j - len(detections)))
        best = np.lexsort((-compute_iou(detections.boxes[box], labels.boxes[label]), box))
        box, label = (index[best][np.unique(box[best], return_index=True)[1]] for index in (box, label))
        inside = compute_box_areas(
            intersect_boxes(detections.boxes[box], labels.boxes[label])
        ) > 0.5 * compute_box_areas(detections.boxes[box])
        counts = np.bincount(
            label[inside & (detections.class_ids[box] == labels.class_ids[label])], minlength=len(labels)
        )
        is_large = compute_box_sizes(labels.boxes).max(1) > MIN_LARGE_OBJECT_SIZE_M
        duplicated_count, large_count = duplicated_count + (counts[is_large] > 1).sum(), large_count + is_large.sum()
    return duplicated_count, large_count


def read_scene(path):
    with rasterio.open(path) as raster:
        return raster.read() * (raster.dataset_mask() > 0), raster.crs, raster.transform


def write_scene(path, pixels, crs, transform):
    with rasterio.open(path, "w", "GTiff", *pixels.shape[:0:-1], len(pixels), crs, transform, pixels.dtype) as raster:
        raster.write(pixels)
    return path


def add_collar(pixels, crs, transform, width, value=0):
    padded = np.pad(pixels, ((0, 0), (width, 0), (width, 0)), constant_values=value)
    return padded, crs, transform * Affine.translation(-width, -width)


def warp_scene(pixels, crs, transform, target):
    height, width = pixels.shape[1:]
    bounds = rasterio.transform.array_bounds(height, width, transform)
    grid, width, height = calculate_default_transform(crs, target, width, height, *bounds)
    result = np.zeros((3, height, width), np.uint8)
    reproject(pixels, result, transform, src_crs=crs, dst_transform=grid, dst_crs=target, resampling=Resampling.lanczos)
    return result, target, grid


def resample_scene(pixels, crs, transform, pixel_size_m, method=cv2.INTER_AREA):
    size = np.round(np.array(pixels.shape[:0:-1]) * transform.a / pixel_size_m).astype(int)
    bands = np.stack([cv2.resize(band, size, interpolation=method) for band in pixels])
    return bands, crs, transform * Affine.scale(*pixels.shape[:0:-1] / size)


def iter_format_variants(pixels, crs, transform):
    pixels_11bit = np.where(pixels.any(0), pixels.astype(np.uint16) * 7 + 100, 0)
    yield "as it is", (pixels, crs, transform)
    yield "11-bit", (pixels_11bit, crs, transform)
    yield "reflectance", (np.where(pixels.any(0), pixels / np.float32(600) + 0.02, np.nan), crs, transform)
    yield "8-band", (pixels_11bit[[2, 2, 1, 1, 0, 0, 1, 1]], crs, transform)
    yield "infrared tagged as alpha", (np.vstack([pixels, pixels[1:2].clip(60) - 60]), crs, transform)
    yield "south-up", (pixels[:, ::-1], crs, transform * Affine.translation(0, pixels.shape[1]) * Affine.scale(1, -1))
    yield "black collar", add_collar(pixels, crs, transform, 300)
    yield "white collar", add_collar(pixels, crs, transform, 300, 255)
    yield "degrees", warp_scene(pixels, crs, transform, "EPSG:4326")
    yield "Web Mercator", warp_scene(pixels, crs, transform, "EPSG:3857")
    yield "feet", warp_scene(pixels, crs, transform, pyproj.CRS(crs).to_proj4().replace("units=m", "units=us-ft"))
    yield "three times finer", resample_scene(pixels, crs, transform, transform.a / 3, cv2.INTER_CUBIC)


def compare_format_variants(scenes, temp_path, model):
    """Print each variant's mAP50 over all scenes, and the range of its effect on single ones."""
    class_names, results = read_metadata(model).class_names, defaultdict(list)
    for scene in scenes:
        for name, variant in iter_format_variants(*read_scene(scene)):
            results[name].append(detect(write_scene(temp_path, *variant), scene.with_suffix(".gpkg"), model))
    scene_ap50s = {
        name: np.array([compute_metrics([p], class_names).mean("ap50") for p in pairs])
        for name, pairs in results.items()
    }
    for name, pairs in results.items():
        differences = scene_ap50s[name] - scene_ap50s["as it is"]
        overall = compute_metrics(pairs, class_names).mean("ap50")
        print(f"{name:<26}mAP50 {overall:.4f}; single scenes {differences.min():+.3f} to {differences.max():+.3f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--shifts", action="store_true")
    parser.add_argument("--forms", action="store_true")
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--precision", default="auto")
    parser.add_argument("--resolution", type=float, help="in metres per pixel, for a model that records none")
    parser.add_argument("--coarse-pass", action="store_true")
    arguments = parser.parse_args()
    options = {name: vars(arguments)[name] for name in ("precision", "resolution", "coarse_pass")}
    warnings.simplefilter("ignore")
    metadata, scenes = read_metadata(arguments.model), sorted(arguments.directory.glob("*.tif"))

    with tempfile.TemporaryDirectory() as directory:
        temp_path = Path(directory, "copy.tif")
        for shift in (0, *SHIFTS_PX) if arguments.shifts else (0,):
            pairs = []
            for scene in scenes:
                raster = write_scene(temp_path, *add_collar(*read_scene(scene), shift)) if shift else scene
                pairs.append(detect(raster, scene.with_suffix(".gpkg"), arguments.model, **options))
            scores = compute_metrics(pairs, metadata.class_names)
            print(f"shift {shift} px: mAP50 {scores.mean('ap50'):.4f}", end="; ")
            print("{} of {} large objects have a second box".format(*count_duplicated_objects(pairs, metadata)))
            if not shift:
                print(format_metrics_table(scores))
                for scene, pair in zip(scenes, pairs, strict=True):
                    scene_map50 = compute_metrics([pair], metadata.class_names).mean("ap50")
                    with rasterio.open(scene) as raster:
                        print(f"{scene.name}  {raster.res[0]:.2f} m  mAP50 {scene_map50:.3f}")
        if arguments.forms:
            compare_format_variants(scenes, temp_path, arguments.model)


if __name__ == "__main__":
    main()
