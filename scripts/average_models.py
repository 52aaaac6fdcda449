"""Average the weights of a model with those of the model that its training started from.

usage: python scripts/average_models.py MODEL START OUTPUT [--start-fraction 0.4]

The fusion and the head at strides 16 and 32 stay those of MODEL, because pruning changes which objects they predict.
OUTPUT is not calibrated.
"""

import argparse
from pathlib import Path

import numpy as np

from semageo.modelfile.calibration import Calibration
from semageo.modelfile.file import open_model, save_model

KEPT_PREFIXES = tuple(
    f"{name}.{level}." for name in ("fusion", "head.class_branches", "head.box_branches") for level in (2, 3)
)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("model", "start", "output"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--start-fraction", type=float, default=0.4)
    arguments = parser.parse_args()
    model, start_weights = open_model(arguments.model), open_model(arguments.start).load_weights()
    weights, fraction = dict(model.load_weights()), arguments.start_fraction
    for name, array in weights.items():
        if array.ndim and not name.startswith(KEPT_PREFIXES):
            mean = (1 - fraction) * array.astype(np.float32) + fraction * start_weights[name].astype(np.float32)
            weights[name] = mean.astype(array.dtype)
    save_model(arguments.output, model.metadata, weights, Calibration())


if __name__ == "__main__":
    main()
