"""The compiled CPU path and the GPU path, against plain torch."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from candidates import (
    MIN_SCORE,
    assert_equal_candidates,
    assert_same_objects,
    compute_reference_candidates,
    read_example_tiles,
)
from scenes import EXAMPLE, detect_tiles

from semageo.backends.base import TileBatch
from semageo.backends.cuda_graph import WARMUP_BATCH_COUNT, CudaGraphRunner
from semageo.backends.openvino.detector import OpenVinoDetector
from semageo.backends.pytorch import TorchDetector
from semageo.modelfile.file import open_model
from semageo.raster.chunk_buffer import Chunk, Tile
from semageo.raster.image import MaskedImage


@pytest.fixture(scope="module")
def tiles():
    return read_example_tiles()


@pytest.fixture(scope="module")
def reference(tiles):
    return compute_reference_candidates(tiles)


def test_float32_graph_equals_torch(tiles, reference):
    assert_equal_candidates(detect_tiles(OpenVinoDetector(open_model(), 512, "float32"), tiles, MIN_SCORE), reference)


def test_default_graph_matches_torch(tiles, reference):
    assert_same_objects(detect_tiles(OpenVinoDetector(open_model(), 512), tiles * 3, MIN_SCORE), reference * 3)


def test_batch_size_is_halved_on_out_of_memory(tiles, reference):
    detector = TorchDetector(open_model(), 512, "cpu", batch_size=8)
    forward = detector._run_network

    def run_with_limited_memory(strip, offsets, score):
        if len(offsets) > 2:
            raise torch.OutOfMemoryError
        return forward(strip, offsets, score)

    detector._run_network = run_with_limited_memory
    assert_equal_candidates(detect_tiles(detector, tiles * 2, MIN_SCORE), reference * 2)
    assert detector.batch_size <= 2


def test_half_precision_matches_float32(tiles, reference):
    detector = TorchDetector(open_model(), 512, "cpu")
    detector._dtype = torch.float16
    detector._network.half()
    assert_same_objects(detect_tiles(detector, tiles, MIN_SCORE), reference)


@pytest.mark.parametrize("can_capture", [True, False])
def test_only_repeated_batch_shape_is_captured_once(can_capture):
    captured_sizes = []

    def capture(forward, example):
        captured_sizes.append(len(example))
        if not can_capture:
            raise RuntimeError("capture failed")
        return lambda batch: "replayed"

    run = CudaGraphRunner(lambda batch: "eager", capture)
    results = [run(torch.zeros(size)) for size in [4] * (WARMUP_BATCH_COUNT + 2) + [3, 4]]
    later = "replayed" if can_capture else "eager"
    assert (results, captured_sizes) == (["eager"] * WARMUP_BATCH_COUNT + [later, later, "eager", later], [4])


def test_tiles_that_share_a_strip_equal_separate_tiles(tiles):
    chunks = [Chunk(0, 0, MaskedImage(tiles[0], np.ones((512, 512), bool)))]
    row = [Tile(x, 200, 128, chunks) for x in (0, 96, 192, 430)]
    detector = TorchDetector(open_model(), 128, "cpu", batch_size=3)
    candidates = detector.detect(TileBatch(row, np.arange(4)), MIN_SCORE)
    expected = detector.detect(TileBatch.stack([tile.read_pixels() for tile in row]), MIN_SCORE)
    assert len(expected) > 0
    np.testing.assert_equal(candidates.to_columns(), expected.to_columns())


def test_missing_gpu_is_rejected(tmp_path, cli):
    assert "no device 'cuda:99'" in cli.run_expecting_error(
        "detect", EXAMPLE, "-o", tmp_path / "out.gpkg", "--device", "cuda:99"
    )


@pytest.mark.parametrize("backend", ["openvino", "torch"])
def test_concurrent_calls_return_their_own_tile_indices(tiles, reference, backend):
    model = open_model()
    detector = OpenVinoDetector(model, 512, "float32") if backend == "openvino" else TorchDetector(model, 512, "cpu")
    batches = [TileBatch([Tile.from_pixels(tile)], np.array([100 + index])) for index, tile in enumerate(tiles)]
    with ThreadPoolExecutor(len(batches)) as pool:
        results = list(pool.map(lambda batch: detector.detect(batch, MIN_SCORE), batches))
    assert_equal_candidates(results, reference)
    assert [set(results[index].tile_indices) for index in (0, 2)] == [{100}, {102}]
