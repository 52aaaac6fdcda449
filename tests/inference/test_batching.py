"""Batching, concurrency, and detection in arrays."""

import math
import threading
from contextlib import closing
from dataclasses import replace

import numpy as np
import pandas
import pytest
from scenes import CARS, SHIP, FakeDetector, assert_same_features, paint_scene, write_raster

import semageo
from semageo.backends.spec import DetectorSpec
from semageo.config import DetectionConfig
from semageo.inference import executor, postprocessing
from semageo.inference.arrays import detect_in_arrays
from semageo.inference.batching import BatchQueue
from semageo.inference.context import DetectionContext
from semageo.inference.plan import plan_detection
from semageo.inference.scene_merge import SceneMerger
from semageo.modelfile.file import open_model
from semageo.raster.chunk_buffer import Tile
from semageo.raster.source import Source

SPEC = DetectorSpec.from_metadata(open_model().metadata, 512)


@pytest.mark.parametrize(("batch_size", "concurrency"), [(3, 1), (4, 3), (32, 2)])
def test_features_do_not_depend_on_batching(tmp_path, fake_detector, batch_size, concurrency):
    paths = [write_raster(tmp_path / f"{count}.tif", paint_scene(boxes=CARS[:count])) for count in (4, 1, 3)]
    expected = semageo.detect(paths)
    fake_detector.batch_size, fake_detector.max_concurrent_batches = batch_size, concurrency
    detections = semageo.detect(paths)
    assert_same_features(detections, expected)
    assert detections["source"].tolist() == expected["source"].tolist()


@pytest.mark.parametrize("delay_s", [0, math.inf])
def test_features_do_not_depend_on_postprocessing_groups(tmp_path, fake_detector, monkeypatch, delay_s):
    cars = [(x, y, x + 15, y + 7) for x in range(10, 650, 97) for y in range(10, 2550, 93)]
    pixels = paint_scene(700, 2600, cars)
    pixels[:, 300:900, :108] = 0
    paths = [write_raster(tmp_path / "collar.tif", pixels), write_raster(tmp_path / "small.tif", pixels[:, :200, :300])]
    expected = pandas.concat([semageo.detect(path) for path in paths], ignore_index=True)
    monkeypatch.setattr(postprocessing, "MAX_GROUP_DELAY_S", delay_s)
    assert expected["truncated"].any()
    pandas.testing.assert_frame_equal(semageo.detect(paths), expected, check_exact=True)


def test_sections_are_merged_before_the_last_tile_is_detected(tmp_path, fake_detector, monkeypatch):
    merge_started, merge_rows = threading.Event(), SceneMerger.merge_rows
    monkeypatch.setattr(SceneMerger, "merge_rows", lambda *arguments: merge_started.set() or merge_rows(*arguments))
    monkeypatch.setattr(postprocessing, "MAX_GROUP_DELAY_S", 0)
    waits = []
    fake_detector.on_tile = lambda pixels: fake_detector.tiles == 20 and waits.append(merge_started.wait(60))
    assert len(semageo.detect(write_raster(tmp_path / "tall.tif", paint_scene(100, 10_000, CARS[:1])))) == 1
    assert waits == [True]


def test_small_files_are_planned_and_read_in_parallel(tmp_path, fake_detector, monkeypatch):
    paths = [write_raster(tmp_path / f"{index}.tif", paint_scene(100, 80, CARS[:1])) for index in range(4)]
    fake_detector.reader_count = 2

    def require_concurrency(owner, name):
        barrier, function = threading.Barrier(2, timeout=60), getattr(owner, name)

        def call_after_barrier(*arguments):
            barrier.wait()
            return function(*arguments)

        monkeypatch.setattr(owner, name, call_after_barrier)

    require_concurrency(DetectionContext, "plan_scene")
    require_concurrency(executor, "iter_tiles")
    assert semageo.detect(paths)["source"].tolist() == list(map(str, paths))


def test_queue_runs_batches_concurrently_and_keeps_their_order():
    detector, barrier = FakeDetector(), threading.Barrier(3, timeout=60)
    detector.max_concurrent_batches = 3
    detector.on_tile = lambda pixels: barrier.wait()
    tile = Tile.from_pixels(paint_scene(64, 64, []))
    collected = []
    with closing(BatchQueue(detector, 0.1)) as queue:
        for index in range(9):
            queue.submit(index, tile)
            collected += [record for batch in queue.collect() for record in batch.records]
            assert index + 1 - len(collected) <= detector.max_concurrent_batches
        collected += [record for batch in queue.collect(drain=True) for record in batch.records]
    assert collected == list(range(9))


def test_arrays_of_any_size_are_tiled_and_merged():
    ship = (200, 400, 900, 560)
    images = [
        paint_scene(100, 80, CARS[:1]),
        paint_scene(64, 64, []),
        paint_scene(),
        paint_scene(1100, 900, [ship], SHIP),
    ]
    detector = FakeDetector()
    detector.batch_size = 4
    results = detect_in_arrays(images, detector, SPEC)
    for detections, expected in zip(results, [CARS[:1], CARS[:0], CARS, [ship]], strict=True):
        np.testing.assert_allclose(detections.boxes[np.argsort(detections.boxes[:, 0])], expected, atol=1e-6)


@pytest.mark.parametrize(("supports_coarse_pass", "factors"), [(True, [1, 4]), (False, [1])])
def test_coarse_pass_is_planned_only_if_the_model_supports_it(scene, supports_coarse_pass, factors):
    spec = replace(SPEC, supports_coarse_pass=supports_coarse_pass)
    plan = plan_detection(Source.from_location(str(scene)), spec, DetectionConfig())
    assert [tile_grid.factor for tile_grid in plan.scene.tile_grids] == factors
