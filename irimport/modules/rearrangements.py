"""Values that hold only elements of stored tensors: transposed, cut, joined or cast."""

from __future__ import annotations

from collections.abc import Callable, Collection, Container, Mapping, Sequence

import attrs
import numpy as np

from irimport import ops
from irimport.core.builder import stored
from irimport.core.graph import CoreGraph, CoreNode, Value, all_nodes
from irimport.ir import Array, DType, IRTensor, Provenance
from irimport.passes.weights.computed import kernel_of

_MAX_DEPTH = 16


def rearranged_weights(graph: CoreGraph) -> Mapping[Value, Sequence[Value]]:
    """Each value that holds only elements of stored tensors, with the weights among those."""
    return rearrangements(graph, lambda value: value.in_checkpoint)


def rearrangements(
    graph: CoreGraph, counts: Callable[[Value], bool]
) -> Mapping[Value, Sequence[Value]]:
    """The same, with the stored tensors for which `counts` is true."""
    origins = {value: [value] * counts(value) for value in graph.initializers}
    depths = dict.fromkeys(origins, 0)
    for node in all_nodes(graph):
        operands = [value for value in node.inputs if value is not None]
        if _rearranges(node) and all(depths.get(v, _MAX_DEPTH) < _MAX_DEPTH for v in operands):
            for value in node.outputs:
                origins[value] = list(dict.fromkeys(w for v in operands for w in origins[v]))
                depths[value] = 1 + max(map(depths.__getitem__, operands))
    return origins


def _rearranges(node: CoreNode) -> bool:
    op = node.op
    if op is ops.cast:
        return all(
            v and v.dtype.is_float and v.dtype.bits >= 16 for v in (*node.inputs, *node.outputs)
        )
    return (op.traits.view or op is ops.concat) and op.compute is not None and not node.symbols


def array_of(value: Value) -> Array:
    """The elements of a stored value."""
    assert value.initializer is not None
    return value.initializer.numpy()


def _elements(value: Value, load: Callable[[Value], Array], *, casts: bool = True) -> Array:
    """Those of a rearranged value, if `load` gives those of each stored tensor."""
    if (node := value.producer) is None:
        return load(value)
    arrays = [_elements(operand, load, casts=casts) for operand in node.inputs if operand]
    if node.op is ops.cast and not casts:
        return arrays[0]
    elements: Array = kernel_of(node.op, node.params, node.outputs.index(value))(*arrays)
    return elements


@attrs.frozen(eq=False)
class RearrangedTensor(IRTensor):
    """The elements of `value`, which an earlier graph had. They are computed when they are read."""

    value: Value
    dtype: DType
    shape: tuple[int, ...]
    name: str

    def numpy(self) -> Array:
        """The data, computed anew."""
        return np.asarray(_elements(self.value, array_of), self.dtype.numpy, order="C")


def as_weight(value: Value, name: str, provenance: Provenance) -> Value:
    """A weight that holds the elements of a stored or rearranged `value`."""
    tensor = RearrangedTensor(value, value.dtype, tuple(map(int, value.shape)), name)  # type: ignore[arg-type]
    return stored(tensor, name, provenance)


def sources_of(value: Value, among: Container[Value]) -> list[Value]:
    """Those `among` the weights of a converted model that a weight of its tree is made of."""
    if value in among:
        return [value]
    if isinstance(value.initializer, RearrangedTensor):
        return sources_of(value.initializer.value, among)
    operands = filter(None, value.producer.inputs if value.producer else ())
    return [*dict.fromkeys(source for each in operands for source in sources_of(each, among))]


def _numbered(weights: Collection[Value]) -> Callable[[Value], Array]:
    """A `load` that gives each element of `weights` a number of its own, and any other 0."""
    starts = dict(zip(weights, np.cumsum([1, *(w.size for w in weights)]), strict=False))

    def load(value: Value) -> Array:
        assert value.initializer is not None
        if value not in starts:
            return np.zeros(value.initializer.shape, np.int64)
        return np.arange(value.initializer.size).reshape(value.initializer.shape) + int(
            starts[value]
        )

    return load


def are_apart(values: Collection[Value], origins: Mapping[Value, Sequence[Value]]) -> bool:
    """Whether no element of a weight is twice in `values`."""
    weights = dict.fromkeys(weight for value in values for weight in origins[value])
    if len(values) == 1 and all(map(_only_moves, values)):
        return True
    load = _numbered(weights)
    taken = np.concatenate([_elements(value, load, casts=False).ravel() for value in values])
    return bool((np.bincount(taken)[1:] <= 1).all())


def _only_moves(value: Value | None) -> bool:
    while value is not None and (node := value.producer) is not None:
        value = node.inputs[0] if node.op in (ops.transpose, ops.reshape, ops.cast) else None
    return value is not None


def original_of(value: Value, weights: Sequence[Value]) -> Value | None:
    """The one of `weights` that `value` is again, element for element, if there is one."""
    alike = [weight for weight in weights if weight.shape == value.shape]
    load = _numbered(weights)
    numbers = _elements(value, load, casts=False) if alike else None
    return next((weight for weight in alike if np.array_equal(numbers, load(weight))), None)  # type: ignore[arg-type]
