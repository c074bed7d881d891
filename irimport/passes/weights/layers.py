"""Folding batch normalization, scales and biases into the convolution or product before them."""

from __future__ import annotations

import collections
from collections.abc import Iterator, Mapping, Sequence

import attrs
import numpy as np

from irimport import ops
from irimport.core.builder import stored_like
from irimport.core.folding import is_small
from irimport.core.graph import CoreGraph, CoreNode, SourceNode, Value, all_nodes, all_uses
from irimport.core.rebuild import Rebuilder, rebuild
from irimport.ir import Array, DType, Tensor
from irimport.passes.weights.computed import folded, folded_name
from irimport.passes.weights.rounding import Affine, is_finite_in, scaled, scales_safely

_LAYERS = (ops.conv, ops.conv_transpose, ops.linear, ops.matmul)

_HARMLESS_FACTOR = 2.0**32
"""Neither this factor nor its reciprocal takes a working model's float32 weights out of range."""


@attrs.frozen(eq=False)
class _Chain:
    """A `layer` and the nodes after it up to `last`, which come to `affine`, then `perm`.

    Attributes:
        before: The chain without `last`.
        axis: Where the channels lie in the result of `last`.
        shifter: The first stored value that went into the shift.
        normalizes: Whether one of the nodes is a batch normalization.
    """

    layer: CoreNode
    last: CoreNode
    before: _Chain | None
    axis: int
    perm: tuple[int, ...]
    affine: Affine
    shifter: Value | None
    normalizes: bool = False

    @property
    def nodes(self) -> list[CoreNode]:
        return [each.last for each in self.prefixes()][::-1]

    def prefixes(self) -> Iterator[_Chain]:
        """The chain and those that it begins with, the longest first."""
        chain: _Chain | None = self
        while chain is not None:
            yield chain
            chain = chain.before

    def then(
        self, node: CoreNode, factor: Array | float, shift: Array | float, shifter: Value | None
    ) -> _Chain | None:
        if self.affine.recovers(factor, node.outputs[0].dtype):
            return None
        return attrs.evolve(
            self,
            last=node,
            before=self,
            affine=self.affine.then(factor, shift),
            shifter=self.shifter or shifter,
            normalizes=self.normalizes or node.op is ops.batch_norm,
        )


def fold_into_layers(graph: CoreGraph) -> CoreGraph:
    """`graph` with one layer in place of each chain."""
    uses = collections.Counter(all_uses(graph))
    graphs = [graph, *(subgraph for node in all_nodes(graph) for subgraph in node.subgraphs)]
    with np.errstate(all="ignore"):
        chains = {chain.last: chain for each in graphs for chain in _chains(each, uses)}
    inner = {node for chain in chains.values() for node in chain.nodes[:-1]}

    def visit(node: CoreNode, new: Rebuilder) -> Value | tuple[()] | None:
        if node in chains:
            return _emit(chains[node], new)
        return () if node in inner else None

    return rebuild(graph, visit) if chains else graph


def _chains(graph: CoreGraph, uses: Mapping[Value | None, int]) -> Iterator[_Chain]:
    readers = {value: node for node in graph.nodes for value in node.inputs if uses[value] == 1}
    for layer in graph.nodes:
        if longest := _longest(layer, readers):
            chains = (each for each in longest.prefixes() if each.last.op is not ops.transpose)
            if best := next((each for each in chains if each.before and _pays(each, uses)), None):
                yield best


def _longest(layer: CoreNode, readers: Mapping[Value | None, CoreNode]) -> _Chain | None:
    chain = _started(layer)
    while chain and (reader := readers.get(chain.last.outputs[0])):
        longer = _extended(chain, reader)
        if longer is None:
            break
        if longer.affine.cancels(layer.outputs[0].dtype):
            # Nor may the large shift become a bias: a kernel may round each partial sum with it.
            return next((each for each in chain.prefixes() if not each.affine.shift.any()), None)
        chain = longer
    return chain


def _parts(layer: CoreNode) -> tuple[Value, Value, Value | None]:
    x, weight, *bias = layer.inputs
    assert x is not None and weight is not None
    return x, weight, bias[0] if bias else None


def _started(layer: CoreNode) -> _Chain | None:
    if layer.op not in _LAYERS:
        return None
    (_, weight, bias), result = _parts(layer), layer.outputs[0]
    if weight.initializer is None or (bias and bias.initializer is None):
        return None
    is_product = layer.op in (ops.linear, ops.matmul)
    if not (weight.is_weight and weight.dtype.is_float and result.has_rank) or result.binds:
        return None
    if is_product and weight.rank != 2:
        return None
    axis = result.rank - 1 if is_product or layer.params.get("channels_last") else 1
    ones = np.ones(result.shape[axis])  # type: ignore[arg-type]
    shift = 0 * ones if bias is None else _exactly(bias)
    return _Chain(layer, layer, None, axis, tuple(range(result.rank)), Affine(ones, shift), bias)


