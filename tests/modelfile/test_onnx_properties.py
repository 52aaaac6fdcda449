"""Parsing of the metadata of ONNX files."""

import json
import random
from contextlib import suppress

import pytest

from semageo import SemageoError
from semageo.modelfile.onnx_properties import OnnxProperties

KEYS = "names class_names task model_type det_type args end2end imgsz tile_size stride resolution det_conf"
KEYS += " det_iou_thresh standardization_mean standardization_std license"


@pytest.mark.parametrize(
    "text",
    [
        "{0: 'car', 1: \"ship's boat\"}",
        "{1: \"ship's boat\", 0: ' car\\n'}",
        json.dumps({0: "car", 1: "ship's boat"}),
        json.dumps([{0: "car", 1: "ship's boat"}]),
        json.dumps(["car", "ship's boat"]),
    ],
)
def test_class_names_are_read_in_id_order(text):
    assert OnnxProperties({"names": text}, "model.onnx").get_class_names() == ("car", "ship's boat")


@pytest.mark.parametrize(
    "text", ["{1: 'a'}", "{0: 'a', 2: 'b'}", "{0: ''}", "{0: None}", "[]", "[str(1)]", "[" * 100_000], ids=len
)
def test_malformed_class_names_are_refused(text):
    with pytest.raises(SemageoError, match=r"metadata names of model\.onnx.*--class-names"):
        OnnxProperties({"names": text}, "model.onnx").get_class_names()


def test_any_text_gives_a_value_or_a_semageo_error():
    rng = random.Random(0)
    atoms = ["0", "-1", "0.5", "1e999", "NaN", "9" * 400, "None", "true", "'a'", '"\\ud800"', "()", "{}", "1j", "b''"]
    templates = ["{0}", "[{0}]", "[{0}, {1}]", "[{0}, {1}, {2}]", "{{{0}: {1}}}", "{{{0}}}", "[{{{0}: {1}}}]", "{0}{1}"]
    getters = [getter for name, getter in vars(OnnxProperties).items() if not name.startswith("_")]
    value_count = 0
    for _ in range(300):
        values = {key: rng.choice(templates).format(*rng.choices(atoms, k=3)) for key in rng.sample(KEYS.split(), 8)}
        for getter in getters:
            with suppress(SemageoError):
                json.dumps(getter(OnnxProperties(values, "model.onnx")), allow_nan=False, ensure_ascii=False).encode()
                value_count += 1
    assert value_count > 300
