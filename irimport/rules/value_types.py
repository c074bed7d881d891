"""The types that importing gives the values of a source model."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

from irimport.core.builder import Builder
from irimport.ir import IRModel, IRNode, IRValue, Type
from irimport.ir.errors import InvalidModelError, RuleError
from irimport.ir.types import join
from irimport.rules.importer import Frame, Importer, input_type
from irimport.rules.lookup import Lookup
from irimport.rules.refusals import REFUSED, Refusals

Fallback: TypeAlias = Callable[[IRValue], Type | None]


def infer_types(model: IRModel, lookup: Lookup, fallback: Fallback) -> dict[IRValue, Type]:
    """The type of each result of a source node, as importing finds it.

    After a node of the main graph that cannot be imported, it goes on from what `fallback` says.
    """
    with Builder(may_assume=True).active() as builder:
        recorder, frame = _TypeRecorder(model, builder, lookup, fallback), Frame(model.opsets)
        for formal in model.graph.inputs:
            known = formal.type is not None
            frame.values[formal] = builder.new_value(input_type(formal)) if known else REFUSED
        recorder.graph(model.graph, frame)
    return {value: type_ for value, type_ in recorder.types.items() if type_ is not None}


class _TypeRecorder(Importer):
    """Notes in `types` what each node gives; None where its results have no type in common."""

    def __init__(
        self, model: IRModel, builder: Builder, lookup: Lookup, fallback: Fallback
    ) -> None:
        super().__init__(model, builder, lookup, Refusals())
        self.types: dict[IRValue, Type | None] = {}
        self._fallback = fallback
        self._outermost = set(model.graph.nodes)

    def node(self, node: IRNode, frame: Frame) -> None:
        outputs = [output for output in node.outputs if output is not None]
        try:
            super().node(node, frame)
        except (InvalidModelError, RuleError):
            if node not in self._outermost:
                raise
            frame.values.update(dict.fromkeys(outputs, REFUSED))
        for output in outputs:
            value = frame.values[output]
            if value is not None and value is not REFUSED:
                # The body of a loop or a function is imported more than once.
                earlier = self.types.get(output, value.type)
                self.types[output] = earlier and join(earlier, value.type)
            elif node in self._outermost and (type_ := self._fallback(output)) is not None:
                frame.values[output] = self.builder.new_value(type_)
