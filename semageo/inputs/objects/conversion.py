"""Converting each kind of object to a `Source`."""

import math
import os
import re
import sys
from pathlib import PurePosixPath
from typing import Any

import numpy as np
from affine import Affine
from rasterio.io import DatasetReader, DatasetReaderBase, MemoryFile
from rasterio.vrt import WarpedVRT

from semageo.arguments import reject_argument
from semageo.errors import SemageoError
from semageo.raster.array_dataset import ArrayDataset
from semageo.raster.shared_dataset import SharedDataset
from semageo.raster.source import Source, open_raster
from semageo.types import Array

MAX_BAND_LAST_COUNT = 16
"""An array is band-last if its last axis is at most this long, and its first axis is longer."""
_GENERATED_NAME_PATTERN = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


def _check_transform(transform: Any) -> Affine:
    if not isinstance(transform, Affine):
        # Six numbers could be in GDAL's order or in rasterio's.
        reject_argument("transform", "an Affine, such as dataset.transform or Affine.from_gdal(...)", transform)
    if not all(map(math.isfinite, transform[:6])) or transform.is_degenerate:
        reject_argument("transform", "finite and invertible", tuple(transform[:6]))
    return transform


def _move_bands_first(array: Array) -> Array:
    if array.ndim not in (2, 3):
        reject_argument("inputs", "an array of shape (bands, rows, columns) or (rows, columns)", array)
    if array.ndim == 2:
        return array[None]
    first, middle, last = array.shape
    if last <= MAX_BAND_LAST_COUNT < first:
        return array.transpose(2, 0, 1)
    if first > MAX_BAND_LAST_COUNT and last < min(first, middle):
        reject_argument("inputs", "band-first, as after array.transpose(2, 0, 1)", array)
    return array


def _convert_array(array: Array, transform: Affine | None, has_crs: bool) -> Source:
    pixels = _move_bands_first(array)
    if has_crs and transform is None:
        raise SemageoError("an array with crs also needs transform, got transform=None")
    # rasterio records the file's nodata value as the fill value.
    has_white_nodata = isinstance(array, np.ma.MaskedArray) and array.dtype == np.uint8 and array.fill_value == 255
    dataset = ArrayDataset(
        "array",
        lambda bands, rows, columns: pixels[:, rows, columns][list(bands)],
        len(pixels),
        pixels.shape[1:],
        pixels.dtype,
        transform or Affine.identity(),
        nodata=255 if has_white_nodata else None,
        is_masked=np.ma.getmask(array) is not np.ma.nomask,
    )
    return Source.from_dataset(dataset, dataset.name)


def _is_plain_file(dataset: Any) -> bool:
    """Return whether opening the dataset's path gives the same raster."""
    if type(dataset) is not DatasetReader or dataset.options or not os.path.isfile(dataset.name):  # noqa: PTH113
        return False
    with open_raster(Source.from_location(dataset.name)) as reopened:
        return repr(reopened.profile) == repr(dataset.profile)  # As text, a NaN nodata equals itself.


def _convert_dataset(dataset: Any) -> Source | str:
    """Return the path of a plain file, which then gets parallel reads, resumption and its delivery's masks."""
    origin = dataset
    while isinstance(origin, WarpedVRT) and not origin.closed:
        origin = origin.src_dataset
    name = origin.name
    if name.startswith("/vsimem/"):
        name = _GENERATED_NAME_PATTERN.sub("MemoryFile", PurePosixPath(name).name)
    if origin.closed:
        raise SemageoError(f"inputs has the closed dataset {name}; call semageo inside its `with` block")
    if dataset.mode == "w":
        raise SemageoError(f"inputs has the write-only dataset {name}; close it, and pass its path")
    if _is_plain_file(dataset):
        return str(dataset.name)
    return Source.from_dataset(SharedDataset(dataset), name).add_inputs(*origin.files)


def _convert_object(item: Any, transform: Affine | None, has_crs: bool) -> Source | str:
    if isinstance(item, np.ndarray):
        return _convert_array(item, transform, has_crs)
    xarray = sys.modules.get("xarray")
    if xarray and isinstance(item, xarray.Dataset):
        reject_argument("inputs", "a DataArray, such as dataset[['red', 'green', 'blue']].to_dataarray()", item)
    if xarray and isinstance(item, xarray.DataArray):
        from semageo.inputs.objects.data_array import convert_data_array

        return convert_data_array(item, transform)
    if transform is not None:
        reject_argument("inputs", "an array if transform is given", item)
    if isinstance(item, MemoryFile):
        if item.closed or not len(item):
            raise SemageoError("inputs has a MemoryFile that is closed or empty; pass it inside its `with` block")
        return _convert_dataset(open_raster(Source.from_location(item.name)))
    if isinstance(item, DatasetReaderBase):
        return _convert_dataset(item)
    if not isinstance(item, str):
        reject_argument("inputs", "a path, an open rasterio dataset, an array, a DataArray or a list of them", item)
    return item


def convert_inputs(items: list[Any], transform: Any, *, has_crs: bool) -> list[Source | str]:
    """Return a source or a location for each of `items`. `transform` applies to every array."""
    transform = None if transform is None else _check_transform(transform)
    return [_convert_object(item, transform, has_crs) for item in items]
