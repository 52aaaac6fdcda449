"""The scenes that a command's inputs and options define."""

from collections.abc import Iterable
from dataclasses import replace

from semageo.config import DetectionConfig
from semageo.inputs.discovery import find_inputs
from semageo.inputs.inventory import CLOUD_MASK_REASON, Inventory
from semageo.inputs.mosaic import build_mosaic
from semageo.inputs.mosaic_dates import split_by_date
from semageo.raster.dependencies import list_mask_files
from semageo.raster.source import Source


def _detach_masks(inventory: Inventory) -> None:
    """Remove the scenes' masks. They stay protected as inputs."""
    inventory.sources = [
        replace(source, masks=()).add_inputs(*(file for mask in source.masks for file in list_mask_files(mask)))
        for source in inventory.sources
    ]
    for name, status in inventory.statuses.items():
        if status.reason == CLOUD_MASK_REASON:
            inventory.statuses[name] = replace(status, is_used=False, reason="cloud mask, with --ignore-masks")


def find_scenes(locations: Iterable[str | Source], config: DetectionConfig, *, mosaic: bool = False) -> Inventory:
    """Return the scenes and the status of each file. With `mosaic`, the sheets of each date are one scene."""
    inventory = find_inputs(locations, config.asset)
    if config.ignore_masks:
        _detach_masks(inventory)
    if mosaic and len(inventory.sources) > 1:
        inventory.sources = [
            build_mosaic(sheets, ignore_crs=bool(config.crs)) if len(sheets) > 1 else sheets[0]
            for sheets in split_by_date(inventory.sources)
        ]
        inventory.rename_scenes({sheet.name: scene.name for scene in inventory.sources for sheet in scene.sheets})
    return inventory
