"""`inspect`: what `detect` would do with its inputs."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Unpack

from semageo.api.boundary import public_function
from semageo.api.inputs import Raster, list_inputs
from semageo.api.options import SceneOptions, build_config
from semageo.arguments import check_flag
from semageo.backends.factory import open_detection_model
from semageo.inference.context import DetectionContext
from semageo.inference.inspection import Inspection, inspect_inputs
from semageo.inputs.scenes import find_scenes

if TYPE_CHECKING:
    from affine import Affine


@public_function
def inspect(
    inputs: "Raster | Iterable[Raster]",
    *,
    transform: "Affine | None" = None,
    mosaic: bool = False,
    **options: Unpack[SceneOptions],
) -> Inspection:
    """Return which files `detect` would use, and how it would read and tile each scene. No model runs.

    A scene that cannot be read is listed in `failures`, or raises `SemageoError` if it is the only one.
    """
    config = build_config(options)
    context = DetectionContext(open_detection_model(config), config)
    inventory = find_scenes(list_inputs(inputs, transform, config), config, mosaic=check_flag("mosaic", mosaic))
    return inspect_inputs(context, inventory)
