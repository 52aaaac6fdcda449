"""From a layer's `source` back to the scene that it names, whose files may have moved along with the layer."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from itertools import islice
from pathlib import Path, PureWindowsPath

from semageo.config import DetectionConfig
from semageo.errors import SemageoError
from semageo.inputs.containers import is_archive
from semageo.inputs.delivery.names import label_file
from semageo.inputs.scenes import find_scenes
from semageo.raster.scene import Scene
from semageo.raster.source import Source
from semageo.urls import is_remote

MAX_PARENT_LEVELS = 3
MAX_LISTED_DIRECTORIES = 200
MOSAIC_SUFFIX_PATTERN = re.compile(r" and \d+ more$")
GEOPACKAGE_TABLE_PATTERN = re.compile(r"GPKG:(.+):[^:]+")
RECORDED_SETTINGS = ("bands", "crs", "pixel_size", "asset")


def build_recorded_config(settings: Mapping[str, object] | None, bands: Sequence[int] | None) -> DetectionConfig:
    """Read the imagery as `detect` did, but without its cloud masks."""
    settings = settings or {}
    options = {name: settings[name] for name in RECORDED_SETTINGS if settings.get(name)}
    if isinstance(settings.get("elevation"), float):
        options["elevation"] = settings["elevation"]
    return DetectionConfig(**options | ({"bands": bands} if bands else {}), ignore_masks=True)  # type: ignore[arg-type]


def has_date(scene: Scene, acquired: str) -> bool:
    """Whether nothing says that `scene` is of another date than `acquired`, which is ISO 8601 or empty."""
    if not scene.acquisition or scene.acquisition.is_write_time or not acquired:
        return True
    return scene.acquisition.time.date().isoformat() == acquired[:10]


def split_source(source: str) -> tuple[str, ...]:
    """Return the parts of the path of a scene's first file, in either system's syntax."""
    return PureWindowsPath(MOSAIC_SUFFIX_PATTERN.sub("", source)).parts


def _iter_local_paths(source: str, directories: Sequence[Path]) -> Iterator[Path]:
    """Yield the existing files that `source` may name, or the archives that hold it.

    After the path itself, each of its tails is tried in `directories` and above them, the longest first.
    """
    tails = [PureWindowsPath(*split_source(source)[start:]) for start in range(len(split_source(source)))]
    bases = [parent for directory in directories for parent in [directory, *directory.parents][: MAX_PARENT_LEVELS + 1]]
    candidates = [*(directory / source for directory in directories), Path(source)]
    candidates += [base.joinpath(*tail.parts) for tail in tails if not tail.anchor for base in bases]
    for path in dict.fromkeys(candidates):
        files = [*filter(is_archive, reversed(path.parents)), path]
        yield from islice(filter(os.path.isfile, files), 1)


def _list_files(directory: Path, suffix: str) -> list[Path]:
    """Return the files with `suffix` in `directory`, and in as many of its subdirectories as the limit allows."""
    listings = islice(os.walk(directory), MAX_LISTED_DIRECTORIES)
    return [Path(parent, name) for parent, _, names in listings for name in names if name.endswith(suffix)]


def _get_product(path: Path) -> object:
    return label_file(Path(os.path.abspath(path)), has_one_band=True).product  # noqa: PTH100


class SceneSearch:
    def __init__(self, config: DetectionConfig, directories: Sequence[Path]) -> None:
        """`directories` are those of the layers."""
        self._config = config
        self._directories = directories
        self._list_files = cache(_list_files)
        self._get_product = cache(_get_product)
        self._find_sources = cache(self._find_sources_uncached)

    def _find_sources_uncached(self, files: tuple[Path, ...], is_mosaic: bool) -> list[Source]:
        with suppress(SemageoError):
            return find_scenes(list(map(str, files)), self._config, mosaic=is_mosaic).sources
        return []

    def _list_related_files(self, path: Path, is_mosaic: bool) -> tuple[Path, ...]:
        """Return the sheets that may be in a mosaic with `path`, or else the files of its product."""
        if is_mosaic:
            return tuple(sorted(self._list_files(path.parent, path.suffix)))
        label = label_file(path.absolute(), has_one_band=True)
        if not (label.words or label.part or label.rule):
            return (path,)
        # Vendors put each rendering in a directory of its own.
        files = {*self._list_files(path.parent, path.suffix), *self._list_files(path.parent.parent, path.suffix)}
        return tuple(sorted(file for file in files if self._get_product(file) == self._get_product(path)))

    def iter_sources(self, name: str) -> Iterator[Source]:
        """Yield what `name` may stand for, the likeliest first. A scene of several files is named after one."""
        file = MOSAIC_SUFFIX_PATTERN.sub("", name)
        if is_remote(file):
            yield Source.from_location(file)
            return
        is_mosaic, table = file != name, GEOPACKAGE_TABLE_PATTERN.fullmatch(file)
        for path in _iter_local_paths(table[1] if table else file, self._directories):
            if table or is_archive(path):
                sources = self._find_sources((path,), is_mosaic)
                yield from (source for source in sources if split_source(source.name)[-1:] == split_source(name)[-1:])
                continue
            for files in dict.fromkeys([self._list_related_files(path, is_mosaic), (path,)]):
                sources = self._find_sources(files, is_mosaic)
                yield from (source for source in sources if split_source(source.name) == split_source(str(path)))
