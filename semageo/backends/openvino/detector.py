"""The CPU backend: the network as an OpenVINO graph."""

import platform
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from semageo.backends.base import BatchDetections, TileBatch
from semageo.backends.openvino.graph import build_graph
from semageo.backends.openvino.runtime import ov
from semageo.backends.openvino.session import OpenVinoSession
from semageo.backends.openvino.sources import hash_imported_sources
from semageo.backends.spec import DetectorSpec
from semageo.errors import SemageoError
from semageo.modelfile.calibration import Calibration
from semageo.modelfile.file import ModelFile


def _write_graph(model: ModelFile, tile_size: int, precision: str, directory: Path) -> Path:
    calibration = Calibration() if precision == "float32" else model.load_calibration()
    if precision == "sparse-float32":
        calibration = replace(calibration, ranges={}, activations={})
    try:
        graph = build_graph(model.metadata, model.load_weights(), calibration, tile_size)
    except (KeyError, ValueError, RuntimeError) as error:
        raise SemageoError(
            f"the weights in {model.path} do not fit its architecture; give a file that `semageo train` wrote"
        ) from error
    graph_path = directory / "graph.xml"
    ov.save_model(graph, graph_path, compress_to_fp16=False)
    return graph_path


class OpenVinoDetector:
    """The constructor does not block: a cached graph loads on another thread, and `prepare` compiles a missing one."""

    batch_size = 1

    def __init__(self, model: ModelFile, tile_size: int, precision: str = "auto") -> None:
        if precision == "auto":
            precision = "int8" if platform.machine().lower() in ("x86_64", "amd64") else "sparse-float32"
        self._spec = DetectorSpec.from_metadata(model.metadata, tile_size)
        graph_key = {
            "model": model.digest,
            "sources": hash_imported_sources(__name__),
            "tile_size": int(tile_size),
            "precision": precision,
        }
        write_graph = partial(_write_graph, model, tile_size, precision)
        self._session = OpenVinoSession(write_graph, graph_key, allow_bfloat16=precision == "int8")
        self.cache_key = self._session.cache_key
        self.max_concurrent_batches = self._session.max_concurrent_requests
        self.reader_count = self._session.reader_count

    def prepare(self) -> None:
        self._session.prepare()

    def detect(self, batch: TileBatch, min_score: float) -> BatchDetections:
        results = []
        for position in range(len(batch)):
            tile = slice(position, position + 1)
            with self._session.infer([batch.pixels[tile], np.array(min_score, np.float32)]) as outputs:
                candidates = self._spec.decode_outputs(*outputs)
            results.append(candidates.map_tile_indices(batch.tile_indices[tile]))
        return BatchDetections.concatenate(results)
