"""A model around one node."""

from __future__ import annotations

from collections.abc import Mapping

import onnx
from onnx import helper

from irimport.ir import Array, DType
from irimport.ir.codes import DTYPE_CODES
from irimport.sources.onnx.model import OnnxModel
from irimport.sources.onnx.tensors import TensorReader


def single_node_model(node: onnx.NodeProto, inputs: Mapping[str, Array], opset: int) -> OnnxModel:
    """A model whose inputs have the types of `inputs`, with `node`'s domain at `opset`."""
    declared = [
        helper.make_tensor_value_info(name, DTYPE_CODES[DType.from_numpy(x.dtype)], x.shape)
        for name, x in inputs.items()
    ]
    outputs = [onnx.ValueInfoProto(name=name) for name in node.output if name]
    opsets = [helper.make_opsetid(node.domain, opset)]
    proto = helper.make_model(
        helper.make_graph([node], node.op_type, declared, outputs),
        opset_imports=opsets,
        ir_version=helper.find_min_ir_version_for(opsets, ignore_unknown=True),
    )
    return OnnxModel(proto, TensorReader())
