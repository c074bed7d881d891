"""Folding batch normalization, scales and biases into the convolution or product before them."""

from __future__ import annotations

import collections
from collections.abc import Iterator, Mapping, Sequence

import attrs
import numpy as np

from irimport import ops
from irimport.core.builder import stored
from irimport.core.folding import is_small
from irimport.core.graph import CoreGraph, CoreNode, SourceNode, Value, all_nodes, all_uses
from irimport.core.rebuild import Rebuilder, rebuild
from irimport.ir import Array, DType, Tensor
from irimport.ir.dtypes import float_info
from irimport.passes.weights.computed import folded, folded_name

_LAYERS = (ops.conv, ops.conv_transpose, ops.linear, ops.matmul)

_HARMLESS_FACTOR = 2.0**32
"""Below this, a factor cannot take the float32 weights of a working model out of range."""


@attrs.frozen
class _Chain:
    """A layer and the `nodes` after it, which come to `layer * factor + shift`, then `perm`.

    Attributes:
        axis: Where the channels lie in the result of the last node.
        factor: One number for each channel, in float64; so has `shift`.
        shifter: The first stored value that went into `shift`.
    """

    nodes: tuple[CoreNode, ...]
    axis: int
    perm: tuple[int, ...]
    factor: Array
    shift: Array
    shifter: Value | None = None

    @property
    def scales(self) -> bool:
        return bool((self.factor != 1).any())

    def then(
        self, node: CoreNode, factor: Array | float, shift: Array | float, shifter: Value | None
    ) -> _Chain:
        return attrs.evolve(
            self,
            nodes=(*self.nodes, node),
            factor=self.factor * factor,
            shift=self.shift * factor + shift,
            shifter=self.shifter or shifter,
        )


def fold_into_layers(graph: CoreGraph) -> CoreGraph:
    """`graph` with one layer in place of each chain."""
    uses = collections.Counter(all_uses(graph))
    graphs = [graph, *(subgraph for node in all_nodes(graph) for subgraph in node.subgraphs)]
    with np.errstate(all="ignore"):
        chains = {chain.nodes[-1]: chain for each in graphs for chain in _chains(each, uses)}
    inner = {node for chain in chains.values() for node in chain.nodes[:-1]}

    def visit(node: CoreNode, new: Rebuilder) -> Value | tuple[()] | None:
        if node in chains:
            return _emit(chains[node], new)
        return () if node in inner else None

    return rebuild(graph, visit) if chains else graph


def _chains(graph: CoreGraph, uses: Mapping[Value | None, int]) -> Iterator[_Chain]:
    readers = {value: node for node in graph.nodes for value in node.inputs if uses[value] == 1}
    for layer in graph.nodes:
        chain, candidates = _started(layer), []
        while chain and (reader := readers.get(chain.nodes[-1].outputs[0])):
            chain = _extended(chain, reader)
            if chain and reader.op is not ops.transpose:
                candidates.append(chain)
        if best := next((each for each in reversed(candidates) if _pays(each, uses)), None):
            yield best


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
    return _Chain((layer,), axis, tuple(range(result.rank)), ones, shift, bias)


def _exactly(value: Value) -> Array:
    return np.asarray(value.constant).astype(np.float64)


def _extended(chain: _Chain, node: CoreNode) -> _Chain | None:
    """`chain` and `node`, if that reads its result and treats each channel as a whole."""
    op, x = node.op, chain.nodes[-1].outputs[0]
    if op is ops.transpose:
        perm = node.params["perm"]
        moved = {"axis": perm.index(chain.axis), "perm": tuple(chain.perm[i] for i in perm)}
        return attrs.evolve(chain, nodes=(*chain.nodes, node), **moved)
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
    layer = chain.nodes[0]
    weight = _parts(layer)[1]
    dtype = weight.dtype
    if not np.isfinite([chain.factor, chain.shift.astype(dtype.numpy).astype(np.float64)]).all():
        return False
    if not chain.scales:
        return True
    is_copied = uses[weight] > 1 and not is_small(weight.type)
    if is_copied and not any(node.op is ops.batch_norm for node in chain.nodes):
        return False
    if dtype.bits >= 32 and np.abs(chain.factor).max() < _HARMLESS_FACTOR:
        return True
    sizes, _ = _by_channel(layer, np.abs(np.asarray(weight.constant)), chain.factor)
    largest = sizes.max(axis=(1, 3), initial=0).astype(np.float64).reshape(-1) * abs(chain.factor)
    limits = float_info(dtype)
    is_normal = (float(limits.tiny) <= largest) & (largest <= float(limits.max))
    return bool((is_normal | (largest == 0)).all())


def _by_channel(layer: CoreNode, weight: Array, factor: Array) -> tuple[Array, Array]:
    """Both as [groups, inputs, channels, rest], where groups and channels are the result's."""
    if layer.op is ops.conv or layer.params.get("transposed"):
        return weight.reshape(1, 1, len(factor), -1), factor.reshape(1, 1, -1, 1)
    groups = layer.params.get("groups", 1)
    split = weight.reshape(groups, len(weight) // groups, len(factor) // groups, -1)
    return split, factor.reshape(groups, 1, -1, 1)


def _emit(chain: _Chain, new: Rebuilder) -> Value:
    layer = chain.nodes[0]
    x, weight, _ = _parts(layer)
    dtype, factor = weight.dtype, chain.factor

    def scaled(array: Array) -> Array:
        wide = array.astype(dtype.widened.numpy, copy=False)
        return np.multiply(*_by_channel(layer, wide, factor.astype(wide.dtype))).reshape(wide.shape)

    operands = [new[x], folded(weight, scaled, weight.tensor_type) if chain.scales else weight]
    if chain.shifter is not None:
        operands.append(_bias(chain.shift, dtype, chain.shifter, weight))
    op = ops.linear if layer.op is ops.matmul and chain.shifter else layer.op
    new.builder.sources, new.builder.scope = _sources(chain.nodes), layer.scope
    return ops.transpose(op(*operands, **new.params(layer)), perm=chain.perm)


def _bias(shift: Array, dtype: DType, origin: Value, weight: Value) -> Value:
    """A mere constant has no name worth keeping, so such a bias is named after the weight."""
    name = folded_name(origin) if origin.is_weight else f"{folded_name(weight)}_bias"
    return stored(Tensor(shift.astype(dtype.numpy), name), name, is_weight=True)


def _sources(nodes: Sequence[CoreNode]) -> tuple[SourceNode, ...]:
    return tuple(dict.fromkeys(source for node in nodes for source in node.sources))
