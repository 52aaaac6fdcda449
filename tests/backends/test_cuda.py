"""The CUDA path. On a host without the geospatial libraries: pytest --noconftest -o filterwarnings= THIS_FILE"""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from candidates import MIN_SCORE, assert_same_objects, compute_reference_candidates, read_example_pixels

from semageo.backends.base import TileBatch
from semageo.backends.cuda_graph import WARMUP_BATCH_COUNT
from semageo.backends.pytorch import TorchDetector
from semageo.modelfile.file import open_model
from semageo.raster.chunk_buffer import Chunk, Tile
from semageo.raster.image import MaskedImage

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
DEVICE = "cuda"


@pytest.fixture(scope="module")
def tiles():
    """Return two tiles that overlap, one of another row, and one that is mostly padding."""
    pixels = read_example_pixels()
    _, height, width = pixels.shape
    chunks = [Chunk(0, 0, MaskedImage(pixels, np.ones((height, width), bool)))]
    corners = [(0, 0), (200, 0), (width - 512, height - 512), (width - 100, height - 100)]
    return [Tile(x, y, 512, chunks) for x, y in corners]


@pytest.fixture(scope="module")
def reference(tiles):
    return compute_reference_candidates([tile.read_pixels() for tile in tiles])


def assert_batch_matches(detector, tiles, reference, shift=0):
    order = np.roll(np.arange(len(tiles)), shift)
    candidates = detector.detect(TileBatch([tiles[index] for index in order], order), MIN_SCORE)
    assert_same_objects([candidates[candidates.tile_indices == index] for index in range(len(tiles))], reference)


@pytest.mark.parametrize("precision", ["auto", "float32"])
def test_cuda_matches_cpu(tiles, reference, precision):
    assert_batch_matches(TorchDetector(open_model(), 512, DEVICE, precision, batch_size=3), tiles, reference)


def test_concurrent_batches_replay_one_graph(tiles, reference):
    detector = TorchDetector(open_model(), 512, DEVICE)
    with ThreadPoolExecutor(detector.max_concurrent_batches) as pool:
        shifts = range(WARMUP_BATCH_COUNT + 6)
        list(pool.map(lambda shift: assert_batch_matches(detector, tiles, reference, shift), shifts))
    assert [graph.__name__ for graph in detector._forward._graphs.values()] == ["replay"]


def test_batch_without_candidates_is_empty():
    batch = TileBatch.stack([np.full((3, 512, 512), 40, np.uint8)])
    assert len(TorchDetector(open_model(), 512, DEVICE).detect(batch, 0.9)) == 0
