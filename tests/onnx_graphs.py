"""Tiny ONNX detectors in each output layout. Per tile, they find one red, one green and one blue rectangle exactly."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

CLASS_NAMES = ["car", "truck", "boat"]
SCORE = 0.9
ANGLE = -0.5
"""The angle that a rotated layout gives to every box."""

X0, Y0, X1, Y1, PRESENT = np.eye(5)
CORNERS = [X0, Y0, X1, Y1]
CENTER_AND_SIZE = [(X0 + X1) / 2, (Y0 + Y1) / 2, X1 - X0, Y1 - Y0]


def _list_values(layout, class_id, class_count):
    """Return each value of a class's row as a linear combination of its box and its presence."""
    one_hot = [PRESENT * (index == class_id) for index in range(class_count)]
    scores = [SCORE * value for value in one_hot]
    return {
        "yolov5": [*CENTER_AND_SIZE, SCORE / 0.95 * PRESENT, *(0.95 * value for value in one_hot)],
        "yolov8": [*CENTER_AND_SIZE, *scores],
        "yolov8-obb": [*CENTER_AND_SIZE, *scores, ANGLE * PRESENT],
        "end-to-end": [*CORNERS, SCORE * PRESENT, class_id * PRESENT],
        "end-to-end-obb": [*CENTER_AND_SIZE, SCORE * PRESENT, class_id * PRESENT, ANGLE * PRESENT],
        "yolov7-end-to-end": [0 * PRESENT, *CORNERS, class_id * PRESENT, SCORE * PRESENT],
    }[layout]


class GraphBuilder:
    def __init__(self):
        self.nodes, self.initializers = [], []

    def add(self, operator, *inputs, output_count=1, **attributes):
        """Add a node and return its last output. An input that is not a name becomes an initializer."""
        names = [value if isinstance(value, str) else self._add_initializer(value) for value in inputs]
        outputs = [f"node{len(self.nodes)}_{index}" for index in range(output_count)]
        self.nodes.append(helper.make_node(operator, names, outputs, **attributes))
        return outputs[-1]

    def _add_initializer(self, value):
        array = np.asarray(value)
        array = array.astype(np.float32 if array.dtype.kind == "f" else np.int64)
        self.initializers.append(numpy_helper.from_array(array, f"constant{len(self.initializers)}"))
        return self.initializers[-1].name

    def save(self, path, input_shape, outputs, properties, element_type=TensorProto.FLOAT, **save_options):
        graph = helper.make_graph(
            self.nodes,
            "detector",
            [helper.make_tensor_value_info("images", element_type, input_shape)],
            [helper.make_tensor_value_info(name, element_type, None) for name in outputs],
            self.initializers,
        )
        model = helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 17)])
        helper.set_model_props(model, {key: str(value) for key, value in properties.items() if value is not None})
        onnx.save(model, path, format="protobuf", **save_options)
        return path


def _add_painted_boxes(add, standardization):
    """Return x0, y0, x1, y1 and presence, as `(batch, band, 1, 5)`."""
    images = add("Cast", "images", to=TensorProto.FLOAT)
    if standardization:
        mean, std = np.reshape(standardization, (2, 1, 3, 1, 1))
        images = add("Add", add("Mul", images, std), mean)
    contrasts = add("Sub", images, add("ReduceMean", images, axes=[1]))
    # Pixels that are not scaled to the range from 0 to 1 match nothing.
    is_painted = add("And", add("Greater", contrasts, 0.4), add("Less", contrasts, 0.6))
    mask = add("Cast", is_painted, to=TensorProto.FLOAT)
    ends = [add("CumSum", add("Add", add("Mul", mask, 0.0), 1.0), axis) for axis in (3, 2)]
    starts = [add("ReduceMin", add("Where", is_painted, add("Sub", end, 1.0), 4096.0), axes=[2, 3]) for end in ends]
    maxima = [add("ReduceMax", values, axes=[2, 3]) for values in [*(add("Mul", end, mask) for end in ends), mask]]
    return add("Concat", *starts, *maxima, axis=3)


def write_detector(
    path,
    layout="yolov8",
    *,
    input_shape=(1, 3, 128, 128),
    class_count=3,
    row_count=None,
    transposed=None,
    top_k=False,
    half=False,
    standardization=None,
    value_scales=1.0,
    raw_outputs=False,
    external_data=False,
    **properties,
):
    """Write a detector with Ultralytics' `names`. A property of None is left out.

    By default, `row_count` is that of a real model with an input of 128 px.
    """
    builder = GraphBuilder()
    add = builder.add
    weights = np.zeros((3, 5, len(_list_values(layout, 0, class_count))))
    for class_id in range(class_count):
        weights[class_id] = np.transpose(_list_values(layout, class_id, class_count)) * value_scales
    rows = add("Squeeze", add("MatMul", _add_painted_boxes(add, standardization), weights), [2])
    if layout == "yolov7-end-to-end":
        rows = add("Add", rows, np.arange(input_shape[0])[:, None, None] * np.eye(7)[0])
        rows = add("Reshape", rows, [-1, 7])
        rows = add("Compress", rows, add("Greater", add("Gather", rows, 6, axis=1), 0.0), axis=0)
    else:
        row_count = row_count or (300 if layout.startswith("end") else 1008 if layout == "yolov5" else 336)
        rows = add("Pad", rows, [0, 0, 0, 0, row_count - 3, 0])
    if top_k:
        order = add("TopK", add("Gather", rows, [4], axis=2), [row_count], axis=1, output_count=2)
        value_count = weights.shape[2]
        sliced_rows = add("Slice", add("Concat", rows, rows, axis=2), [0], [value_count], [2])  # As in YOLO26.
        rows = add("GatherElements", sliced_rows, add("Tile", order, [1, 1, value_count]), axis=1)
    if layout.startswith("yolov8") if transposed is None else transposed:
        rows = add("Transpose", rows, perm=[0, 2, 1])
    element_type = TensorProto.FLOAT16 if half else TensorProto.FLOAT
    outputs = [add("Cast", rows, to=element_type), *([add("Unsqueeze", "images", [4])] if raw_outputs else [])]
    properties = {"names": dict(enumerate(CLASS_NAMES[:class_count]))} | properties
    options = (
        {"save_as_external_data": True, "location": "weights.data", "size_threshold": 200} if external_data else {}
    )
    return builder.save(path, input_shape, outputs, properties, element_type, **options)


def write_zero_graph(path, *output_shapes, input_shape=(1, 3, 128, 128), operator="Identity", **properties):
    """Write a graph whose outputs are zeros of `output_shapes`."""
    builder = GraphBuilder()
    zero = builder.add("Mul", builder.add("ReduceMean", builder.add(operator, "images"), keepdims=0), 0.0)
    outputs = [builder.add("Expand", zero, list(shape)) for shape in output_shapes]
    return builder.save(path, input_shape, outputs, properties)