def _exactly(value: Value) -> Array:
    return np.asarray(value.constant).astype(np.float64)


def _extended(chain: _Chain, node: CoreNode) -> _Chain | None:
    """`chain` and `node`, if that reads its result and treats each channel as a whole."""
    op, x = node.op, chain.last.outputs[0]
    if op is ops.transpose:
        perm = node.params["perm"]
        moved = {"axis": perm.index(chain.axis), "perm": tuple(chain.perm[i] for i in perm)}
        return attrs.evolve(chain, last=node, before=chain, **moved)
    others = [value for value in node.inputs if value is not None and value is not x]
    if any(value.initializer is None for value in others):
        return None
    is_first = node.inputs[0] is x
    if op is ops.batch_norm and is_first:
        if chain.axis != (x.rank - 1 if node.params.get("channels_last") else 1):
            return None
        scale, bias, mean, variance = map(_exactly, others)
        factor = scale / np.sqrt(variance + node.params["epsilon"])
        return chain.then(node, factor, bias - mean * factor, others[1])
    if op is ops.neg:
        return chain.then(node, -1, 0, None)
    if op not in (ops.add, ops.sub, ops.mul, ops.div) or node.outputs[0].type != x.type:
        return None
    (other,) = others
    if any(
        size != 1 and i != chain.axis for i, size in enumerate(other.shape, x.rank - other.rank)
    ):
        return None
    vector = _exactly(other).reshape(-1)
    if op is ops.mul or (op is ops.div and is_first):
        return chain.then(node, vector if op is ops.mul else 1 / vector, 0, None)
    if op is ops.add or (op is ops.sub and is_first):
        return chain.then(node, 1, vector if op is ops.add else -vector, other)
    return chain.then(node, -1, vector, other) if op is ops.sub else None


def _pays(chain: _Chain, uses: Mapping[Value | None, int]) -> bool:
    """Whether the new weights keep the results, and no large one is copied for a mere scale."""
    layer, affine = chain.layer, chain.affine
    weight = _parts(layer)[1]
    if not (np.isfinite(affine.factor).all() and is_finite_in(weight.dtype, affine.shift)):
        return False
    if not affine.scales:
        return True
    if uses[weight] > 1 and not is_small(weight.type) and not chain.normalizes:
        return False
    sizes = abs(affine.factor[affine.factor != 0])
    is_harmless = ((sizes > 1 / _HARMLESS_FACTOR) & (sizes < _HARMLESS_FACTOR)).all()
    if weight.dtype.bits >= 32 and is_harmless:
        return True
    return scales_safely(*_by_channel(layer, np.asarray(weight.constant), affine.factor))


def _by_channel(layer: CoreNode, weight: Array, factor: Array) -> tuple[Array, Array]:
    """Both as [groups, inputs, channels, rest], where groups and channels are the result's."""
    if layer.op is ops.conv or layer.params.get("transposed"):
        return weight.reshape(1, 1, len(factor), -1), factor.reshape(1, 1, -1, 1)
    groups = layer.params.get("groups", 1)
    split = weight.reshape(groups, len(weight) // groups, len(factor) // groups, -1)
    return split, factor.reshape(groups, 1, -1, 1)


def _emit(chain: _Chain, new: Rebuilder) -> Value:
    layer, affine = chain.layer, chain.affine
    x, weight, _ = _parts(layer)

    def rescaled(array: Array) -> Array:
        return scaled(*_by_channel(layer, array, affine.factor)).reshape(array.shape)

    operands = [new[x], folded(weight, rescaled, weight.tensor_type) if affine.scales else weight]
    if chain.shifter is not None:
        operands.append(_bias(affine.shift, weight.dtype, chain.shifter, weight))
    op = ops.linear if layer.op is ops.matmul and chain.shifter else layer.op
    new.builder.sources, new.builder.scope = _sources(chain.nodes), layer.scope
    return ops.transpose(op(*operands, **new.params(layer)), perm=chain.perm)


def _bias(shift: Array, dtype: DType, origin: Value, weight: Value) -> Value:
    """A mere constant has no name worth keeping, so such a bias is named after the weight."""
    name = folded_name(origin) if origin.is_weight else f"{folded_name(weight)}_bias"
    return stored_like(weight, Tensor(shift.astype(dtype.numpy), name), name)


def _sources(nodes: Sequence[CoreNode]) -> tuple[SourceNode, ...]:
    return tuple(dict.fromkeys(source for node in nodes for source in node.sources))
