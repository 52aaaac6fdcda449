"""Tiles as references to decoded chunks, so that pixels are copied once, by the thread that consumes them."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from semageo.raster.image import MaskedImage
from semageo.types import Array, ImageCHW, Mask


@dataclass(frozen=True)
class Chunk:
    """An image whose top left is at `x`, `y`. Nothing may modify it."""

    x: int
    y: int
    image: MaskedImage


class Tile:
    """The square at `x`, `y` of a sparse image, which is black and invalid outside its disjoint `chunks`."""

    def __init__(self, x: int, y: int, size: int, chunks: Sequence[Chunk]) -> None:
        self.x, self.y, self.size = x, y, size
        self._chunks = chunks

    @classmethod
    def from_pixels(cls, pixels: ImageCHW, valid: Mask | None = None) -> Self:
        """Wrap a square image. By default, every pixel is valid."""
        valid = np.broadcast_to(True, pixels.shape[1:]) if valid is None else valid
        return cls(0, 0, len(valid), [Chunk(0, 0, MaskedImage(pixels, valid))])

    def _iter_parts(self, first_column: int = 0) -> Iterator[tuple[MaskedImage, tuple[slice, ...], tuple[slice, ...]]]:
        """Yield each chunk's image, its rows and columns within the tile, and their offsets from `first_column`."""
        x0, y0, x1, y1 = self.x + first_column, self.y, self.x + self.size, self.y + self.size
        for chunk in self._chunks:
            height, width = chunk.image.valid.shape
            left, top = max(x0, chunk.x), max(y0, chunk.y)
            right, bottom = min(x1, chunk.x + width), min(y1, chunk.y + height)
            if right > left and bottom > top:
                source = slice(top - chunk.y, bottom - chunk.y), slice(left - chunk.x, right - chunk.x)
                yield chunk.image, source, (slice(top - y0, bottom - y0), slice(left - x0, right - x0))

    def has_valid_pixels(self) -> bool:
        masks = (image.valid[source] for image, source, _ in self._iter_parts())
        return any(mask[0, 0] or mask.any() for mask in masks)

    def count_shared_columns(self, previous: "Tile") -> int:
        """Return how many of this tile's first columns are the last ones of `previous`, from the same chunks."""
        column_count = previous.x + previous.size - self.x
        if (self.y, self.size) != (previous.y, previous.size) or not 0 < column_count < self.size:
            return 0
        shared_chunk_ids = set(map(id, self._chunks)) & set(map(id, previous._chunks))
        return column_count if shared_chunk_ids else 0

    def copy_pixels(self, output: ImageCHW) -> None:
        """Fill `output` `(3, size, column_count)` with the tile's last columns."""
        parts = list(self._iter_parts(self.size - output.shape[2]))
        if sum(image.valid[source].size for image, source, _ in parts) < output[0].size:
            output.fill(0)
        for image, source, target in parts:
            output[:, *target] = image.pixels[:, *source]

    def read_pixels(self) -> ImageCHW:
        return stack_pixels([self])[0]

    def read_image(self) -> MaskedImage:
        return MaskedImage(self.read_pixels(), stack_valid_masks([self])[0])


def stack_pixels(tiles: Sequence[Tile]) -> Array:
    """Return uint8 `(B, 3, size, size)`."""
    pixels = np.empty((len(tiles), 3, tiles[0].size, tiles[0].size), np.uint8)
    for tile, output in zip(tiles, pixels, strict=True):
        tile.copy_pixels(output)
    return pixels


def compute_strip_offsets(tiles: Sequence[Tile]) -> list[int]:
    """Return each tile's first column in a strip of all `tiles`, in which neighbors share their overlap."""
    steps = (tile.size - tile.count_shared_columns(previous) for previous, tile in itertools.pairwise(tiles))
    return list(itertools.accumulate(steps, initial=0))


def fill_strip(strip: ImageCHW, tiles: Sequence[Tile], offsets: Sequence[int]) -> None:
    """Copy each pixel of `tiles` once to `strip` `(3, size, offsets[-1] + size)`."""
    ends = [0, *(offset + tile.size for tile, offset in zip(tiles, offsets, strict=True))]
    for tile, (start, end) in zip(tiles, itertools.pairwise(ends), strict=True):
        tile.copy_pixels(strip[:, :, start:end])


def stack_valid_masks(tiles: Sequence[Tile]) -> Mask:
    """Return bool `(B, size, size)`."""
    valid = np.zeros((len(tiles), tiles[0].size, tiles[0].size), bool)
    for tile, output in zip(tiles, valid, strict=True):
        for image, source, target in tile._iter_parts():
            output[target] = image.valid[source]
    return valid


class ChunkBuffer:
    """The chunks of a sparse image, on a regular grid."""

    def __init__(self, chunk_height: int, chunk_width: int) -> None:
        self._height, self._width = chunk_height, chunk_width
        self._rows: dict[int, dict[int, Chunk]] = {}

    def add_chunk(self, x: int, y: int, image: MaskedImage) -> None:
        self._rows.setdefault(y // self._height, {})[x // self._width] = Chunk(x, y, image)

    def get_tile(self, x: int, y: int, size: int) -> Tile | None:
        """Return the `size` × `size` px square whose top left is `x`, `y`, or None if it has no valid pixel."""
        chunks = [
            chunk
            for row in range(y // self._height, (y + size - 1) // self._height + 1)
            for column in range(x // self._width, (x + size - 1) // self._width + 1)
            if (chunk := self._rows.get(row, {}).get(column))
        ]
        tile = Tile(x, y, size, chunks)
        return tile if tile.has_valid_pixels() else None

    def evict_chunks(self, x: float, y: float) -> None:
        """Drop the chunks that lie wholly left of `x` and above `y`. Chunks must be added in row-major order."""
        for row in [row for row in self._rows if (row + 1) * self._height <= y]:
            chunks = self._rows[row]
            for column in list(itertools.takewhile(lambda column: (column + 1) * self._width <= x, chunks)):
                del chunks[column]
            if not chunks:
                del self._rows[row]
