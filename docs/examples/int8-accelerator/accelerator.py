"""A target for an imagined accelerator that computes on int8 images with their channels last.

It compiles a quantized model, QDQ or QOperator, into a list of layers:

    python accelerator.py model.onnx batch=1 height=224 width=224
"""

import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

import irimport
from irimport import Array, DType, Target, Value, ops

ON_HOST = (ops.quantize, ops.dequantize, ops.transpose, ops.reshape)
"""What the driver does on the way in and out."""

ON_IMAGES = (ops.quantized_conv, ops.quantized_average_pool, ops.max_pool)
ON_TENSORS = (ops.quantized_matmul, ops.quantized_add, ops.quantized_mean, ops.requantize, ops.clip)


@dataclass(frozen=True)
class Layer:
    """One step of the accelerator.

    Attributes:
        kind: The name of a core op.
        reads: The buffer of each operand that is computed, by the operand's name.
        constants: The weights, scales and zero points, by the operand's name.
        settings: Strides, padding, bounds and the like.
        writes: The buffer of the result.
    """

    kind: str
    reads: dict[str, str]
    constants: dict[str, Array] = field(repr=False)
    settings: dict[str, Any]
    writes: str


@dataclass(frozen=True)
class Network:
    """What the accelerator loads. Calling it simulates the layers with the ops' references."""

    inputs: list[str]
    layers: list[Layer]
    outputs: list[str]

    def __call__(self, *arrays: Array) -> Any:
        """The outputs for these inputs; one output is returned bare."""
        buffers = dict(zip(self.inputs, arrays, strict=True))
        for layer in self.layers:
            op = ops.core_ops()[layer.kind]
            given = layer.constants | {role: buffers[name] for role, name in layer.reads.items()}
            operands = [given.get(formal.name) for formal in op.inputs]
            buffers[layer.writes] = np.asarray(op.compute(*operands, **layer.settings))
        results = tuple(buffers[name] for name in self.outputs)
        return results[0] if len(results) == 1 else results


def _is_int8(node: Any) -> bool:
    return node.inputs[0].dtype is node.outputs[0].dtype is DType.INT8


def _is_int8_image(node: Any) -> bool:
    return _is_int8(node) and node.inputs[0].rank == 4 and bool(node.params.get("channels_last"))


def _is_computed(node: Any) -> bool:
    """The driver converts activations. A weight must stay in quantized values."""
    return node.inputs[0].constant is None


def _layer(node: Any) -> Layer:
    pairs = zip(node.op.inputs, node.inputs, strict=True)
    given: dict[str, Value] = {formal.name: value for formal, value in pairs if value}
    return Layer(
        node.op_type,
        {role: value.name for role, value in given.items() if value.constant is None},
        {role: value.constant for role, value in given.items() if value.constant is not None},
        dict(node.params),
        node.outputs[0].name,
    )


class Accelerator(Target):
    """It asks for the passes that bring a model into its form, so that its users need not."""

    def __init__(self) -> None:
        super().__init__("accelerator", passes=["quantized", "channels_last", "fold_weights"])
        self.declare(*ON_IMAGES, when=_is_int8_image, parameters=["channels_last"])
        self.declare(*ON_TENSORS, when=_is_int8)
        self.declare(*ON_HOST, when=_is_computed)
        self.declare(ops.if_, ops.while_, ops.check, ops.read_dims, when=lambda _: False)

    def build(self, model: Any) -> Callable[..., Any]:
        """The list of layers. Its buffers have fixed sizes."""
        graph = model.graph
        for value in graph.inputs:
            if not all(isinstance(size, int) for size in value.shape):
                raise irimport.UnsupportedError(f"pin the sizes of {value.name}: {value.type}")
        inputs, outputs = ([value.name for value in ends] for ends in (graph.inputs, graph.outputs))
        return Network(inputs, [_layer(node) for node in graph.nodes], outputs)


ACCELERATOR = Accelerator()

if __name__ == "__main__":
    sizes = {name: int(size) for name, size in (pair.split("=") for pair in sys.argv[2:])}
    for each in irimport.build(sys.argv[1], ACCELERATOR, dims=sizes).layers:
        print(each)
