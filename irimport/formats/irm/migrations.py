"""Bringing a file of an earlier format version up to date, one version at a time."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from irimport import ops
from irimport.core.graph import CoreModel, CoreNode, Value, all_nodes
from irimport.core.rebuild import Rebuilder
from irimport.core.roles import settle_roles
from irimport.formats.onnx.provenance import of_name
from irimport.ir import Role
from irimport.passes.definition import rebuild


class Migration(NamedTuple):
    """From one version to the next: a change of the document, and one of its model."""

    document: Callable[[Any], None]
    model: Callable[[CoreModel], CoreModel] = lambda model: model


def _add_scopes(document: Any) -> None:
    def visit(graph: Any) -> None:
        for node in graph["nodes"]:
            node.append(0)
            for kind, value in node[2].values():
                if kind == "graph":
                    visit(value)

    document.update(scopes=[[]], quantization=[], state=[])
    visit(document["graph"])


def _add_provenance(document: Any) -> None:
    """A model that was converted for "torch.nn" listed its buffers among its properties."""
    buffers = set(json.loads(document["metadata"]["properties"].pop("torch.nn.buffers", "[]")))
    for constant in document["constants"]:
        name, _, is_weight = constant
        found, role = of_name(name), Role.BUFFER if name in buffers else None
        constant[2] = [role, found.key, found.verbatim] if is_weight else None


def _with_core_ops(model: CoreModel) -> CoreModel:
    """Such a model also had two ops of that target's."""

    def visit(node: CoreNode, new: Rebuilder) -> Value | Sequence[Value] | None:
        if node.op.full_name == "torch::dropout":
            return ops.dropout(*new.operands(node), **node.params)
        if node.op.full_name != "torch::both_directions":
            return None
        (x, *operands), cell = new.operands(node), node.params["cell"]
        op: Any = {"lstm": ops.lstm, "gru": ops.gru}.get(cell, ops.rnn)
        options, half = {"activation": cell} if op is ops.rnn else {}, len(operands) // 2
        forward = op(x, *operands[:half], **options)
        backward = op(x, *operands[half:], reverse=True, **options)
        return [result for pair in zip(forward, backward, strict=True) for result in pair]

    if any(node.op.domain == "torch" for node in all_nodes(model.graph)):
        model = rebuild(model, visit)
    settle_roles(model.graph)
    return model


MIGRATIONS: Mapping[int, Migration] = {
    1: Migration(_add_scopes),
    2: Migration(_add_provenance, _with_core_ops),
}
"""By the version that each starts from."""
