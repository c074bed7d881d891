"""What a variable might be called, by where its value comes from and what reads it."""

from __future__ import annotations

import collections
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from irimport import ops
from irimport.core.graph import CoreNode, Value, all_nodes
from irimport.core.roles import operand_names
from irimport.ir import DType, TensorType
from irimport.modules import Call, Layer, Module, ModuleTree, Repeat, embedding
from irimport.modules.tree import Path, is_index, values_in

_VAGUE = ("condition", "updates", "start", "limit", "delta", "low", "high", "fill", "state")
_NOUN = re.compile(r"(embedding|emb|embed|embeddings|features|mask|bias|weights|offsets)$")
_MAX_LENGTH = 18
_MADE_BY = {
    ops.softmax: "weights",
    ops.attention: "attended",
    ops.cos: "cos",
    ops.sin: "sin",
    **dict.fromkeys([ops.layer_norm, ops.rms_norm, ops.group_norm, ops.batch_norm], "normed"),
    ops.reduce_mean: "mean",
    ops.iota: "positions",
}
_PLAINER = ("mask", "cos", "sin")
"""These say more than the name of the module whose result a value is."""

_READ_BY = {ops.softmax: "scores", ops.sin: "angles", ops.cos: "angles", embedding: "ids"}
_ACTIVATIONS = (ops.silu, ops.gelu, ops.sigmoid)


def value_hints(tree: ModuleTree) -> dict[Value, Any]:
    """For each value its names, the best first. "hidden" is for whichever float is free for it."""
    graph, nodes = tree.graph, all_nodes(tree.graph)
    readers: dict[Value, list[CoreNode]] = collections.defaultdict(list)
    for node in nodes:
        for value in values_in(node.inputs):
            readers[value].append(node)
    names = {v: name for v, name in operand_names(graph).items() if name not in _VAGUE}
    origins, uses = _origins(tree, names), _uses(nodes, readers)
    for node in reversed(nodes):
        source = _passed_through(node)
        if source and not readers[source][1:] and node.outputs[0] in names:
            names.setdefault(source, names[node.outputs[0]])
    hints = {value: [value.name] for value in (*graph.inputs, *graph.outputs)}
    for value in readers:
        words = [told[value] for told in (origins, uses) if value in told]
        named = [names[value]] if value in names else []
        hints[value] = [*hints.get(value, ()), *named, *_by_type(value, words)]
    return hints


def _by_type(value: Value, words: list[str]) -> list[str]:
    """`words`, and the usual name for a value of its type, in the order of how much they say."""
    if not isinstance(value.type, TensorType):
        return ["items"]
    if value.initializer is not None:
        return [*_key_words(value), *words]
    if value.dtype is DType.BOOL:
        return ["mask", *words]
    if not value.dtype.is_float:
        return [*words, "quantized" if value.dtype.bits <= 8 else "indices"]
    telling = [word for word in words if word in ("mask", "scores", "weights", "angles")]
    is_skip = "residual" in words and not re.match("pos|time|encoder_out", words[0])
    return [*telling, "hidden", *words[:: -1 if is_skip else 1]]


def _origins(tree: ModuleTree, names: Mapping[Value, str]) -> dict[Value, str]:
    """A word for the module or the op that makes each value, or what it is another form of."""
    origins = dict(_results(tree))
    for node in all_nodes(tree.graph):
        source = _passed_through(node)
        own = _as_mask(node, names, origins) or _MADE_BY.get(node.op)
        for value in node.outputs:
            first, second = (own, origins.get(value))[:: 1 if own in _PLAINER else -1]
            if word := first or second or (source and origins.get(source)):
                origins[value] = word
    return origins


def _uses(
    nodes: Sequence[CoreNode], readers: Mapping[Value, Sequence[CoreNode]]
) -> dict[Value, str]:
    """A word for what is done with each value, or with another form of it."""
    uses: dict[Value, str] = {}
    for node in reversed(nodes):
        source, later = _passed_through(node), uses.get(node.outputs[0]) if node.outputs else None
        for value in values_in(node.inputs):
            if later == "angles" and (value.initializer or node.op is ops.concat):
                uses.setdefault(value, "frequencies" if value.initializer else later)
            if word := _use(node, value, readers) or (value is source and later):
                uses.setdefault(value, word)
    return uses


def result_word(path: Path) -> str:
    """What to call the result of the module at `path`."""
    word = next((word for word in reversed(path) if not is_index(word)), "block")
    word = re.sub(r"(?<!s)s$", "", word) if path and is_index(path[-1]) else word
    word = word.rpartition("_")[2] if len(word) > _MAX_LENGTH else word
    word = word.rstrip("_") or "block"
    return word if _NOUN.search(word) or word.endswith(("out", "output")) else f"{word}_out"


def _results(tree: ModuleTree) -> Iterator[tuple[Value, str]]:
    """The results of modules, those of the outermost last."""
    modules = (each for each in tree[()].walk() if isinstance(each, Module))  # type: ignore[union-attr]
    for module in reversed(list(modules)):
        for step in module.forward.steps if module.forward else ():
            for call in step.unrolled if isinstance(step, Repeat) else [step]:
                if isinstance(call, Call) and call.path and not _is_norm(tree[call.path]):
                    yield from ((v, result_word(call.path)) for v in values_in(call.outputs[:1]))


def _key_words(weight: Value) -> list[str]:
    """What a weight that is passed to a module is called there."""
    words = (weight.provenance.key or weight.name).split(".")
    telling = [word for word in words if re.fullmatch("[a-z_]+", word) and word != "weight"]
    return telling[-1:] if weight.in_checkpoint else []


def _is_norm(module: Module | Layer) -> bool:
    return isinstance(module, Layer) and module.node.op.name.endswith("_norm")


def _passed_through(node: CoreNode) -> Value | None:
    """The operand that the result is another form of."""
    varying = [value for value in node.inputs if value and value.known is None]
    is_form = node.op.traits.view or node.op.traits.elementwise or node.op.domain == "torch"
    if node.op in (ops.rotary, ops.dropout, ops.stop_gradient) or (is_form and len(varying) == 1):
        return varying[0] if varying and node.outputs else None
    return None


def _as_mask(node: CoreNode, *known: Mapping[Value, str]) -> str | None:
    """Flags that were turned into floats are still a mask."""
    varying = [value for value in node.inputs if value and value.known is None]
    if len(varying) != 1 or _passed_through(node) is None or not node.outputs:
        return None
    (value,) = varying
    is_flags = getattr(value.type, "dtype", None) is DType.BOOL
    is_named = value.producer is None and "mask" in value.name
    return "mask" if is_flags or is_named or any(k.get(value) == "mask" for k in known) else None


def _use(node: CoreNode, value: Value, readers: Mapping[Value, Sequence[CoreNode]]) -> str | None:
    if node.op in _READ_BY and value is node.inputs[0]:
        return _READ_BY[node.op]
    later = [reader.op for result in node.outputs for reader in readers.get(result, ())]
    if node.op in _ACTIVATIONS and later == [ops.mul]:
        return "gate"
    others = [other for other in values_in(node.inputs) if other is not value]
    if not others or others[0].known is not None or not node.outputs:
        return None
    is_whole, is_reused = value.type == node.outputs[0].type, len(readers[value]) > 1
    if node.op is ops.add:
        return "shift" if not is_whole else "residual" if is_reused else None
    if node.op is ops.mul and not is_whole:
        return "scale"
    return "skip" if node.op is ops.concat and is_reused else None
