"""`semageo detect` imports only what it needs, and can still import the rest later."""

import subprocess
import sys

import pytest
from scenes import read_layer, to_map_boxes

# tests/scenes.py imports pandas, so this script has a detector of its own.
SCRIPT = """
import sys
from types import SimpleNamespace
import numpy as np
from semageo.api import detection
from semageo.backends.base import BatchDetections
from semageo.cli.main import main
from semageo.inference import pipeline

def detect(batch, min_score):
    return BatchDetections(np.array([[40.0, 60, 55, 67]]), np.array([0]), np.array([0.9]), batch.tile_indices)

detector = SimpleNamespace(batch_size=1, max_concurrent_batches=1, reader_count=1, prepare=lambda: None, detect=detect)
detection.load_detector = pipeline.load_detector = lambda model, config: detector
try:
    main()
finally:
    print("imported:", *[name for name in ("pandas", "torch") if name in sys.modules])
"""


def run_detect(scene, output, *options):
    command = [sys.executable, "-c", SCRIPT, "detect", scene, "-o", output, "--tile-size", "704", *options]
    process = subprocess.run(command, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    assert read_layer(output)["class"].tolist() == ["small-vehicle"]
    return process.stdout.splitlines()[-1]


@pytest.mark.parametrize("suffix", [".gpkg", ".parquet"])
def test_detect_imports_neither_pandas_nor_torch(tmp_path, scene, suffix):
    assert run_detect(scene, tmp_path / f"out{suffix}") == "imported:"


def test_detect_imports_pandas_for_the_options_that_need_it(tmp_path, scene):
    to_map_boxes([(300, 300, 400, 400)]).to_frame("geometry").to_parquet(tmp_path / "mask.parquet")
    run_detect(scene, tmp_path / "masked.csv", "--mask", tmp_path / "mask.parquet")
    run_detect(scene, tmp_path / "out.csv", "--preview", tmp_path / "preview.png")
    assert (tmp_path / "preview.png").stat().st_size > 0
