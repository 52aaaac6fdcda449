"""Names for the sizes and variants of the network, readable without importing torch."""

from dataclasses import dataclass
from typing import Literal

from semageo.errors import SemageoError

COARSEST_STRIDE = 32
MAX_CHANNEL_COUNT = 512
BATCH_NORM_EPSILON = 1e-3
KEY_CHANNELS = 32
VALUE_CHANNELS = 64


@dataclass(frozen=True)
class Components:
    """Which of the paper's additions to YOLO11 a variant has."""

    sle: bool = True
    rfa: bool = False
    fusion: Literal["asff", "gcp-asff"] | None = None
    fuses_coarse_levels: bool = True

    @property
    def fusion_start_levels(self) -> tuple[int, ...]:
        """For each level that has a fusion module, from the finest, the first of the three levels that it fuses."""
        if not self.fusion:
            return ()
        return (0, 0, 1, 1) if self.fuses_coarse_levels else (0,)


VARIANTS = {
    "baseline": Components(sle=False),
    "sle": Components(),
    "sle-rfa": Components(rfa=True),
    "sle-asff": Components(fusion="asff"),
    "sle-asff-rfa": Components(rfa=True, fusion="asff"),
    "sle-p2-fusion": Components(fusion="gcp-asff", fuses_coarse_levels=False),
    "sema": Components(rfa=True, fusion="gcp-asff"),
}
SIZES = {"n": 1, "s": 2, "m": 4}
"""The width multiplier of each size."""


@dataclass(frozen=True)
class Architecture:
    """A variant of the network, at one size."""

    variant: str = "sema"
    size: str = "n"

    def __post_init__(self) -> None:
        if self.variant not in VARIANTS:
            raise SemageoError(f"unknown variant {self.variant!r}; choose from {', '.join(VARIANTS)}")
        if self.size not in SIZES:
            raise SemageoError(f"unknown size {self.size!r}; choose from {', '.join(SIZES)}")

    @property
    def components(self) -> Components:
        return VARIANTS[self.variant]

    def scale_width(self, channels: int) -> int:
        """Return the channel count, at this size, of a layer that has `channels` at size n."""
        return min(channels * SIZES[self.size], MAX_CHANNEL_COUNT)
