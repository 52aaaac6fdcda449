"""`semageo qgis-plugin`: hidden commands through which the plugin uses semageo's formats. Each prints one JSON line."""

import json
import os
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path

import click


@click.group("qgis-plugin", hidden=True)
def qgis_plugin() -> None:
    """Commands for the QGIS plugin."""


def _locate_scenes(names: Iterable[str], directory: Path) -> dict[str, str]:
    """Return the path of each scene that is found from `directory`, as it would not be from that of an export."""
    candidates = ((name, path) for name in names for path in (directory / Path(name).name, directory / name))
    return {name: str(path) for name, path in candidates if os.path.isfile(path)}  # noqa: PTH113


@qgis_plugin.command("copy-footprints")
@click.argument("original")
@click.argument("export")
@click.option("--subset", is_flag=True, help="EXPORT is a filtered or selected part of ORIGINAL.")
@click.option("--locate-imagery", is_flag=True, help="Name the scenes that lie beside ORIGINAL by absolute paths.")
def copy_footprints(original: str, export: str, subset: bool, locate_imagery: bool) -> None:
    """Give the layer EXPORT the footprints and settings of ORIGINAL, in a sidecar file, and print its path."""
    import sqlite3

    import pandas as pd
    import pyarrow as pa
    import shapely

    from semageo.analysis.views import read_sources, read_times
    from semageo.vector import footprints as records
    from semageo.vector.read import read_features

    source, target = records.add_sidecar_metadata(read_features(original)), read_features(export)
    metadata, scene_names = dict(source.metadata), set(read_sources(source)) - {""}
    scene_paths = _locate_scenes(scene_names, Path(source.name).absolute().parent) if locate_imagery else {}
    if footprints := records.read_footprints(source, scene_names):
        # A scene that the filter or selection excludes would otherwise count as searched and found empty.
        kept_names = set(read_sources(target)) - {""}
        excluded_names = scene_names - kept_names if subset and kept_names else set()
        columns = (read_sources(footprints), read_times(footprints), footprints.fields["classes"], footprints.shapes)
        rows = [
            {
                "source": scene_paths.get(name, name),
                "acquired": pd.Timestamp(time) if time else None,
                "classes": classes,
                "geometry": wkb,
            }
            for name, time, classes, wkb in zip(*columns[:3], shapely.to_wkb(columns[3]), strict=True)
            if name not in excluded_names
        ]
        # The layer may have been assigned another CRS in QGIS.
        crs = target.crs if footprints.crs == source.crs else footprints.crs
        metadata[records.METADATA_KEY] = records.encode_footprints(pa.Table.from_pylist(rows), crs)
    if scene_paths and target.find_field("source") is not None:
        with closing(sqlite3.connect(export)) as database, database:
            database.create_function("locate", 1, lambda name: scene_paths.get(name, name))
            database.execute("UPDATE features SET source = locate(source)")
    sidecar_path = records.get_sidecar_path(Path(export))
    sidecar_path.write_text(json.dumps(metadata))
    click.echo(json.dumps(str(sidecar_path)))


@qgis_plugin.command("style")
@click.argument("layer")
def print_style(layer: str) -> None:
    """Print the QML style that LAYER would have in a GeoPackage."""
    from semageo.analysis.detection_layer import read_detection_layer
    from semageo.vector.read import read_features
    from semageo.vector.style import build_change_style, build_detection_style

    features = read_features(layer)
    has_changes = features.find_field("change") is not None
    style = build_change_style() if has_changes else build_detection_style(read_detection_layer(features).class_names)
    click.echo(json.dumps(style))
