"""Probes: tiny networks on the pyramid that tell where a level's class scores can be high.

The CPU backend runs fusion and the class branch only there. A probe has one hidden layer per block of 2×2 anchors. Its
inputs are that block of its level, and the position that covers it in each of the next two levels. Its four outputs
estimate the anchors' top class logits, plus a margin that is measured on held-out images.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from semageo.modelfile.calibration import PROBE_LOGIT
from semageo.types import Array

HIDDEN_CHANNELS = 32
SAMPLING_GAIN = 4
MIN_SAMPLING_PROBABILITY = 0.03
HELD_OUT_INTERVAL = 5
STEP_COUNT = 2500
BATCH_SIZE = 512
LEARNING_RATE = 0.01
WEIGHT_DECAY = 0.1
RECALL = 0.985
"""The fraction of held-out candidates that a probe selects. Those that it misses are mostly an object's weakest."""
MIN_CANDIDATE_COUNT = 500
"""With fewer held-out candidates, the margin is unreliable, and the level gets no probe."""
MAX_SELECTED_FRACTION = 0.2
"""A probe that selects more of the held-out anchors saves no time."""


class BlockSample(NamedTuple):
    """Blocks of 2×2 anchors, one per row."""

    features: Tensor
    logits: Tensor
    """`(count, 4)`: each anchor's top class logit."""
    probabilities: Tensor
    """The probability with which each block was sampled."""


def sample_blocks(levels: Sequence[Tensor], logits: Tensor, generator: torch.Generator) -> BlockSample:
    """Sample most blocks with high scores and few others.

    `levels` are the probed level of the pyramid and the next two. `logits` `(N, h, w, class_count)` are the first's.
    """
    block_logits = F.pixel_unshuffle(logits.amax(3)[:, None], 2).permute(0, 2, 3, 1).cpu()
    probabilities = (SAMPLING_GAIN * block_logits.amax(3).sigmoid()).clamp(MIN_SAMPLING_PROBABILITY, 1)
    indices = images, rows, columns = torch.bernoulli(probabilities, generator=generator).nonzero(as_tuple=True)
    blocks = levels[0].unflatten(3, (-1, 2)).unflatten(2, (-1, 2))[images, :, rows, :, columns].flatten(1)
    features = [blocks, levels[1][images, :, rows, columns], levels[2][images, :, rows // 2, columns // 2]]
    return BlockSample(torch.cat(features, 1).half().cpu(), block_logits[indices], probabilities[indices])


def _concatenate_samples(samples: Sequence[BlockSample]) -> BlockSample:
    return BlockSample(*(torch.cat(parts) for parts in zip(*samples, strict=True)))


@torch.enable_grad()
def _train_layers(sample: BlockSample) -> nn.Sequential:
    """Return layers that estimate the logits most precisely around `PROBE_LOGIT`."""
    features, targets = sample.features.float(), (sample.logits - PROBE_LOGIT).sigmoid()
    mean, deviation = features.mean(0), features.std(0) + 1e-2
    features.sub_(mean).div_(deviation)
    first, last = nn.Linear(len(mean), HIDDEN_CHANNELS), nn.Linear(HIDDEN_CHANNELS, 4)
    layers = nn.Sequential(first, nn.ReLU(), last)
    optimizer = torch.optim.AdamW(layers.parameters(), weight_decay=WEIGHT_DECAY, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, LEARNING_RATE, STEP_COUNT, pct_start=0.1)
    for indices in torch.randint(len(features), (STEP_COUNT, BATCH_SIZE)):
        optimizer.zero_grad()
        F.binary_cross_entropy_with_logits(layers(features.index_select(0, indices)), targets[indices]).backward()
        optimizer.step()
        schedule.step()
    layers.requires_grad_(False)
    first.weight.div_(deviation)
    first.bias.sub_(first.weight @ mean)
    return layers


def fit_probe(samples: Sequence[BlockSample], widths: Sequence[int]) -> dict[str, Array]:
    """Return a probe's convolution tensors, or none if it would be unreliable or useless.

    `samples` has one entry per batch of images, and `widths` holds the channel counts of the three input levels.
    """
    held_out = _concatenate_samples(samples[::HELD_OUT_INTERVAL])
    candidate_mask = held_out.logits >= PROBE_LOGIT
    training_samples = [sample for index, sample in enumerate(samples) if index % HELD_OUT_INTERVAL]
    if candidate_mask.sum() < MIN_CANDIDATE_COUNT or not training_samples:
        return {}
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        layers = _train_layers(_concatenate_samples(training_samples))
    outputs = layers(held_out.features.float())
    threshold = outputs[candidate_mask].quantile(1 - RECALL)
    selected_fraction = ((outputs >= threshold).float().mean(1) / held_out.probabilities).sum()
    if not selected_fraction <= MAX_SELECTED_FRACTION * held_out.probabilities.reciprocal().sum():
        return {}
    first_kernel, first_bias, last_kernel, last_bias = layers.parameters()
    kernels = first_kernel.split([4 * widths[0], *widths[1:]], 1)
    tensors = {
        "input0": kernels[0].unflatten(1, (-1, 2, 2)),
        "input1": kernels[1][..., None, None],
        "input2": kernels[2][..., None, None],
        "input_bias": first_bias,
        "output": last_kernel[..., None, None],
        "output_bias": last_bias - threshold + PROBE_LOGIT,
    }
    return {name: tensor.contiguous().numpy() for name, tensor in tensors.items()}
