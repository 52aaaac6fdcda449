"""From rasters and their labels to a data set of chips."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import shapely
from PIL import Image

from semageo.config import DetectionConfig
from semageo.datasets.annotations import ALL_CLASSES, MIN_VISIBLE_FRACTION, PolygonAnnotations
from semageo.datasets.blocks import LabeledScene, SpatialBlock, choose_block_size, split_train_val
from semageo.datasets.chips import Chip, ChipDataset
from semageo.datasets.layer_shapes import classify_shapes
from semageo.datasets.vector_labels import Labels, find_sidecar_labels, list_class_names, read_vector_labels
from semageo.errors import SemageoError, SemageoWarning
from semageo.inputs.discovery import find_sources
from semageo.inputs.protection import check_inputs_preserved
from semageo.modelfile.class_names import ClassIndex
from semageo.modelfile.metadata import ModelMetadata
from semageo.raster.resample import read_rectangle
from semageo.raster.scene import Scene, plan_scene
from semageo.raster.sheets import SheetReader
from semageo.raster.vector_projection import project_onto_grid
from semageo.types import Geometries
from semageo.vector.features import Features
from semageo.vector.read import read_features

MIN_MEDIAN_LENGTH_PX = 6
TARGET_MEDIAN_LENGTH_PX = 14
"""If the median object is under `MIN_MEDIAN_LENGTH_PX`, the resolution is refined to give it this length."""


@dataclass(frozen=True)
class RasterDatasetConfig:
    """The inputs of fine-tuning. Without `labels`, each raster's labels are in a sidecar file with its name."""

    rasters: Sequence[str]
    labels: Sequence[str | Features] = ()
    class_field: str = "class"
    labeled_area: str | Features | None = None
    bands: Sequence[int] | None = None
    pixel_size: float | None = None
    resolution: float | None = None
    seed: int = 0


def check_raster_inputs_preserved(config: RasterDatasetConfig, output: Path) -> None:
    """Refuse an output that is one of the rasters or label files."""
    if output.exists():
        sources = find_sources(config.rasters)
        vectors = [*(config.labels or map(find_sidecar_labels, sources)), *filter(None, [config.labeled_area])]
        paths = [vector for vector in vectors if not isinstance(vector, Features)]
        check_inputs_preserved([output], vectors=paths, rasters=sources)


def _project_labels(scene: Scene, files: Sequence[Labels], names: Sequence[str]) -> LabeledScene:
    area = shapely.box(0, 0, scene.grid.width, scene.grid.height) if scene.aoi is None else scene.aoi
    parts = []
    for file in files:
        layer = file.features
        shapes = project_onto_grid(layer.shapes, layer.crs, scene.georeference, scene.grid, layer.name)
        indices = np.flatnonzero(shapely.intersects(area, shapes))
        class_ids = np.array(ClassIndex(names).get_ids(file.class_names[indices]), np.int64)
        info = classify_shapes(layer, indices, shapes[indices], class_ids, scene.to_map, scene.georeference.crs)
        parts.append((shapes[indices], class_ids, info.box_mask | info.truncated_mask, info.axes))
    return LabeledScene(scene, *map(np.concatenate, zip(*parts, strict=True)))


def _plan_labeled_scenes(config: RasterDatasetConfig, metadata: ModelMetadata) -> tuple[list[LabeledScene], list[str]]:
    sources = find_sources(config.rasters)
    area = read_features(config.labeled_area) if isinstance(config.labeled_area, str) else config.labeled_area
    detection_config = DetectionConfig(bands=config.bands, pixel_size=config.pixel_size)
    scenes = [plan_scene(source, detection_config, metadata.resolution, area) for source in sources]
    shared_labels = [read_vector_labels(path, config.class_field) for path in config.labels]
    files = [
        shared_labels or [read_vector_labels(find_sidecar_labels(source), config.class_field)] for source in sources
    ]
    names = list_class_names(shared_labels or [scene_labels for (scene_labels,) in files], metadata.class_names)
    labeled_scenes = [
        _project_labels(scene, scene_labels, names) for scene, scene_labels in zip(scenes, files, strict=True)
    ]
    for labeled_scene, scene_labels in zip(labeled_scenes, files, strict=True):
        if not len(labeled_scene.shapes) and not (area and any(len(other.shapes) for other in labeled_scenes)):
            location = f"{labeled_scene.scene.name} within {area.name}" if area else labeled_scene.scene.name
            label_file = scene_labels[0].features.name
            raise SemageoError(f"no label in {label_file} overlaps {location}; check their CRS, or leave it out")
    return [
        labeled_scene
        for labeled_scene in labeled_scenes
        if labeled_scene.scene.aoi is None or labeled_scene.scene.aoi.area
    ], names


