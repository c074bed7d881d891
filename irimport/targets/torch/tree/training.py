"""What training needs and the default pipeline loses: dropout, and which weights are fixed."""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Sequence

import attrs

from irimport import ops
from irimport.core.declaring import define
from irimport.core.folding import INDEX_DTYPES
from irimport.core.graph import CoreModel, CoreNode, Value, all_nodes
from irimport.core.traits import Traits
from irimport.ir import Array, IRNode, TensorType
from irimport.passes.definition import Pass
from irimport.rules import RuleSet

_TABLES = "torch.nn.buffers"
"""The key in a model's metadata of the names of the weights that are not to be trained."""

_FIXED_OPERAND = re.compile(r"cos|sin|(\w+_)?(scales?|zero|zero_points?)")
_FIXED_NAME = re.compile(r"(.*[._/])?((cos|sin)_cached?(_\w+)?|inv_freq)")


@define("torch", traits=Traits(elementwise=True))
def dropout(x: Value, *, ratio: float) -> TensorType:  # noqa: ARG001
    """`x`, but for a module in training mode."""
    return x.tensor_type


@dropout.kernel
def _(x: Array, *, ratio: float) -> Array:  # noqa: ARG001
    return x


RULES = RuleSet()


@RULES.before("Dropout")
def _keep_dropout(node: IRNode, inputs: list[Value | None]) -> Sequence[Value | None] | None:
    """The module's mode takes the place of the file's, unless the file fixes what is drawn."""
    x, ratio, mode = [*inputs, None, None][:3]
    attribute = node.attributes.get("ratio")
    known = [operand.known for operand in (ratio, mode) if operand is not None]
    if x is None or not x.dtype.is_float or x.dtype.bits < 16:
        return None
    if any(each is None or each.size != 1 for each in known):
        return None
    if mode is not None and known[-1] and "seed" in node.attributes:
        return None
    p = float(known[0].item()) if ratio else attribute.value if attribute else 0.5  # type: ignore[union-attr]
    if not 0 < p < 1:
        return None
    return [dropout(x, ratio=p), ratio, mode and ops.constant(False)][: len(inputs)]


def _unviewed(value: Value | None) -> Value | None:
    while value is not None and (node := value.producer) and node.op.traits.view:
        value = node.inputs[0]
    return value


def _is_count(value: Value | None) -> bool:
    node = value.producer if value else None
    given = node.inputs[0] if node and node.op is ops.cast else None
    return given is not None and given.dtype in INDEX_DTYPES


def _factors_of_positions(node: CoreNode) -> list[Value]:
    """Rotary frequencies and ALiBi's slopes. One that was learned would have kept its own name."""
    x = node.inputs[0] if node.op in (ops.mul, ops.matmul) else None
    if x is None or (node.op is ops.matmul and not (x.has_rank and x.shape[-1] == 1)):
        return []
    left, right = map(_unviewed, node.inputs)
    pairs = (left, right), (right, left)
    return [a for a, b in pairs if a and a.is_weight and _is_count(b) and re.search("/|::", a.name)]


def _note_tables(model: CoreModel) -> CoreModel:
    """Only before decomposing is it plain that a weight holds angles, or the scales of codes."""
    fixed: set[Value | None] = set()
    for node in reversed(all_nodes(model.graph)):
        op = node.op
        is_moving = op.traits.view or op in (ops.cast, ops.gather, ops.concat)
        if is_moving and not fixed.isdisjoint(node.outputs):
            fixed.update(node.inputs)
        for formal, value in zip(op.inputs, node.inputs, strict=False):
            if _FIXED_OPERAND.fullmatch(formal.name) and formal.name not in op.traits.weights:
                fixed.add(value)
        fixed.update(_factors_of_positions(node))
    weights = [value for value in model.graph.initializers if value.is_weight]
    names = {value.name for value in weights if value in fixed or _FIXED_NAME.fullmatch(value.name)}
    if names <= set(known := tables_of(model)):
        return model
    noted = {**model.metadata.properties, _TABLES: json.dumps(sorted(names.union(known)))}
    return attrs.evolve(model, metadata=attrs.evolve(model.metadata, properties=noted))


NOTE_TABLES = Pass("note_tables", _note_tables)


def tables_of(model: CoreModel) -> Collection[str]:
    """The names of the weights that `NOTE_TABLES` has found."""
    try:
        return set(map(str, json.loads(model.metadata.properties.get(_TABLES, "[]"))))
    except (ValueError, TypeError):
        return ()
