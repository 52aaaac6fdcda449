"""ONNX detectors on the CPU, with OpenVINO in float32."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from semageo.backends.onnx.detector import OnnxDetector
from semageo.backends.onnx.layouts import SEMAGEO
from semageo.backends.onnx.model import OnnxModel
from semageo.backends.onnx.summary import describe_runtime_error
from semageo.backends.openvino.runtime import ov
from semageo.backends.openvino.session import OpenVinoSession
from semageo.backends.openvino.sources import hash_imported_sources
from semageo.errors import SemageoError
from semageo.types import Array, ImagesNCHW


class OpenVinoOnnxDetector(OnnxDetector):
    """The constructor does not block. Tiles run in parallel streams, which is faster on a CPU than in batches."""

    def __init__(self, model: OnnxModel) -> None:
        super().__init__(model)
        graph_key = {
            "model": model.digest,
            "size": model.input_size_px,
            "layout": model.decoder.layout.name,
            "class_count": len(model.decoder.class_ids),
            "sources": hash_imported_sources(__name__),
        }
        self._session = OpenVinoSession(self._write_graph, graph_key)
        self.batch_size = model.batch_size or 1
        self.max_concurrent_batches = self._session.max_concurrent_requests
        self.reader_count = self._session.reader_count

    def _write_graph(self, directory: Path) -> Path:
        from semageo.backends.onnx.optimization import protect_gathered_slices, split_convolutions
        from semageo.backends.onnx.patterns import GraphIndex
        from semageo.backends.onnx.sparse_boxes import sparsify_box_branches

        onnx_graph, decoder = self._model.build_graph(self.batch_size), self._model.decoder
        protect_gathered_slices(onnx_graph)
        split_convolutions(onnx_graph)
        has_yolov8_head = decoder.layout != SEMAGEO and not decoder.layout.has_objectness
        branches = GraphIndex(onnx_graph.graph).list_box_branches(len(decoder.class_ids)) if has_yolov8_head else []
        graph, graph_path = ov.Core().read_model(onnx_graph.SerializeToString()), directory / "graph.xml"
        sparsify_box_branches(graph, branches)
        ov.save_model(graph, graph_path, compress_to_fp16=False)
        return graph_path

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except RuntimeError as error:
            raise SemageoError(
                f"OpenVINO cannot run {self._model.decoder.model_name} ({describe_runtime_error(error)}); "
                "export it again, with a fixed size and without NMS"
            ) from None

    def prepare(self) -> None:
        with self._translate_errors():
            self._session.prepare()

    @contextmanager
    def _infer(self, pixels: ImagesNCHW, min_score: float) -> Iterator[list[Array]]:
        with self._translate_errors(), self._session.infer([pixels, np.array(min_score, np.float32)]) as outputs:
            yield outputs
