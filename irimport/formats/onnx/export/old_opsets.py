"""Operators as they were before opset 13. The writers emit them as they have been since."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from irimport.formats.onnx.export.emitter import Emitter, NeedsOpsetError, Term
from irimport.ir import DType, TensorType, Type

FIRST_USUAL_OPSET = 13


class Call(NamedTuple):
    """The arguments of `Emitter.emit_several`."""

    operator: str
    types: Sequence[Type]
    inputs: Sequence[Any]
    attributes: Mapping[str, Any]


Adapter: TypeAlias = Callable[[Emitter, Call], Call | Term]
"""Gives a call that the opset has, or else emits others and gives their result."""


def _as_attribute(name: str, out: Emitter, call: Call) -> Call:  # noqa: ARG001
    x, *listed = call.inputs
    given = {name: listed[0].initializer.numpy().tolist()} if listed else {}
    return call._replace(inputs=[x], attributes={**call.attributes, **given})


def _softmax(out: Emitter, call: Call) -> Call | Term:
    """It took all the axes from `axis` on as one."""
    (x,), axis = call.inputs, call.attributes["axis"]
    if all(size == 1 for size in x.shape[axis + 1 :]):
        return call
    perm = list(range(x.rank))
    perm[axis], perm[-1] = perm[-1], perm[axis]
    swapped = TensorType(x.dtype, [x.shape[each] for each in perm])
    y = out.emit(
        call.operator, swapped, out.emit("Transpose", swapped, x, perm=perm), axis=perm[axis]
    )
    return out.emit("Transpose", call.types[0], y, perm=perm)


def _resize(out: Emitter, call: Call) -> Call:
    """The region and the scales were empty where they are absent now."""
    return call._replace(inputs=[x or out.constant([], DType.FLOAT32) for x in call.inputs])


def _chosen(out: Emitter, type_: Type, x: Term, y: Term, *, is_max: bool) -> Term:
    assert isinstance(type_, TensorType)
    is_less = out.emit("Less", TensorType(DType.BOOL, type_.shape), *((x, y) if is_max else (y, x)))
    return out.emit("Where", type_, is_less, y, x)


def _extreme(out: Emitter, call: Call) -> Call | Term:
    """Integers came in opset 12."""
    if out.opset >= 12 or call.inputs[0].dtype.is_float:
        return call
    choose = functools.partial(_chosen, out, call.types[0], is_max=call.operator == "Max")
    return functools.reduce(choose, call.inputs)  # type: ignore[no-any-return]


def _clip(out: Emitter, call: Call) -> Call | Term:
    """Integers came in opset 12, and so did onnxruntime's kernel for float64."""
    x, *bounds = call.inputs
    if out.opset >= 12 or x.dtype in (DType.FLOAT32, DType.FLOAT16):
        return call
    for operator, bound in zip(("Max", "Min"), bounds, strict=False):
        x = x if bound is None else out.emit(operator, call.types[0], x, bound)
    return x  # type: ignore[no-any-return]


def _on_tensors(out: Emitter, call: Call) -> Call:  # noqa: ARG001
    if not all(isinstance(type_, TensorType) for type_ in call.types):
        raise NeedsOpsetError(f"{call.operator} on sequences", FIRST_USUAL_OPSET)
    return call


ADAPTERS: Mapping[str, Adapter] = {
    "Clip": _clip,
    "If": _on_tensors,
    "LogSoftmax": _softmax,
    "Loop": _on_tensors,
    "Max": _extreme,
    "Min": _extreme,
    "ReduceSum": functools.partial(_as_attribute, "axes"),
    "Resize": _resize,
    "Softmax": _softmax,
    "Split": functools.partial(_as_attribute, "split"),
    "Squeeze": functools.partial(_as_attribute, "axes"),
    "Unsqueeze": functools.partial(_as_attribute, "axes"),
}
