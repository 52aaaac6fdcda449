"""The cost and the accuracy of the default CPU path, against the dense float32 network.

usage: python benchmarks/network.py [--scene FILE] [--data DATA] [--model FILE]

--scene gives the CPU time of one tile, on tiles of an 8-bit RGB raster and on a uniform tile. --data gives the mAP50
on the `val` split of a data set. For whole scenes, run accuracy.py with and without `--precision float32`.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import rasterio
from rasterio.windows import Window

from semageo.backends.base import TileBatch
from semageo.backends.openvino.detector import OpenVinoDetector
from semageo.config import DEFAULT_TILE_SIZE, DetectionConfig
from semageo.datasets.description import read_dataset
from semageo.evaluation.chips import evaluate_model
from semageo.evaluation.metrics import MetricOptions
from semageo.geometry.nms import DEFAULT_NMS
from semageo.modelfile.file import DEFAULT_MODEL, open_model

TILE_COUNT = 16
ROUND_COUNT = 4


def read_random_tiles(path):
    with rasterio.open(path) as raster:
        limits = np.array([raster.width, raster.height]) - DEFAULT_TILE_SIZE + 1
        origins = np.random.default_rng(0).integers(limits, size=(TILE_COUNT, 2))
        return [raster.read((1, 2, 3), window=Window(x, y, DEFAULT_TILE_SIZE, DEFAULT_TILE_SIZE)) for x, y in origins]


def measure_tile_milliseconds(detector, tiles):
    """Return each tile's least CPU time over `ROUND_COUNT` rounds."""
    seconds = np.empty((ROUND_COUNT, len(tiles)))
    for round_index, tile_index in np.ndindex(seconds.shape):
        batch, start_time = TileBatch.stack([tiles[tile_index]]), time.process_time()
        detector.detect(batch, DEFAULT_NMS.min_merge_score)
        seconds[round_index, tile_index] = time.process_time() - start_time
    return 1000 * seconds.min(0)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--scene", type=Path)
    parser.add_argument("--data", type=Path)
    parser.add_argument("--model", default=DEFAULT_MODEL)
    arguments = parser.parse_args()
    model = open_model(arguments.model)
    for precision in ("auto", "float32"):
        if arguments.scene:
            tiles = read_random_tiles(arguments.scene)
            detector = OpenVinoDetector(model, DEFAULT_TILE_SIZE, precision)
            *scene_costs, uniform_cost = measure_tile_milliseconds(detector, [*tiles, np.full_like(tiles[0], 60)])
            print(f"{precision}: {np.mean(scene_costs):.1f} ms a tile; {uniform_cost:.1f} ms for a uniform tile")
        if arguments.data:
            data, config = read_dataset(arguments.data, ("val",)), DetectionConfig(device="cpu", precision=precision)
            metrics = evaluate_model(model, data, config, None, MetricOptions(), progress=True)
            print(f"{precision}: mAP50 {metrics.mean('ap50'):.4f}")


if __name__ == "__main__":
    main()
