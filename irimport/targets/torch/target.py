"""Which nodes PyTorch takes, and in which types their kernels see them."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch

from irimport import ops
from irimport.core.graph import CoreGraph, CoreModel, CoreNode, Value
from irimport.core.op import AnyOp, Tier
from irimport.ir import DType, SparseTensorType, TensorType, Type
from irimport.ir.errors import UnsupportedError
from irimport.ir.quotes import quoted
from irimport.targets.target import Target
from irimport.targets.torch import tensors
from irimport.targets.torch.anchors import followed_types
from irimport.targets.torch.emulation import WORKING, narrow, widen
from irimport.targets.torch.flat.graph import flat_module
from irimport.targets.torch.mixed_precision import with_wide_regions
from irimport.targets.torch.recorder import Operand, Traced
from irimport.targets.torch.shared_work import with_shared_work
from irimport.targets.torch.state import Stateful


class TorchTarget(Target):
    """Its kernels are traced: they get an `Operand` for each tensor, and record torch calls.

    Attributes:
        verbatim: The ops whose kernels take emulated types as they are stored.
    """

    def __init__(self) -> None:
        super().__init__("torch", from_numpy=tensors.from_numpy, to_numpy=tensors.to_numpy)
        self.verbatim: set[AnyOp] = set()

    def dtype_of(self, tensor: Any) -> DType:
        """The element type of a tensor."""
        return tensors.dtype_of(tensor)

    def carrier(self, dtype: DType) -> DType:
        """The element type of the tensors that hold `dtype`."""
        return tensors.carrier(dtype)

    def accepts(self, node: CoreNode) -> bool:
        """Whether the target takes `node` as it is."""
        values = _values(node)
        # Only the primitives know which of them mind that uint64 is computed as int64.
        if node.op.tier is Tier.COMPOSITE and DType.UINT64 in map(_emulated, values):
            return False
        return all(_is_held(value.type) for value in values) and super().accepts(node)

    def kernel(self, node: CoreNode) -> Callable[..., Any] | None:
        """The kernel that records `node`, if there is one."""
        kernel = super().kernel(node)
        if kernel is None or node.op in self.verbatim or not any(map(_emulated, _values(node))):
            return kernel
        return functools.partial(_in_working_types, kernel, node)

    def build(self, model: CoreModel) -> Callable[..., Any]:
        """The model as a `torch.fx.GraphModule`."""
        return flat_module(prepared(model.graph), self, followed_types(model.graph))

    def with_state(self, built: Callable[..., Any], model: CoreModel) -> Callable[..., Any]:
        """A module that has the state in buffers."""
        return Stateful(
            built, {s.before: tensors.from_numpy(s.initial.numpy()) for s in model.state}
        )

    def call(self, built: Callable[..., Any], inputs: Sequence[Any]) -> Any:
        """Without autograd, which would keep the intermediate values until the call ends."""
        with torch.no_grad():
            return built(*inputs)


torch_op = ops.define("torch")
"""Declares an op that exists only while a module is being built."""


def prepared(graph: CoreGraph) -> CoreGraph:
    """The graph that is recorded for one whose nodes are all accepted."""
    for value in (*graph.inputs, *graph.outputs, *graph.initializers):
        if not _is_held(value.type):
            raise UnsupportedError(f"{quoted(value.name)} is {value.type}, which PyTorch lacks")
    return with_shared_work(with_wide_regions(graph, followed_types(graph)))


def _values(node: CoreNode) -> list[Value]:
    return [value for value in (*node.inputs, *node.outputs) if value is not None]


def _is_held(type_: Type) -> bool:
    if isinstance(type_, TensorType | SparseTensorType):
        return isinstance(type_, TensorType) and type_.dtype is not DType.STRING
    return _is_held(type_.element)


def _emulated(value: Value) -> DType | None:
    type_ = value.type
    return type_.dtype if isinstance(type_, TensorType) and type_.dtype in WORKING else None


def _in_working_types(
    kernel: Callable[..., Any], node: CoreNode, /, *operands: Operand | None, **params: Any
) -> Any:
    def widened(x: Operand | None) -> Operand | None:
        if x is None or (dtype := _emulated(x.value)) is None:
            return x
        return Operand(x.value, widen(x, dtype), WORKING[dtype])

    def narrowed(result: Traced, value: Value) -> Traced:
        return result if (dtype := _emulated(value)) is None else narrow(result, dtype)

    results = kernel(*map(widened, operands), **params)
    if node.op.signature.returns_tuple:
        return [narrowed(results[index], value) for index, value in enumerate(node.outputs)]
    return narrowed(results, node.outputs[0])


TORCH = TorchTarget()
TORCH.verbatim |= {ops.identity, ops.shape_of, ops.cast, ops.bitcast}
