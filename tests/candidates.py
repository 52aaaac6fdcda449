"""Reference candidates for the tests of backends. It imports no geospatial library, which a GPU host may lack."""

from pathlib import Path

import numpy as np
import torch
from PIL import Image

from semageo.backends.decoding import decode_predictions
from semageo.evaluation.metrics import match_detections
from semageo.geometry.nms import apply_nms
from semageo.geometry.rotated_boxes import compute_rotated_iou
from semageo.modelfile.file import open_model
from semageo.network.devices import normalize_images
from semageo.network.weights import load_network

MIN_SCORE = 0.1


def read_example_pixels():
    with Image.open(Path(__file__).parents[1] / "examples" / "harbour.tif") as image:
        return np.array(image.convert("RGB")).transpose(2, 0, 1).copy()


def read_example_tiles():
    pixels = read_example_pixels()
    return [pixels[:, :512, :512].copy(), np.full((3, 512, 512), 40, np.uint8), pixels[:, -512:, -512:].copy()]


def compute_reference_candidates(tiles):
    """Return each tile's candidates from the network as the paper defines it, without the optimized layers."""
    network = load_network(open_model(), fast=False).requires_grad_(False)
    images = [normalize_images(torch.from_numpy(tile)[None].permute(0, 2, 3, 1)) for tile in tiles]
    return [
        decode_predictions(*(x.numpy() for x in network.predict_candidates(image, torch.tensor(MIN_SCORE))))
        for image in images
    ]


def assert_equal_candidates(results, reference):
    assert sum(map(len, reference)) > 200
    for detections, expected in zip(results, reference, strict=True):
        detections, expected = (part[part.scores > MIN_SCORE + 1e-3] for part in (detections, expected))
        np.testing.assert_allclose(detections.boxes, expected.boxes, atol=0.02)
        np.testing.assert_allclose(detections.scores, expected.scores, atol=1e-3)
        if len(expected) and open_model().metadata.oriented:
            assert np.quantile(compute_rotated_iou(detections.rotated_boxes, expected.rotated_boxes), 0.01) > 0.99


def assert_same_objects(results, reference):
    matches = []
    for detections, expected in zip(map(apply_nms, results), map(apply_nms, reference), strict=True):
        matches += [
            match_detections(one[one.scores > 0.4], other)[:, 4]
            for one, other in ((detections, expected), (expected, detections))
        ]
    assert len(np.concatenate(matches)) > 100
    assert np.concatenate(matches).mean() > 0.97
