"""The inputs and the state of a detection run."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import shapely

from semageo.backends.factory import DetectionModel, create_spec
from semageo.config import DetectionConfig
from semageo.errors import SemageoError
from semageo.inference.keys import hash_literals
from semageo.inference.plan import ScenePlan, plan_detection
from semageo.inference.resume_store import ResumeStore
from semageo.inputs.fingerprint import compute_fingerprint, compute_mask_fingerprint
from semageo.inputs.protection import check_inputs_preserved, list_auxiliary_inputs
from semageo.raster.aoi import UnreferencedAoi, read_aoi
from semageo.raster.mask_source import MaskSource
from semageo.raster.masks.planning import check_mask
from semageo.raster.scene import Scene
from semageo.raster.source import Source
from semageo.urls import is_remote, strip_signature

OVERLAP_KEYS: dict[int | None, int | str] = {None: 48, 48: "48"}
"""Released resume stores hash the default overlap as 48, so an explicit 48 needs another value."""


class DetectionContext:
    """What all scenes of a run share. The constructor rejects an unknown class and an unreadable AOI, DEM or mask."""

    def __init__(self, model: DetectionModel, config: DetectionConfig, scheduler: str | None = None) -> None:
        self.model = model
        self.scheduler = scheduler
        self.spec = create_spec(model, config).override_thresholds(config.score)
        self.config = config.resolve_tiling(self.spec.input_size_px, has_coarse_pass=self.spec.supports_coarse_pass)
        self.aoi = read_aoi(config.aoi) if config.aoi else None
        self._first_scene: Scene | None = None
        self._masks = [MaskSource.from_location(location) for location in config.mask]
        for mask in self._masks:
            check_mask(mask)
        self._config_key = self._compute_config_key()

    def _compute_config_key(self) -> str:
        """Hash everything other than the scene that affects the features."""
        settings = self.config.get_result_settings(self.model.metadata)
        settings["overlap"] = OVERLAP_KEYS.get(self.config.overlap, self.config.overlap)
        aoi = self.aoi and (shapely.to_wkb(self.aoi.shapes).tolist(), self.aoi.crs and self.aoi.crs.to_wkt())
        elevation = self.config.elevation
        terrain = isinstance(elevation, str) and compute_fingerprint(Source.from_location(elevation))
        return hash_literals(
            self.model.digest, sorted(settings.items()), aoi, terrain, *map(compute_mask_fingerprint, self._masks)
        )

    def compute_command_key(self, locations: Iterable[str | Source], mosaic: bool) -> str:
        """Identify a command by its inputs as given, so that repairing a scene or signing a URL again keeps the key."""
        names = (location.uri if isinstance(location, Source) else location for location in locations)
        normalized = {strip_signature(name) if is_remote(name) else os.path.realpath(name) for name in names}
        return hash_literals(self._config_key, sorted(normalized), mosaic)

    def compute_scene_key(self, source: Source) -> str:
        return hash_literals(self._config_key, compute_fingerprint(source))

    def check_outputs(self, outputs: Iterable[Path], sources: Sequence[Source]) -> None:
        """Reject an output that is the model, or a file of the terrain model, of a mask or of one of `sources`."""
        rasters: list[Source | str] = [*sources, *list_auxiliary_inputs(self.config)]
        check_inputs_preserved(outputs, files=self.model.files, rasters=rasters)

    def plan_scene(self, source: Source) -> ScenePlan:
        plan = plan_detection(source, self.spec, self.config, self.aoi)
        if isinstance(self.aoi, UnreferencedAoi) and not self.aoi.fits_lon_lat:
            first_scene = self._first_scene = self._first_scene or plan.scene
            if plan.scene.georeference.crs != first_scene.georeference.crs:
                raise SemageoError(
                    f"aoi has no CRS, and those of {first_scene.name} and {source.name} differ; "
                    "pass it as GeoSeries([polygon], crs=...)"
                )
        return plan


@dataclass
class DetectionRun:
    """The outcome so far for each of `sources`."""

    context: DetectionContext
    sources: Sequence[Source]
    store: ResumeStore
    scene_keys: dict[Source, str] = field(default_factory=dict)
    """The key in `store` of each finished scene."""
    failures: dict[Source, str] = field(default_factory=dict)
    """The error message of each failed scene."""
    reused_count: int = 0
    """How many scenes an earlier run had finished."""
    outside_aoi: set[Source] = field(default_factory=set)
    _unwritten_sources: list[Source] = field(default_factory=list)

    @property
    def opens_files_in_parallel(self) -> bool:
        """Whether scenes are planned, and small ones read, on other threads.

        This holds for all scenes or for none, since the GDAL options of the main thread apply to every thread. A mask
        may be a vector file, and pyogrio catches GDAL's errors only on the thread that imported it.
        """
        has_masks = self.context.config.mask or any(source.masks or source.sheets for source in self.sources)
        return len(self.sources) > 1 and not has_masks

    def add_finished_scene(self, source: Source, scene_key: str) -> None:
        self.scene_keys[source] = scene_key
        if source not in self.outside_aoi:
            self._unwritten_sources.append(source)

    def pop_unwritten_sources(self) -> list[Source]:
        """Return the sources within the AOI that have finished since the previous call."""
        sources, self._unwritten_sources = self._unwritten_sources, []
        return sources
