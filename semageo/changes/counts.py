"""Counting changes per class and zone while a layer is streamed."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

import pyarrow as pa
import shapely
from pyproj import CRS

from semageo.analysis.zone_names import select_zone_names
from semageo.analysis.zones import ZoneIndex, Zones
from semageo.types import Geometries
from semageo.vector.schema import CHANGES, read_geometries

ChangeCounts = dict[str, dict[str, int]]
"""The number of objects by class, then by change."""


def _list_zone_names(zones: Zones) -> list[str]:
    """Return the names that a map shows. A zone without one gets its number."""
    fields = [field.name for field in zones.table.schema if not pa.types.is_nested(field.type)]
    names = select_zone_names({name: zones.table[name].to_numpy() for name in fields})
    return [("" if names is None else names[index]) or str(index + 1) for index in range(len(zones.polygons))]


class ChangeCounter:
    """An object counts in the zones that contain its center."""

    def __init__(self, class_names: Sequence[str], zones: Zones | None, crs: CRS | None) -> None:
        self._class_names = class_names
        self._zones = zones
        self._zone_index = zones and ZoneIndex(zones, crs)
        self._counts = Counter[tuple[int | None, str, str]]()

    def count_tables(self, tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
        """Yield `tables` unchanged, and count their rows."""
        for table in tables:
            keys = list(zip(table["class"].to_pylist(), table["change"].to_pylist(), strict=True))
            self._counts.update((None, *key) for key in keys)
            if self._zone_index:
                zone_ids, rows = self._zone_index.locate_points(shapely.centroid(read_geometries(table)))
                self._counts.update((zone_id, *keys[row]) for zone_id, row in zip(zone_ids.tolist(), rows, strict=True))
            yield table

    def list_unimaged_zones(self, footprints: Geometries) -> list[str]:
        """Return the names of the zones that none of `footprints` intersects."""
        if not (self._zones and self._zone_index):
            return []
        imaged_ids = set(self._zone_index.compute_covered_fractions(self._zone_index.transform(footprints))[0].tolist())
        return [name for zone_id, name in enumerate(_list_zone_names(self._zones)) if zone_id not in imaged_ids]

    def get_counts(self, zone_id: int | None = None) -> ChangeCounts:
        """Return the counts of one zone, or of the whole layer."""
        return {name: {change: self._counts[zone_id, name, change] for change in CHANGES} for name in self._class_names}

    def list_zone_counts(self, *, is_grid: bool) -> list[tuple[str, ChangeCounts]]:
        """Return the name and the counts of each zone. Of a grid, only cells with objects are listed, by corner."""
        if self._zones is None:
            return []
        if not is_grid:
            return [(name, self.get_counts(zone_id)) for zone_id, name in enumerate(_list_zone_names(self._zones))]
        zone_ids = sorted({zone_id for zone_id, _, _ in self._counts if zone_id is not None})
        corners = self._zones.table.take(pa.array(zone_ids, pa.int64())).to_pylist()
        return [
            (f"{corner['x']:.12g} {corner['y']:.12g}", self.get_counts(zone_id))
            for zone_id, corner in zip(zone_ids, corners, strict=True)
        ]
