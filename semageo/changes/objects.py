"""The objects of one epoch in the plane, and a temporary store that returns them block by block."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa
import shapely

from semageo.changes.epoch import OBJECT_SCHEMA
from semageo.errors import SemageoError, format_error
from semageo.geometry.rotated_boxes import compute_rotated_areas
from semageo.inference.resume_store import deserialize_table, serialize_table
from semageo.types import Array, Geometries, Indices, Mask, Points, RotatedBoxes
from semageo.vector.schema import read_geometries

BLOCK_SIZE_M = 1000.0
STORED_SCHEMA = pa.schema(
    [*OBJECT_SCHEMA, ("class_id", pa.int64()), ("x", pa.float64()), ("y", pa.float64()), ("reach_m", pa.float64())]
)
"""`x` and `y` are the center. An object can be matched with another within `reach_m` of it."""
MIN_REACH_M = 100.0
REACH_PER_LENGTH = 5
MIN_RECTANGULARITY = 1 - 1e-6
"""The fraction of its enclosing rectangle that a rectangle fills after reprojection."""


def shift_geometries(geometries: Geometries, offsets: Points) -> Geometries:
    """Return a copy of each geometry, translated by its row of `offsets`."""
    coordinates, indices = shapely.get_coordinates(geometries, return_index=True)
    return shapely.set_coordinates(geometries.copy(), coordinates + offsets[indices])


@dataclass(frozen=True)
class Objects:
    table: pa.Table
    """Of `STORED_SCHEMA`. `polygons` and `centers` supersede its coordinates."""
    polygons: Geometries
    centers: Points

    @classmethod
    def from_table(cls, table: pa.Table) -> Self:
        return cls(table, read_geometries(table), np.column_stack([table["x"].to_numpy(), table["y"].to_numpy()]))

    def __len__(self) -> int:
        return len(self.polygons)

    def shift(self, offsets: Points) -> Self:
        shifted = replace(self, polygons=shift_geometries(self.polygons, offsets), centers=self.centers + offsets)
        vars(shifted)["corners"] = self.corners + offsets[:, None]  # Fills the cached property.
        return shifted

    @cached_property
    def is_confident(self) -> Mask:
        return self.table["confident"].to_numpy()

    @cached_property
    def is_truncated(self) -> Mask:
        return self.table["truncated"].fill_null(False).to_numpy()

    @cached_property
    def class_ids(self) -> Indices:
        return self.table["class_id"].to_numpy()

    @cached_property
    def view_ids(self) -> Indices:
        return self.table["view_id"].to_numpy()

    @cached_property
    def corners(self) -> Array:
        """`(count, 4, 2)`: the smallest enclosing rectangle."""
        return shapely.get_coordinates(shapely.oriented_envelope(self.polygons)).reshape(-1, 5, 2)[:, :4]

    @cached_property
    def rotated_boxes(self) -> RotatedBoxes:
        """`corners` as rotated boxes, whose length may be either side."""
        sides = np.diff(self.corners[:, :3], axis=1) @ np.array([1, 1j])
        return np.column_stack([self.corners.mean(1), np.abs(sides), np.angle(sides[:, 0])])

    @cached_property
    def is_rectangle(self) -> Mask:
        return shapely.area(self.polygons) > MIN_RECTANGULARITY * compute_rotated_areas(self.rotated_boxes)

    @cached_property
    def axes(self) -> Array:
        """complex `(count,)`: the longer side of `corners` as a vector, whose absolute value is the length."""
        sides = np.diff(self.corners[:, :3], axis=1) @ np.array([1, 1j])
        return sides[np.arange(len(sides)), np.abs(sides).argmax(1)]


def get_block_indices(points: Points) -> Array:
    """Return the row and column `(count, 2)` of each point's block. Rows run from north to south, as in a raster."""
    return np.floor(points[:, ::-1] * [-1, 1] / BLOCK_SIZE_M).astype(np.int64)


class ObjectStore:
    """Holds both epochs on disk, so that memory depends on the density of objects and not on the area."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        database.executescript(
            "CREATE TABLE parts (row INTEGER, col INTEGER, epoch INTEGER, content BLOB);"
            "CREATE INDEX parts_by_block ON parts (row, col)"
        )

    def add_objects(self, epoch_index: int, table: pa.Table, polygons: Geometries, class_ids: Indices) -> None:
        """`table` is of `OBJECT_SCHEMA`, and `polygons` are its geometries in the plane."""
        bounds = shapely.bounds(polygons)
        centers, diagonals = (bounds[:, :2] + bounds[:, 2:]) / 2, np.hypot(*(bounds[:, 2:] - bounds[:, :2]).T)
        columns = dict(zip(table.column_names, table.columns, strict=True)) | {
            "geometry": pa.array(shapely.to_wkb(polygons), pa.binary()),
            "class_id": class_ids,
            "x": centers[:, 0],
            "y": centers[:, 1],
            "reach_m": MIN_REACH_M + REACH_PER_LENGTH * diagonals,
        }
        table = pa.table(columns, schema=STORED_SCHEMA)
        for (row, column), indices in pd.DataFrame(get_block_indices(centers)).groupby([0, 1]).indices.items():
            values = (int(row), int(column), epoch_index, serialize_table(table.take(indices)))
            self._database.execute("INSERT INTO parts VALUES (?, ?, ?, ?)", values)

    def list_blocks(self) -> list[tuple[int, int]]:
        """Return the blocks that hold objects, row by row."""
        return self._database.execute("SELECT DISTINCT row, col FROM parts ORDER BY row, col").fetchall()

    def read_objects(self, epoch_index: int, block: tuple[int, int]) -> Objects:
        """Return the objects in `block`, and those around it that can affect their matches."""
        row, column = block
        block_center = np.array([column + 0.5, -row - 0.5]) * BLOCK_SIZE_M
        query = "SELECT content FROM parts WHERE row IN (?, ?, ?) AND col BETWEEN ? AND ? AND epoch = ? ORDER BY rowid"
        tables = [STORED_SCHEMA.empty_table()]
        for (content,) in self._database.execute(query, (row - 1, row, row + 1, column - 1, column + 1, epoch_index)):
            table = deserialize_table(content)
            distances = np.abs(np.column_stack([table["x"], table["y"]]) - block_center).max(1) - BLOCK_SIZE_M / 2
            tables.append(table.filter(distances <= table["reach_m"].to_numpy()))
        return Objects.from_table(pa.concat_tables(tables).combine_chunks())


@contextmanager
def open_object_store() -> Iterator[ObjectStore]:
    try:
        # An empty name opens a temporary file, which is deleted even if the process is killed.
        with closing(sqlite3.connect("", check_same_thread=False)) as database:
            yield ObjectStore(database)
    except sqlite3.Error as error:
        raise SemageoError(
            f"cannot write a temporary file: {format_error(error)}; free space, or set TMPDIR"
        ) from error
