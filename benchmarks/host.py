"""The host's CPU time per tile, with a detector that only replays the network's recorded candidates.

usage: python benchmarks/host.py INPUT [--recording FILE] [--batch-size 32] [--readers N] [--runs 3] [--output FILE]

INPUT is anything that `semageo detect` takes. It is searched once with the network, unless the recording exists.
"""

import argparse
import tempfile
import time
from pathlib import Path
from unittest import mock

import numpy as np

import semageo
from semageo.backends.base import BatchDetections
from semageo.backends.factory import load_detector
from semageo.config import DetectionConfig
from semageo.modelfile.file import open_model
from semageo.system import get_cpu_count

KEY_STRIDE_PX = 64


def compute_tile_key(pixels):
    return pixels[:, KEY_STRIDE_PX // 2 :: KEY_STRIDE_PX, KEY_STRIDE_PX // 2 :: KEY_STRIDE_PX].tobytes()


class ReplayDetector:
    """Like a real detector, it gets each tile's pixels in one array. It runs the network on tiles that are new."""

    max_concurrent_batches = 2

    def __init__(self, batch_size, reader_count):
        self.batch_size, self.reader_count = batch_size, reader_count
        self.candidates = {}
        self.batch_sizes = []

    def prepare(self):
        pass

    def detect(self, batch, min_score):
        self.batch_sizes.append(len(batch))
        keys = [compute_tile_key(pixels) for pixels in batch.pixels]
        if not all(key in self.candidates for key in keys):
            candidates = load_detector(open_model(), DetectionConfig()).detect(batch, min_score)
            for key, index in zip(keys, batch.tile_indices, strict=True):
                self.candidates.setdefault(key, candidates[candidates.tile_indices == index])
        parts = [self.candidates[key] for key in keys]
        candidates = BatchDetections.concatenate(parts)
        candidates.tile_indices[:] = batch.tile_indices.repeat([len(part) for part in parts])
        return candidates

    def save_recording(self, path):
        with path.open("wb") as file:
            columns = BatchDetections.concatenate(list(self.candidates.values())).to_columns()
            keys = np.array([list(key) for key in self.candidates], np.uint8)
            np.savez(file, keys=keys, counts=[len(part) for part in self.candidates.values()], **columns)

    def load_recording(self, path):
        columns = dict(np.load(path))
        keys, counts = columns.pop("keys"), columns.pop("counts")
        candidates = BatchDetections.from_columns(columns)
        for key, end, count in zip(keys, counts.cumsum(), counts, strict=True):
            self.candidates[key.tobytes()] = candidates[end - count : end]


def measure_run(detector, location, output):
    """Return the seconds of one run: of CPU on the main thread, of CPU on all threads, and of wall time."""
    clocks = (time.thread_time, time.process_time, time.perf_counter)
    detector.batch_sizes.clear()
    with mock.patch("semageo.inference.pipeline.load_detector", return_value=detector):
        start_times = [clock() for clock in clocks]
        semageo.detect_to_file(location, output, overwrite=True)
        return np.subtract([clock() for clock in clocks], start_times)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("input")
    parser.add_argument("--recording", type=Path, help="a file that keeps the candidates between invocations")
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--readers", type=int, default=min(get_cpu_count(), 8))
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--output", type=Path, help="the layer to write; by default a temporary GeoPackage")
    arguments = parser.parse_args()
    detector = ReplayDetector(arguments.batch_size, arguments.readers)
    if arguments.recording and arguments.recording.exists():
        detector.load_recording(arguments.recording)

    with tempfile.TemporaryDirectory() as directory:
        outputs = [arguments.output or Path(directory, f"{run}.gpkg") for run in range(arguments.runs + 1)]
        _, *runs = [measure_run(detector, arguments.input, output) for output in outputs]
    if arguments.recording:
        detector.save_recording(arguments.recording)
    tile_count = sum(detector.batch_sizes)
    main_ms, total_ms, wall_ms = np.min(runs, 0) * 1000 / tile_count
    candidate_count = np.mean([len(part) for part in detector.candidates.values()])
    print(f"{tile_count} tiles with a mean of {candidate_count:.0f} candidates; best of {arguments.runs} runs")
    print(f"CPU per tile: main thread {main_ms:.2f} ms, all threads {total_ms:.2f} ms")
    print(f"{1000 / wall_ms:.0f} tiles a second")


if __name__ == "__main__":
    main()
