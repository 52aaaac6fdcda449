"""Expanding input locations (files, directories, archives, globs, lists, URLs, STAC) to the scenes to search."""

import glob
import os
import re
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from semageo.errors import SemageoError, SemageoWarning, format_error
from semageo.files import read_text
from semageo.inputs.containers import is_archive, list_geopackage_rasters, list_members
from semageo.inputs.delivery.coincidence import are_identical
from semageo.inputs.delivery.companions import find_companions
from semageo.inputs.delivery.grouping import group_rasters
from semageo.inputs.delivery.names import label_file
from semageo.inputs.delivery.projects import ProjectIndex
from semageo.inputs.delivery.stac_items import read_local_items
from semageo.inputs.delivery.vendors import INTERNAL_PATH_PATTERN, Role
from semageo.inputs.file_types import is_redundant_vrt, select_rasters
from semageo.inputs.inventory import InputFile, Inventory, format_names
from semageo.inputs.stac.locations import is_stac_location
from semageo.raster.source import Source
from semageo.urls import is_remote, number_duplicate_names, redact

LIST_SUFFIXES = {".txt", ".lst", ".list"}


def _iter_directory_files(directory: Path) -> Iterator[Path]:
    def raise_listing_error(error: OSError) -> None:
        raise SemageoError(f"cannot list {error.filename}: {format_error(error)}; check its permissions")

    visited = set()
    for root, subdirectories, names in os.walk(directory, onerror=raise_listing_error, followlinks=True):
        visited.add(Path(root).resolve())
        subdirectories[:] = sorted(
            name for name in subdirectories if not name.startswith(".") and Path(root, name).resolve() not in visited
        )
        yield from (Path(root, name) for name in names)


def _iter_list_entries(path: Path) -> Iterator[str]:
    """Yield a list file's entries. Relative paths resolve against its directory, else the working directory."""
    for line in read_text(path).splitlines():
        entry = line.strip().strip("\"'")
        if entry and not entry.startswith("#"):
            candidates = [path.parent / entry, path.parent / entry.replace("\\", "/"), Path(entry.replace("\\", "/"))]
            existing = (str(file) for file in candidates if os.path.lexists(file) or glob.glob(str(file)))  # noqa: PTH207
            yield entry if is_remote(entry) else next(existing, entry)


def _get_identity(source: Source) -> str:
    return os.path.realpath(source.uri) if os.path.exists(source.uri) else source.uri  # noqa: PTH110


def _is_extracted(member: InputFile, namesakes: Sequence[InputFile]) -> bool:
    with suppress(SemageoError, OSError):
        copies = (file for file in namesakes if file.path.stat().st_size == member.member_size_bytes)
        return any(are_identical(member.source, copy.source) for copy in copies)
    return False


