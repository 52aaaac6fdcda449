"""Detections and labels as parallel arrays."""

import functools
import itertools
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from operator import itemgetter
from typing import Self, TypeVar

import numpy as np

from semageo.types import Array, Boxes, Indices, Mask, RotatedBoxes, Scores


@functools.lru_cache(maxsize=16)
def _parse_header(header: bytes) -> np.dtype[np.void]:
    return np.dtype([(name, dtype, tuple(shape)) for name, dtype, shape in json.loads(header)])


@dataclass(frozen=True)
class Detections:
    """N detections or labels in one coordinate space. Every field, also of a subclass, has one row per detection."""

    boxes: Boxes
    """`(N, 4)`: x0, y0, x1, y1."""
    class_ids: Indices
    """`(N,)`: indices into the model's classes."""
    scores: Scores
    """`(N,)`; 1 for labels."""
    rotated_boxes: RotatedBoxes | None = field(default=None, kw_only=True)
    """`(N, 5)`: center x, center y, length, breadth, angle. None if the model predicts none."""
    truncated: Mask | None = field(default=None, kw_only=True)
    """`(N,)`: whether the object touches the edge of the imagery. None if that is unknown."""

    def __len__(self) -> int:
        return len(self.boxes)

    def __getitem__(self, index: Indices | Mask | slice) -> Self:
        columns = {name: array for name, array in vars(self).items() if array is not None}
        if isinstance(index, np.ndarray) and index.ndim == 1 and index.size:
            # `take` copies rows several times faster than indexing does.
            rows = np.arange(len(self))[index] if index.dtype == bool else index
            return type(self)(**{name: array.take(rows, 0) for name, array in columns.items()})
        return type(self)(**{name: array[index] for name, array in columns.items()})

    @classmethod
    def empty(cls) -> Self:
        return cls.from_columns(cls._create_empty_columns())

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        """Join the columns that `cls` defines. Either all non-empty `parts` have an optional one, or none has."""
        columns = [cls.to_columns(part) for part in parts if len(part)]
        if not columns:
            return cls.empty()
        if any(other.keys() != columns[0].keys() for other in columns):
            raise ValueError(
                "cannot concatenate detections with rotated_boxes or truncated and detections without them"
            )
        return cls.from_columns({name: np.concatenate([other[name] for other in columns]) for name in columns[0]})

    @classmethod
    def _create_empty_columns(cls) -> dict[str, Array]:
        return {"boxes": np.empty((0, 4)), "class_ids": np.empty(0, np.int64), "scores": np.empty(0)}

    def to_columns(self) -> dict[str, Array]:
        """Return the arrays by their serialized names, which are the keywords of the constructor."""
        columns = {"boxes": self.boxes, "class_ids": self.class_ids, "scores": self.scores}
        optional_columns = {"rotated_boxes": self.rotated_boxes, "truncated": self.truncated}
        return columns | {name: array for name, array in optional_columns.items() if array is not None}

    @classmethod
    def from_columns(cls, columns: Mapping[str, Array]) -> Self:
        return cls(**columns)

    def to_byte_strings(self, row_counts: Iterable[int]) -> list[bytes]:
        """Serialize consecutive runs of rows, each as a JSON line of column names, dtypes and shapes, then records."""
        columns = self.to_columns()
        header = json.dumps([(name, array.dtype.str, array.shape[1:]) for name, array in columns.items()]).encode()
        records = np.empty(len(self), _parse_header(header))
        for name, array in columns.items():
            records[name] = array
        content = records.tobytes()
        offsets = itertools.accumulate((count * records.itemsize for count in row_counts), initial=0)
        return [header + b"\n" + content[start:end] for start, end in itertools.pairwise(offsets)]

    @classmethod
    def from_byte_strings(cls, byte_strings: Iterable[bytes]) -> Self:
        """Concatenate results of `to_byte_strings`."""
        parts = []
        for header, group in itertools.groupby((item.split(b"\n", 1) for item in byte_strings), itemgetter(0)):
            records = np.frombuffer(b"".join(content for _, content in group), _parse_header(header))
            parts.append(cls.from_columns({name: records[name] for name in records.dtype.names or ()}))
        return cls.concatenate(parts)


AnyDetections = TypeVar("AnyDetections", bound=Detections)
