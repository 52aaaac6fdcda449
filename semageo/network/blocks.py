"""The convolutional blocks that SEMA-YOLO shares with YOLO11."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from semageo.modelfile.architecture import BATCH_NORM_EPSILON

LayerFactory = Callable[[int, int], nn.Module]
"""Builds a layer from its input and output channel counts."""


def build_batch_norm(channels: int) -> nn.BatchNorm2d:
    return nn.BatchNorm2d(channels, eps=BATCH_NORM_EPSILON, momentum=0.03)


def upsample(x: Tensor, factor: int = 2) -> Tensor:
    return x if factor == 1 else F.interpolate(x, scale_factor=float(factor), mode="nearest")


class Conv(nn.Module):
    """Convolution, batch norm and SiLU."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int = 1,
        stride: int = 1,
        *,
        groups: int = 1,
        linear: bool = False,
    ) -> None:
        super().__init__()
        self.conv = nn.Conv2d(
            in_channels, out_channels, kernel_size, stride, kernel_size // 2, groups=groups, bias=False
        )
        self.norm = build_batch_norm(out_channels)
        self.linear = linear

    def forward(self, x: Tensor) -> Tensor:
        x = self.norm(self.conv(x))
        return x if self.linear else F.silu(x)


def build_conv3(in_channels: int, out_channels: int) -> Conv:
    return Conv(in_channels, out_channels, 3)


def build_downsample(in_channels: int, out_channels: int) -> Conv:
    return Conv(in_channels, out_channels, 3, 2)


class Bottleneck(nn.Module):
    """Two 3×3 layers with a residual connection."""

    def __init__(self, channels: int, hidden_channels: int, conv2_factory: LayerFactory) -> None:
        super().__init__()
        self.conv1 = build_conv3(channels, hidden_channels)
        self.conv2 = conv2_factory(hidden_channels, channels)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.conv2(self.conv1(x))


class C3k(nn.Module):
    """Two half-width branches, one of which passes two bottlenecks."""

    def __init__(self, channels: int, conv2_factory: LayerFactory) -> None:
        super().__init__()
        half = channels // 2
        self.main_branch = nn.Sequential(
            Conv(channels, half), Bottleneck(half, half, conv2_factory), Bottleneck(half, half, conv2_factory)
        )
        self.shortcut_branch = Conv(channels, half)
        self.merge_conv = Conv(channels, channels)

    def forward(self, x: Tensor) -> Tensor:
        return self.merge_conv(torch.cat([self.main_branch(x), self.shortcut_branch(x)], 1))


class C3k2(nn.Module):
    """A split block. With `RFAConv` as `conv2_factory` it is the paper's RFA-C3k2."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        *,
        nested: bool,
        expansion: float = 0.5,
        conv2_factory: LayerFactory = build_conv3,
    ) -> None:
        super().__init__()
        self.hidden_channels = hidden_channels = int(out_channels * expansion)
        self.split_conv = Conv(in_channels, 2 * hidden_channels)
        self.block = (
            C3k(hidden_channels, conv2_factory)
            if nested
            else Bottleneck(hidden_channels, hidden_channels // 2, conv2_factory)
        )
        self.merge_conv = Conv(3 * hidden_channels, out_channels)

    def forward(self, x: Tensor) -> Tensor:
        x = self.split_conv(x)
        return self.merge_conv(torch.cat([x, self.block(x[:, self.hidden_channels :])], 1))


class SPPF(nn.Module):
    """Spatial pyramid pooling by three chained max-pools."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.reduce_conv = Conv(channels, channels // 2, linear=True)
        self.merge_conv = Conv(2 * channels, channels)

    def forward(self, x: Tensor) -> Tensor:
        pyramid = [self.reduce_conv(x)]
        for _ in range(3):
            pyramid.append(F.max_pool2d(pyramid[-1], 5, 1, 2))
        return self.merge_conv(torch.cat(pyramid, 1))
