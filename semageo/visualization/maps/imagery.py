"""Finding the imagery of a map: where its layer says, or among the locations that the user gives."""

import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import shapely

from semageo.analysis.reprojection import can_transform
from semageo.config import DetectionConfig
from semageo.errors import SemageoError, SemageoWarning
from semageo.inputs.inventory import format_names
from semageo.inputs.scene_search import (
    MOSAIC_SUFFIX_PATTERN,
    SceneSearch,
    build_recorded_config,
    has_date,
    split_source,
)
from semageo.inputs.scenes import find_scenes
from semageo.raster.scene import Scene, plan_scene
from semageo.raster.source import Source
from semageo.urls import is_remote
from semageo.visualization.maps.basemap import project_scene_bounds
from semageo.visualization.maps.content import MAX_SCENE_COUNT, MapContent, SceneReference
from semageo.visualization.maps.extent import plan_extent


def _check_crs(scene: Scene, content: MapContent) -> Scene:
    crs = scene.georeference.crs
    if crs != content.crs and not can_transform(crs, content.crs):
        raise SemageoError(f"{scene.name} and the layer have no CRS in common; assign each its true CRS")
    return scene


def _iter_scenes(
    sources: Iterable[Source], config: DetectionConfig, content: MapContent, *, skip_errors: bool
) -> Iterator[Scene]:
    """Yield the scene of each source. With `skip_errors`, only if it can be read, in a CRS that fits the layer's."""
    for source in sources:
        try:
            scene = _check_crs(plan_scene(source, config), content)
        except SemageoError:
            if skip_errors:
                continue
            raise
        yield scene


def find_recorded_scenes(content: MapContent, directories: Sequence[Path], bands: Sequence[int] | None) -> list[Scene]:
    """Return the scenes of `content.scene_references` that can be opened. `directories` are those of the layers."""
    references = [reference for reference in dict.fromkeys(content.scene_references) if reference.source]
    config = build_recorded_config(content.settings, bands)
    search = SceneSearch(config, directories)
    is_date_assigned = not content.settings or bool(content.settings.get("acquired"))
    scenes, missing_names = [], list[str]()
    for reference in references[:MAX_SCENE_COUNT]:
        scene = None
        # Each attempt on an unreachable server takes as long as its retries.
        if not (is_remote(reference.source) and any(map(is_remote, missing_names))):
            with warnings.catch_warnings(action="ignore", category=SemageoWarning):
                sources = search.iter_sources(reference.source)
                candidates = _iter_scenes(sources, config, content, skip_errors=not bands)
                scene = next(
                    (item for item in candidates if is_date_assigned or has_date(item, reference.acquired)), None
                )
        if scene:
            scenes.append(scene)
        else:
            missing_names.append(reference.source)
    if missing_names or not references:
        problem = f"cannot open {format_names(missing_names)}" if references else "the layer does not name its imagery"
        warnings.warn(f"{problem}, so the map lacks it; set --imagery to its location", SemageoWarning, stacklevel=2)
    _warn_of_scene_limit(len(references))
    return scenes


def _warn_of_scene_limit(scene_count: int) -> None:
    if scene_count > MAX_SCENE_COUNT:
        message = (
            f"the map shows the imagery of {MAX_SCENE_COUNT} of {scene_count} scenes; give a mosaic with --imagery"
        )
        warnings.warn(message, SemageoWarning, stacklevel=2)


def _plan_given_scene(source: Source, config: DetectionConfig, bands: Sequence[int] | None, is_named: bool) -> Scene:
    """The layer's own bands and pixel size apply to a scene that it names, and to one that lacks a CRS."""
    if not is_named:
        scene = plan_scene(source, DetectionConfig(bands=bands))
        if scene.georeference.crs:
            return scene
    return plan_scene(source, config)


def _select_covering_scenes(scenes: list[Scene], content: MapContent) -> list[Scene]:
    """Return the `scenes` that intersect the bounds of the layer. Raise if there are none."""
    if not len(content.focus) and not content.zones:
        return scenes
    extent = plan_extent(content)
    layer_box = shapely.box(*extent.fit_to_box(np.ones(2)))
    covering = [
        scene for scene in scenes if layer_box.intersects(shapely.box(*project_scene_bounds(scene, extent.frame)))
    ]
    if not covering:
        raise SemageoError(
            f"{format_names([scene.name for scene in scenes])} does not cover the layer; check --imagery"
        )
    return covering


def _select_named_sources(sources: Sequence[Source], references: Sequence[SceneReference]) -> list[Source]:
    """Return, in the order of `references`, the sources whose paths end most like theirs."""
    sources_by_tail = defaultdict(list)
    for source in sources:
        parts = split_source(source.name)
        for start in range(len(parts)):
            sources_by_tail[parts[start:]].append(source)
    named_sources: list[Source] = []
    for parts in (split_source(reference.source) for reference in references):
        named_sources += next(filter(None, (sources_by_tail.get(parts[start:]) for start in range(len(parts)))), [])
    return list(dict.fromkeys(named_sources))


def find_given_scenes(
    content: MapContent, locations: Sequence[str | Source], bands: Sequence[int] | None
) -> list[Scene]:
    """Return the scenes in `locations` that the layer names, or else any. Those of the map's date are preferred."""
    config, references = build_recorded_config(content.settings, bands), content.scene_references
    sources = find_scenes(locations, config).sources
    if any(MOSAIC_SUFFIX_PATTERN.search(reference.source) for reference in references):
        with suppress(SemageoError):
            sources = find_scenes(locations, config, mosaic=True).sources
    named_sources = _select_named_sources(sources, references)
    sources = named_sources or sources
    _warn_of_scene_limit(len(sources))
    scenes = [
        _check_crs(_plan_given_scene(source, config, bands, bool(named_sources)), content)
        for source in sources[:MAX_SCENE_COUNT]
    ]
    scenes = _select_covering_scenes(scenes, content)
    dated_scenes = [scene for scene in scenes if any(has_date(scene, reference.acquired) for reference in references)]
    return dated_scenes or scenes
