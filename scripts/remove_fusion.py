"""Convert a model of variant sema to variant sle-p2-fusion, as the starting point of its distillation.

usage: python scripts/remove_fusion.py MODEL DATA OUTPUT

Shared layers are copied. Each layer that replaces an RFAConv, or that now reads the pyramid in place of the fusion, is
fitted by least squares to the original's output on crops of the data set DATA. OUTPUT is not calibrated.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import torch
from torch.nn import functional as F

from semageo.datasets.chips import preload_chips
from semageo.datasets.description import read_dataset
from semageo.modelfile.calibration import Calibration
from semageo.modelfile.file import open_model, save_model
from semageo.network.devices import normalize_images
from semageo.network.model import SemaYolo
from semageo.network.rfa import RFAConv
from semageo.network.weights import export_weights, load_network
from semageo.training.batches import TrainingBatchDataset
from semageo.training.initialization import copy_matching_tensors
from semageo.training.recipe import Recipe

BATCH_COUNT = 16
CHIP_STEP = 10
MAX_ROWS_PER_BATCH = 4000
RIDGE = 1e-2


def capture_call(module, run):
    """Return the input and the output of `module` during `run()`."""
    calls = []
    with module.register_forward_hook(lambda _, inputs, output: calls.append((inputs[0], output))):
        run()
    return calls[0]


def fit_layer(layer, inputs, targets):
    """Fit a `Conv` so that, on each tensor of `inputs`, its values before SiLU approximate `targets`."""
    kernel_size, rows, target_rows = layer.conv.kernel_size[0], [], []
    for x, target in zip(inputs, targets, strict=True):
        indices = torch.randperm(target[:, 0].numel())[:MAX_ROWS_PER_BATCH]
        rows.append(F.unfold(x, kernel_size, padding=kernel_size // 2).transpose(1, 2).flatten(0, 1)[indices])
        target_rows.append(target.permute(0, 2, 3, 1).flatten(0, 2)[indices])
    x, y = torch.cat(rows), torch.cat(target_rows)
    centered = x - x.mean(0)
    covariance = centered.T @ centered
    covariance.diagonal().add_(RIDGE * covariance.diagonal().mean())
    kernel = torch.linalg.solve(covariance, centered.T @ (y - y.mean(0)))
    deviations = (centered @ kernel).std(0)
    # The optimizer's steps suit kernels of unit norm, and the batch norm undoes the scaling.
    kernel = F.normalize(kernel, dim=0)
    layer.conv.weight.copy_(kernel.T.reshape_as(layer.conv.weight))
    set_statistics(layer.norm, x @ kernel, y.mean(0), deviations)


def set_statistics(norm, rows, means, deviations):
    """Make a batch norm map `rows` `(count, channels)` to these means and standard deviations."""
    norm.running_mean.copy_(rows.mean(0))
    norm.running_var.copy_(rows.var(0))
    norm.weight.copy_(deviations)
    norm.bias.copy_(means)


@torch.no_grad()
def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("model", "data", "output"):
        parser.add_argument(name, type=Path)
    arguments = parser.parse_args()
    model = open_model(arguments.model)
    metadata = replace(model.metadata, architecture=replace(model.metadata.architecture, variant="sle-p2-fusion"))
    source = load_network(model)
    network = SemaYolo(metadata.architecture, source.class_count, fast=True, oriented=source.oriented).eval()
    copy_matching_tensors(source, network)
    chips = preload_chips(read_dataset(arguments.data / "data.yaml").train[::CHIP_STEP], 0)
    batches = TrainingBatchDataset(chips, [entry.shape for entry in metadata.classes], Recipe())
    images = [normalize_images(batches[index].images) for index in range(BATCH_COUNT)]

    for name, layer in source.named_modules():
        if isinstance(layer, RFAConv):
            inputs = [capture_call(layer, lambda x=x: source.pyramid(x))[0] for x in images]
            targets = [capture_call(layer.pointwise_conv.norm, lambda x=x, f=layer: f(x))[1] for x in inputs]
            fit_layer(network.get_submodule(name), inputs, targets)

    levels, fused_levels = (list(zip(*map(x.forward_features, images), strict=True)) for x in (network, source))
    for index in range(len(network.fusion), len(levels)):
        inputs, fused = levels[index], fused_levels[index]
        layer, source_layer = (x.head.box_branches[index].conv1 for x in (network, source))
        fit_layer(layer, inputs, [source_layer.norm(source_layer.conv(x)) for x in fused])

        branch, source_branch = (x.head.class_branches[index] for x in (network, source))
        depthwise = branch[0]
        depthwise.conv.weight.fill_(0.1)[:, :, 1, 1] = 1
        rows = depthwise.conv(inputs[0]).permute(0, 2, 3, 1).flatten(0, 2)
        set_statistics(depthwise.norm, rows, torch.tensor(0.5), torch.tensor(1.0))
        targets = [source_branch[1].norm(source_branch[1].conv(source_branch[0](x))) for x in fused]
        fit_layer(branch[1], [depthwise(x) for x in inputs], targets)
    save_model(arguments.output, metadata, export_weights(network), Calibration())


if __name__ == "__main__":
    main()
