"""Opening a raster, and translating GDAL's errors to `SemageoError`."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path
from typing import Any

import rasterio
from rasterio._err import CPLE_BaseError
from rasterio.env import get_gdal_config, set_gdal_config
from rasterio.errors import RasterioError
from rasterio.io import DatasetReader

from semageo.errors import SemageoError, format_error
from semageo.interrupts import track_network_call
from semageo.raster.array_dataset import BorrowedDataset
from semageo.raster.gdal_messages import find_corruption_warning, is_missing_file_error
from semageo.raster.gdal_warnings import capture_gdal_warnings
from semageo.raster.mask_source import MaskSource
from semageo.raster.remote import SidecarListing, invalidate_cache, open_remote
from semageo.urls import is_remote, redact, redact_location

GDAL_ERRORS = (RasterioError, CPLE_BaseError)

# Without these, GDAL reads a truncated JPEG or PNG as black pixels.
STRICT_DECODING_OPTIONS = {
    "GDAL_ERROR_ON_LIBJPEG_WARNING": "TRUE",
    "GDAL_PNG_WHOLE_IMAGE_OPTIM": "NO",
    "GTIFF_IGNORE_READ_ERRORS": "NO",
}
# GDAL would otherwise leave a .properties file beside a .tar.gz.
READ_ONLY_OPTIONS = {"CPL_VSIL_GZIP_WRITE_PROPERTIES": "NO"}
# Defaults for what the environment does not set. Sidecars are probed by name, since directories may be huge.
HTTP_RETRY_OPTIONS = {
    # GDAL would otherwise cache a truncated response, or a file that has since changed, for the next handle.
    "CPL_VSIL_CURL_NON_CACHED": "/vsi",
    "GDAL_DISABLE_READDIR_ON_OPEN": "TRUE",
    "GDAL_HTTP_MAX_RETRY": "5",
    "GDAL_HTTP_RETRY_DELAY": "0.5",
    "GDAL_HTTP_CONNECTTIMEOUT": "30",
    "GDAL_HTTP_LOW_SPEED_TIME": "60",
    "GDAL_HTTP_LOW_SPEED_LIMIT": "1",
}


@dataclass(frozen=True)
class Source:
    """A raster to read."""

    uri: str = field(repr=False)
    """What GDAL opens. It may hold credentials, so it is never shown or stored."""
    name: str
    acquired: datetime | None = None
    error_message: str | None = None
    """Why it cannot be read, if that is known already."""
    inputs: tuple[str, ...] = field(default=(), repr=False, compare=False)
    """Other paths or URLs that define it: STAC documents, list files, mosaic sheets. No output may replace them."""
    sidecar_listings: dict[str, SidecarListing] = field(default_factory=dict, init=False, repr=False, compare=False)
    """The cache of `open_remote`."""
    sheets: tuple["Source", ...] = field(default=(), repr=False, compare=False)
    """For a mosaic, the rasters that hold its pixels. `uri` then defines only its grid."""
    masks: tuple[MaskSource, ...] = ()
    """Cloud and quality masks. Those of a mosaic apply to all its sheets, and those of a sheet to that sheet alone."""
    acquired_origin: str = field(default="the STAC item", compare=False)
    """Where `acquired` was read, for `inspect`."""
    dataset: BorrowedDataset | None = field(default=None, repr=False, compare=False)
    """A raster that exists only in this process. `uri` is then random, so no stored result matches it."""

    @classmethod
    def from_dataset(cls, dataset: BorrowedDataset, name: str) -> "Source":
        return replace(cls.from_location(name), uri=f"/vsimem/{uuid.uuid4()}", dataset=dataset)

    @classmethod
    def from_location(cls, location: str, acquired: datetime | None = None) -> "Source":
        # An absolute path also resolves in a worker with another working directory.
        uri = os.path.abspath(location) if os.path.lexists(location) else location  # noqa: PTH100
        if uri.startswith(("http://", "https://")):
            uri = uri.replace(" ", "%20")  # curl rejects the spaces that a browser's address bar shows.
        return cls(uri, redact_location(location).encode(errors="replace").decode(), acquired)

    def add_inputs(self, *locations: str) -> "Source":
        """Return a copy with `locations` appended to `inputs`."""
        return replace(self, inputs=(*self.inputs, *locations))

    def add_masks(self, *masks: MaskSource) -> "Source":
        """Return a copy with `masks` appended to `masks`."""
        return replace(self, masks=tuple(dict.fromkeys((*self.masks, *masks))))


def _format_root_cause(error: BaseException, source: Source) -> str:
    while error.__cause__:
        error = error.__cause__
    cause = redact(format_error(error))
    return cause.replace(f"'{source.uri}' ", "").replace(f"{source.uri}: ", "")


@contextmanager
def set_gdal_options(options: dict[str, str]) -> Iterator[None]:
    """Like `rasterio.Env`, which when nested unsets the options that the caller set outside any `Env`."""
    previous = {key: get_gdal_config(key, normalize=False) for key in options}
    try:
        with rasterio.Env(**options):
            yield
    finally:
        for key, value in previous.items():
            if value is not None and get_gdal_config(key) is None:
                set_gdal_config(key, value, normalize=False)


@contextmanager
def translate_read_errors(source: Source) -> Iterator[None]:
    """Decode strictly within this block, and raise GDAL's errors and corruption warnings as `SemageoError`."""
    is_url = is_remote(source.uri)
    http_options = {key: value for key, value in HTTP_RETRY_OPTIONS.items() if is_url and key not in os.environ}
    try:
        with (
            track_network_call() if is_url else nullcontext(),
            capture_gdal_warnings() as messages,
            set_gdal_options(STRICT_DECODING_OPTIONS | READ_ONLY_OPTIONS | http_options),
        ):
            yield
        if corruption := find_corruption_warning(messages):
            raise RasterioError(corruption)
    except GDAL_ERRORS as error:
        invalidate_cache(source.sidecar_listings)
        problem, remedy = ("cannot be fetched whole", "try") if is_url else ("is truncated or damaged", "copy it")
        raise SemageoError(f"{source.name} {problem} ({_format_root_cause(error, source)}); {remedy} again") from None


