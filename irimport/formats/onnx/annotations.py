"""Stating the scales and zero points of a graph's inputs and outputs in its proto."""

from __future__ import annotations

from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

from irimport.ir import IRGraph, TensorType
from irimport.ir.names import Names


def annotate_quantization(proto: onnx.GraphProto, graph: IRGraph) -> None:
    """Add a `quantization_annotation` for each input and output that has one scale."""
    names = Names()
    ends = {v: v.quantization for v in (*graph.inputs, *graph.outputs) if v.quantization}
    for name in _value_names(proto) if ends else ():
        names.fresh(name)

    def stored(data: Any, wish: str) -> str:
        """Runtimes warn of an initializer that no node reads, so one that is there is preferred."""
        tensor = numpy_helper.from_array(data)
        for other in proto.initializer:
            if not other.dims and _content(other) == _content(tensor):
                return str(other.name)
        tensor.name = names.fresh(wish)
        proto.initializer.append(tensor)
        return str(tensor.name)

    for value, quantization in ends.items():
        if len(quantization.scales) > 1 or not isinstance(value.type, TensorType):
            continue
        scale = np.array(quantization.scales[0], np.float32)
        zero = np.array(quantization.zero_points[0]).astype(value.type.dtype.numpy)
        parameters = proto.quantization_annotation.add(tensor_name=value.name)
        add = parameters.quant_parameter_tensor_names.add
        add(key="SCALE_TENSOR", value=stored(scale, f"{value.name}_scale"))
        add(key="ZERO_POINT_TENSOR", value=stored(zero, f"{value.name}_zero_point"))


def _content(tensor: onnx.TensorProto) -> tuple[int, bytes]:
    return tensor.data_type, tensor.raw_data


def _value_names(proto: onnx.GraphProto) -> set[str]:
    names = {*(each.name for each in proto.input), *(each.name for each in proto.initializer)}
    for node in proto.node:
        names.update(node.output)
        for attribute in node.attribute:
            if attribute.HasField("g"):
                names |= _value_names(attribute.g)
    return names
