"""Reading a rasterio dataset that the caller has opened."""

import threading
from typing import Any

from semageo.raster.array_dataset import BorrowedDataset

# GDAL's handles are not thread-safe. There is one lock for all, since several WarpedVRTs may share a handle.
_lock = threading.RLock()


class SharedDataset(BorrowedDataset):
    """Forwards to `dataset`, one thread at a time."""

    def __init__(self, dataset: Any) -> None:
        self._dataset = dataset
        if dataset.mode != "r":
            self.driver = "MEM"  # A GeoTIFF's index omits blocks that are not flushed, which would count as empty.

    def __getattr__(self, name: str) -> Any:
        with _lock:
            attribute = getattr(self._dataset, name)

        def call_with_lock(*args: Any, **kwargs: Any) -> Any:
            with _lock:
                return attribute(*args, **kwargs)

        return call_with_lock if callable(attribute) else attribute
