"""Importing a model to simplify it: a node that would only grow by way of the core stays itself.

Its rule still runs, and tells the types of its results. So the sizes around it stay symbolic.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from irimport import ops
from irimport.core.builder import current_builder
from irimport.core.folding import is_small
from irimport.core.graph import CoreGraph, CoreNode, Value, all_nodes
from irimport.core.rebuild import Rebuilder
from irimport.formats.onnx.format import ONNX
from irimport.formats.onnx.shape_inference import result_types
from irimport.formats.onnx.simplifier.divergence import divergence
from irimport.formats.onnx.simplifier.growth import grows
from irimport.formats.onnx.simplifier.kept_nodes import (
    KEPT,
    KEPT_APART,
    UNTYPED,
    Operator,
    is_valid_at,
)
from irimport.ir import (
    Dim,
    Expr,
    Graph,
    GraphValue,
    IRFunction,
    IRModel,
    IRNode,
    IRValue,
    Node,
    OptionalType,
    TensorType,
    Type,
)
from irimport.ir.errors import InvalidModelError, UnsupportedError
from irimport.ir.types import map_dims
from irimport.ops.control.flow import seen_outside
from irimport.rules.application import result_at
from irimport.rules.hooks import Values
from irimport.rules.keeper import Site
from irimport.rules.lookup import Missing
from irimport.rules.plan import Plan
from irimport.rules.refusals import REFUSED

_QDQ = ("QuantizeLinear", "DequantizeLinear")
"""They tell a runtime where to use integers, even on a constant. So they are always kept, and never
merged: a runtime fuses an operator only with those that it has to itself."""

_COUNTER_NODES = 3
"""A loop counts in core nodes, which are gone again when it is written."""


class NodeKeeper:
    """Keeps nodes of the ONNX `model` for a file of `opset`."""

    def __init__(self, model: IRModel, opset: int) -> None:
        self._opset = opset
        self._model = model
        self._storable: set[Value | None] = set()

    def check_subgraph(self, results: Values) -> None:
        """A branch or a body whose results have no types is kept whole, by the node that has it."""
        if any(y and y.type is UNTYPED for y in results):
            raise UnsupportedError("the model declares no type for a result of its subgraph")

    def results(self, site: Site) -> Values:
        """Emit the node of `site`, in core ops or as it is."""
        node, inputs = site.node, site.inputs
        if node.op_type == "Constant" or REFUSED in inputs:
            return site.emit(inputs)
        if isinstance(site.handler, IRFunction):
            results = site.emit(inputs)
            # The call may declare what its function does not.
            for result, output in zip(results, node.outputs, strict=False):
                if result and output and result.type is UNTYPED and result.producer:
                    typed = current_builder().new_value(self._declared(output, inputs, site))
                    result.type, result.binds = typed.type, typed.binds
            return results
        captures = [*dict.fromkeys(node.dependencies[sum(map(bool, node.inputs)) :])]
        operands = [*inputs, *map(site.value_of, captures)]
        operator = functools.cache(
            lambda: None if REFUSED in operands else self._operator(site, captures)
        )
        try:
            if any(value is not None and value.type is UNTYPED for value in inputs):
                raise UnsupportedError(
                    f"it differs at opset {self._opset}, and the model declares no type for its "
                    "operand. Add a value_info"
                )
            if not isinstance(site.handler, Missing) or operator() is None:
                return self._dissolve_or_keep(site, operands, operator)
        except UnsupportedError:
            if operator() is None:
                raise
        types = [self._declared(y, operands, site) for y in node.outputs if y]
        return _keep(operator(), operands, types, may_merge=False)

    def _dissolve_or_keep(
        self, site: Site, operands: Values, operator: Callable[[], Operator | None]
    ) -> Values:
        node, builder = site.node, current_builder()
        dissolve = functools.partial(site.emit, operands[: len(site.inputs)])
        results, nodes = draft = builder.draft(dissolve)
        emitted: CoreGraph = Graph((), (), nodes)
        wanted = [result_at(results, index) for index, y in enumerate(node.outputs) if y]
        difference = divergence(node, operands, site.attributes, site.version)
        is_kept = difference or self._is_better_kept(node, operands, emitted, wanted)
        if not is_kept or (kept := operator()) is None or not self._is_sound(kept, operands):
            return builder.adopt(draft, dissolve)
        types = seen_outside((value.type for value in wanted), emitted)
        if difference:
            types = [*map(difference.certain_part, types)]
        may_merge = node.op_type not in _QDQ and all(each.op.pure for each in all_nodes(emitted))
        return _keep(kept, operands, types, may_merge)

    def _is_better_kept(
        self, node: IRNode, operands: Values, emitted: Any, results: Sequence[Value]
    ) -> bool:
        if node.op_type in _QDQ:
            return True
        nodes = all_nodes(emitted)
        if all(y.known is not None or y.symbolic is not None for y in results):
            return False
        if all(map(self._is_storable, operands)) and _can_be_stored(nodes, operands, results):
            self._storable.update(results)
            return False
        if node.subgraphs:
            if any(isinstance(y.type, OptionalType) for y in results):
                return False  # ONNX's inference may find these to be present.
            inside = sum(each.op_type != "Constant" for g in node.subgraphs for each in g.walk())
            allowed = {"If": len(nodes), "Loop": inside + 1 + _COUNTER_NODES}
            return sum(each.op is not ops.from_dims for each in nodes) > allowed.get(
                node.op_type, 0
            )
        if node.domain and not all(each.op.traits.elementwise for each in nodes):
            return True
        return grows(nodes, operands, self._opset)

    def _is_storable(self, value: Value | None) -> bool:
        if value is None or value.initializer is not None or value.known is not None:
            return True
        return value in self._storable

    def _operator(self, site: Site, captures: Sequence[IRValue]) -> Operator | None:
        """What stands for the node in the core graph, if the file can hold it as it is."""
        node, version, resolved = site.node, site.version, site.attributes
        attributes = {k: node.attributes.get(k) if a.graphs else a for k, a in resolved.items()}
        opsets = {node.domain: version}
        if any(a is None or a.reference for a in attributes.values()):
            return None
        if not is_valid_at(node, attributes, version, self._opset):  # type: ignore[arg-type]
            return None
        for inner in (each for graph in node.subgraphs for each in graph.walk()):
            found, opsets[inner.domain] = site.handler_of(inner)
            if isinstance(found, IRFunction) or any(a.reference for a in inner.attributes.values()):
                return None
            # The types inside are not known, and so neither is whether an older opset has them.
            if not inner.domain and opsets[""] > self._opset:
                return None
            if not is_valid_at(inner, inner.attributes, opsets[inner.domain], self._opset):
                return None

        def import_again(operands: Values) -> Values | None:
            try:
                return self._dissolve_or_keep(site, operands, lambda: operator)
            except UnsupportedError:
                return None

        again = import_again if isinstance(site.handler, Plan) and not node.subgraphs else None
        operator = Operator(node, attributes, opsets, captures, again)  # type: ignore[arg-type]
        return operator

    def _is_sound(self, operator: Operator, operands: Values) -> bool:
        """Whether a node passes ONNX's checks. Rules also take what only some runtimes allow."""
        node, version = operator.source, operator.opsets.get("")
        if node.domain or node.subgraphs or version is None:
            return True
        definition = ONNX.definition("", node.op_type, self._opset)
        if definition is None:
            return version == self._opset and not ONNX.definitions("", node.op_type)
        # Where an attribute has become an input, the node is checked as it was.
        opset = (
            self._opset if operator.attributes.keys() <= definition.attributes.keys() else version
        )
        inputs = [
            value
            and GraphValue(
                f"x{index}", value.type, value.initializer if is_small(value.type) else None
            )
            for index, value in enumerate(operands)
        ]
        outputs = [GraphValue(f"y{index}") if y else None for index, y in enumerate(node.outputs)]
        try:
            result_types(Node(node.op_type, inputs, outputs, operator.attributes), {"": opset})
        except InvalidModelError:
            return False
        return True

    @functools.cached_property
    def _inferred(self) -> Mapping[str, Type]:
        return ONNX.infer_types(self._model)

    def _declared(self, output: IRValue, operands: Values, site: Site) -> Type:
        """The type of a result that no rule describes. It names only the sizes of `operands`."""
        if site.graph is not self._model.graph:
            return map_dims(output.type, lambda _: None) if output.type else UNTYPED
        tensors = [v.type for v in operands if v is not None and isinstance(v.type, TensorType)]
        present = {dim for type_ in tensors for dim in type_.shape or ()}
        # A declaration cannot tell apart two sizes that only share a name.
        present = {d for d in present if sum(str(e) == str(d) for e in present) == 1}

        def believed(dim: Dim | None) -> Dim | None:
            return None if isinstance(dim, Expr) and dim not in present else dim

        type_ = self._inferred.get(output.name)
        return map_dims(type_, believed) if type_ else UNTYPED


