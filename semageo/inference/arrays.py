"""Detection in images that are already in memory, with the tiling and merging of scenes."""

import itertools
from collections.abc import Iterable, Iterator
from contextlib import closing

import numpy as np

from semageo.backends.base import Detector
from semageo.backends.spec import DetectorSpec
from semageo.config import DEFAULT_OVERLAP
from semageo.geometry.detections import Detections
from semageo.inference.batching import BatchQueue, DetectedTiles
from semageo.inference.merge.stream import StreamingMerger
from semageo.inference.merge.tile_detections import GridTile, TileDetections, postprocess_tiles
from semageo.inference.thresholds import apply_thresholds, compute_min_candidate_score
from semageo.raster.chunk_buffer import Chunk, Tile, stack_valid_masks
from semageo.raster.downsampling import downsample
from semageo.raster.grid import ResampledGrid, plan_tile_grids
from semageo.raster.image import MaskedImage
from semageo.types import ImageCHW


def _iter_tiles(pixels: ImageCHW, spec: DetectorSpec, overlap_px: int) -> Iterator[GridTile]:
    _, height, width = pixels.shape
    grid = ResampledGrid(width, height, width, height)
    image = MaskedImage(pixels, np.ones((height, width), bool))
    for tile_grid in plan_tile_grids(grid, spec.input_size_px, overlap_px, coarse_pass=spec.supports_coarse_pass):
        chunks = [Chunk(0, 0, downsample(image, tile_grid.factor))]
        for (row, y), (column, x) in itertools.product(enumerate(tile_grid.rows), enumerate(tile_grid.columns)):
            yield GridTile(Tile(x, y, tile_grid.size, chunks), tile_grid.get_bounds(row, column), grid)


def _iter_batches(
    images: Iterable[ImageCHW], detector: Detector, spec: DetectorSpec, overlap_px: int
) -> Iterator[DetectedTiles[tuple[int, GridTile]]]:
    with closing(BatchQueue[tuple[int, GridTile]](detector, compute_min_candidate_score(spec))) as queue:
        for image_index, pixels in enumerate(images):
            for grid_tile in _iter_tiles(pixels, spec, overlap_px):
                queue.submit((image_index, grid_tile), grid_tile.tile)
                yield from queue.collect()
        yield from queue.collect(drain=True)


def _iter_tile_detections(
    batches: Iterable[DetectedTiles[tuple[int, GridTile]]], spec: DetectorSpec
) -> Iterator[tuple[int, TileDetections]]:
    """Yield the image index and the detections of each tile."""
    for batch in batches:
        image_indices, tiles = zip(*batch.records, strict=True)
        valid = stack_valid_masks([grid_tile.tile for grid_tile in tiles])
        detections, counts = postprocess_tiles(tiles, valid, batch.candidates, spec)
        for image_index, end, count in zip(image_indices, counts.cumsum(), counts, strict=True):
            yield image_index, detections[end - count : end]


def detect_in_arrays(
    images: Iterable[ImageCHW], detector: Detector, spec: DetectorSpec, overlap_px: int = DEFAULT_OVERLAP
) -> Iterator[Detections]:
    """Yield, for each RGB image of any size, the detections in its pixels that reach their class's threshold.

    Images are not resampled, all their pixels are valid, and the classes' size limits in meters do not apply.
    """
    results = _iter_tile_detections(_iter_batches(images, detector, spec, overlap_px), spec)
    for _, image_results in itertools.groupby(results, lambda result: result[0]):
        merger = StreamingMerger(spec)
        for _, detections in image_results:
            merger.add(detections)
        yield apply_thresholds(merger.flush(), spec, spec.class_names)
