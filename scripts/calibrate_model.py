"""Fit a model file's calibration again: everything that the CPU backend needs for speed.

usage: python scripts/calibrate_model.py MODEL OUTPUT DATA...

The weights stay as they are. Only the `train` split of each DATA is read.
`semageo train` does the same at its end.
"""

import argparse
import itertools
import random
from pathlib import Path

from semageo.datasets.chips import preload_chips
from semageo.datasets.description import read_datasets
from semageo.modelfile.file import open_model, save_model
from semageo.network.calibration import BATCH_SIZE, calibrate_network
from semageo.network.devices import get_torch_device, move_to_device
from semageo.network.weights import load_network
from semageo.training.batches import TrainingBatchDataset
from semageo.training.recipe import Recipe

MAX_CHIP_COUNT = 2000


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("output", type=Path)
    parser.add_argument("data", type=Path, nargs="+")
    arguments = parser.parse_args()
    model = open_model(arguments.model)
    data = read_datasets(arguments.data, [1.0] * len(arguments.data), ("train",))
    chips = preload_chips(random.Random(0).sample(data.train, min(len(data.train), MAX_CHIP_COUNT)), 2 * 2**30)
    shapes, recipe = [None] * len(data.class_names), Recipe(batch_size=BATCH_SIZE, mosaic=0.5)
    batches = TrainingBatchDataset(chips, shapes, recipe, resolution=model.metadata.resolution)
    network = move_to_device(load_network(model), get_torch_device("auto"))
    calibration = calibrate_network(network, (batches[index].images.numpy() for index in itertools.count()))
    print(f"probe: {bool(calibration.probes)}; pooled attention: {calibration.pools_attention}")
    save_model(arguments.output, model.metadata, model.load_weights(), calibration)


if __name__ == "__main__":
    main()
