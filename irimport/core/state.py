"""The state of a converted model, which its graph has as further inputs and outputs."""

from __future__ import annotations

import attrs

from irimport.core.graph import CoreGraph, CoreModel
from irimport.ir.errors import InvalidModelError


def as_called(model: CoreModel) -> CoreGraph:
    """The graph of `model` with only the inputs and outputs that its caller sees."""
    graph, count = model.graph, len(model.state)
    if not count:
        return graph
    ends = [value.name for value in (*graph.inputs[-count:], *graph.outputs[-count:])]
    if ends != [*(each.before for each in model.state), *(each.after for each in model.state)]:
        raise InvalidModelError("the model's state must be the last of its inputs and outputs")
    return attrs.evolve(graph, inputs=graph.inputs[:-count], outputs=graph.outputs[:-count])