def _choose_resolution(labeled_scenes: Sequence[LabeledScene], resolution: float | None) -> float | None:
    """Return `resolution`, or a finer one if the objects are too small at it. None if no pixel size is known."""
    measurable = [
        labeled_scene
        for labeled_scene in labeled_scenes
        if labeled_scene.scene.pixel_size is not None and len(labeled_scene.shapes)
    ]
    if not measurable or resolution is None:
        return None
    lengths_m = [
        labeled_scene.scene.measure_box_sizes_m(shapely.bounds(labeled_scene.shapes)).max(1)
        for labeled_scene in measurable
    ]
    median_length_m = np.median(np.concatenate(lengths_m))
    if median_length_m >= MIN_MEDIAN_LENGTH_PX * resolution:
        return resolution
    finest = min(size.max() for labeled_scene in measurable if (size := labeled_scene.scene.pixel_size) is not None)
    return min(resolution, round(float(max(median_length_m / TARGET_MEDIAN_LENGTH_PX, finest)), 4))


def _build_chip(
    path: Path,
    labeled_scene: LabeledScene,
    tree: shapely.STRtree,
    labeled_area: shapely.Geometry,
    rectangle: Sequence[int],
) -> Chip:
    """Return a chip with the labels in `labeled_area`. The remainder and slivers of objects are ignored regions."""
    origin, size = np.array(rectangle[:2]), np.subtract(rectangle[2:], rectangle[:2])

    def pack_polygons(class_ids: Sequence[int], polygons: Geometries) -> PolygonAnnotations:
        return PolygonAnnotations.from_polygons(
            class_ids, [(shapely.get_coordinates(polygon).round(1) - origin) / size for polygon in polygons]
        )

    label_indices = np.sort(tree.query(labeled_area))
    parts, class_ids = (
        shapely.intersection(labeled_scene.shapes[label_indices], shapely.box(*rectangle)),
        labeled_scene.class_ids[label_indices],
    )
    is_visible = shapely.area(parts) > MIN_VISIBLE_FRACTION * shapely.area(labeled_scene.shapes[label_indices])
    is_sliver, hulls = ~is_visible & (shapely.area(parts) > 0), shapely.convex_hull(parts)
    triangles = shapely.get_parts(
        shapely.constrained_delaunay_triangles(shapely.box(*rectangle).difference(labeled_area))
    )
    ignored_class_ids = [*class_ids[is_sliver], *[ALL_CLASSES] * len(triangles)]
    outlines = replace(
        pack_polygons(class_ids[is_visible].tolist(), hulls[is_visible]),
        declared_box_mask=labeled_scene.box_mask[label_indices[is_visible]],
        axes=labeled_scene.axes[label_indices[is_visible]] / size,
    )
    return Chip(
        path,
        outlines,
        ignored_regions=pack_polygons(ignored_class_ids, np.r_[hulls[is_sliver], triangles]),
    )


def _write_chips(
    scene_index: int, labeled_scene: LabeledScene, blocks: Sequence[SpatialBlock], block_size: int, directory: Path
) -> Iterator[Chip]:
    scene, tree = labeled_scene.scene, shapely.STRtree(labeled_scene.shapes)
    with closing(SheetReader(scene.sheets)) as reader:
        for row, column in sorted((block.row, block.column) for block in blocks if block.scene_index == scene_index):
            x, y = column * block_size, row * block_size
            rectangle = (x, y, min(x + block_size, scene.grid.width), min(y + block_size, scene.grid.height))
            image = read_rectangle(reader, scene.rendering, scene.grid, scene.overview, rectangle)
            labeled_area = (
                shapely.box(*rectangle) if scene.aoi is None else shapely.box(*rectangle).intersection(scene.aoi)
            )
            if image is None or not labeled_area.area:
                continue
            path = directory / f"{scene_index}-{row}-{column}.png"
            Image.fromarray(np.dstack(list(image.pixels))).save(path, compress_level=1)
            yield _build_chip(path, labeled_scene, tree, labeled_area, rectangle)


def build_raster_dataset(
    config: RasterDatasetConfig, metadata: ModelMetadata, directory: Path
) -> tuple[ChipDataset, float | None]:
    """Write chips into `directory`, preprocessed as for detection. Also returns their metres per pixel."""
    metadata = replace(metadata, resolution=config.resolution or metadata.resolution)
    labeled_scenes, names = _plan_labeled_scenes(config, metadata)
    resolution = config.resolution or _choose_resolution(labeled_scenes, metadata.resolution)
    if resolution != metadata.resolution:
        labeled_scenes, names = _plan_labeled_scenes(config, replace(metadata, resolution=resolution))
    for labeled_scene in labeled_scenes:
        for warning in labeled_scene.scene.warnings:
            if warning.option:
                warnings.warn(f"{labeled_scene.scene.name} {warning.message}", SemageoWarning, stacklevel=2)

    block_size = choose_block_size(labeled_scenes)
    train: list[Chip] = []
    val: list[Chip] = []
    train_blocks, val_blocks = split_train_val(labeled_scenes, block_size, len(names), config.seed)
    for scene_index, labeled_scene in enumerate(labeled_scenes):
        train += _write_chips(scene_index, labeled_scene, train_blocks, block_size, directory)
        val += _write_chips(scene_index, labeled_scene, val_blocks, block_size, directory)
    if not all(any(len(chip.outlines) for chip in chips) for chips in (train, val)):
        raise SemageoError("the labels lie on nodata areas of the raster; check that they belong to it")
    return ChipDataset(names, train, val), resolution
