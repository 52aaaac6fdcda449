"""YOLO11's self-attention block, which ends the backbone."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from semageo.modelfile.architecture import KEY_CHANNELS, VALUE_CHANNELS
from semageo.network.blocks import Conv


class Attention(nn.Module):
    """Multi-head attention over all spatial positions, with a depthwise convolution as positional encoding."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.head_count = channels // VALUE_CHANNELS
        self.qkv = Conv(channels, self.head_count * (2 * KEY_CHANNELS + VALUE_CHANNELS), linear=True)
        self.position = Conv(channels, channels, 3, groups=channels, linear=True)
        self.projection = Conv(channels, channels, linear=True)

    def forward(self, x: Tensor) -> Tensor:
        batch, channels, height, width = x.shape
        qkv = self.qkv(x).permute(0, 2, 3, 1).reshape(batch, height * width, self.head_count, -1).transpose(1, 2)
        query, key, value = qkv.split([KEY_CHANNELS, KEY_CHANNELS, VALUE_CHANNELS], 3)
        attended = F.scaled_dot_product_attention(query, key, value)

        def to_feature_map(tokens: Tensor) -> Tensor:
            return tokens.transpose(1, 2).reshape(batch, height, width, channels).permute(0, 3, 1, 2)

        return self.projection(to_feature_map(attended) + self.position(to_feature_map(value)))


class C2PSA(nn.Module):
    """A split block in which one half passes attention and a feed-forward layer."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        half = channels // 2
        self.split_conv = Conv(channels, channels)
        self.attention = Attention(half)
        self.feed_forward = nn.Sequential(Conv(half, channels), Conv(channels, half, linear=True))
        self.merge_conv = Conv(channels, channels)

    def forward(self, x: Tensor) -> Tensor:
        shortcut, x = self.split_conv(x).chunk(2, 1)
        x = x + self.attention(x)
        x = x + self.feed_forward(x)
        return self.merge_conv(torch.cat([shortcut, x], 1))