def _is_truncated(dataset: DatasetReader) -> bool:
    """Return whether a local GeoTIFF ends before its last block, which is known without reading any."""
    if dataset.driver != "GTiff" or not Path(dataset.name).is_file():
        return False
    row, column = ((length - 1) // block for length, block in zip(dataset.shape, dataset.block_shapes[0], strict=True))
    items = (dataset.get_tag_item(f"BLOCK_{item}_{column}_{row}", "TIFF", dataset.count) for item in ("OFFSET", "SIZE"))
    return sum(int(item or 0) for item in items) > Path(dataset.name).stat().st_size


def _describe_unusable_dataset(dataset: DatasetReader) -> str | None:
    if not dataset.count:
        example = f", such as {dataset.subdatasets[0]}" if dataset.subdatasets else ""
        return f"has no bands of its own; give one of the images inside it{example}"
    if any("complex" in dtype for dtype in dataset.dtypes):
        return "has complex pixels, as radar does; give an optical image"
    if _is_truncated(dataset):
        return "is truncated or damaged (it ends before its last block); copy it again"
    return None


class _KeptDataset(BorrowedDataset):
    def __init__(self, uri: str, dataset: DatasetReader) -> None:
        self.uri = uri
        self._dataset = dataset

    def __getattr__(self, name: str) -> Any:
        return getattr(self._dataset, name)


_kept_dataset: ContextVar[_KeptDataset | None] = ContextVar("kept_dataset", default=None)


def open_raster(source: Source) -> DatasetReader:
    """Open `source`, or raise `SemageoError` if it is missing, truncated or not an optical image."""
    if source.error_message:
        raise SemageoError(source.error_message)
    if (kept := _kept_dataset.get()) and kept.uri == source.uri:
        return kept
    with translate_read_errors(source):
        try:
            if is_remote(source.uri):
                dataset = open_remote(source.uri, source.sidecar_listings)
            else:
                dataset = source.dataset or rasterio.open(source.uri)
        except (*GDAL_ERRORS, UnicodeError) as error:
            invalidate_cache(source.sidecar_listings)
            cause = _format_root_cause(error, source)
            if is_missing_file_error(cause):
                raise SemageoError(f"{source.name} does not exist; check the path") from None
            raise SemageoError(
                f"cannot open {source.name} as a raster ({cause}); give a whole image that GDAL reads"
            ) from None
        if problem := _describe_unusable_dataset(dataset):
            dataset.close()
            raise SemageoError(f"{source.name} {problem}")
    return dataset


@contextmanager
def keep_raster_open(source: Source) -> Iterator[None]:
    """Within this block, `open_raster` returns one handle of a local TIFF to this thread.

    A remote raster is opened again after an error, and a VRT reports an unreadable source only once per handle.
    """
    if is_remote(source.uri) or not source.uri.lower().endswith((".tif", ".tiff")):
        yield
        return
    with open_raster(source) as dataset:
        token = _kept_dataset.set(_KeptDataset(source.uri, dataset))
        try:
            yield
        finally:
            _kept_dataset.reset(token)
