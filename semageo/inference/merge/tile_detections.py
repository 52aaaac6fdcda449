"""Post-processing of a batch of tiles: NMS, conversion to grid pixels, and removal of what other tiles own."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from semageo.backends.base import BatchDetections
from semageo.backends.spec import DetectorSpec
from semageo.geometry.boxes import compute_box_centers, compute_box_sizes
from semageo.geometry.detections import Detections
from semageo.geometry.nms import apply_nms
from semageo.geometry.rotated_boxes import compute_corners
from semageo.geometry.shapes import get_shapes
from semageo.inference.merge.class_shapes import constrain_rotated_boxes, has_class_shape
from semageo.raster.chunk_buffer import Tile
from semageo.raster.grid import ResampledGrid, TileBounds
from semageo.raster.image import MaskedImage
from semageo.types import Array, GridBoxes, Indices, Mask

OUTWARD_SIGNS = np.array([-1, -1, 1, 1])
"""The direction in which x0, y0, x1 and y1 move when a box grows."""
SAMPLE_POSITIONS = np.array([-0.25, 0.1, 0.3, 0.5, 0.7, 0.9, 1.25])
"""Where validity is sampled along each axis, as fractions of a box. The first and last are outside it."""
EDGE_TOLERANCE_PX = 1.5
"""An object within this many tile pixels of the edge of the imagery, plus a fraction of its size, touches it."""
EDGE_TOLERANCE_FRACTION = 0.02
MIN_COLLAR_WIDTH_PX = 6
"""Invalid pixels beside an object are an edge if they extend this far, unlike a glint or a dark shadow."""


@dataclass(frozen=True)
class TileDetections(Detections):
    """Detections in grid pixels, with the tile that each came from."""

    windows: GridBoxes
    """`(N, 4)`: the tile's window."""
    factors: Array
    """int `(N,)`: grid pixels per tile pixel."""
    truncated_sides: Mask
    """`(N, 4)`: whether the tile's edge truncates the box on the left, top, right and bottom."""

    @classmethod
    def _create_empty_columns(cls) -> dict[str, Array]:
        return super()._create_empty_columns() | {
            "windows": np.empty((0, 4), np.int64),
            "factors": np.empty(0, np.int64),
            "truncated_sides": np.empty((0, 4), bool),
        }

    def to_columns(self) -> dict[str, Array]:
        tile_columns = {"windows": self.windows, "factors": self.factors, "truncated_sides": self.truncated_sides}
        return super().to_columns() | tile_columns

    def drop_tile_columns(self) -> Detections:
        return Detections.from_columns(super().to_columns())


@dataclass(frozen=True)
class GridTile:
    """A tile, and its position in a scene's grid."""

    tile: Tile
    bounds: TileBounds
    grid: ResampledGrid
    has_masks: bool = False
    """Whether the scene has cloud masks, on which no object may be centered."""


def _is_centered_on_mask(candidates: BatchDetections, tiles: Sequence[GridTile], valid: Mask) -> Mask:
    is_masked = np.zeros(len(candidates), bool)
    for position, grid_tile in enumerate(tiles):
        if grid_tile.has_masks and not valid[position].all():
            rows = np.flatnonzero(candidates.tile_indices == position)
            image = MaskedImage(grid_tile.tile.read_pixels(), valid[position])
            is_masked[rows] = image.is_masked_at(compute_box_centers(candidates.boxes[rows]))
    return is_masked


def _is_on_imagery(detections: BatchDetections, tiles: Sequence[GridTile], valid: Mask) -> Mask:
    """Return whether each box has a valid pixel at any of 5 × 5 points within it, or is a saturated object.

    A saturated object has the color of a white collar, but valid pixels all around it.
    """
    boxes, positions, center = detections.boxes, detections.tile_indices, len(SAMPLE_POSITIONS) // 2
    points = boxes[:, :2, None] + compute_box_sizes(boxes)[:, :, None] * SAMPLE_POSITIONS
    columns, rows = points.astype(int).clip(0, valid.shape[1] - 1).transpose(1, 0, 2)
    is_on_imagery = valid[positions, rows[:, center], columns[:, center]]
    undecided = np.flatnonzero(~is_on_imagery)
    samples = valid[positions[undecided, None, None], rows[undecided, :, None], columns[undecided, None, :]]
    is_on_imagery[undecided] = samples[:, 1:-1, 1:-1].any((1, 2))

    is_enclosed = samples[:, [0, -1], center].all(1) & samples[:, center, [0, -1]].all(1)
    enclosed = undecided[is_enclosed & ~is_on_imagery[undecided]]
    for position in set(positions[enclosed].tolist()):
        indices = enclosed[positions[enclosed] == position]
        is_on_imagery[indices] = (
            tiles[position].tile.read_pixels()[0, rows[indices, center], columns[indices, center]] > 127
        )
    return is_on_imagery


