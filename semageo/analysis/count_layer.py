"""The fields and metadata of a layer of counts, and reading them back after the layer was edited or saved again."""

import json
from dataclasses import asdict, dataclass, field

import numpy as np
import pandas as pd

from semageo.analysis.detection_layer import DetectionLayer
from semageo.vector.columns import read_numbers
from semageo.vector.features import Features
from semageo.vector.footprints import add_sidecar_metadata
from semageo.vector.schema import CHANGES

TOTAL_FIELD = "total"
IMAGED_FIELD = "imaged"
AREA_FIELD = "area_km2"
DENSITY_FIELD = "density"
GROUP_FIELDS = ("date", "source", "acquired")
RECORD_KEY = "semageo_counts"


@dataclass(frozen=True)
class CountRecord:
    """What a map of the counts needs besides their fields."""

    scenes: list[tuple[str, str]] = field(default_factory=list)
    """The `source` and `acquired` of each."""
    settings: dict[str, object] | None = None
    group_fields: list[str] | None = None
    class_fields: list[str] = field(default_factory=list)
    """With their full names, which a Shapefile truncates."""
    compared_time: str = ""
    """For the counts of one layer of changes, `acquired` of its earlier date."""


def is_count_layer(features: Features) -> bool:
    """Whether `count` wrote the layer. Fields tell too, since metadata is lost when a layer is saved again."""
    names = {name.casefold() for name in features.fields}
    if RECORD_KEY in features.metadata or TOTAL_FIELD not in names:
        return RECORD_KEY in features.metadata
    # Detections may have been joined with their zone's counts.
    return "width_m" not in names and ("class" not in names or bool(names & {IMAGED_FIELD, AREA_FIELD}))


def build_count_metadata(layer: DetectionLayer, group_fields: list[str], class_fields: list[str]) -> dict[str, str]:
    scenes = dict.fromkeys(
        (source, view.acquired) for view in layer.views for source in view.scene_sources or [view.source]
    )
    compared_time = layer.views[0].compared_time if len(layer.views) == 1 else ""
    return {
        RECORD_KEY: json.dumps(
            asdict(CountRecord(list(scenes), layer.settings, group_fields, class_fields, compared_time))
        )
    }


def read_count_record(features: Features) -> CountRecord:
    try:
        return CountRecord(**json.loads(add_sidecar_metadata(features).metadata[RECORD_KEY]))
    except (KeyError, ValueError, TypeError):
        return CountRecord()


def split_count_fields(features: Features) -> tuple[list[str], list[str]]:
    """Return the zones' own fields, and the classes: the fields directly before `total` that best add up to it."""
    names = list(features.fields)
    end = [name.casefold() for name in names].index(TOTAL_FIELD)
    remainders = np.nan_to_num(read_numbers(features, TOTAL_FIELD))
    start, best_match_count = end, (remainders == 0).sum()
    for index in reversed(range(end)):
        values = read_numbers(features, names[index])
        is_empty = pd.isna(features.fields[names[index]]) | (features.fields[names[index]].astype(object) == "")
        if (np.isnan(values) & ~is_empty).any() or names[index] in GROUP_FIELDS:
            break
        remainders = remainders - np.nan_to_num(values)
        if (remainders == 0).sum() >= best_match_count:
            start, best_match_count = index, (remainders == 0).sum()
    group_fields = read_count_record(features).group_fields
    zone_fields = names[:start]
    while zone_fields and zone_fields[-1] in (GROUP_FIELDS if group_fields is None else group_fields):
        zone_fields.pop()
    own_prefixes = (IMAGED_FIELD, AREA_FIELD, DENSITY_FIELD, "count_", *CHANGES, "longitude", "latitude", "WKT")
    added_fields = [name for name in names[end + 1 :] if not name.startswith(own_prefixes)]
    return zone_fields + added_fields, names[start:end]
