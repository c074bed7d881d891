"""One view of the ops that multiply a tensor by a stored weight."""

from __future__ import annotations

import fnmatch
from collections.abc import Iterable, Sequence
from typing import Any

import attrs
import numpy as np

from irimport import ops
from irimport.core.builder import stored
from irimport.core.graph import CoreGraph, CoreNode, Value, all_nodes
from irimport.core.rebuild import Rebuilder
from irimport.ir import Array, IRTensor, Provenance, Tensor
from irimport.ir.errors import InputError
from irimport.ir.quotes import quoted
from irimport.ir.scopes import scope_path

LAYER_OPS = (ops.conv, ops.conv_transpose, ops.linear, ops.matmul)


@attrs.frozen(eq=False)
class Layer:
    """A convolution or a product, whose weight and bias are stored floats."""

    node: CoreNode
    x: Value
    weight: Value
    bias: Value | None

    @property
    def y(self) -> Value:
        """The result."""
        return self.node.outputs[0]

    @property
    def is_product(self) -> bool:
        """Whether it is no convolution."""
        return self.node.op in (ops.linear, ops.matmul)

    @property
    def groups(self) -> int:
        """The number of groups of channels that it keeps apart."""
        return int(self.node.params.get("groups", 1))

    @property
    def axis(self) -> int:
        """That of the channels, in `x` and in `y`."""
        return self.x.rank - 1 if self.is_product or self.node.params["channels_last"] else 1

    @property
    def weight_axis(self) -> int | None:
        """The axis of the weight that has the output channels, if one has them all."""
        if self.node.op is ops.conv or self.node.params.get("transposed"):
            return 0
        return 1 if self.groups == 1 else None

    @property
    def sees_only_x(self) -> bool:
        """Whether each sum has an element of `x` for each of the weight, and no padding."""
        params = self.node.params
        is_unpadded = self.node.op is ops.conv and {*params["before"], *params["after"]} == {0}
        return self.is_product or is_unpadded

    def split(self, weight: Array) -> Array:
        """An array of the weight's shape as [groups, outputs, inputs, taps]."""
        parts = weight.reshape(self.groups, len(weight) // self.groups, weight.shape[1], -1)
        return parts if self.weight_axis == 0 else parts.swapaxes(1, 2)

    def joined(self, parts: Array) -> Array:
        """The inverse of `split`."""
        shape: Any = self.weight.shape
        return (parts if self.weight_axis == 0 else parts.swapaxes(1, 2)).reshape(shape)

    def arrays(self) -> tuple[Array, Array]:
        """The weight, split, and the bias, which may be zeros."""
        parts = self.split(np.asarray(self.weight.constant))
        zeros = np.zeros(parts.shape[0] * parts.shape[1], parts.dtype)
        return parts, zeros if self.bias is None else np.asarray(self.bias.constant)

    def emit(self, new: Rebuilder, x: Value, weight: Value, bias: Array | None) -> Value:
        """The same op on other operands. Without a `bias` it has its own."""
        given = self.bias
        if bias is not None and (given or bias.any()):
            name = given.name if given and given.is_weight else f"{self.weight.name}_bias"
            given = weight_like(given or self.weight, Tensor(bias.astype(np.float32)), name)
        op = ops.linear if self.node.op is ops.matmul and given else self.node.op
        y: Value = op(x, weight, *[given] if given else [], **new.params(self.node))
        return y

    def with_arrays(self, new: Rebuilder, x: Value, parts: Array, bias: Array) -> Value:
        """The same op with other `arrays`."""
        tensor = Tensor(self.joined(parts).astype(np.float32))
        return self.emit(new, x, weight_like(self.weight, tensor, self.weight.name), bias)


def weight_like(origin: Value, tensor: IRTensor, name: str) -> Value:
    """A weight that is made from `origin`. It is never folded, even if that was a mere constant."""
    return stored(tensor, name, origin.provenance.derived() if origin.is_weight else Provenance())


def layer_of(node: CoreNode) -> Layer | None:
    """`node` as a layer, if it is one."""
    if node.op not in LAYER_OPS:
        return None
    x, weight, bias, *_ = *node.inputs, None
    assert x is not None and weight is not None
    if weight.initializer is None or (bias and bias.initializer is None) or not x.has_rank:
        return None
    is_stack = node.op is ops.matmul and weight.rank != 2
    if is_stack or not (weight.dtype.is_float and weight.size) or node.outputs[0].binds:
        return None
    return Layer(node, x, weight, bias)


def label_of(node: CoreNode) -> str:
    """What a user calls `node`: its scope, or else the name of the source node that began it."""
    return scope_path(node.scope) or (node.sources[0].name if node.sources else node.op_type)


def is_excluded(node: CoreNode, globs: Iterable[str]) -> bool:
    """Whether a glob matches a module that `node` lies in, or the name of a source node."""
    paths = [scope_path(node.scope[:end]) for end in range(1, len(node.scope) + 1)]
    names = [*paths, *(source.name for source in node.sources)]
    return any(glob in names or fnmatch.filter(names, glob) for glob in globs)


def check_globs(graph: CoreGraph, globs: Sequence[str]) -> None:
    """Raise `InputError` for one that matches nothing."""
    nodes = all_nodes(graph)
    for glob in globs:
        if not any(is_excluded(node, [glob]) for node in nodes):
            example = next((label_of(node) for node in nodes if layer_of(node)), "")
            raise InputError(
                f"{quoted(glob)} matches no scope and no node. The first layer is {quoted(example)}"
            )