def _touches_invalid_area(detections: BatchDetections, valid: Mask, grid_bounds: Array, spec: DetectorSpec) -> Mask:
    """Return whether the pixels beyond any corner of a shape, or beyond the middle of any side, are invalid.

    A point beyond the tile or beyond `grid_bounds` takes the nearest pixel inside, so padding does not count.
    """
    shapes = get_shapes(detections) * [1, 1, *[1 + 2 * EDGE_TOLERANCE_FRACTION] * 2, 1]
    corner_scales = np.where(has_class_shape(detections, spec.classes, "round"), np.sqrt(0.5), 1)[:, None, None]
    last_pixels = grid_bounds[:, None, 2:].astype(int).clip(1, valid.shape[1]) - 1
    is_invalid = np.ones((len(detections), 8), bool)
    indices = np.arange(len(detections))
    for margin_px in (EDGE_TOLERANCE_PX + MIN_COLLAR_WIDTH_PX, EDGE_TOLERANCE_PX):
        centers = shapes[indices, None, :2]
        corners = compute_corners(shapes[indices] + np.array([0, 0, 2, 2, 0]) * margin_px) - centers
        points = centers + np.hstack([corners * corner_scales[indices], (corners + np.roll(corners, 1, 1)) / 2])
        columns, rows = points.astype(int).clip(0, last_pixels[indices]).transpose(2, 0, 1)
        is_invalid[indices] &= ~valid[detections.tile_indices[indices, None], rows, columns]
        indices = np.flatnonzero(is_invalid.any(1))
    return np.any(is_invalid, axis=1)


def _touches_imagery_edge(detections: BatchDetections, valid: Mask, grid_bounds: Array, spec: DetectorSpec) -> Mask:
    """Return whether each object touches its row of `grid_bounds`, a collar or nodata. All are in tile pixels."""
    tolerances = EDGE_TOLERANCE_PX + EDGE_TOLERANCE_FRACTION * np.tile(compute_box_sizes(detections.boxes), 2)
    touches_edge = np.any((grid_bounds - detections.boxes) * OUTWARD_SIGNS < tolerances, axis=1)
    indices = np.flatnonzero(~np.all(valid, axis=(1, 2)).take(detections.tile_indices))
    touches_edge[indices] |= _touches_invalid_area(detections[indices], valid, grid_bounds[indices], spec)
    return touches_edge


def postprocess_tiles(
    tiles: Sequence[GridTile], valid: Mask, candidates: BatchDetections, spec: DetectorSpec
) -> tuple[TileDetections, Indices]:
    """Apply NMS within each tile, and return the detections that their tiles own, and their count in each tile.

    `valid` is the tiles' stacked masks. `candidates` are in tile pixels, with positions in `tiles` as `tile_indices`.
    The result is in grid pixels, sorted by tile and then by descending score. No tile affects another's result.

    In an overlap, the tile in which a box is further from the edge owns it. That drops the fragments of objects that
    a neighbor contains completely, and keeps the rate of detections at seams equal to that elsewhere.
    """
    config = spec.merge
    windows = np.array([tile.bounds.window for tile in tiles])
    factors = np.array([[tile.bounds.factor] for tile in tiles])
    neighbor_edges = np.array([tile.bounds.neighbor_edges for tile in tiles])
    origins = np.tile(windows[:, :2], 2)
    grid_bounds = (np.array([[0, 0, tile.grid.width, tile.grid.height] for tile in tiles]) - origins) / factors
    limits = np.tile(np.minimum(grid_bounds[:, 2:], valid.shape[1]), 2)

    if any(tile.has_masks for tile in tiles):
        candidates = candidates[~_is_centered_on_mask(candidates, tiles, valid)]
    candidates = replace(candidates, boxes=candidates.boxes.clip(0, limits.take(candidates.tile_indices, 0)))
    detections = apply_nms(constrain_rotated_boxes(candidates, spec.classes), spec.nms, candidates.tile_indices)
    detections = detections[np.argsort(detections.tile_indices, kind="stable")]

    # From here on, these have a row per detection instead of per tile.
    windows, factors, neighbor_edges, origins, grid_bounds = (
        values.take(detections.tile_indices, 0) for values in (windows, factors, neighbor_edges, origins, grid_bounds)
    )
    boxes = detections.boxes * factors + origins
    rotated_boxes = detections.rotated_boxes
    if rotated_boxes is not None:
        centers, sizes = rotated_boxes[:, :2] * factors + origins[:, :2], rotated_boxes[:, 2:4] * factors
        rotated_boxes = np.hstack([centers, sizes, rotated_boxes[:, 4:]])

    widths, heights = compute_box_sizes(boxes).T
    side_lengths = np.column_stack([widths, heights, widths, heights])
    edge_distances = (windows - boxes) * OUTWARD_SIGNS
    neighbor_edge_distances = (np.roll(boxes, 2, 1) - neighbor_edges) * OUTWARD_SIGNS
    ownership_limits = (
        edge_distances + config.ownership_tolerance_px * factors + config.ownership_tolerance_fraction * side_lengths
    )
    keep_mask = ~(neighbor_edge_distances > ownership_limits).any(1)
    keep_mask &= (np.minimum(widths, heights) >= 1) & _is_on_imagery(detections, tiles, valid)
    keep_mask &= (factors[:, 0] == 1) | (np.maximum(widths, heights) >= config.min_coarse_length_px * factors[:, 0])

    tolerances = config.truncation_tolerance_px * factors + config.truncation_tolerance_fraction * side_lengths
    owned_detections = TileDetections(
        boxes=boxes,
        class_ids=detections.class_ids,
        scores=detections.scores,
        rotated_boxes=rotated_boxes,
        truncated=_touches_imagery_edge(detections, valid, grid_bounds, spec),
        windows=windows,
        factors=factors[:, 0],
        truncated_sides=np.isfinite(neighbor_edges) & (edge_distances < tolerances),
    )[keep_mask]
    return owned_detections, np.bincount(detections.tile_indices[keep_mask], minlength=len(tiles))