def _can_be_stored(nodes: Sequence[CoreNode], operands: Values, results: Sequence[Value]) -> bool:
    """Whether `fold_weights` will work out `nodes`: it lets no weight grow."""

    def bits(values: Values) -> Any:
        tensors = [v for v in values if v is not None]
        if not all(isinstance(v.type, TensorType) and v.has_rank for v in tensors):
            return None
        return sum(v.size * v.dtype.bits for v in tensors)

    before, after = bits(operands), bits(results)
    if not (isinstance(before, int) and isinstance(after, int)):
        return False
    is_computable = all(
        node.op.pure and node.op.compute and node.op is not ops.dequantize for node in nodes
    )
    return is_computable and (after <= before or all(is_small(y.type) for y in results))


def _keep(operator: Any, operands: Values, types: Any, may_merge: bool) -> Values:
    builder = current_builder()
    outputs = [builder.new_value(type_) for type_ in types]
    op = KEPT if may_merge else KEPT_APART
    results = iter(builder.append(op, tuple(operands), {"operator": operator}, outputs))
    return [next(results) if output else None for output in operator.source.outputs]


@KEPT.replaying
@KEPT_APART.replaying
def _(new: Rebuilder, node: CoreNode, operands: Values) -> Sequence[Value]:
    """Once more is known of its operands, the node may be worth dissolving after all."""
    operator: Operator = node.params["operator"]
    pairs = [(a, b) for a, b in zip(node.inputs, operands, strict=True) if a and b and a is not b]
    if any(a.type != b.type or (a.known is None) != (b.known is None) for a, b in pairs):
        results = operator.import_again and operator.import_again(operands)
        if results:
            return [result_at(results, i) for i, y in enumerate(operator.source.outputs) if y]
    outputs = []
    for old in node.outputs:
        if map_dims(old.type, lambda dim: dim if dim is None else new.dim(dim)) == old.type:
            outputs.append(Value(old.type, old.name))
            outputs[-1].binds = old.binds
        else:
            outputs.append(new.builder.new_value(new.type_of(old)))
    return new.builder.append(node.op, operands, node.params, outputs)
