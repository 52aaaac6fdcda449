"""The destinations of a run: a GeoDataFrame, one file, or a directory with a file per scene."""

import hashlib
import os
import re
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING

import pyarrow as pa

from semageo.errors import SemageoError
from semageo.files import check_output, remove_temp_directories, translate_write_errors
from semageo.inference.context import DetectionContext, DetectionRun
from semageo.inference.pipeline import run_pipeline
from semageo.inference.results import build_layer, count_classes, list_combinable_keys
from semageo.inference.resume_store import COMPLETE_CONTENT, INCOMPLETE_CONTENT, open_resume_store
from semageo.inputs.inventory import FileStatus
from semageo.raster.scene import Scene
from semageo.raster.source import Source
from semageo.vector.dependencies import check_input_layers_preserved
from semageo.vector.footprints import METADATA_KEY, encode_footprints
from semageo.vector.formats import Format, check_layer_output, get_format, list_output_files
from semageo.vector.layer import OutputLayer
from semageo.vector.schema import read_geometries

if TYPE_CHECKING:
    from geopandas import GeoDataFrame

RESUME_SUFFIX = ".semageo-resume"
MAX_STEM_LENGTH = 120
MIN_RETAINED_TILE_COUNT = 200
"""A run in which every scene fails keeps its resume store only if that holds this many tiles."""

LayerCallback = Callable[[Callable[[], OutputLayer]], None]
"""Receives a function that streams the written layer anew at each call."""


@dataclass(frozen=True)
class RunSummary:
    output: Path | None
    """The path written, or None if every scene failed. An incomplete result is written beside an earlier output."""
    counts: dict[str, int]
    """The number of detections of each requested class."""
    scenes: int
    reused: int
    """The number of scenes that an earlier run of the same command had finished."""
    failures: list[tuple[str, str]]
    """The name and the error message of each scene that failed."""
    files: tuple[FileStatus, ...] = field(default=(), repr=False)
    """Each input file, as used or skipped."""

    @property
    def skipped(self) -> tuple[str, ...]:
        """The files that may hold imagery, but were not searched."""
        return tuple(status.name for status in self.files if status.is_skipped_raster)


@dataclass(frozen=True)
class OutputOptions:
    output: Path
    command_key: str
    """Identifies the command, which may replace its own unfinished outputs without `overwrite`."""
    overwrite: bool = False
    show_progress: bool | None = False


def get_resume_path(output: Path) -> Path:
    return output.resolve().with_name(f".{output.resolve().name}{RESUME_SUFFIX}")


def _has_files(path: Path) -> bool:
    return any(file.exists() for file in list_output_files(path))


class _GeoDataFrameWriter:
    def __init__(self, run: DetectionRun) -> None:
        self._run = run

    def check_scene(self, scene: Scene) -> None:
        """A GeoDataFrame can hold any CRS."""

    def write_scene(self, source: Source) -> None:
        """All scenes go into one GeoDataFrame."""

    def finish(self) -> "GeoDataFrame":
        from geopandas import GeoDataFrame

        scene_keys = list_combinable_keys(self._run)
        if self._run.failures:
            raise SemageoError(next(iter(self._run.failures.values())))
        layer = build_layer(self._run, scene_keys)
        table = pa.concat_tables([layer.schema.empty_table(), *layer.tables])
        frame = GeoDataFrame(table.drop_columns("geometry").to_pandas(), geometry=read_geometries(table), crs=layer.crs)
        frame.attrs.update(layer.metadata | {METADATA_KEY: encode_footprints(layer.footprints, layer.crs)})
        return frame


class _FileWriterBase:
    def __init__(self, run: DetectionRun, options: OutputOptions, output_format: Format) -> None:
        self._run = run
        self._options = options
        self._format = output_format
        run.store.adopt_v1_outputs(self._compute_scene_keys)

    def check_scene(self, scene: Scene) -> None:
        if self._format.wgs84 and not scene.georeference.has_geodetic_crs:
            raise SemageoError(
                f"{self._format.name} holds longitudes and latitudes, which {scene.name} lacks; write a .gpkg instead"
            )
        self._format.check_crs(scene.georeference.crs)

    def _compute_scene_keys(self) -> set[str]:
        keys = set()
        for source in self._run.sources:
            with suppress(SemageoError):
                keys.add(self._run.context.compute_scene_key(source))
        return keys

    def _is_own_output(self, path: Path) -> bool:
        return self._run.store.get_output_content(path) is not None

    def _check_output(self, path: Path) -> None:
        aoi = self._run.context.aoi
        check_input_layers_preserved(path, [aoi] if aoi else [])
        check_layer_output(path, overwrite=self._options.overwrite or self._is_own_output(path))

    def _write_layer(self, path: Path, scene_keys: Sequence[str], content: str) -> None:
        with self._run.store.record_output(path, content):
            self._format.write(path, build_layer(self._run, scene_keys))

    def _build_summary(self, scene_keys: Sequence[str], output: Path | None) -> RunSummary:
        run = self._run
        failures = [(source.name, run.failures[source]) for source in run.sources if source in run.failures]
        return RunSummary(output, count_classes(run, scene_keys), len(run.sources), run.reused_count, failures)

    def _finish_without_output(self) -> RunSummary:
        run = self._run
        if run.store.count_tile_results() < MIN_RETAINED_TILE_COUNT and not run.scene_keys:
            run.store.clear_if_new()
        if len(run.sources) == 1:
            raise SemageoError(run.failures[run.sources[0]])
        return self._build_summary([], None)


