"""A rioxarray DataArray as a `Source`."""

import os
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import replace
from datetime import datetime
from importlib import import_module
from typing import Any

import numpy as np
from affine import Affine
from rasterio.enums import ColorInterp
from rasterio.io import DatasetReader

from semageo.errors import SemageoError, format_error
from semageo.inputs.objects.chunk_cache import MIN_BLOCK_SIZE_PX, ChunkCache
from semageo.inputs.objects.coordinates import compute_transform, restore_axis_directions
from semageo.raster.acquisition import parse_time
from semageo.raster.array_dataset import ArrayDataset, WindowReader
from semageo.raster.source import Source, open_raster
from semageo.types import Array

SAMPLE_SIZE_PX = 256
TAG_NAMESPACES = ("EXIF", "ENVI", "IMAGERY", "IMAGE_STRUCTURE")


def _rename_dimensions(array: Any) -> Any:
    """Return `array` with the dimensions `y`, `x` and, unless it has one band, `band`, in any order."""
    if {"lon", "lat"} <= set(array.dims):
        array = array.rio.set_spatial_dims("lon", "lat", inplace=False)
    try:
        x_name, y_name = array.rio.x_dim, array.rio.y_dim
    except import_module("rioxarray.exceptions").DimensionError:
        raise SemageoError(
            f"inputs has a DataArray with the dimensions {array.dims}; name the spatial ones x and y"
        ) from None
    other_names = [name for name in array.dims if name not in (x_name, y_name)]
    array = array.isel({name: 0 for name in other_names if array.sizes[name] == 1})
    names = {x_name: "x", y_name: "y"}
    for name in sorted(set(other_names) & set(array.dims), key=lambda name: (name != "band", str(name))):
        if name == "time" or array[name].dtype.kind == "M" or "band" in names.values():
            raise SemageoError(
                f"inputs has a DataArray with {array.sizes[name]} steps of {name}; "
                f"select one with isel({name}=0), or pass a list of them"
            )
        names[name] = "band"
    names = {old: new for old, new in names.items() if old != new}
    return array.drop_vars(list(set(names.values()) - set(names)), errors="ignore").rename(names)


def _create_reader(array: Any, name: str) -> WindowReader:
    def read_block(bands: tuple[int, ...], rows: slice, columns: slice) -> Array:
        # Indexing comes first, since it is the only operation that is lazy without Dask too.
        block = array.variable.isel(y=rows, x=columns).isel(band=list(bands), missing_dims="ignore")
        try:
            values = block.load().transpose(..., "y", "x").values
        except Exception as error:  # The task graph can run any code.
            raise SemageoError(f"cannot compute {name} ({type(error).__name__}: {format_error(error)})") from None
        return values if values.ndim == 3 else np.stack([values] * len(bands))

    chunks = array.variable.chunksizes or {
        axis: np.diff([*range(0, array.sizes[axis], MIN_BLOCK_SIZE_PX), array.sizes[axis]]).tolist() for axis in "yx"
    }
    return ChunkCache(read_block, chunks["y"], chunks["x"], array.dtype.itemsize * min(array.sizes.get("band", 1), 4))


def _list_band_labels(array: Any) -> list[Any]:
    return np.atleast_1d(array["band"].values).tolist() if "band" in array.coords else []


def _list_descriptions(array: Any, band_count: int) -> list[str]:
    """Return the band names. `long_name` has those of the file, even after some bands were selected."""
    labels, names = _list_band_labels(array), np.atleast_1d(array.attrs.get("long_name", [])).tolist()
    if labels and all(isinstance(label, str) for label in labels):
        return labels
    if labels and all(isinstance(label, int) and 1 <= label <= len(names) for label in labels):
        return [str(names[label - 1]) for label in labels]
    return list(map(str, names)) if len(names) == band_count else []


