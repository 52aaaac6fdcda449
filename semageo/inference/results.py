"""The finished scenes of a run as one layer."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

import pyarrow as pa
from pyproj import CRS

from semageo.geo.crs import WGS84, parse_crs
from semageo.inference.context import DetectionContext, DetectionRun
from semageo.inference.keys import get_package_version
from semageo.inference.resume_store import ResumeStore
from semageo.vector.layer import OutputLayer
from semageo.vector.schema import DETECTION_SCHEMA, reproject_to_wgs84

MIN_ROWS_PER_TABLE = 50_000


def _read_crs(store: ResumeStore, scene_key: str) -> CRS | None:
    scene = store.get_finished_scene(scene_key)
    return parse_crs(scene.crs) if scene and scene.crs else None


def _has_single_crs(crs_values: Iterable[CRS | None]) -> bool:
    # Comparing CRSs is slow, so those with equal text are compared once.
    distinct = list({crs and crs.srs: crs for crs in crs_values}.values())
    return all(crs == distinct[0] for crs in distinct[1:])


def list_combinable_keys(run: DetectionRun) -> list[str]:
    """Return the keys of the finished scenes that can share a layer, in input order. The others become failures."""
    crs_by_source = {
        source: _read_crs(run.store, run.scene_keys[source]) for source in run.sources if source in run.scene_keys
    }
    if not _has_single_crs(crs_by_source.values()):
        for source, crs in crs_by_source.items():
            if not (crs and crs.geodetic_crs):
                run.failures[source] = (
                    f"{source.name} has no CRS that it can share with the other scenes; "
                    "assign it one, or write a file per scene with -o DIRECTORY/"
                )
    return [run.scene_keys[source] for source in crs_by_source if source not in run.failures]


def build_provenance(context: DetectionContext) -> dict[str, str]:
    """Return a layer's metadata. Files are named without their directories, since layers get shared."""
    settings = context.config.get_result_settings(context.model.metadata)
    settings["thresholds"] = {class_info.name: class_info.threshold for class_info in context.spec.classes}
    return {
        "semageo_version": get_package_version(),
        "semageo_model": context.model.path.name,
        "semageo_model_sha256": context.model.digest,
        "semageo_model_licence": context.model.metadata.licence,
        "semageo_settings": json.dumps(settings),
    }


def _coalesce_tables(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    group, row_count = [], 0
    for table in tables:
        group.append(table)
        row_count += len(table)
        if row_count >= MIN_ROWS_PER_TABLE:
            yield pa.concat_tables(group).combine_chunks()
            group, row_count = [], 0
    if row_count:
        yield pa.concat_tables(group).combine_chunks()


def build_layer(run: DetectionRun, scene_keys: Sequence[str]) -> OutputLayer:
    """Return a layer in the scenes' CRS, or in WGS 84 if they differ. `acquired` is omitted if no scene has it."""
    store = run.store
    crs_by_key = {key: _read_crs(store, key) for key in scene_keys}
    has_single_crs = _has_single_crs(crs_by_key.values())
    has_times = any(scene and scene.has_acquisition_time for scene in map(store.get_finished_scene, scene_keys))
    omitted_fields = [] if has_times else ["acquired"]

    def convert_table(table: pa.Table, crs: CRS | None) -> pa.Table:
        return (table if has_single_crs else reproject_to_wgs84(table, crs)).drop_columns(omitted_fields)

    footprints = [convert_table(store.read_footprint(key), crs) for key, crs in crs_by_key.items()]
    return OutputLayer(
        schema=pa.schema(field for field in DETECTION_SCHEMA if field.name not in omitted_fields),
        tables=_coalesce_tables(
            convert_table(table, crs) for key, crs in crs_by_key.items() for table in store.iter_feature_tables(key)
        ),
        crs=crs_by_key[scene_keys[0]] if has_single_crs else WGS84,
        metadata=build_provenance(run.context),
        footprints=pa.concat_tables(footprints).combine_chunks(),
        styled_classes=run.context.spec.class_names,
    )


def count_classes(run: DetectionRun, scene_keys: Iterable[str]) -> dict[str, int]:
    """Return the number of detections of each requested class."""
    counts = Counter(dict.fromkeys(run.context.config.resolve_class_names(run.context.spec.class_names), 0))
    for key in scene_keys:
        for table in run.store.iter_feature_tables(key):
            counts.update(table["class"].to_pylist())
    return dict(counts)
