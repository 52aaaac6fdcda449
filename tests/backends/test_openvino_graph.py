"""The OpenVINO graph, which is written independently of the torch network, against that network."""

from dataclasses import replace

import numpy as np
import pytest
import rasterio
import torch
from scenes import EXAMPLE, detect_tiles

from semageo.backends.openvino.anchors import AnchorGrid
from semageo.backends.openvino.detector import OpenVinoDetector
from semageo.backends.openvino.graph import build_graph
from semageo.backends.openvino.layers import Layer
from semageo.backends.openvino.nodes import ops
from semageo.backends.openvino.runtime import ov
from semageo.errors import SemageoError
from semageo.modelfile.architecture import Architecture
from semageo.modelfile.calibration import PROBE_LOGIT, Calibration
from semageo.modelfile.file import open_model, save_model
from semageo.network.model import SemaYolo


def compile_graph(graph):
    return ov.Core().compile_model(graph, "CPU", {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": 1})


@pytest.fixture(scope="module")
def tile():
    with rasterio.open(EXAMPLE) as raster:
        return raster.read()[:, :512, :512].copy()


@pytest.mark.parametrize(
    ("variant", "size"), [("baseline", "n"), ("sle", "n"), ("sle-asff", "n"), ("sle-p2-fusion", "n"), ("sema", "m")]
)
def test_graph_equals_torch_in_other_architectures(variant, size):
    metadata = replace(open_model().metadata, architecture=Architecture(variant, size))
    torch.manual_seed(0)
    network = SemaYolo(metadata.architecture, len(metadata.classes), oriented=True).requires_grad_(False)
    pixels = torch.randint(256, (4, 3, 96, 96), dtype=torch.uint8)
    # With the initial batch norm statistics, the outputs would hardly depend on the input.
    torch.optim.swa_utils.update_bn([pixels / 255], network.eval())
    weights = {name: tensor.numpy() for name, tensor in network.state_dict().items()}
    # With this bias, the probe selects every anchor.
    probes = open_model().load_calibration().probes | {"0.output_bias": np.full(4, 100, np.float32)}
    calibration = Calibration(probes=probes if variant == "sle" else {})
    outputs = compile_graph(build_graph(metadata, weights, calibration, 96))([pixels[:1].numpy(), np.float32(1e-30)])
    expected = network.predict_candidates(pixels[:1] / 255, torch.tensor(1e-30))
    assert expected[2].std(0).min() > 0.05
    for output, expected_output in zip(outputs.to_tuple(), expected, strict=True):
        np.testing.assert_allclose(output, expected_output, atol=5e-3)


def test_pruned_level_is_left_out_without_changing_the_candidates(tile):
    model = open_model()
    weights, name = dict(model.load_weights()), "head.class_branches.3.4"
    weights[f"{name}.bias"] = np.full_like(weights[f"{name}.bias"], -30)
    graphs = [
        build_graph(model.metadata, weights | {f"{name}.weight": np.full((5, 32, 1, 1), value)}, Calibration(), 256)
        for value in (0, 1e-6)
    ]
    assert len(graphs[0].get_ops()) < 0.9 * len(graphs[1].get_ops())
    pruned, whole = (compile_graph(graph)([tile[None, :, :256, :256], np.float32(0.005)]) for graph in graphs)
    assert len(whole[0]) > 10
    for output, expected in zip(pruned.to_tuple(), whole.to_tuple(), strict=True):
        np.testing.assert_allclose(output, expected, atol=1e-4)


def test_subset_convolutions_equal_dense_ones_for_any_mask():
    rng, side = np.random.default_rng(0), 9
    values = rng.normal(size=(1, 4, side, side)).astype(np.float32)
    layers = [Layer(rng.normal(size=shape).astype(np.float32)) for shape in [(4, 4, 3, 3), (4, 1, 3, 3)]]
    expected = torch.from_numpy(values)
    for layer, groups in zip(layers, (1, 4), strict=True):
        expected = torch.conv2d(expected, torch.from_numpy(layer.kernel), padding=1, groups=groups)

    feature_map, scores = ops.parameter(values.shape, np.float32), ops.parameter([side**2], np.float32)
    grid = AnchorGrid(None, side)
    anchors = grid.select(scores, np.float32(0))
    hidden_anchors = anchors.dilate()
    rows = anchors.convolve(hidden_anchors.convolve(feature_map, grid, layers[0]), hidden_anchors, layers[1])
    run = compile_graph(ov.Model([anchors.indices, rows], [feature_map, scores]))
    for count in (0, 1, 8, 9, 0, 40, side**2 - 1, side**2):
        mask = rng.permutation(side**2) < count
        indices, outputs = run([values, np.where(mask, 1, -1).astype(np.float32)]).to_tuple()
        np.testing.assert_array_equal(indices[indices < side**2], np.flatnonzero(mask))
        np.testing.assert_allclose(outputs[:count], expected[0].flatten(1).T[mask], atol=1e-4)


def test_probes_keep_strong_candidates_and_do_not_change_them(tile):
    model = open_model()
    calibration = Calibration(probes=model.load_calibration().probes)
    assert calibration.get_probe(0)
    sparse_graph = compile_graph(build_graph(model.metadata, model.load_weights(), calibration, 512))
    dense_graph = compile_graph(build_graph(model.metadata, model.load_weights(), Calibration(), 512))
    for min_score in (0.005, 0.1, 0.5):
        sparse, dense = (run([tile[None], np.float32(min_score)]).to_tuple() for run in (sparse_graph, dense_graph))
        is_kept = (dense[0][:, None] == sparse[0]).all(2).any(1)
        assert len(is_kept) > 50
        assert is_kept.mean() > 0.95
        assert is_kept[dense[2].max(1) > 0].mean() > 0.99
        for output, expected in zip(sparse, dense, strict=True):
            np.testing.assert_allclose(output, expected[is_kept], atol=1e-3)


@pytest.mark.parametrize("part", ["ranges", "activations", "pools_attention"])
def test_each_approximation_changes_logits_little(tile, part):
    model, crop = open_model(), tile[None, :, :256, :256].copy()
    calibration = Calibration(**{part: getattr(model.load_calibration(), part)})
    graphs = (build_graph(model.metadata, model.load_weights(), c, 256) for c in (calibration, Calibration()))
    logits, expected = (compile_graph(graph)([crop, np.float32(1e-30)])[2] for graph in graphs)
    errors = (logits - expected)[expected > PROBE_LOGIT]
    assert len(errors) > 20
    assert np.abs(errors).mean() < 0.1
    assert errors.any() == bool(getattr(calibration, part))


@pytest.mark.parametrize("machine", ["x86_64", "arm64"])
def test_default_precision_works_with_odd_coarsest_level(tile, monkeypatch, machine):
    monkeypatch.setattr("platform.machine", lambda: machine)
    detectors = (OpenVinoDetector(open_model(), 288, precision) for precision in ("auto", "float32"))
    (candidates,), (expected,) = (detect_tiles(detector, [tile[:, :288, :288].copy()], 0.3) for detector in detectors)
    assert len(expected) > 20
    assert len(candidates) == pytest.approx(len(expected), rel=0.1)


def test_uniform_tile_after_busy_one_has_no_candidates(tile):
    results = detect_tiles(OpenVinoDetector(open_model(), 512), [tile, np.full_like(tile, 40)], 0.1)
    assert [len(candidates) > 0 for candidates in results] == [True, False]


def test_convolutions_outside_head_run_in_8_bits():
    model = open_model()
    graph = compile_graph(build_graph(model.metadata, model.load_weights(), model.load_calibration(), 128))
    layers = [node.get_rt_info() for node in graph.get_runtime_model().get_ops()]
    kernels = [layer["primitiveType"].astype(str) for layer in layers if layer["layerType"] == "Convolution"]
    assert sum(kernel.lower().endswith(("i8", "u8")) for kernel in kernels) > 0.75 * len(kernels) > 70


def test_model_without_probes_runs_densely(tile, tmp_path):
    model, path = open_model(), tmp_path / "dense.safetensors"
    save_model(path, model.metadata, model.load_weights(), Calibration(model.load_calibration().ranges))
    (candidates,), (expected,) = (
        detect_tiles(OpenVinoDetector(model_file, 512), [tile], 0.3) for model_file in (open_model(path), model)
    )
    assert len(expected) > 50
    assert len(candidates) == pytest.approx(len(expected), rel=0.1)


def test_weights_of_other_architecture_are_rejected():
    model = open_model()
    model = replace(model, digest="0", metadata=replace(model.metadata, architecture=Architecture("baseline")))
    with pytest.raises(SemageoError, match="do not fit its architecture"):
        OpenVinoDetector(model, 128).prepare()
