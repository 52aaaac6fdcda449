"""Random changes of color and sharpness that imitate other sensors, weather and processing."""

import cv2
import numpy as np
from numpy.random import Generator

from semageo.types import (
    ImageHWC,
)

LUMA = np.array([0.299, 0.587, 0.114])
DARK_MEAN = 0.3
"""Imagery with a lower mean level, from 0 to 1, is often stretched before it reaches the network."""
MIN_DIMMED_MEAN = 0.06


def _resample(pixels: ImageHWC, factor: float, interpolation: int) -> ImageHWC:
    """Downsample by `factor`, then upsample to the original size."""
    height, width = pixels.shape[:2]
    reduced = cv2.resize(pixels, (round(width / factor), round(height / factor)), interpolation=cv2.INTER_AREA)
    return cv2.resize(reduced, (width, height), interpolation=interpolation)


def _simulate_sensor(pixels: ImageHWC, rng: Generator, is_sharp: bool) -> ImageHWC:
    """Imitate a coarser sensor, pan-sharpening and JPEG compression."""
    if is_sharp and rng.random() < 0.12:
        pixels = _resample(pixels, rng.uniform(1.3, 2.2), cv2.INTER_LINEAR if rng.random() < 0.5 else cv2.INTER_CUBIC)
    if rng.random() < 0.1:
        luma_chroma = cv2.cvtColor(pixels, cv2.COLOR_RGB2YCrCb)
        sharpened = np.roll(_resample(luma_chroma, 4, cv2.INTER_CUBIC), rng.integers(-1, 2, 2), (0, 1))
        sharpened[..., 0] = luma_chroma[..., 0]
        pixels = cv2.cvtColor(sharpened, cv2.COLOR_YCrCb2RGB)
    if rng.random() < 0.06:
        _, encoded = cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(45, 90))])
        pixels = np.asarray(cv2.imdecode(encoded, cv2.IMREAD_COLOR))
    return pixels


def _jitter_color(pixels: ImageHWC, rng: Generator) -> ImageHWC:
    """Convert to gray, or change the saturation and sometimes the order of the channels."""
    if rng.random() < 0.12:
        return cv2.transform(pixels, np.tile(rng.dirichlet(12 * LUMA + 1), (3, 1)))
    saturation = np.exp(rng.uniform(-0.5, 0.4))
    mixing = np.eye(3)[rng.permutation(3)] if rng.random() < 0.12 else np.eye(3)
    return cv2.transform(pixels, saturation * mixing + (1 - saturation) * LUMA)


def _jitter_tone(pixels: ImageHWC, rng: Generator) -> ImageHWC:
    """Change gamma, gain and color cast, after a stretch or before haze or dimming."""
    levels, sample = np.linspace(0, 1, 256)[:, None], pixels[::8, ::8]
    mean = sample.mean() / 255
    if rng.random() < (0.3 if mean < DARK_MEAN else 0.15):
        low, high = np.percentile(sample, [1, 99.5]) / 255
        levels = ((levels - low * rng.uniform(0.5, 1)) / max(high - low, rng.uniform(0.15, 0.4))).clip(0, 1)
    elif mean < DARK_MEAN and rng.random() < 0.45:
        levels = levels ** (np.log(rng.uniform(DARK_MEAN, 0.5)) / np.log(max(mean, 0.1)))
    gains = np.exp(rng.uniform(-0.25, 0.25) + rng.normal(0, 0.04, 3))
    levels = levels ** np.exp(rng.uniform(-0.35, 0.35)) * gains
    if rng.random() < 0.1:
        haze = rng.uniform(0.15, 0.5)
        levels = (1 - haze) * levels + haze * (rng.uniform(0.2, 0.9) + rng.normal(0, 0.03, 3))
    elif rng.random() < 0.09 and mean > DARK_MEAN:
        levels = levels * max(np.exp(rng.uniform(*np.log([0.12, 0.6]))), MIN_DIMMED_MEAN / mean)
    return cv2.LUT(pixels, (levels.clip(0, 1) * 255).round().astype(np.uint8)[None])


def _jitter_sharpness(pixels: ImageHWC, rng: Generator) -> ImageHWC:
    """Blur or sharpen, and add noise."""
    choice = rng.random()
    if choice < 0.08:
        pixels = cv2.GaussianBlur(pixels, (0, 0), rng.uniform(0.5, 1.1))
    elif choice < 0.25:
        amount = rng.uniform(0.4, 1.5)
        pixels = cv2.addWeighted(pixels, 1 + amount, cv2.GaussianBlur(pixels, (0, 0), 1.0), -amount, 0)
    if rng.random() < 0.1:
        noise = rng.standard_normal((*pixels.shape[:2], 1 if rng.random() < 0.7 else 3), np.float32)
        pixels = (pixels + noise * rng.uniform(1, 6)).clip(0, 255).astype(np.uint8)
    return pixels


def apply_photometric_augmentation(pixels: ImageHWC, rng: Generator, *, is_sharp: bool) -> ImageHWC:
    """Augment uint8 RGB pixels. Only an image that `is_sharp` is degraded to a coarser sensor's resolution."""
    pixels = _simulate_sensor(pixels, rng, is_sharp)
    pixels = _jitter_color(pixels, rng)
    pixels = _jitter_tone(pixels, rng)
    return _jitter_sharpness(pixels, rng)