class _SingleFileWriter(_FileWriterBase):
    def __init__(self, run: DetectionRun, options: OutputOptions, on_written: LayerCallback | None) -> None:
        super().__init__(run, options, get_format(options.output))
        self._on_written = on_written
        remove_temp_directories(options.output)
        self._check_output(options.output)

    def write_scene(self, source: Source) -> None:
        """All scenes go into one file."""

    def _choose_incomplete_path(self) -> Path:
        """Return a path that is unused, or that holds this command's previous incomplete result."""
        output = self._options.output
        path, number = output.with_stem(f"{output.stem}-incomplete"), 1
        while _has_files(path) and not self._is_own_output(path):
            number += 1
            path = output.with_stem(f"{output.stem}-incomplete-{number}")
        return path

    def finish(self) -> RunSummary:
        run, path = self._run, self._options.output
        scene_keys = list_combinable_keys(run)
        if not scene_keys:
            return self._finish_without_output()

        incomplete_path = self._choose_incomplete_path()
        if run.failures and path.exists() and run.store.get_output_content(path) != INCOMPLETE_CONTENT:
            path = incomplete_path
        self._check_output(path)
        self._write_layer(path, scene_keys, INCOMPLETE_CONTENT if run.failures else COMPLETE_CONTENT)
        if path != incomplete_path and self._is_own_output(incomplete_path):
            for file in list_output_files(incomplete_path):
                file.unlink(missing_ok=True)
        if self._on_written:
            self._on_written(lambda: build_layer(run, scene_keys))
        summary = self._build_summary(scene_keys, path)
        if not run.failures:
            run.store.clear()
        return summary


class _DirectoryWriter(_FileWriterBase):
    def __init__(
        self, run: DetectionRun, options: OutputOptions, output_format: Format, paths: dict[Source, Path]
    ) -> None:
        super().__init__(run, options, output_format)
        self._paths = paths
        remove_temp_directories(*paths.values())
        for path in filter(_has_files, paths.values()):
            self._check_output(path)

    def write_scene(self, source: Source) -> None:
        path, scene_key = self._paths[source], self._run.scene_keys[source]
        if self._run.store.get_output_content(path) != scene_key:
            if _has_files(path):
                self._check_output(path)
            self._write_layer(path, [scene_key], scene_key)

    def finish(self) -> RunSummary:
        run = self._run
        if not run.scene_keys:
            return self._finish_without_output()
        summary = self._build_summary(list(run.scene_keys.values()), self._options.output)
        if not run.failures:
            run.store.release_outputs()
        return summary


def _choose_file_stems(sources: Sequence[Source]) -> dict[Source, str]:
    """Return each scene's stem. Stems that are equal, ignoring case, get a hash of the scene's name as a suffix."""
    stems = [PurePosixPath(source.name.replace("\\", "/")).stem for source in sources]
    stems = [re.sub(r'[<>:"|?*\x00-\x1f]', "_", stem)[:MAX_STEM_LENGTH] for stem in stems]
    stem_counts = Counter(stem.casefold() for stem in stems)
    name_counts = Counter[str]()
    unique_stems = {}
    for source, stem in zip(sources, stems, strict=True):
        name_counts[source.name] += 1
        digest = hashlib.sha256(os.fsencode(f"{source.name} {name_counts[source.name]}")).hexdigest()[:8]
        unique_stems[source] = stem if stem_counts[stem.casefold()] == 1 else f"{stem}-{digest}"
    return unique_stems


def write_to_geodataframe(
    context: DetectionContext, sources: Sequence[Source], show_progress: bool | None
) -> "GeoDataFrame":
    """Run the pipeline with a temporary resume store. Raises `SemageoError` if any scene fails."""
    with open_resume_store(None) as store:
        run = DetectionRun(context, sources, store)
        return run_pipeline(run, _GeoDataFrameWriter(run), show_progress)


def write_to_file(
    context: DetectionContext,
    sources: Sequence[Source],
    options: OutputOptions,
    on_written: LayerCallback | None = None,
) -> RunSummary:
    """Run the pipeline into one layer. If `on_written` raises, the resume store is kept."""
    output = options.output
    output_files = list_output_files(output)
    get_format(output, accepts_directory=True)  # Rejects an unknown suffix before the resume store is created.
    check_output(output, overwrite=True)
    context.check_outputs(output_files, sources)
    with open_resume_store(get_resume_path(output), options.command_key) as store:
        run = DetectionRun(context, sources, store)
        return run_pipeline(run, _SingleFileWriter(run, options, on_written), options.show_progress)


def write_to_directory(
    context: DetectionContext, sources: Sequence[Source], options: OutputOptions, suffix: str
) -> RunSummary:
    """Run the pipeline into a file per scene, in the format of `suffix`."""
    directory = options.output
    paths = {source: directory / f"{stem}{suffix}" for source, stem in _choose_file_stems(sources).items()}
    output_format = get_format(paths[sources[0]])
    with translate_write_errors(directory):
        directory.mkdir(parents=True, exist_ok=True)
    check_output(directory / RESUME_SUFFIX, overwrite=True)
    context.check_outputs((file for path in paths.values() for file in list_output_files(path)), sources)
    with open_resume_store(directory / RESUME_SUFFIX, options.command_key) as store:
        run = DetectionRun(context, sources, store)
        return run_pipeline(run, _DirectoryWriter(run, options, output_format, paths), options.show_progress)
