"""The files that a raster consists of: its sidecars and, for a VRT, its sources at any depth."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from xml.etree import ElementTree

from rasterio._path import _parse_path

from semageo.errors import SemageoError
from semageo.raster.mask_source import MaskKind, MaskSource
from semageo.raster.source import Source, open_raster, translate_read_errors
from semageo.urls import is_remote

# Opening one of these with GDAL could start its STAC driver, which makes requests.
DOCUMENT_SUFFIXES = (".json", ".geojson", ".txt", ".lst", ".list")
_NAME_SYNTAX = re.compile(r'/vsi\w+/|\w+://|(?<!\b[A-Za-z]):|["{}!?]')


def find_containers(name: str, directory: Path = Path()) -> Iterator[str]:
    """Yield the local files inside a GDAL name such as `/vsizip/a.zip/b.tif` or `GPKG:a.gpkg:table`."""
    for part in filter(None, _NAME_SYNTAX.split(name)):
        path = directory / part
        yield from (str(file) for file in (path, *path.parents) if os.path.isfile(file))  # noqa: PTH113


def _iter_inline_sources(name: str) -> Iterator[str]:
    """Yield the files that a VRT given as XML reads, through the VRTs nested in it, or else `name` itself."""
    if not name.startswith("<"):
        yield name
        return
    for filename in dict.fromkeys(element.text for element in ElementTree.fromstring(name).iter("SourceFilename")):
        yield from _iter_inline_sources(filename or "")


def _list_direct_files(source: Source) -> tuple[list[str], bool]:
    """Return the files that the raster itself refers to, and whether it is a VRT."""
    with open_raster(source) as dataset, translate_read_errors(source):
        files, is_vrt = list(dataset.files), dataset.driver == "VRT"
        xml = dataset.tags(ns="xml:VRT").get("xml:VRT") if is_vrt else None
    if source.uri.startswith("<"):
        return list(dict.fromkeys(_iter_inline_sources(source.uri))), is_vrt
    if (listing := source.sidecar_listings.get(source.uri)) and listing.files:
        files = [path for path, _ in listing.files]
    # GDAL omits the sources that are subdatasets.
    for element in ElementTree.fromstring(xml).iter("SourceFilename") if xml else ():
        if re.match(r"\w\w+:", element.text or "") and not is_remote(element.text or ""):
            directory = Path(source.uri).parent if element.get("relativeToVRT") == "1" else Path()
            files += find_containers(element.text or "", directory)
    return files, is_vrt


def list_raster_files(source: Source) -> list[str]:
    """Return GDAL's name of each file, once. Raises `SemageoError` if `source` itself does not open."""
    if source.dataset:
        return []
    files, is_vrt = _list_direct_files(source)
    visited = {source.uri}
    pending = files[::-1] if is_vrt else []
    while pending:
        dependency = Source.from_location(pending.pop())
        if dependency.uri not in visited and not is_remote(dependency.uri):
            visited.add(dependency.uri)
            with suppress(SemageoError):
                dependency_files, is_vrt = _list_direct_files(dependency)
                files += dependency_files[1:]
                if is_vrt:
                    pending += dependency_files
    return list(dict.fromkeys(files))


def check_vrt_sources(source: Source) -> None:
    """Raise `SemageoError` if a local source of the VRT file `source` does not open.

    GDAL opens sources lazily. While its dataset pool is alive, which a nested VRT makes
    permanent, it reports a failure only once, and then reads zeros.
    """
    if is_remote(source.uri) or not source.uri.lower().endswith(".vrt"):
        return
    with open_raster(source) as dataset, translate_read_errors(source):
        root = ElementTree.fromstring(dataset.tags(ns="xml:VRT").get("xml:VRT", "<VRTDataset/>"))
    directory = os.path.dirname(os.path.realpath(source.uri))  # noqa: PTH120
    names = dict.fromkeys(
        os.path.join(directory if element.get("relativeToVRT") == "1" else "", element.text)  # noqa: PTH118
        for element in root.iterfind("VRTRasterBand/*[SourceBand]/SourceFilename")
        if element.text and not is_remote(element.text) and not re.match(r"\w\w+:", element.text)
    )
    for name in names:
        try:
            open_raster(Source.from_location(name)).close()
        except SemageoError as error:
            raise SemageoError(f"{source.name} has an unreadable source: {error}") from None


def list_mask_files(mask: MaskSource) -> list[str]:
    """Return the files of `mask`: for one in an archive, the archive. Makes no request for a URL."""
    if is_remote(mask.uri):
        return [_parse_path(mask.uri).as_vsi()]
    if mask.kind != MaskKind.POLYGONS:
        return list(iter_local_files(Source.from_location(mask.uri)))
    from semageo.vector.dependencies import iter_dataset_files  # Slow to import, and needed for few sources.

    return [str(file) for file in iter_dataset_files(mask.uri) if file.exists()] or list(find_containers(mask.uri))


def iter_local_files(source: Source) -> Iterator[str]:
    """Yield each local file that defines `source` or that reading it would use. Makes no request for a URL."""
    masks = {mask for raster in (source, *source.sheets) for mask in raster.masks}
    yield from (file for mask in masks if not is_remote(mask.uri) for file in list_mask_files(mask))
    for raster in (source, *map(Source.from_location, source.inputs)):
        names = [] if raster.uri.startswith("<") else [raster.uri]
        if not any(is_remote(name) or name.lower().endswith(DOCUMENT_SUFFIXES) for name in names):
            with suppress(SemageoError):
                names += list_raster_files(raster)
        for name in names:
            if not is_remote(name):
                yield from [name] if os.path.exists(name) else find_containers(name)  # noqa: PTH110
