"""The semageo program of this checkout, with `FakeDetector` in place of its own network, and tiny training steps."""

import runpy
import sys
import time
from pathlib import Path
from unittest.mock import patch

sys.path[:0] = map(str, Path(__file__).parents[1:3])


def load_fake_detector(model, config):
    from scenes import FakeDetector

    detector = FakeDetector()
    if any("slow" in Path(argument).name for argument in sys.argv):
        detector.on_tile = lambda pixels: time.sleep(0.2)
    return detector


if sys.argv[1] in ("detect", "compare") and not any(argument.endswith(".onnx") for argument in sys.argv):
    patch("semageo.inference.pipeline.load_detector", load_fake_detector).start()
if sys.argv[1] == "train":
    sys.argv[2:2] = ["--batch-size=1", "--crop-size=64", "--review=0"]
runpy.run_module("semageo", run_name="__main__")
