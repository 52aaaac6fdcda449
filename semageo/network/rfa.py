"""Receptive-field attention convolution (the paper's equations 7 and 8).

The published form unfolds each position's nine values to a 3H×3W map and applies a 3×3 convolution of
stride 3. A 1×1 convolution over the 9c channels is the same sum, and moves far less memory.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from semageo.network.blocks import Conv, build_batch_norm

FIELD_SIZE = 9


class RFAConv(nn.Module):
    """A 3×3 convolution whose nine taps have position-dependent attention weights."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.attention = nn.Conv2d(in_channels, FIELD_SIZE * in_channels, 1, groups=in_channels, bias=False)
        self.features = nn.Conv2d(in_channels, FIELD_SIZE * in_channels, 3, padding=1, groups=in_channels, bias=False)
        self.norm = build_batch_norm(FIELD_SIZE * in_channels)
        self.pointwise_conv = Conv(FIELD_SIZE * in_channels, out_channels)

    def forward(self, x: Tensor) -> Tensor:
        logits = self.attention(F.avg_pool2d(x, 3, 1, 1))
        attention = logits.unflatten(1, (-1, FIELD_SIZE)).softmax(2).flatten(1, 2)
        return self.pointwise_conv(attention * F.relu(self.norm(self.features(x))))


class FastRFAConv(RFAConv):
    """Equivalent to `RFAConv`, with the same parameters, but without grouped convolutions or a narrow softmax.

    CPU kernels are slow at both. Here the groups are the blocks of dense block-diagonal kernels, and the
    softmax is exponentials over their sum.
    """

    def _build_block_kernel(self) -> Tensor:
        """Return a 1×1 kernel that copies each channel to its nine taps."""
        weight = self.features.weight
        identity = torch.eye(self.features.in_channels, dtype=weight.dtype, device=weight.device)
        return identity.repeat(1, FIELD_SIZE).reshape(-1, self.features.in_channels, 1, 1)

    def forward(self, x: Tensor) -> Tensor:
        channels, blocks = self.features.in_channels, self._build_block_kernel()
        pooled = F.avg_pool2d(x, 3, 1, 1)

        # A channel's nine logits are slope × pooled, so the largest has the largest slope where pooled is
        # positive and the smallest where it is negative. Subtracting it keeps every exponent at or below 0.
        slopes = self.attention.weight.reshape(channels, FIELD_SIZE)
        slopes_minus_max = (slopes - slopes.detach().amax(1, keepdim=True)).reshape(-1, 1, 1, 1)
        slopes_minus_min = (slopes - slopes.detach().amin(1, keepdim=True)).reshape(-1, 1, 1, 1)
        signed = torch.cat([F.relu(pooled), F.relu(-pooled)], 1)
        exponentials = F.conv2d(signed, torch.cat([blocks * slopes_minus_max, -blocks * slopes_minus_min], 1)).exp()
        normalizers = F.conv2d(F.conv2d(exponentials, blocks.transpose(0, 1)).reciprocal(), blocks)

        features = F.relu(self.norm(F.conv2d(x, blocks * self.features.weight, self.features.bias, padding=1)))
        return self.pointwise_conv(exponentials * normalizers * features)
