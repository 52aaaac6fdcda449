"""The `inputs` argument: locations, and rasters that are Python objects."""

import os
import re
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

from semageo.api.options import Location
from semageo.arguments import check_path
from semageo.config import DetectionConfig
from semageo.errors import SemageoError

if TYPE_CHECKING:
    from rasterio.io import DatasetReader, MemoryFile
    from rasterio.vrt import WarpedVRT
    from xarray import DataArray

    from semageo.raster.source import Source
    from semageo.types import Array

Raster: TypeAlias = "Location | DatasetReader | WarpedVRT | MemoryFile | Array | DataArray"


def _is_collection(inputs: Any) -> bool:
    """Return whether `inputs` holds several inputs. An array does only if it holds paths."""
    if hasattr(inputs, "shape"):
        return len(inputs.shape) == 1 and hasattr(inputs, "__iter__") and inputs.dtype.kind in "UOT"
    return isinstance(inputs, Iterable) and not isinstance(inputs, str | bytes | Mapping | os.PathLike)


def list_inputs(inputs: Any, transform: Any, config: DetectionConfig, name: str = "inputs") -> list["str | Source"]:
    """Return a location or a source for each input of the parameter `name`. Paths import no geospatial library."""
    items = [
        check_path(name, item) if isinstance(item, str | os.PathLike) else item
        for item in (inputs if _is_collection(inputs) else [inputs])
    ]
    if transform is None and all(isinstance(item, str) for item in items):
        return items
    from semageo.inputs.objects.conversion import convert_inputs

    try:
        return convert_inputs(items, transform, has_crs=bool(config.crs))
    except SemageoError as error:
        raise SemageoError(re.sub(r"^inputs\b", name, str(error))) from None
