"""Decoding a window of one raster: band selection, palette, polarity and declared masks."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from rasterio.enums import ColorInterp, MaskFlags
from rasterio.io import DatasetReader
from rasterio.windows import Window

from semageo.raster.bands import Bands, choose_bands, find_alpha_band
from semageo.types import Array, Mask


@dataclass(frozen=True)
class PixelFormat:
    """How one raster stores brightness values and validity."""

    bands: Bands
    dtype: str
    """The dtype of decoded values."""
    alpha_band: int | None
    """The 1-based index of the alpha band."""
    has_mask: bool
    """Whether GDAL's mask band is applied."""
    nodata: float | None
    palette: Array | None = None
    inverted_max: int | None = None
    """For MINISWHITE rasters, the value from which stored values are subtracted."""

    @property
    def channel_count(self) -> int:
        return len(self.bands.indexes) if self.palette is None else 3

    def read(self, dataset: DatasetReader, window: Window, shape: tuple[int, int]) -> tuple[Array, Mask]:
        """Return the values `(channel_count, *shape)`, and a bool mask of the pixels not declared invalid."""
        indexes = self.bands.indexes
        if len({dataset.dtypes[index - 1] for index in indexes}) == 1:
            values = dataset.read(indexes, window=window, out_shape=(len(indexes), *shape))
        else:
            values = np.stack([dataset.read(index, window=window, out_shape=shape) for index in indexes])
        unmasked = np.ones(shape, bool)
        if self.alpha_band:
            unmasked &= dataset.read(self.alpha_band, window=window, out_shape=shape) > 0
        if self.has_mask:
            # Where each band has its own mask, a pixel is invalid if all are, as with nodata.
            mask_bands = indexes[:1] if MaskFlags.per_dataset in dataset.mask_flag_enums[indexes[0] - 1] else indexes
            unmasked &= dataset.read_masks(mask_bands, window=window, out_shape=(len(mask_bands), *shape)).any(0)
        if self.nodata is not None:
            unmasked &= (values != values.dtype.type(self.nodata)).any(0)
        if values.dtype.kind == "f":
            unmasked &= np.isfinite(values).all(0)
        if self.palette is not None:
            rgba = self.palette.take(values[0], 1, mode="clip")
            return rgba[:3], unmasked & (rgba[3] > 0)
        return values if self.inverted_max is None else self.inverted_max - values, unmasked


def _read_palette(dataset: DatasetReader, band: int) -> Array | None:
    """Return the color table as uint8 RGBA `(4, entry_count)`."""
    if dataset.colorinterp[band - 1] != ColorInterp.palette:
        return None
    return np.array([color for _, color in sorted(dataset.colormap(band).items())], np.uint8).T


def _get_nodata(dataset: DatasetReader, band: int, is_plain_8bit: bool) -> float | None:
    """Return the nodata value to mask.

    In plain 8-bit imagery, 0 and 255 are not masked: they are collar values already, and 255 is also a white roof.
    """
    value, dtype = dataset.nodatavals[band - 1], np.dtype(dataset.dtypes[band - 1])
    if value is None or not np.isfinite(value) or (is_plain_8bit and value in (0, 255)):
        return None
    limits = np.finfo(dtype) if dtype.kind == "f" else np.iinfo(dtype)
    return value if float(limits.min) <= value <= float(limits.max) else None


def _has_mask(dataset: DatasetReader, band: int) -> bool:
    """Return whether GDAL's mask of `band` masks more than the alpha band, its nodata value and the collar rule."""
    flags = set(dataset.mask_flag_enums[band - 1])
    if flags == {MaskFlags.per_dataset, MaskFlags.nodata}:
        return set(dataset.tags().get("NODATA_VALUES", "0").split()) not in ({"0"}, {"255"})
    return flags <= {MaskFlags.per_dataset}


def _get_inverted_max(dataset: DatasetReader, band: int, dtype: np.dtype[np.generic]) -> int | None:
    if dataset.tags(ns="IMAGE_STRUCTURE").get("MINISWHITE") != "YES":
        return None
    if dtype.kind != "u":
        return -1 if dtype.kind == "i" else 1
    return 2 ** int(dataset.tags(band, ns="IMAGE_STRUCTURE").get("NBITS", 8 * dtype.itemsize)) - 1


def read_pixel_format(
    dataset: DatasetReader, requested_bands: Sequence[int] | None, pixel_size_m: float | None
) -> PixelFormat:
    """Choose the bands of `dataset`, and find how it declares invalid pixels."""
    alpha_band = find_alpha_band(dataset)
    bands = choose_bands(dataset, requested_bands, alpha_band, pixel_size_m)
    first_band = bands.indexes[0]
    palette = _read_palette(dataset, first_band) if len(bands.indexes) == 1 else None
    dtype = np.result_type(*(dataset.dtypes[index - 1] for index in bands.indexes))
    return PixelFormat(
        bands=bands,
        dtype=dtype.name if palette is None else "uint8",
        alpha_band=None if alpha_band in bands.indexes else alpha_band,
        has_mask=_has_mask(dataset, first_band),
        nodata=_get_nodata(dataset, first_band, dtype == np.uint8 and palette is None),
        palette=palette,
        inverted_max=_get_inverted_max(dataset, first_band, dtype),
    )
