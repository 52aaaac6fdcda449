"""Synthetic pairs of dates for the fake detector: one textured ground, with other objects and georeferencing."""

import cv2
import numpy as np
from affine import Affine
from scenes import CAR, GRID, add_objects, to_map_boxes, write_raster

STAYING_CARS = np.array([[40, 60, 55, 67], [300, 200, 307, 215], [420, 330, 435, 337]])
LEAVING_CARS = np.array([[150, 120, 165, 127]])
ARRIVING_CARS = np.array([[250, 400, 265, 407], [90, 300, 97, 315]])


def paint_ground(width=500, height=480, seed=0):
    """Return gray ground `(3, height, width)` with irregular patches, which can be registered."""
    noise = np.random.default_rng(seed).standard_normal((height, width))
    ground = np.where(cv2.GaussianBlur(noise, (0, 0), 5) > 0, 135, 95).astype(np.uint8)
    ground[:5], ground[-5:] = 10, 245
    return np.stack([ground] * 3)


def shift_grid(east_m, north_m):
    return Affine.translation(east_m, north_m) * GRID


def write_date(path, boxes, transform=GRID, ground=None, color=CAR, **options):
    pixels = add_objects(paint_ground() if ground is None else ground.copy(), boxes, color)
    return write_raster(path, pixels, transform=transform, **options)


def write_dates(directory, after_transform=GRID):
    return (
        write_date(directory / "before.tif", [*STAYING_CARS, *LEAVING_CARS]),
        write_date(directory / "after.tif", [*STAYING_CARS, *ARRIVING_CARS], after_transform),
    )


def count_changes(changes):
    return changes["change"].value_counts().to_dict()


def assert_changes_match(changes, transform=GRID, tolerance_m=0.3, **boxes_by_change):
    """Assert that each value of `change` has exactly the given boxes, which are in the pixels of `transform`."""
    assert count_changes(changes) == {change: len(boxes) for change, boxes in boxes_by_change.items()}
    for change, boxes in boxes_by_change.items():
        expected = to_map_boxes(boxes, transform)
        shapes = changes[changes["change"] == change].to_crs(expected.crs).geometry
        assert max(shapes.hausdorff_distance(shape).min() for shape in expected) <= tolerance_m


def assert_standard_changes(changes, transform=GRID, tolerance_m=0.3):
    """Assert the result for `write_dates`."""
    assert_changes_match(changes, transform, tolerance_m, stayed=STAYING_CARS, left=LEAVING_CARS, arrived=ARRIVING_CARS)