class _Discovery:
    """Collects the files of all locations, since one acquisition may span several."""

    def __init__(self, asset_keys: Sequence[str]) -> None:
        self.inventory = Inventory()
        self._asset_keys = asset_keys
        self._entries: dict[str, InputFile | Source] = {}
        """The raster files to group and the sources that are complete, each once, in the order given."""
        self._companions: list[InputFile] = []
        self._projects = ProjectIndex()

    def _list_files(self, paths: list[Path]) -> Iterator[InputFile | Source]:
        """Yield the files, and the members of the archives. A damaged archive yields a source that fails."""
        for path in sorted(paths):
            if path.name.startswith("."):
                continue
            file = InputFile.from_path(path)
            if not is_archive(path) or re.search(INTERNAL_PATH_PATTERN, file.absolute_path.as_posix()):
                yield file
                continue
            try:
                yield from sorted(list_members(path), key=lambda member: member.path)
            except SemageoError as error:
                yield replace(file.source, error_message=str(error))

    def _find_skip_reason(self, file: InputFile) -> str | None:
        """Return why a raster is no scene, if its path alone says so."""
        if re.search(INTERNAL_PATH_PATTERN, file.absolute_path.as_posix()):
            return "a program's internal file"
        project = self._projects.classify_path(file.absolute_path)
        return f"{project.program} photograph or by-product" if project and not project.is_orthophoto else None

    def _iter_rasters(self, paths: list[Path], location: str) -> Iterator[InputFile | Source]:
        """Yield the rasters among and inside `paths`. Warns of files that may hold imagery but cannot be read."""
        entries = list(self._list_files(paths))
        files = [entry for entry in entries if isinstance(entry, InputFile)]
        raster_paths, unsupported_paths = select_rasters([file.path for file in files])
        self._projects.add_paths(file.absolute_path for file in files if file.path in raster_paths)
        extracted = defaultdict(list)
        for file in files:
            if file.path in raster_paths and file.member_size_bytes is None:
                extracted[file.path.name].append(file)
        has_vrt = any(path.suffix.lower() == ".vrt" for path in raster_paths)
        resolved_paths = {path.resolve() for path in raster_paths if has_vrt}
        unsupported = []
        yield from (entry for entry in entries if isinstance(entry, Source))
        for file in files:
            suffix, is_member = file.path.suffix.lower(), file.member_size_bytes is not None
            may_be_raster = file.path in raster_paths or (file.path in unsupported_paths and not file.metadata)
            if not may_be_raster:
                self._companions.append(file)
                self.inventory.mark_skipped(file.source, "not a raster", is_imagery=False)
                if suffix == ".gpkg" and is_member and label_file(file.absolute_path).role == Role.IMAGERY:
                    unsupported.append(file)
                elif suffix == ".gpkg" and not is_member:
                    try:
                        tables = list_geopackage_rasters(file.path)
                    except SemageoError:
                        unsupported.append(file)
                    else:  # A GeoPackage of one raster is grouped like any other raster file.
                        yield from [file] if len(tables) == 1 else tables
            elif reason := self._find_skip_reason(file):
                self.inventory.mark_skipped(file.source, reason)
            elif file.path not in raster_paths:
                if label_file(file.absolute_path).role == Role.BROWSE:
                    self.inventory.mark_skipped(file.source, Role.BROWSE)
                else:
                    unsupported.append(file)
            elif is_member and _is_extracted(file, extracted[file.path.name]):
                self.inventory.mark_skipped(file.source, "also extracted")
            elif suffix == ".vrt" and is_redundant_vrt(file.source, resolved_paths):
                self.inventory.mark_skipped(file.source, "VRT of files that are searched")
            else:
                yield file
        self._report_unsupported(unsupported, location)

    def _report_unsupported(self, files: list[InputFile], location: str) -> None:
        for file in files:
            self.inventory.mark_skipped(file.source, "thumbnail, or unreadable or uncommon format")
        if files:
            warnings.warn(
                f"skipped {len(files)} of the files in {location}, as thumbnails, or unreadable or uncommon formats: "
                f"{format_names([file.source.name for file in files])}; to search one, give it as an input, or convert "
                "it to a GeoTIFF",
                SemageoWarning,
                stacklevel=2,
            )

    def _expand_location(self, location: str, *, in_list: bool = False) -> list[InputFile | Source]:
        location = location if is_remote(location) else os.path.expanduser(location)  # noqa: PTH111
        path = Path(location)
        if is_stac_location(location):
            from semageo.inputs.stac.traversal import read_stac_sources

            return [*read_stac_sources(location, self._asset_keys)]
        if is_remote(location) or not location:
            return [Source.from_location(location)]
        if os.path.isdir(location):  # noqa: PTH112
            paths = list(_iter_directory_files(path))
        elif is_archive(path) and path.is_file():
            paths = [path]
        elif path.suffix.lower() in LIST_SUFFIXES and path.is_file() and not in_list:
            return [
                entry.add_inputs(location)
                for line in _iter_list_entries(path)
                for entry in self._expand_location(line, in_list=True)
            ]
        elif not os.path.lexists(location) and (matches := glob.glob(location, recursive=True)):  # noqa: PTH207
            if all(map(is_stac_location, matches)):
                return [entry for match in sorted(matches) for entry in self._expand_location(match)]
            paths = [
                file
                for match in map(Path, matches)
                for file in (_iter_directory_files(match) if match.is_dir() else [match])
            ]
        else:
            source = Source.from_location(location)
            return [InputFile(path, source, is_explicit=True) if os.path.isfile(location) else source]  # noqa: PTH113
        return list(self._iter_rasters(list(dict.fromkeys(paths)), location))

    def add_location(self, location: str | Source) -> None:
        if isinstance(location, Source):
            self._entries[location.uri] = location
            return
        entries = self._expand_location(location)
        if not entries:
            raise SemageoError(
                f"there are no rasters in {redact(location)}; give GeoTIFFs or other images that GDAL reads"
            )
        for entry in entries:
            self._entries.setdefault(_get_identity(entry if isinstance(entry, Source) else entry.source), entry)

    def group_files(self) -> None:
        """Set `inventory.sources`."""
        rasters = [entry for entry in self._entries.values() if isinstance(entry, InputFile)]
        self._projects.add_paths(file.absolute_path for file in rasters if file.is_explicit)
        companions = [*self._companions, *find_companions(rasters, self._companions)]
        scenes, remaining = read_local_items(rasters, companions, self._asset_keys, self.inventory)
        scenes |= group_rasters(remaining, companions, self._projects, self.inventory)
        if not scenes and len(rasters) == len(self._entries):
            scenes = {file: file.source for file in rasters if file.is_explicit}
            for source in scenes.values():
                self.inventory.mark_used(source, "imagery", source.name)
        for entry in self._entries.values():
            if isinstance(entry, Source):
                self.inventory.sources.append(entry)
                self.inventory.mark_used(entry, "imagery", entry.name)
            elif entry in scenes:
                self.inventory.sources.append(scenes[entry])


def _number_duplicate_names(sources: list[Source]) -> list[Source]:
    names = number_duplicate_names([source.name for source in sources])
    pairs = zip(sources, names, strict=True)
    return [source if name == source.name else replace(source, name=name) for source, name in pairs]


def find_inputs(locations: Iterable[str | Source], asset_keys: Sequence[str] = ()) -> Inventory:
    """Return each scene once, in the order given, and the status of each file. `asset_keys` is `--asset`."""
    discovery = _Discovery(asset_keys)
    for location in locations:
        discovery.add_location(location)
    discovery.group_files()
    inventory = discovery.inventory
    if not inventory.sources:
        statuses = inventory.statuses.values()
        if skipped := [f"{status.name} ({status.reason})" for status in statuses if status.is_skipped_raster]:
            raise SemageoError(f"there is no imagery, only {format_names(skipped)}; to search one, give it alone")
        raise SemageoError("there is no input; give a raster")
    inventory.sources = _number_duplicate_names(inventory.sources)
    return inventory


def find_sources(locations: Iterable[str]) -> list[Source]:
    return find_inputs(locations).sources
