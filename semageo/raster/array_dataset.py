"""An array behind the part of rasterio's dataset interface that scenes are read through."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
from affine import Affine
from rasterio.coords import BoundingBox
from rasterio.enums import ColorInterp, MaskFlags
from rasterio.windows import Window

from semageo.errors import SemageoError
from semageo.types import Array

BLOCK_SHAPE = (256, 256)
RGBA = (ColorInterp.red, ColorInterp.green, ColorInterp.blue, ColorInterp.alpha)

WindowReader = Callable[[tuple[int, ...], slice, slice], Array]
"""Maps 0-based bands, rows and columns to a new array `(band_count, height, width)`, which may be masked."""


class BorrowedDataset:
    """A dataset that outlives the run, and that threads share. Closing it does nothing."""

    def close(self) -> None:
        pass

    def __enter__(self) -> "BorrowedDataset":
        return self

    def __exit__(self, *error: object) -> None:
        pass


def _compute_nearest_indices(start: float, stop: float, count: int) -> Array:
    return (start + (np.arange(count) + 0.5) * (stop - start) / count).astype(int)


@dataclass(eq=False)
class ArrayDataset(BorrowedDataset):
    """It has the properties that the same pixels would have in a GeoTIFF that rasterio wrote."""

    name: str
    read_window: WindowReader
    count: int
    shape: tuple[int, int]
    dtype: np.dtype[Any]
    transform: Affine
    crs: Any = None
    nodata: float | None = None
    is_masked: bool = False
    descriptions: Sequence[str | None] = ()
    colorinterp: Sequence[ColorInterp] = ()
    palette: Mapping[int, tuple[int, ...]] | None = None
    tags_by_namespace: dict[str | None, dict[str, str]] = field(default_factory=dict)
    gcps: tuple[Sequence[Any], Any] = ((), None)
    rpcs: Any = None

    driver: ClassVar[str] = "MEM"
    interleaving: ClassVar[None] = None

    def __post_init__(self) -> None:
        if self.dtype.kind not in "uif":
            raise SemageoError(f"inputs must hold integers or floats, got {self.name} of dtype {self.dtype}")
        if not self.count or not all(self.shape):
            raise SemageoError(f"inputs must hold pixels, got {self.name} of shape {(self.count, *self.shape)}")
        # GDAL has only native byte order, and only two sizes of float.
        is_other_float = self.dtype.kind == "f" and self.dtype.itemsize != 8
        self.dtype = np.dtype("float32" if is_other_float else self.dtype.name)
        self.height, self.width = self.shape
        self.indexes = tuple(range(1, self.count + 1))
        self.dtypes = (self.dtype.name,) * self.count
        self.nodatavals = (self.nodata,) * self.count
        self.block_shapes = (BLOCK_SHAPE,) * self.count
        self.mask_flag_enums = ([] if self.is_masked else [MaskFlags.all_valid],) * self.count
        self.res = (abs(self.transform.a), abs(self.transform.e))
        self.bounds = BoundingBox(*self.transform * (0, self.height), *self.transform * (self.width, 0))
        self.descriptions = self.descriptions or (None,) * self.count
        is_rgb = self.dtype == np.uint8 and self.count in (3, 4)
        self.colorinterp = self.colorinterp or (RGBA[: self.count] if is_rgb else (ColorInterp.undefined,) * self.count)

    def tags(self, band: int = 0, ns: str | None = None) -> dict[str, str]:
        return {} if band else self.tags_by_namespace.get(ns, {})

    def colormap(self, band: int) -> Mapping[int, tuple[int, ...]] | None:
        return self.palette

    def overviews(self, band: int) -> list[int]:
        return []

    def _read_nearest(self, indexes: int | Sequence[int], window: Window, out_shape: Sequence[int] | None) -> Array:
        shape = out_shape[-2:] if out_shape else (window.height, window.width)
        rows, columns = (
            _compute_nearest_indices(start, stop, count).clip(0, length - 1)
            for (start, stop), count, length in zip(window.toranges(), shape, self.shape, strict=True)
        )
        bands = tuple(np.atleast_1d(indexes) - 1)
        values = self.read_window(bands, slice(rows[0], rows[-1] + 1), slice(columns[0], columns[-1] + 1))
        if values.shape[1:] != tuple(shape):
            values = values[:, rows[:, None] - rows[0], columns - columns[0]]
        return values if np.ndim(indexes) else values[0]

    def read(self, indexes: int | Sequence[int], window: Window, out_shape: Sequence[int] | None = None) -> Array:
        return np.ascontiguousarray(np.ma.getdata(self._read_nearest(indexes, window, out_shape)), self.dtype)

    def read_masks(self, indexes: int | Sequence[int], window: Window, out_shape: Sequence[int]) -> Array:
        values = self._read_nearest(indexes, window, out_shape)
        valid = ~np.ma.getmaskarray(values)
        if self.dtype == np.uint8 and self.nodata == 255:
            valid |= np.ma.getdata(values) == 255  # As in a file, where it is also the color of white roofs.
        return valid
