"""A model around one node."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from irimport.formats.onnx.encoder import type_proto
from irimport.formats.onnx.model import OnnxModel
from irimport.formats.onnx.tensors import TensorReader
from irimport.ir import Array, Tensor, Type


def single_node_model(node: onnx.NodeProto, types: Mapping[str, Type], opset: int) -> OnnxModel:
    """A model whose inputs have `types`, with `node`'s domain at `opset`."""
    declared = [helper.make_value_info(name, type_proto(type_)) for name, type_ in types.items()]
    outputs = [onnx.ValueInfoProto(name=name) for name in node.output if name]
    opsets = [helper.make_opsetid(node.domain, opset)]
    proto = helper.make_model(
        helper.make_graph([node], node.op_type, declared, outputs),
        opset_imports=opsets,
        ir_version=helper.find_min_ir_version_for(opsets, ignore_unknown=True),
    )
    return OnnxModel(proto, TensorReader())


def model_of(
    operator: str,
    inputs: Sequence[Array | None],
    attributes: Mapping[str, Any],
    outputs: int,
    opset: int,
) -> OnnxModel:
    """A model of one node of `operator`, whose inputs are x0, x1 and so on."""
    domain, _, op_type = operator.rpartition("::")
    names = ["" if x is None else f"x{index}" for index, x in enumerate(inputs)]
    node = helper.make_node(op_type, names, [f"y{i}" for i in range(outputs)], domain=domain)
    for name, value in attributes.items():
        held = numpy_helper.from_array(value) if isinstance(value, np.ndarray) else value
        node.attribute.append(helper.make_attribute(name, held))
    types = {name: Tensor(x).type for name, x in zip(names, inputs, strict=True) if x is not None}
    return single_node_model(node, types, opset)
