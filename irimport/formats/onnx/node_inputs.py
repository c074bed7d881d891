"""The types of a lone node's inputs, which only their values and its schema tell."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import onnx

from irimport.formats.onnx.format import ONNX
from irimport.formats.onnx.graph import standard_domain
from irimport.formats.onnx.schemas import OnnxOpDef
from irimport.ir import DType, MapType, OptionalType, SequenceType, Tensor, TensorType, Type
from irimport.ir.errors import InputError
from irimport.ir.quotes import listed, quoted
from irimport.ir.tensors import as_array
from irimport.ir.types import join


def node_inputs(
    node: onnx.NodeProto, inputs: Sequence[Any] | Mapping[str, Any], opset: int
) -> tuple[dict[str, Any], dict[str, Type]]:
    """The value and the type of each input of `node`, by name."""
    given = dict(inputs) if isinstance(inputs, Mapping) else _by_name(node, inputs)
    names = [name for name in node.input if name]
    if missing := [name for name in names if name not in given]:
        raise InputError(f"input {quoted(missing[0])} is missing: the node reads {listed(names)}")
    has_subgraphs = any(attribute.HasField("g") for attribute in node.attribute)
    if not has_subgraphs and (unknown := given.keys() - names):
        raise InputError(
            f"there is no input {quoted(min(unknown))}: the node reads {listed(names)}"
        )
    arrays = (x for x in given.values() if isinstance(x, np.ndarray) and x.ndim)
    types = {}
    try:
        beside = Tensor(next(arrays, np.float32(0))).dtype
        for name, value in given.items():
            types[name] = _type_of(value, _kinds(node, name, opset), beside)
    except (ValueError, TypeError, AttributeError) as error:
        raise InputError(f"the inputs do not suit {node.op_type}: {error}") from error
    return given, types


def _by_name(node: onnx.NodeProto, inputs: Sequence[Any]) -> dict[str, Any]:
    """Skipped inputs, and those that are read twice, may be left out."""
    inputs = [inputs] if isinstance(inputs, np.ndarray) and len(node.input) == 1 else list(inputs)
    present = [name for name in node.input if name]
    forms = [present, list(node.input), list(dict.fromkeys(present))]
    names = next((each for each in forms if len(each) == len(inputs)), None)
    if names is None:
        raise InputError(f"{len(inputs)} inputs were given, but the node reads {listed(present)}")
    given: dict[str, Any] = {}
    for name, value in zip(names, inputs, strict=True):
        earlier = given.setdefault(name, value) if name else value
        if earlier is not value and not np.array_equal(earlier, value):
            raise InputError(f"input {quoted(name)} is given two different values")
    return given


def _kinds(node: onnx.NodeProto, name: str, opset: int) -> Collection[str]:
    """Which of "tensor", "seq", "optional" and "map" the schema allows; all, if there is none."""
    definition = ONNX.definition(standard_domain(node.domain), node.op_type, opset)
    if not isinstance(definition, OnnxOpDef) or name not in node.input or not definition.inputs:
        return ("tensor", "seq", "optional", "map")
    formals = definition.schema.inputs
    formal = formals[min(list(node.input).index(name), len(formals) - 1)]
    allowed = {c.type_param_str: c.allowed_type_strs for c in definition.schema.type_constraints}
    return {text.partition("(")[0] for text in allowed.get(formal.type_str, [formal.type_str])}


def _type_of(value: Any, kinds: Collection[str], beside: DType) -> Type:
    """What holds no element to tell its dtype takes that of the tensor `beside` it."""
    if value is None:
        if "optional" not in kinds:
            raise ValueError("None is given for an input that is not of an optional type")
        return OptionalType(TensorType(beside, None))
    if "tensor" not in kinds and "seq" not in kinds and "optional" in kinds:
        return OptionalType(_type_of(value, ("tensor", "seq"), beside))
    if isinstance(value, Mapping):
        keys, items = (as_array(list(part)) for part in (value, value.values()))
        return MapType(
            Tensor(keys).dtype if value else DType.INT64, TensorType(Tensor(items).dtype, ())
        )
    is_list = isinstance(value, list | tuple) and "seq" in kinds
    if not is_list or ("tensor" in kinds and not (value and isinstance(value[0], np.ndarray))):
        return Tensor(value).type
    element: Type | None = Tensor(value[0]).type if value else TensorType(beside, None)
    for item in value:
        if element is None or (element := join(element, Tensor(item).type)) is None:
            raise ValueError("the items of a sequence differ in dtype")
    assert element is not None
    return SequenceType(element)