def _restore_integers(dataset: ArrayDataset, encoding: dict[str, Any]) -> ArrayDataset:
    """Undo `masked=True`, which converts integers to floats. 8-bit imagery would otherwise be stretched."""
    dtype, read_floats = np.dtype(encoding.get("dtype") or dataset.dtype), dataset.read_window
    is_scaled = np.any(encoding.get("scale_factor", 1) != 1) or np.any(encoding.get("add_offset", 0) != 0)
    if dataset.dtype.kind != "f" or dtype.kind not in "ui" or is_scaled:
        return dataset
    limits = np.iinfo(dtype)
    # The encoding is stale if other values were assigned.
    center = (slice(length // 2, min(length // 2 + SAMPLE_SIZE_PX, length)) for length in dataset.shape)
    sample = np.nan_to_num(read_floats((0,), *center))
    if (sample != sample.round().clip(limits.min, limits.max)).any():
        return dataset
    nodata = encoding.get("_FillValue")
    nodata = float(nodata) if nodata is not None and limits.min <= nodata <= limits.max else None

    def read_integers(bands: tuple[int, ...], rows: slice, columns: slice) -> Array:
        values = read_floats(bands, rows, columns)
        is_missing = np.isnan(values)
        values[is_missing] = nodata or 0
        return np.ma.MaskedArray(values.round().clip(limits.min, limits.max).astype(dtype), is_missing)

    return replace(dataset, read_window=read_integers, dtype=dtype, nodata=nodata, is_masked=True, colorinterp=())


def _open_origin(path: str | None) -> AbstractContextManager[DatasetReader | None]:
    """Open the file that the DataArray was read from, if it is a raster."""
    with suppress(SemageoError):
        if path:
            return open_raster(Source.from_location(path))
    return nullcontext()


def _copy_file_metadata(dataset: ArrayDataset, file: DatasetReader, band_labels: list[Any]) -> None:
    """Copy what rioxarray omits from `file`, if the DataArray still has its bands and dtype."""
    if band_labels == list(file.indexes) and dataset.dtypes == file.dtypes:
        dataset.colorinterp = file.colorinterp
        dataset.palette = file.colormap(1) if file.colorinterp[0] == ColorInterp.palette else None
        dataset.tags_by_namespace |= {namespace: file.tags(ns=namespace) for namespace in TAG_NAMESPACES}
    if (dataset.shape, dataset.transform) == (file.shape, file.transform):
        dataset.rpcs = file.rpcs
        dataset.block_shapes = file.block_shapes  # They decide the windows, and so how resampling rounds.


def _find_time(array: Any) -> datetime | None:
    times = {name: value for name, value in array.coords.items() if value.dtype.kind == "M" and not value.ndim}
    time = times.get("time", next(iter(times.values()), None))
    return None if time is None else parse_time(str(time.values.astype("datetime64[us]")))


def convert_data_array(array: Any, transform: Affine | None) -> Source:
    """`transform` replaces the array's own."""
    try:
        import_module("rioxarray")  # Registers `DataArray.rio`.
    except ImportError:
        raise SemageoError("a DataArray needs rioxarray; run `pip install rioxarray`") from None
    if not array.size:
        raise SemageoError(f"inputs must hold pixels, got a DataArray of shape {array.shape}")
    crs, nodata, encoding = array.rio.crs, array.rio.nodata, array.encoding
    points = array.rio.get_gcps() if transform is None else None
    array = _rename_dimensions(array)
    if transform is None:
        stored_transform = array.drop_vars(["x", "y"], errors="ignore").rio.transform()
        if crs or not stored_transform.is_identity:
            array = restore_axis_directions(array, stored_transform)
        transform = compute_transform(array, stored_transform)

    path = encoding.get("source") if os.path.isfile(encoding.get("source") or "") else None  # noqa: PTH113
    name, band_count = str(path or array.name or "DataArray"), array.sizes.get("band", 1)
    dataset = ArrayDataset(
        name,
        _create_reader(array, name),
        band_count,
        (array.sizes["y"], array.sizes["x"]),
        array.dtype,
        transform,
        crs,
        None if nodata is None else float(nodata),
        descriptions=_list_descriptions(array, band_count),
        tags_by_namespace={None: {str(key): str(value) for key, value in array.attrs.items()}},
    )
    dataset = _restore_integers(dataset, encoding)
    with _open_origin(path) as file:
        if file and transform == file.transform and dataset.shape != file.shape and not {"x", "xc"} & set(array.coords):
            raise SemageoError(f"inputs has a part of {name} without x and y coordinates; pass all of it, with an aoi")
        if file:
            _copy_file_metadata(dataset, file, _list_band_labels(array))
    if points and transform.is_identity:
        dataset.gcps, dataset.crs = (points, crs), None
    source = replace(Source.from_dataset(dataset, name), acquired=_find_time(array))
    return replace(source, acquired_origin="the time coordinate").add_inputs(*filter(None, [path]))
