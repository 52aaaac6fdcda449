"""Accuracy by tile overlap, with each scene padded so that its tiles overlap by no more than the given minimum.

usage: python benchmarks/overlap.py DIRECTORY [--overlaps 48 30 16] [--shifts 0 53 106 159] [--fine-only] [--model FILE]

DIRECTORY is as for accuracy.py. Unpadded, a small scene's evenly spaced tiles overlap by much more than the minimum.
"""

import argparse
import tempfile
import warnings
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
from accuracy import count_duplicated_objects, detect, read_scene, write_scene
from affine import Affine

from semageo.config import DEFAULT_TILE_SIZE, DetectionConfig
from semageo.evaluation.metrics import compute_metrics
from semageo.geometry.boxes import compute_box_sizes, compute_iou
from semageo.modelfile.file import DEFAULT_MODEL, open_model
from semageo.raster.grid import plan_tile_grids
from semageo.raster.scene import plan_scene
from semageo.raster.source import Source

MIN_WHOLE_IOU = 0.7
MIN_LARGE_OBJECT_SIZE_M = 15


def pad_scene(scene, resolution_m, overlap_px, shift_px):
    """Add a collar of `shift_px` working pixels at the top and left, and pad the other sides to whole strides."""
    scale = plan_scene(Source.from_location(str(scene)), DetectionConfig(), resolution_m).grid.scale.mean()
    pixels, crs, transform = read_scene(scene)
    shape, before, stride = np.array(pixels.shape[1:]), round(shift_px * scale), DEFAULT_TILE_SIZE - overlap_px
    grid_shape = np.ceil(((shape + before) / scale + 3 - overlap_px) / stride) * stride + overlap_px - 2
    padding = [(before, after) for after in (grid_shape * scale).astype(int) - shape - before]
    return np.pad(pixels, [(0, 0), *padding]), crs, transform * Affine.translation(-before, -before)


def count_whole_objects(pairs, metadata):
    """Return the count of large objects with a detection of `MIN_WHOLE_IOU` at the default thresholds, and of all."""
    thresholds = np.array([class_info.threshold for class_info in metadata.classes])
    is_whole = []
    for detections, labels in pairs:
        boxes = detections.boxes[detections.scores >= thresholds[detections.class_ids]]
        large_boxes = labels.boxes[compute_box_sizes(labels.boxes).max(1) > MIN_LARGE_OBJECT_SIZE_M]
        is_whole += [(compute_iou(box[None], boxes) >= MIN_WHOLE_IOU).any() for box in large_boxes]
    return sum(is_whole), len(is_whole)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--overlaps", type=int, nargs="+", default=[48, 30, 16])
    parser.add_argument("--shifts", type=int, nargs="+", default=[0, 53, 106, 159])
    parser.add_argument("--fine-only", action="store_true", help="leave out the coarse pass")
    parser.add_argument("--model", default=DEFAULT_MODEL)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    metadata, scenes = open_model(arguments.model).metadata, sorted(arguments.directory.glob("*.tif"))

    if arguments.fine_only:
        plan_fine_pass = partial(plan_tile_grids, coarse_pass=False)
        mock.patch("semageo.raster.scene.plan_tile_grids", lambda *values, **_: plan_fine_pass(*values)).start()

    with tempfile.TemporaryDirectory() as directory:
        for overlap_px in arguments.overlaps:
            pairs, map50s = [], []
            for shift_px in arguments.shifts:
                for scene in scenes:
                    padded = pad_scene(scene, metadata.resolution, overlap_px, shift_px)
                    raster = write_scene(Path(directory, "copy.tif"), *padded)
                    pairs.append(detect(raster, scene.with_suffix(".gpkg"), arguments.model, overlap=overlap_px))
                map50s.append(compute_metrics(pairs[-len(scenes) :], metadata.class_names).mean("ap50"))
            print(f"overlap {overlap_px} px: mAP50 {np.mean(map50s):.4f}, by shift {np.round(map50s, 4)}", end="; ")
            print("{} of {} large objects are whole".format(*count_whole_objects(pairs, metadata)), end="; ")
            print("{} of {} have a second box".format(*count_duplicated_objects(pairs, metadata)), flush=True)


if __name__ == "__main__":
    main()
