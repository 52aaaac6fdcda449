"""The geotransform of a DataArray. Its coordinates decide, since slicing leaves the stored transform stale."""

from typing import Any

import numpy as np
from affine import Affine

from semageo.errors import SemageoError

MAX_COORDINATE_ERROR_PX = 0.01


def _list_coordinates(array: Any) -> list[Any] | None:
    """Return the x and the y of the pixel centers. rioxarray names those of a rotated grid `xc` and `yc`."""
    for names in (("xc", "yc"), ("x", "y")):
        if all(name in array.coords and array[name].dtype.kind in "uif" for name in names):
            return [array[name].variable for name in names]
    return None


def _fits_coordinates(transform: Affine, coordinates: list[Any]) -> bool:
    """Return whether `transform` gives the coordinates along the first row and the first column."""
    pixel_size = abs(transform.determinant) ** 0.5
    for axis, values in enumerate(coordinates):
        for dimension in values.dims:
            line = values.isel({other: 0 for other in values.dims if other != dimension}).values
            centers = np.arange(len(line)) + 0.5
            expected = (transform * ((centers, 0.5) if dimension == "x" else (0.5, centers)))[axis]
            rounding_error = 2 * float(np.spacing(np.abs(line).max()))
            if not np.abs(line - expected).max() <= MAX_COORDINATE_ERROR_PX * pixel_size + rounding_error:
                return False
    return True


def compute_transform(array: Any, stored_transform: Affine) -> Affine:
    """Return the transform of `array`, whose spatial dimensions are named `y` and `x`."""
    coordinates = _list_coordinates(array)
    if coordinates is None or _fits_coordinates(stored_transform, coordinates):
        return stored_transform

    def get_center(column: int, row: int) -> Any:
        return np.array([float(values.isel(x=column, y=row, missing_dims="ignore")) for values in coordinates])

    origin, width, height = get_center(0, 0), array.sizes["x"], array.sizes["y"]
    a, d = (get_center(-1, 0) - origin) / (width - 1) if width > 1 else stored_transform.column_vectors[0]
    b, e = (get_center(0, -1) - origin) / (height - 1) if height > 1 else stored_transform.column_vectors[1]
    transform = Affine(a, b, origin[0], d, e, origin[1]) * Affine.translation(-0.5, -0.5)
    if transform.is_degenerate or not _fits_coordinates(transform, coordinates):
        raise SemageoError("inputs has a DataArray whose x or y is not evenly spaced; resample it with rio.reproject")
    return transform


def restore_axis_directions(array: Any, stored_transform: Affine) -> Any:
    """Reverse each axis that runs against the stored transform or, without one, against a north-up image."""
    reference = Affine.scale(1, -1) if stored_transform.is_identity else stored_transform
    transform = compute_transform(array, stored_transform)
    reversed_axes = {"x": transform.a * reference.a < 0, "y": transform.e * reference.e < 0}
    if transform is stored_transform:
        return array
    return array.isel({name: slice(None, None, -1) for name, is_reversed in reversed_axes.items() if is_reversed})
