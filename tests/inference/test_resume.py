"""Reuse of stored tile results within a scene."""

import os
import signal
import subprocess
import sys

import pytest
from scenes import assert_same_features, paint_scene, read_layer, write_raster

import semageo
from semageo.inference import keys

KILLED_RUN_SCRIPT = """
import os, signal, sys
import semageo
from scenes import FakeDetector
from semageo.inference import pipeline, resume_store

add_tile_result = resume_store.ResumeStore.add_tile_result

def add_and_kill(store, *arguments):
    add_tile_result(store, *arguments)
    if store.count_tile_results() == int(sys.argv[3]):
        os.kill(os.getpid(), signal.SIGKILL)

resume_store.COMMIT_INTERVAL_S = -1
resume_store.ResumeStore.add_tile_result = add_and_kill
pipeline.load_detector = lambda model, config: FakeDetector()
semageo.detect_to_file(sys.argv[1], sys.argv[2])
"""


@pytest.fixture
def dense_scene(tmp_path, fake_detector):
    """Return a scene's path, its detections from an uninterrupted run, and its number of tiles."""
    cars = [(x, y, x + 15, y + 7) for x in range(10, 2550, 97) for y in range(10, 2550, 93)]
    path = write_raster(tmp_path / "scene.tif", paint_scene(2600, 2600, cars), tiled=True)
    expected = semageo.detect(path)
    tile_count, fake_detector.tiles = fake_detector.tiles, 0
    return path, expected, tile_count


def run_until_interrupted(cli, detector, path, output, tile_count):
    def interrupt(pixels):
        if detector.tiles == tile_count:
            raise KeyboardInterrupt

    detector.on_tile = interrupt
    assert cli.run("detect", path, "-o", output).status == 130
    assert not output.exists()
    detector.on_tile, detector.tiles = lambda pixels: None, 0


@pytest.mark.parametrize("stored_count", [1, 9, 20, 37])
def test_stored_tiles_are_not_run_again_after_interrupt(tmp_path, dense_scene, fake_detector, cli, stored_count):
    (path, expected, tile_count), output = dense_scene, tmp_path / "out.gpkg"
    run_until_interrupted(cli, fake_detector, path, output, stored_count)
    cli("detect", path, "-o", output)
    assert fake_detector.tiles == tile_count - stored_count
    assert_same_features(read_layer(output), expected)


def test_stored_tiles_are_not_run_again_after_sigkill(tmp_path, dense_scene, fake_detector):
    (path, expected, tile_count), output = dense_scene, tmp_path / "out.gpkg"
    process = subprocess.run(
        [sys.executable, "-c", KILLED_RUN_SCRIPT, path, output, "25"],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
    )
    assert process.returncode == -signal.SIGKILL
    semageo.detect_to_file(path, output)
    assert fake_detector.tiles == tile_count - 25
    assert_same_features(read_layer(output), expected)


def test_tiles_of_another_version_are_run_again(tmp_path, dense_scene, fake_detector, cli, monkeypatch):
    (path, expected, tile_count), output = dense_scene, tmp_path / "out.gpkg"
    run_until_interrupted(cli, fake_detector, path, output, 20)
    monkeypatch.setattr(keys, "get_package_version", lambda: "99.0")
    cli("detect", path, "-o", output)
    assert fake_detector.tiles == tile_count
    assert_same_features(read_layer(output), expected)


@pytest.mark.parametrize(("first_overlap", "overlap"), [(None, 48), (48, None)])
def test_finished_scene_is_not_reused_with_another_overlap(tmp_path, scene, fake_detector, first_overlap, overlap):
    inputs, output = [scene, tmp_path / "missing.tif"], tmp_path / "out.gpkg"
    semageo.detect_to_file(inputs, output, overlap=first_overlap)
    assert semageo.detect_to_file(inputs, output, overlap=first_overlap).reused == 1
    assert semageo.detect_to_file(inputs, output, overlap=overlap, overwrite=True).reused == 0
