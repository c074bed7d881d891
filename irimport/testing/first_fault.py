"""Finding the first node that goes wrong, by running each alone on the runtime's inputs."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import attrs
import numpy as np

from irimport.api import queries
from irimport.api.extensions import lookup_for, passes_of, rule_sets
from irimport.api.load import format_of
from irimport.api.runner import ArrayRunner
from irimport.core.graph import CoreGraph
from irimport.ir import (
    Array,
    DType,
    Graph,
    IRModel,
    IRNode,
    IRValue,
    Model,
    Tensor,
    TensorType,
    Type,
)
from irimport.ir.dims import is_anonymous
from irimport.ir.errors import IRImportError, UnsupportedError
from irimport.ir.quotes import quoted
from irimport.ir.types import map_dims
from irimport.passes.definition import unasked
from irimport.passes.pipeline import find_passes
from irimport.rules.plan import Plan
from irimport.surgery.copier import Copier
from irimport.surgery.queries import is_stored, op_name, required_nodes
from irimport.targets import Target
from irimport.testing.deviation import beyond_rounding, largest_error

_LIST_SIZE = 64
"""An integer tensor up to this size is given as a constant, as shapes and axes usually are."""


@attrs.frozen
class Divergence:
    """A source node that is wrong although its inputs are right.

    Attributes:
        node: Its name.
        op_type: Its operator.
        rule: What imported it, and where that is defined.
        error: The largest absolute error; infinite for another shape or a failure.
        detail: What differs.
        oracle: What it was compared with.
    """

    node: str
    op_type: str
    rule: str
    error: float
    detail: str
    oracle: str = "the oracle"

    def __str__(self) -> str:
        return (
            f"{self.op_type} node {quoted(self.node)} is the first to diverge, given "
            f"{self.oracle}'s inputs: largest error {self.error:.3g}\n"
            f"  imported by {self.rule}\n  {self.detail}"
        )


class Localizer:
    """Holds the runtime's value for every tensor of a model's main graph, on one set of inputs."""

    def __init__(
        self,
        model: IRModel,
        inputs: Mapping[str, Any],
        converted: CoreGraph,
        target: Target,
        options: Mapping[str, Any],
    ) -> None:
        self._converted = converted
        # The declared types may give one name to sizes that the caller has told apart.
        self._input_types = {
            value.name: map_dims(value.type, lambda dim: None if is_anonymous(dim) else dim)
            for value in converted.inputs
        }
        self._model, self._target, self._format = model, target, format_of(model)
        self._options = {key: options[key] for key in ("rules", "skip") if key in options}
        own = passes_of(rule_sets(options.get("rules", ())))
        self._options["passes"] = unasked(find_passes(options.get("passes", ()), own))
        graph = model.graph
        self.nodes = required_nodes(graph, graph.outputs)
        self._position = {node: index for index, node in enumerate(self.nodes)}
        types = queries.types(model, rules=options.get("rules", ()))
        self._given = {v: inputs[v.name] for v in graph.inputs if v.name in inputs}
        results = (v for node in self.nodes for v in node.outputs if v and not is_stored(v))
        self._watched = [value for value in results if _is_array(types.get(value))]
        exposed = self._submodel(self.nodes, self._watched, self._given, ())
        self._inputs = inputs
        expected = self._format.oracle(exposed)({v.name: x for v, x in self._given.items()})
        self._known: dict[IRValue, Any] = self._given | dict(
            zip(self._watched, expected, strict=True)
        )
        self._varying = set(self._given)
        for node in self.nodes:
            if not self._varying.isdisjoint(node.dependencies):
                self._varying.update(filter(None, node.outputs))

    def first_divergence(self, progress: Callable[[int, int], None] | None) -> Divergence | None:
        """Check each node alone, and then each group of nodes that converting has fused."""
        groups = [*([node] for node in self.nodes), *self._fused()]
        for done, group in enumerate(groups):
            if divergence := self._check(group):
                return divergence
            if progress:
                progress(done + 1, len(groups))
        return None

    def first_drift(self, differs: Callable[[Any, Any], str | None]) -> IRNode | Divergence | None:
        """The first node whose result `differs` when the nodes feed one another, as in the whole.

        It only amplifies an earlier difference if the runtime gives that same result on our inputs.
        """
        # Watching a value that is fused away would prevent that fusion.
        watched = [value for value in self._watched if value.name in self._converted.values]
        model = self._submodel(self.nodes, watched, self._given, ())
        outputs = self._built(model)(self._inputs)
        ours = dict(zip(watched, outputs, strict=True))
        value = next((v for v in watched if differs(ours[v], self._known[v])), None)
        if value is None or value.producer is None:
            return None
        nodes, known = self._closure([value.producer], self._given | ours)
        alone = self._submodel(nodes, [value], known, ())
        (expected,) = self._format.oracle(alone)({formal.name: x for formal, x in known.items()})
        difference = beyond_rounding(ours[value], expected, _arrays(known.values()))
        if difference is None or self._built(alone).is_random:
            return value.producer
        return self._divergence([value.producer], largest_error(ours[value], expected), difference)

    def _fused(self) -> Iterator[list[IRNode]]:
        by_label = {node.label: node for node in self.nodes}
        for sources in dict.fromkeys(n.sources for n in self._converted.nodes):
            group = {by_label[source.name] for source in sources if source.name in by_label}
            if len(group) > 1:
                yield sorted(group, key=self._position.__getitem__)

    def _check(self, group: Sequence[IRNode]) -> Divergence | None:
        read = {value for node in group for value in node.dependencies}
        outputs = [v for node in group for v in node.outputs if v in self._known and v not in read]
        if not outputs:
            return None
        try:
            runner, inputs = self._runner(group, outputs)
            results = runner(inputs)
        except IRImportError as error:
            return self._divergence(group, float("inf"), str(error))
        arrays = _arrays(map(self._known.get, read))
        for value, result in zip(outputs, results, strict=True):
            expected = self._known[value]
            if not runner.is_random and (difference := beyond_rounding(result, expected, arrays)):
                detail = f"output {quoted(value.name)}: {difference}"
                return self._divergence(group, largest_error(result, expected), detail)
        return None

    def _runner(self, group: Sequence[IRNode], outputs: Sequence[Any]) -> tuple[ArrayRunner, Any]:
        nodes, known = self._closure(group, self._known)
        fixed = {v for v, x in known.items() if v not in self._varying or _is_list(x)}
        model = self._submodel(nodes, outputs, known, fixed)
        inputs = {value.name: x for value, x in known.items() if value not in fixed}
        return self._built(model), inputs

    def _built(self, part: IRModel) -> ArrayRunner:
        """A target may take nodes only once they are fused. Alone, their rules are checked."""
        try:
            return ArrayRunner(part, self._target, **self._options)
        except UnsupportedError as error:
            try:
                return ArrayRunner(part, "numpy", **self._options)
            except UnsupportedError:
                raise error from None

    def _closure(
        self, group: Sequence[IRNode], known: Mapping[IRValue, Any]
    ) -> tuple[list[IRNode], dict[IRValue, Any]]:
        """`group` with the nodes between it and `known` values, and the known values they read."""
        nodes, pending = set(group), list(group)
        read: list[IRValue] = []
        while pending:
            for value in pending.pop().dependencies:
                if value in known:
                    read.append(value)
                elif value.producer is not None and value.producer not in nodes:
                    nodes.add(value.producer)
                    pending.append(value.producer)
        ordered = sorted(nodes, key=self._position.__getitem__)
        return ordered, {value: known[value] for value in read if value.producer not in nodes}

    def _submodel(
        self,
        nodes: Sequence[IRNode],
        outputs: Sequence[IRValue],
        known: Mapping[IRValue, Any],
        fixed: Iterable[IRValue],
    ) -> IRModel:
        """A model of `nodes`, whose `known` operands are inputs, or constants if `fixed`."""
        copier, model = Copier(), self._model
        for value, data in known.items():
            new = copier.value(value)
            if value in fixed:
                new.initializer = Tensor(data)
            elif value.producer is None and value.name in self._input_types:
                new.type = self._input_types[value.name]
            else:
                new.type = Tensor(data).type
        for value in dict.fromkeys(v for node in nodes for v in node.dependencies):
            if value.initializer is not None and value not in known:
                copier.value(value)
        inputs = [value for value in copier.values.values() if value.initializer is None]
        stored = [value for value in copier.values.values() if value.initializer is not None]
        copies = [copier.node(node) for node in nodes]
        graph = Graph(inputs, [copier.values[value] for value in outputs], copies, stored, "part")
        return Model(model.format, graph, model.opsets, model.functions, model.metadata, [model])

    def _divergence(self, group: Sequence[IRNode], error: float, detail: str) -> Divergence:
        node = group[-1]
        lookup = lookup_for(self._model, self._options.get("rules", ()), self._target)
        handler, _ = lookup.find(node, self._model.opsets)
        rule = str(handler.rule) if isinstance(handler, Plan) else "its function body"
        if len(group) > 1:
            rule = (
                f"a pass or pattern that joins the {len(group)} nodes from {quoted(group[0].label)}"
            )
        return Divergence(node.label, op_name(node), rule, error, detail, self._format.oracle_name)


def _is_array(type_: Type | None) -> bool:
    """Whether a runtime can give a value of `type_` to Python as a plain array."""
    if not isinstance(type_, TensorType):
        return False
    return type_.dtype is DType.STRING or type_.dtype.numpy.isbuiltin == 1


def _arrays(values: Iterable[Any]) -> list[Array]:
    return [value for value in values if isinstance(value, np.ndarray)]


def _is_list(data: Array) -> bool:
    return (
        hasattr(data, "dtype")
        and data.dtype.kind == "i"
        and data.ndim <= 1
        and data.size <= _LIST_SIZE
    )
