"""Grad-CAM (Selvaraju et al., 2017) on the last feature maps of each class branch.

On earlier maps the averaged gradients cancel across the branch's 3×3 layers, and highlight other classes.
"""

from pathlib import Path
from typing import Any
from xml.sax.saxutils import escape

import numpy as np
import rasterio
import torch
from affine import Affine
from rasterio.control import GroundControlPoint
from rasterio.io import MemoryFile
from torch import nn
from torch.nn import functional as F

from semageo.errors import SemageoError
from semageo.files import check_output, list_geotiff_files, translate_write_errors, write_atomically
from semageo.inference.plan import ScenePlan
from semageo.modelfile.file import ModelFile
from semageo.network.devices import get_torch_device, normalize_images
from semageo.network.model import SemaYolo
from semageo.network.weights import load_network
from semageo.raster.scene import Scene
from semageo.raster.tiles import iter_tiles, select_tiles
from semageo.scores import Score, resolve_scores
from semageo.types import Array, ImageCHW

MAX_SIDE_PX = 8192
"""A heat map has at most the area of a square of this side."""
GCPS_PER_SIDE = 5


def compute_heat_map(network: SemaYolo, pixels: ImageCHW, thresholds: torch.Tensor) -> Array:
    """Return float32 `(height, width)` Grad-CAM for the anchors that reach `thresholds`, scaled to the best score."""
    with torch.no_grad():
        images = normalize_images(torch.from_numpy(pixels)[None].permute(0, 2, 3, 1).to(thresholds.device))
        levels = network.forward_features(images)
    heat_map = torch.zeros(pixels.shape[1:], device=thresholds.device)
    for level, branch in zip(levels, network.head.class_branches, strict=True):
        assert isinstance(branch, nn.Sequential)
        activations = branch[:-1](level).requires_grad_()
        logits = branch[-1](activations).permute(0, 2, 3, 1)
        positive_logits = logits[logits.sigmoid() >= thresholds]
        if len(positive_logits):
            (gradient,) = torch.autograd.grad(positive_logits.sum(), activations)
            level_map = (gradient.mean((2, 3), keepdim=True) * activations.detach()).sum(1, keepdim=True).relu()
            best_score = float(positive_logits.detach().max().sigmoid())
            level_map *= best_score / level_map.max().clamp(min=1e-12)
            heat_map = heat_map.maximum(F.interpolate(level_map, heat_map.shape, mode="bilinear")[0, 0])
    return heat_map.cpu().numpy()


def _build_georeferencing(scene: Scene, x: int, y: int, width: int, height: int) -> dict[str, object]:
    """Return rasterio's options that georeference a window, given in grid pixels."""
    crs = scene.georeference.crs and scene.georeference.crs.to_wkt()
    if scene.georeference.is_affine:
        origin, top_right, bottom_left = scene.to_map(np.array([[x, y], [x + width, y], [x, y + height]], float))
        (a, d), (b, e) = (top_right - origin) / width, (bottom_left - origin) / height
        return {"crs": crs, "transform": Affine(a, b, origin[0], d, e, origin[1])}
    columns, rows = np.linspace(0, width, GCPS_PER_SIDE), np.linspace(0, height, GCPS_PER_SIDE)
    window_points = np.array([(column, row) for column in columns for row in rows])
    map_points = scene.to_map(window_points + np.array([x, y]))
    gcps = [
        GroundControlPoint(row, column, *map_point)
        for (column, row), map_point in zip(window_points.tolist(), map_points.tolist(), strict=True)
    ]
    return {"crs": crs, "gcps": gcps}


def _write_geotiff(output: Path, pixels: Array, description: str, options: dict[str, Any], overwrite: bool) -> None:
    with rasterio.Env(GDAL_PAM_ENABLED=False), MemoryFile() as memory_file:
        with memory_file.open(driver="GTiff", **options) as raster:
            raster.write(pixels, 1)
            raster.set_band_description(1, description)
        with memory_file.open() as raster:
            is_crs_stored = "transform" not in options or not options["crs"] or raster.crs == options["crs"]
        _, *sidecars = files = list_geotiff_files(output)
        for file in files:
            check_output(file, overwrite=overwrite)
        write_atomically(output, memory_file.getbuffer())
    with translate_write_errors(output):
        for sidecar in sidecars:
            sidecar.unlink(missing_ok=True)
    if not is_crs_stored:
        # GeoTIFF keys cannot express every CRS.
        write_atomically(sidecars[0], f"<PAMDataset><SRS>{escape(options['crs'])}</SRS></PAMDataset>".encode())


def write_heat_map(
    plan: ScenePlan, model: ModelFile, score: Score | None, device: str, output: Path, *, overwrite: bool = False
) -> None:
    """Write a float32 GeoTIFF, from 0 to 1, that covers the scene's AOI or the whole scene."""
    scene = plan.scene
    if not scene.tile_grids:
        raise SemageoError(f"{scene.name} is outside the area, or too coarse to show these classes; check --aoi")
    bounds = np.array((0, 0, scene.grid.width, scene.grid.height) if scene.aoi is None else scene.aoi.bounds)
    (x0, y0), (x1, y1) = np.floor(bounds[:2]).astype(int), np.ceil(bounds[2:]).astype(int)
    width, height = x1 - x0, y1 - y0
    if width * height > MAX_SIDE_PX**2:
        raise SemageoError(
            f"the area is {width} × {height} px, past the limit of {MAX_SIDE_PX} × {MAX_SIDE_PX}; give a smaller --aoi"
        )
    torch_device = get_torch_device(device)
    network = load_network(model).to(torch_device).requires_grad_(False)
    scores = resolve_scores(score, model.metadata.class_names)
    thresholds = torch.tensor(
        [
            scores.get(info.name, info.threshold) if info.name in plan.class_names else np.inf
            for info in model.metadata.classes
        ],
        device=torch_device,
    )

    heat_map = np.zeros((height, width), np.float32)
    for index, tile in iter_tiles(scene, select_tiles(scene), 1):
        if tile is not None:
            tile_grid = scene.tile_grids[index.grid_index]
            left, top, right, bottom = tile_grid.get_window(index.row, index.column) - [x0, y0, x0, y0]
            target = heat_map[max(top, 0) : max(bottom, 0), max(left, 0) : max(right, 0)]
            values = compute_heat_map(network, tile.read_pixels(), thresholds)
            values = values.repeat(tile_grid.factor, 0).repeat(tile_grid.factor, 1)
            np.maximum(target, values[max(-top, 0) :, max(-left, 0) :][: len(target), : target.shape[1]], out=target)

    profile = {"width": width, "height": height, "count": 1, "dtype": "float32", "tiled": True, "compress": "deflate"}
    options = profile | _build_georeferencing(scene, x0, y0, width, height)
    _write_geotiff(output, heat_map, f"Grad-CAM: {', '.join(plan.class_names)}", options, overwrite)
