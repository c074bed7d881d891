"""Which element types each operator of ONNX takes."""

from __future__ import annotations

import functools

import attrs
import onnx
from onnx import defs

from irimport.formats.onnx.dtypes import DTYPE_CODES
from irimport.ir import DType

_BY_SPELLING = {
    f"tensor({onnx.TensorProto.DataType.Name(code).lower()})": dtype
    for dtype, code in DTYPE_CODES.items()
    if code in onnx.TensorProto.DataType.values()
}


@attrs.frozen
class Constraints:
    """The type variable of each input and output, and the tensors that each variable stands for."""

    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    dtypes: dict[str, frozenset[DType]]


@functools.cache
def constraints_of(domain: str, op_type: str, version: int) -> Constraints:
    """Those of one version of an operator."""
    schema = defs.get_schema(op_type, version, domain)
    # In onnx 1.20, a formal parameter's own `types` cannot be read.
    allowed = {each.type_param_str: each.allowed_type_strs for each in schema.type_constraints}
    variables = [formal.type_str for formal in (*schema.inputs, *schema.outputs)]
    return Constraints(
        tuple(formal.type_str for formal in schema.inputs),
        tuple(formal.type_str for formal in schema.outputs),
        {
            name: frozenset(filter(None, map(_BY_SPELLING.get, allowed.get(name, [name]))))
            for name in variables
        },
    )


@functools.cache
def first_opset_with(dtype: DType) -> int:
    """The oldest opset that has tensors of `dtype`."""
    opsets = range(11, defs.onnx_opset_version() + 1)
    found = (n for n in opsets if dtype in constraints_of("", "Cast", n).dtypes["T1"])
    return next(found, opsets[0])  # Complex numbers cannot be cast, and have always been there.
