"""The seconds that each stage of a detection takes, with reading run on its own.

usage: python benchmarks/stages.py SCENE
"""

import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def time_stage(name):
    start_time = time.perf_counter()
    yield
    print(f"    {name:<22}{time.perf_counter() - start_time:8.2f} s", flush=True)


with time_stage("imports"):
    import numpy as np

    from semageo.backends.base import TileBatch
    from semageo.backends.factory import load_detector
    from semageo.backends.spec import DetectorSpec
    from semageo.config import DetectionConfig
    from semageo.imports import unneeded_modules
    from semageo.inference.executor import run_tile_inference
    from semageo.inference.jobs import SceneJob
    from semageo.inference.plan import plan_detection
    from semageo.inference.scene_merge import SceneMerger
    from semageo.modelfile.file import open_model
    from semageo.raster.source import Source
    from semageo.raster.tiles import iter_tiles, select_tiles
    from semageo.vector.geopackage import write_geopackage
    from semageo.vector.layer import OutputLayer
    from semageo.vector.ogr import start_importing
    from semageo.vector.schema import DETECTION_SCHEMA

    unneeded_modules.add("pandas")
    start_importing()
with time_stage("loading the model"):
    model = open_model()
    config = DetectionConfig()
    spec = DetectorSpec.from_metadata(model.metadata, config.tile_size_px)
    detector = load_detector(model, config)
    detector.detect(TileBatch.stack([np.zeros((3, config.tile_size_px, config.tile_size_px), np.uint8)]), 0.5)
with time_stage("planning"):
    plan = plan_detection(Source.from_location(sys.argv[1]), spec, config)
    scene = plan.scene
with time_stage("reading alone"):
    tile_count = sum(tile is not None for _, tile in iter_tiles(scene, select_tiles(scene), detector.reader_count))
with time_stage(f"running {tile_count} tiles"):
    results = run_tile_inference([SceneJob("", scene, select_tiles(scene))], detector, spec)
with time_stage("merging"):
    results.sort(
        key=lambda result: scene.tile_grids[result.tile_index.grid_index].get_window(result.tile_index.row, 0)[1]
    )
    tables = SceneMerger(plan, spec).merge_rows(result.detections for result in results)
with time_stage(f"writing {sum(map(len, tables))} boxes"), tempfile.TemporaryDirectory() as directory:
    write_geopackage(Path(directory, "out.gpkg"), OutputLayer(DETECTION_SCHEMA, tables, scene.georeference.crs))
