"""Finding layers: rewrites that undo what exporters did to them, and the weights of each."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from irimport import ops
from irimport.core.builder import stored
from irimport.core.graph import CoreGraph, CoreNode, Value, all_nodes
from irimport.core.op import AnyOp
from irimport.core.rebuild import Rebuilder, rebuild
from irimport.core.views import holds_only, viewed
from irimport.ir import Folding, Provenance, Role
from irimport.modules.layer_ops import channel_prelu, embedding
from irimport.modules.modes import active_batch_norm, active_dropout, with_active_layers
from irimport.modules.rearrangements import rearranged_weights
from irimport.modules.recurrent import recurrent, side_by_side, weight_names, with_recurrent_layers
from irimport.modules.stacks import with_stacks
from irimport.modules.weights import store_operands, tie_heads, unfold_transposes
from irimport.passes.cleanup.dead_code import remove_dead_code
from irimport.passes.cleanup.identities import IDENTITIES
from irimport.passes.fusion.images import NORMALIZED, by_channel, node_of
from irimport.passes.rewrite.expressions import call, var
from irimport.passes.rewrite.pattern import Pattern, rewrite
from irimport.passes.rewrite.rewriter import Rewriter

_AFFINE = (None, "weight", "bias")
_NAMES: Mapping[AnyOp, Sequence[str | None]] = {
    **dict.fromkeys([ops.linear, ops.conv, ops.conv_transpose, embedding, channel_prelu], _AFFINE),
    **dict.fromkeys([ops.layer_norm, ops.rms_norm, ops.group_norm, ops.instance_norm], _AFFINE),
    **dict.fromkeys([ops.batch_norm, active_batch_norm], (*_AFFINE, "running_mean", "running_var")),
    ops.block_quantized_linear: (None, "weight", "scales", "zero_points", "bias"),
    **dict.fromkeys([ops.dropout, active_dropout], ()),
}
"""What checkpoints call each operand of a layer. None is an input."""

NORMS = (ops.layer_norm, ops.rms_norm, ops.group_norm, ops.instance_norm)
_POSITIONS = (ops.iota, ops.argmax, ops.argmin, ops.argsort)


def held_operands(node: CoreNode) -> dict[str, Value] | None:
    """The operands that a layer would hold, by name. None if the op is not that of a layer."""
    names = [None] * 3 + weight_names(node) if node.op is recurrent else _NAMES.get(node.op)
    if names is None:
        return None
    return {name: value for name, value in zip(names, node.inputs, strict=False) if name and value}


def layer_weights(node: CoreNode) -> dict[str, Value] | None:
    """`held_operands`, if each is a weight that can lie under that name in a checkpoint."""
    held = held_operands(node)
    for name, value in (held or {}).items():
        is_fixed = name.startswith("running") or (
            node.op is ops.block_quantized_linear and name != "bias"
        )
        if not (value.in_checkpoint if is_fixed else value.role is Role.PARAMETER):
            return None
        told = value.provenance
        owner, _, leaf = told.key.rpartition(".")
        if told.verbatim and not (owner and leaf == name):
            return None
        # It would take the key of a tensor that had other numbers, such as the w of `1 + w`.
        if told.folding and (node.op in NORMS or (told.folding is Folding.COMPUTED and told.key)):
            return None
    return held


def with_layers(graph: CoreGraph) -> CoreGraph:
    """`graph` in which as many nodes as can be have `layer_weights`."""
    graph = with_active_layers(unfold_transposes(graph))
    graph = with_layer_ops(graph, [rewrite(OWN_AFFINE)(own_affine), _separate_bias])
    graph = remove_dead_code(tie_heads(graph))
    stacked = with_stacks(graph)
    return (
        graph if stacked is graph else remove_dead_code(Rewriter(stacked, IDENTITIES).rewritten())
    )


def with_layer_ops(graph: CoreGraph, patterns: Sequence[Pattern]) -> CoreGraph:
    """`graph` in the ops of layers, after `patterns`, with weights stored as those take them."""
    graph = with_recurrent_layers(graph)
    origins = rearranged_weights(graph)

    def is_trained(value: Value | None) -> bool:
        return {weight.role for weight in origins.get(value, ())} == {Role.PARAMETER}  # type: ignore[arg-type]

    def visit(node: CoreNode, new: Rebuilder) -> Value | Sequence[Value] | None:
        if node.op is ops.gather:
            return _lookup(node, *new.operands(node)) if is_trained(node.inputs[0]) else None
        if node.op in NORMS:
            x, *affine = new.operands(node)
            return new.copy(node, [x, *map(_unless_neutral, affine, (1, 0))])
        if node.op is ops.block_quantized_linear:
            x, weight, *grid, bias = new.operands(node)
            return new.copy(node, [x, weight, *(_by_row(v, weight) for v in grid), bias])
        if len(node.inputs) < 2 or not is_trained(node.inputs[1]):
            return None
        if node.op in (ops.matmul, ops.linear):
            return _linear(*new.operands(node), **node.params)
        return _channel_prelu(*new.operands(node)) if node.op is ops.prelu else None

    graph = rebuild(graph, visit)
    every: list[Any] = [*IDENTITIES, *patterns, side_by_side]
    graph = remove_dead_code(Rewriter(graph, every, merge=True).rewritten())
    operands = {node: held.values() for node in all_nodes(graph) if (held := held_operands(node))}
    return remove_dead_code(_with_lone_numbers(store_operands(graph, operands)))


def _lookup(node: CoreNode, table: Value, indices: Value) -> Value | None:
    if node.params["axis"] != 0 or table.rank != 2 or not indices.has_rank or not indices.rank:
        return None
    # An embedding of the original network never took a negative index.
    is_embedding = viewed(table).provenance.key.endswith(".weight") or any(
        level.class_name.endswith(".Embedding") for level in node.scope[-1:]
    )
    if not is_embedding and _may_be_negative(indices):
        indices = ops.select(indices < 0, indices + table.shape[0], indices)
    return embedding(indices, table)


def _may_be_negative(indices: Value) -> bool:
    pending, seen = [indices], {indices}
    while pending:
        value = pending.pop()
        node = value.producer
        if node is None:
            if value.constant is None or (value.constant < 0).any():
                return True
        elif node.op in _POSITIONS or (node.op, value) == (ops.top_k, node.outputs[-1]):
            continue
        elif node.op.traits.view or node.op.traits.selecting:
            parts = node.inputs if node.op is ops.concat else node.inputs[:1]
            pending += (new := set(filter(None, parts)) - seen)
            seen |= new
        else:
            return True
    return False


def _linear(
    x: Value, weight: Value, bias: Value | None = None, *, transposed: bool = False
) -> Value | None:
    """A weight lies as [out, in], unless a checkpoint has it the other way round."""
    if weight.rank != 2 or not x.has_rank:
        return None
    if transposed or weight.provenance.verbatim:
        return ops.linear(x, weight, bias, transposed=transposed)
    return ops.linear(x, ops.transpose(weight, perm=(1, 0)), bias, transposed=True)


def _channel_prelu(x: Value, slope: Value) -> Value | None:
    if not x.has_rank or x.rank < 2 or slope.rank > x.rank:
        return None
    first, channels, *rest = (1,) * (x.rank - slope.rank) + slope.shape
    if {first, *rest} != {1} or channels not in (1, x.shape[1]):
        return None
    return channel_prelu(x, ops.reshape(slope, shape=[channels]))


def _by_row(grid: Value | None, weight: Value) -> Value | None:
    """Scales or zero points as a matrix. A file may have them flat."""
    rows = weight.shape[0]
    if grid is None or grid.rank != 1 or not rows:
        return grid
    return ops.reshape(grid, shape=(rows, grid.size // rows))


def _unless_neutral(operand: Value | None, neutral: float) -> Value | None:
    """An exporter gives a normalization without weights constant ones and zeros."""
    is_neutral = operand and not viewed(operand).in_checkpoint and holds_only(operand, neutral)
    return None if is_neutral else operand


OWN_AFFINE = call(ops.add, call(ops.mul, NORMALIZED, var("factor")), var("shift"))


def own_affine(
    x: Value,
    scale: Value | None,
    bias: Value | None,
    normalized: Value,
    factor: Value,
    shift: Value,
) -> Value | None:
    """PyTorch exports GroupNorm with a 1 and a 0 for each group, and its own weights after it."""
    node = node_of(normalized)
    for operand, neutral in ((scale, 1), (bias, 0)):
        if operand and (viewed(operand).provenance.verbatim or not holds_only(operand, neutral)):
            return None
    gain, offset = (by_channel(v, x, node.params["channels_last"]) for v in (factor, shift))
    return node.op(x, gain, offset, **node.params) if gain and offset else None


_WINDOW = {name: var() for name in ops.conv.signature.parameters}
_UNBIASED = (call(op, var("x"), var("weight"), **_WINDOW) for op in (ops.conv, ops.conv_transpose))


@rewrite(call(ops.add, (next(_UNBIASED) | next(_UNBIASED)).named("sums"), var("bias")))
def _separate_bias(x: Value, weight: Value, sums: Value, bias: Value) -> Value | None:
    """Paddle adds the bias of a convolution with a node of its own."""
    node, origin = node_of(sums), viewed(bias)
    if origin.role is not Role.PARAMETER or origin.provenance.verbatim:
        return None
    vector = by_channel(bias, sums, node.params["channels_last"])
    return vector and node.op(x, weight, vector, **node.params)


def _with_lone_numbers(graph: CoreGraph) -> CoreGraph:
    """A constant of one element is never taken for a weight, although one channel's bias is one."""

    def has_lone_bias(node: CoreNode) -> bool:
        held = held_operands(node) or {}
        if "bias" not in held or "weight" not in held or held["bias"].shape != (1,):
            return False
        is_number = held["bias"].initializer is not None and not held["bias"].is_weight
        return is_number and held["weight"].role is Role.PARAMETER

    def visit(node: CoreNode, new: Rebuilder) -> Sequence[Value] | None:
        if not has_lone_bias(node):
            return None
        x, weight, bias, *rest = new.operands(node)
        own = stored(bias.initializer, bias.name, Provenance(Role.PARAMETER))
        return new.copy(node, [x, weight, own, *rest])

    return rebuild(graph, visit) if any(map(has_lone_bias, all_nodes(graph))) else graph
