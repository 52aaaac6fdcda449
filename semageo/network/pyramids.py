"""The two feature pyramids: YOLO11's, and the paper's shallow-layer enhancement (SLE) of it."""

import torch
from torch import Tensor, nn

from semageo.modelfile.architecture import Architecture
from semageo.network.attention import C2PSA
from semageo.network.blocks import SPPF, C3k2, LayerFactory, build_downsample, upsample

BACKBONE_STAGES = ("b2", "b3", "b4")
"""The attributes of `Pyramid` that make up the backbone."""


def _upsample_and_concatenate(coarse: Tensor, fine: Tensor) -> Tensor:
    return torch.cat([upsample(coarse), fine], 1)


class Pyramid(nn.Module):
    """The backbone to stride 16, which both pyramids share. `forward` gives the levels, finest first."""

    strides: tuple[int, ...]
    widths: tuple[int, ...]

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        width, self.nested = architecture.scale_width, architecture.size == "m"
        self.b2 = nn.Sequential(
            build_downsample(3, width(16)),
            build_downsample(width(16), width(32)),
            C3k2(width(32), width(64), nested=self.nested, expansion=0.25),
        )
        self.b3 = nn.Sequential(
            build_downsample(width(64), width(64)), C3k2(width(64), width(128), nested=self.nested, expansion=0.25)
        )
        self.b4 = nn.Sequential(build_downsample(width(128), width(128)), C3k2(width(128), width(128), nested=True))


class BaselinePyramid(Pyramid):
    """YOLO11: a backbone to stride 32, and levels at strides 8 to 32."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__(architecture)
        width, nested = architecture.scale_width, self.nested
        self.strides, self.widths = (8, 16, 32), (width(64), width(128), width(256))
        self.b5 = nn.Sequential(
            build_downsample(width(128), width(256)),
            C3k2(width(256), width(256), nested=True),
            SPPF(width(256)),
            C2PSA(width(256)),
        )
        self.t4 = C3k2(width(256) + width(128), width(128), nested=nested)
        self.p3 = C3k2(2 * width(128), width(64), nested=nested)
        self.down3 = build_downsample(width(64), width(64))
        self.p4 = C3k2(width(64) + width(128), width(128), nested=nested)
        self.down4 = build_downsample(width(128), width(128))
        self.p5 = C3k2(width(128) + width(256), width(256), nested=True)

    def forward(self, x: Tensor) -> list[Tensor]:
        b3 = self.b3(self.b2(x))
        b4 = self.b4(b3)
        b5 = self.b5(b4)
        t4 = self.t4(_upsample_and_concatenate(b5, b4))
        p3 = self.p3(_upsample_and_concatenate(t4, b3))
        p4 = self.p4(torch.cat([self.down3(p3), t4], 1))
        p5 = self.p5(torch.cat([self.down4(p4), b5], 1))
        return [p3, p4, p5]


class ShallowPyramid(Pyramid):
    """SLE: the backbone stops at stride 16, and a level at stride 4 is added.

    `top_down_factory` builds the second layer of the bottlenecks in the two top-down blocks, where RFAConv goes.
    """

    def __init__(self, architecture: Architecture, top_down_factory: LayerFactory) -> None:
        super().__init__(architecture)
        width, nested = architecture.scale_width, self.nested
        self.strides, self.widths = (4, 8, 16, 32), (width(32), width(64), width(128), width(256))
        self.b4.extend([SPPF(width(128)), C2PSA(width(128))])
        self.t3 = C3k2(2 * width(128), width(64), nested=nested, conv2_factory=top_down_factory)
        self.p2 = C3k2(2 * width(64), width(32), nested=nested, conv2_factory=top_down_factory)
        self.down2 = build_downsample(width(32), width(32))
        self.p3 = C3k2(width(32) + width(64), width(64), nested=nested)
        self.down3 = build_downsample(width(64), width(64))
        self.p4 = C3k2(width(64) + width(128), width(128), nested=nested)
        self.down4 = build_downsample(width(128), width(256))
        self.b5 = build_downsample(width(128), width(256))
        self.p5 = C3k2(2 * width(256), width(256), nested=True)

    def forward(self, x: Tensor) -> list[Tensor]:
        b2 = self.b2(x)
        b3 = self.b3(b2)
        b4 = self.b4(b3)
        t3 = self.t3(_upsample_and_concatenate(b4, b3))
        p2 = self.p2(_upsample_and_concatenate(t3, b2))
        p3 = self.p3(torch.cat([self.down2(p2), t3], 1))
        p4 = self.p4(torch.cat([self.down3(p3), b4], 1))
        p5 = self.p5(torch.cat([self.down4(p4), self.b5(b4)], 1))
        return [p2, p3, p4, p5]
