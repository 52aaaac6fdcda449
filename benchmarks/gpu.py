"""Tiles a second through the torch path, and a whole scene beside a plain batched loop in the same precision.

usage: python benchmarks/gpu.py SCENE [--device cuda] [--batches 50] [--batch-size N] [--from-file]

SCENE is an 8-bit RGB image at the model's resolution. Pillow decodes it beforehand, so no geospatial library is needed.
The plain loop only infers and suppresses within tiles. --from-file also times `semageo.detect`, which needs rasterio.
"""

import argparse
import itertools
import time
from contextlib import closing

import numpy as np
import torch
from PIL import Image

import semageo
from semageo.backends.pytorch import TorchDetector
from semageo.backends.spec import DetectorSpec
from semageo.config import DEFAULT_OVERLAP, DEFAULT_TILE_SIZE
from semageo.geometry.nms import DEFAULT_NMS, apply_nms
from semageo.inference.arrays import detect_in_arrays
from semageo.inference.batching import BatchQueue
from semageo.modelfile.file import open_model
from semageo.network.devices import move_to_device
from semageo.network.weights import load_network
from semageo.raster.chunk_buffer import Chunk, Tile, stack_pixels
from semageo.raster.grid import compute_tile_starts
from semageo.raster.image import MaskedImage

MIN_SCORE = DEFAULT_NMS.min_merge_score


def read_pixels(path):
    Image.MAX_IMAGE_PIXELS = None
    with Image.open(path) as image:
        return np.stack([np.asarray(band) for band in image.convert("RGB").split()])


def list_tiles(pixels):
    chunks = [Chunk(0, 0, MaskedImage(pixels, np.broadcast_to(True, pixels.shape[1:])))]
    starts = (compute_tile_starts(side, DEFAULT_TILE_SIZE, DEFAULT_OVERLAP).tolist() for side in pixels.shape[1:])
    return [Tile(x, y, DEFAULT_TILE_SIZE, chunks) for y, x in itertools.product(*starts)]


@torch.inference_mode()
def run_plain_loop(network, tiles, detector, spec):
    for start in range(0, len(tiles), detector.batch_size):
        pixels = torch.from_numpy(stack_pixels(tiles[start : start + detector.batch_size]))
        with torch.autocast("cuda", enabled=detector.device.type == "cuda"):
            outputs = network.predict_candidates(pixels.to(detector.device) / 255, torch.tensor(MIN_SCORE))
        candidates = spec.decode_outputs(*(output.cpu().numpy() for output in outputs))
        for position in range(len(pixels)):
            apply_nms(candidates[candidates.tile_indices == position])


def run_detector(detector, tiles):
    with closing(BatchQueue(detector, MIN_SCORE)) as queue:
        for index, tile in enumerate(tiles):
            queue.submit(index, tile)
            list(queue.collect())
        list(queue.collect(drain=True))


def measure_seconds(function):
    function()  # Warms caches and, on CUDA, captures the graph.
    start_time = time.perf_counter()
    function()
    return time.perf_counter() - start_time


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("scene")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--batches", type=int, default=50)
    parser.add_argument("--batch-size", type=int)
    parser.add_argument("--from-file", action="store_true")
    arguments = parser.parse_args()
    model, pixels = open_model(), read_pixels(arguments.scene)
    spec = DetectorSpec.from_metadata(model.metadata, DEFAULT_TILE_SIZE)
    detector = TorchDetector(model, DEFAULT_TILE_SIZE, arguments.device, batch_size=arguments.batch_size)

    tiles = list_tiles(pixels)
    repeated_tiles = list(itertools.islice(itertools.cycle(tiles), arguments.batches * detector.batch_size))
    network_s = measure_seconds(lambda: run_detector(detector, repeated_tiles))
    print(f"network: {len(repeated_tiles) / network_s:.0f} tiles a second")

    network = move_to_device(load_network(model, fast=False), detector.device)
    plain_s = measure_seconds(lambda: run_plain_loop(network, tiles, detector, spec))
    semageo_s = measure_seconds(lambda: list(detect_in_arrays([pixels], detector, spec)))
    print(f"scene in memory: semageo {semageo_s:.2f} s, plain loop {plain_s:.2f} s ({plain_s / semageo_s:.2f}×)")
    if arguments.from_file:
        options = {"device": arguments.device, "batch_size": arguments.batch_size}
        print(f"scene from its file: {measure_seconds(lambda: semageo.detect(arguments.scene, **options)):.2f} s")


if __name__ == "__main__":
    main()
