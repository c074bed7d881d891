"""Large models that are made on the spot."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

SIDE = 2048
LAYER_BYTES = 4 * SIDE * SIDE


def _model(nodes, last, width, stored):
    def declared(name):
        return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["batch", width])

    graph = helper.make_graph(nodes, "synthetic", [declared("v0")], [declared(last)], stored)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9)


def _products(weights):
    nodes = [
        helper.make_node("MatMul", [f"v{i}", w.name], [f"v{i + 1}"]) for i, w in enumerate(weights)
    ]
    return _model(nodes, f"v{len(weights)}", SIDE, weights)


def write_inline(path, size):
    """A chain of matrix products with `size` bytes of weights in the file itself."""
    data = np.random.default_rng(0).standard_normal((SIDE, SIDE), np.float32)
    weights = [numpy_helper.from_array(data + i, f"w{i}") for i in range(size // LAYER_BYTES)]
    onnx.save(_products(weights), path)


def write_external(path, size):
    """The same, with the weights in a file beside it."""
    data, weights = np.random.default_rng(0).standard_normal((SIDE, SIDE), np.float32), []
    with path.with_suffix(".data").open("wb") as file:
        for index in range(size // LAYER_BYTES):
            weight = onnx.TensorProto(
                name=f"w{index}", data_type=1, dims=data.shape, data_location=1
            )
            place = {"location": path.stem + ".data", "offset": file.tell(), "length": LAYER_BYTES}
            for key, value in place.items():
                weight.external_data.add(key=key, value=str(value))
            file.write(np.roll(data, index, 0) / np.float32(SIDE**0.5))  # Results stay finite.
            weights.append(weight)
    onnx.save(_products(weights), path)


CHAINS = {
    "elementwise": [("Add", ["b"], {}), ("Relu", [], {}), ("Mul", ["b"], {}), ("Tanh", [], {})],
    "half constants": [("Constant", [], {}), ("Add", [], {})],
    "a fifth rewritten": [
        ("MatMul", ["w"], {}),
        ("Add", ["b"], {}),
        ("Relu", [], {}),
        ("Mul", ["b"], {}),
        ("LeakyRelu", [], {"alpha": 0.1}),
        ("Transpose", [], {"perm": [1, 0]}),
        ("Transpose", [], {"perm": [1, 0]}),
        ("Tanh", [], {}),
        ("Sub", ["v0"], {}),
        ("Softmax", [], {"axis": -1}),
    ],
}
"""Steps that repeat: an operator, its further inputs and its attributes."""


def write_chain(path, count, steps):
    """`count` small named nodes in one chain. Each Constant is a new number for the next node."""
    nodes, unread = [], ["v0"]
    for index in range(count):
        op_type, more, attributes = steps[index % len(steps)]
        output, inputs = f"v{index + 1}", [*unread, *more]
        unread = [*unread, output] if op_type == "Constant" else [output]
        if op_type == "Constant":
            inputs, attributes = [], {"value": numpy_helper.from_array(np.float32(index + 1))}
        nodes.append(helper.make_node(op_type, inputs, [output], f"node{index}", **attributes))
    arrays = {"w": np.eye(8, dtype=np.float32), "b": np.arange(8, dtype=np.float32)}
    stored = [numpy_helper.from_array(array, name) for name, array in arrays.items()]
    onnx.save(_model(nodes, f"v{count}", 8, stored), path)
