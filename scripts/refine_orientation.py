"""Train a bundled model's box branches for orientation, on cached features of the frozen rest of the network.

usage: python scripts/refine_orientation.py MODEL DATA OUTPUT [--batches N] [--epochs N]

DATA is a data set with outlines. Airplanes are too rare in ordinary training to learn their axis on a CPU. Here the
expensive part of the network runs once per crop, and the class scores cannot change. The upright boxes are distilled
from the starting model, so they hardly change.
"""

import argparse
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from semageo.datasets.chips import preload_chips
from semageo.datasets.description import read_dataset
from semageo.modelfile.file import open_model, save_model
from semageo.network.devices import move_to_device, normalize_images
from semageo.network.head import DFL_BIN_COUNT
from semageo.network.weights import export_weights, fold_batch_norms, load_network
from semageo.training.assign import find_candidates
from semageo.training.batches import TrainingBatchDataset
from semageo.training.loss import compute_orientation_loss
from semageo.training.optimizers import build_optimizers
from semageo.training.recipe import Recipe

CROP_WEIGHTS = {"small-vehicle": 1.5, "large-vehicle": 2, "ship": 2.5, "airplane": 8, "storage-tank": 0.7}
ANCHOR_FRACTIONS = {"small-vehicle": 0.1, "large-vehicle": 0.3, "ship": 0.3, "airplane": 0.4, "storage-tank": 0.2}
"""The fraction of a class's anchors that is cached."""
MIN_SCORE = 0.1
MIN_RELATIVE_SCORE = 0.5
PATCH_SIZE = 5
BATCH_SIZE = 256
LEARNING_RATE = 0.003
DISTILLATION_WEIGHT = 10.0
MIN_ANCHOR_COUNT = 2000


class Anchors(NamedTuple):
    """Anchors of one level, with the targets of their objects."""

    patches: Tensor
    """float16 features `(count, PATCH_SIZE, PATCH_SIZE, channels)`."""
    rotated_boxes: Tensor
    boxes: Tensor
    weights: Tensor


@torch.no_grad()
def collect_anchors(network, batch, anchor_fractions):
    """Return, per level, a sample of the anchors that would report a labelled object."""
    levels, logits = network.forward_dense(normalize_images(batch.images))
    pairs = find_candidates(batch.image_indices, batch.boxes, [x.shape[:3] for x in logits], network.strides)
    class_ids = batch.class_ids[pairs.object_indices]
    scores = torch.cat([x.flatten(0, 2) for x in logits])[pairs.anchor_indices, class_ids].sigmoid()
    best_scores = torch.zeros(len(batch.boxes)).scatter_reduce(0, pairs.object_indices, scores, "amax")
    keep_mask = (scores > MIN_SCORE) & (scores > MIN_RELATIVE_SCORE * best_scores[pairs.object_indices])
    keep_mask &= torch.rand(len(scores)) < anchor_fractions[class_ids]

    anchors = []
    for features, stride in zip(levels, network.strides, strict=True):
        level_mask = keep_mask & (pairs.strides == stride)
        objects = pairs.object_indices[level_mask]
        columns, rows = (pairs.cells[level_mask][:, :, None] + torch.arange(PATCH_SIZE)).unbind(1)
        padded = F.pad(features, [PATCH_SIZE // 2] * 4).permute(0, 2, 3, 1)
        patches = padded[batch.image_indices[objects, None, None], rows[:, :, None], columns[:, None, :]]
        targets = batch.rotated_boxes[objects], batch.boxes[objects], batch.orientation_weights[objects]
        anchors.append(Anchors(patches.half(), *targets))
    return anchors


def run_branch(branch, patches):
    """Return the distance log-probabilities and the orientation outputs at the center of each patch."""
    hidden = patches.float().permute(0, 3, 1, 2)
    for layer in (branch.conv1, branch.conv2):
        hidden = F.silu(layer.norm(F.conv2d(hidden, layer.conv.weight)))
    return branch.dfl_conv(hidden).view(-1, 4, DFL_BIN_COUNT).log_softmax(2), branch.orientation(hidden).flatten(1)


def train_branch(branch, anchors, epoch_count):
    with torch.no_grad():
        initial = torch.cat([run_branch(branch, patches)[0] for patches in anchors.patches.split(BATCH_SIZE)])
    optimizers = build_optimizers(branch, "muon", LEARNING_RATE, 1)
    step_count = epoch_count * len(initial) // BATCH_SIZE
    for step in range(step_count):
        rows = torch.randint(len(initial), (BATCH_SIZE,))
        patches, *targets = (tensor[rows] for tensor in anchors)
        distances, orientations = run_branch(branch, patches)
        divergence = F.kl_div(distances, initial[rows], reduction="none", log_target=True).sum(2).mean()
        branch.zero_grad()
        (DISTILLATION_WEIGHT * divergence + compute_orientation_loss(orientations, *targets).mean()).backward()
        learning_rate = LEARNING_RATE * min(1, (step + 1) / 20) * (1 - step / step_count)
        for optimizer in optimizers:
            for group in optimizer.param_groups:
                group["lr"] = learning_rate * group.get("lr_scale", 1)
            optimizer.step()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("model", "data", "output"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--batches", type=int, default=800, help="Batches of eight 256 px crops to cache.")
    parser.add_argument("--epochs", type=int, default=14)
    arguments = parser.parse_args()
    torch.manual_seed(0)
    model, device = open_model(arguments.model), torch.device("cpu")
    names, shapes = model.metadata.class_names, [entry.shape for entry in model.metadata.classes]
    chips = preload_chips(read_dataset(arguments.data, ("train",)).train, 4 * 2**30)
    recipe = Recipe(batch_size=8, crop_size=256, mosaic=0)
    batches = TrainingBatchDataset(chips, shapes, recipe, resolution=model.metadata.resolution)
    batches.class_cdf = np.cumsum([CROP_WEIGHTS[name] for name in names])

    frozen = move_to_device(fold_batch_norms(load_network(model)), device)
    anchor_fractions = torch.tensor([ANCHOR_FRACTIONS[name] for name in names])
    samples = [collect_anchors(frozen, batches[index], anchor_fractions) for index in range(arguments.batches)]
    network = move_to_device(load_network(model), device)
    for branch, level_samples in zip(network.head.box_branches, zip(*samples, strict=True), strict=True):
        anchors = Anchors(*map(torch.cat, zip(*level_samples, strict=True)))
        print(f"{len(anchors.patches)} anchors", flush=True)
        if len(anchors.patches) >= MIN_ANCHOR_COUNT:
            train_branch(branch, anchors, arguments.epochs)
    save_model(arguments.output, model.metadata, export_weights(network), model.load_calibration())


if __name__ == "__main__":
    main()
