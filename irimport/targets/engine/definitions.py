"""An op of an engine: its inputs and attributes, what it computes, and when it may be used."""

from __future__ import annotations

import ast
from collections.abc import Mapping, Sequence
from typing import Any

import attrs

from irimport import ops
from irimport.core.builder import trace
from irimport.core.graph import CORE, Value
from irimport.core.op import AnyOp, Op, Tier
from irimport.core.scratch import scratch_builder
from irimport.core.signature import Signature
from irimport.core.traits import Traits
from irimport.ir import Dim, DType, Expr, Model, OperandDef, TensorType, Type
from irimport.ir.errors import OperandError, UnsupportedError
from irimport.ir.types import map_dims
from irimport.passes.pipeline import default_passes, simplify
from irimport.rules.formulas.evaluation import evaluate
from irimport.rules.formulas.syntax import Formula, shown
from irimport.rules.formulas.values import plain, printed
from irimport.targets.engine.equations import Unknown
from irimport.targets.engine.forms import Call, Form, Input, Scalar


@attrs.frozen(eq=False)
class Definition:
    """`op`, whose decomposition is `computes`, with what it takes to find it in a graph."""

    op: AnyOp
    attributes: Mapping[str, Unknown]
    computes: Formula
    when: Formula | None
    forms: Sequence[Form]

    def conditions(self, form: Form) -> list[str]:
        """In words, what a node of the one core op in `form` must be like."""
        root, texts = form.root, []
        for formal, term in zip(root.op.inputs, root.operands, strict=False):
            if isinstance(term, Scalar):
                text = "a number" if shown(term.tree) in self.attributes else shown(term.tree)
                texts.append(f"{formal.name} is {text}")
        if root.op.signature.is_variadic and not self.op.signature.is_variadic:
            texts.append(f"it has {len(root.operands)} operands")
        used = [shown(tree) for tree in root.params.values()]
        # A weight of `linear` is turned to suit the op.
        parameters = {} if root.op is ops.linear else root.op.signature.parameters
        for name, parameter in parameters.items():
            text = shown(root.params[name]) if name in root.params else printed(parameter.default)
            own = self.attributes.get(text) if used.count(text) == 1 else None
            if own is None and name not in root.op.traits.training:
                texts.append(f"{name}={text}")
            elif own is not None and own.choices and own.choices != parameter.choices:
                texts.append(f"{name} in {printed(tuple(own.choices))}")
            elif own is not None and own.parameter.kind is not parameter.kind:
                texts.append(f"{name} fits in {own.parameter.kind}")
        return [*texts, *([str(self.when)] if self.when else [])]


def define(
    domain: str,
    name: str,
    inputs: Sequence[OperandDef],
    attributes: Mapping[str, Unknown],
    computes: Formula,
    forms: Sequence[Form],
    *,
    when: Formula | None = None,
    doc: str = "",
) -> Definition:
    """The op that means `computes`. Its types are those that the core ops in that give."""
    parameters = {key: each.parameter for key, each in attributes.items()}
    signature = Signature(tuple(inputs), parameters, forms[0].root.op.signature.returns_tuple)

    def decompose(*operands: Value | None, **params: Any) -> Any:
        return evaluate(computes.tree, names_of(signature, operands, params), emits=True)

    def infer(*operands: Value | None, **params: Any) -> Any:
        with scratch_builder().active() as builder:
            results = decompose(*operands, **params)
        own = {name for node in builder.nodes for y in node.outputs for name, _ in y.binds}
        if signature.returns_tuple:
            return tuple(_outside(result.type, own) for result in results)
        return _outside(results.type, own)

    pure = all(call.op.pure for form in forms for call in form.root.walk())
    traits = Traits(view=all(_is_view(form, inputs) for form in forms))
    doc = doc or f"`{computes}`"
    op: AnyOp = Op(
        name, Tier.CUSTOM, signature, infer, doc=doc, domain=domain, pure=pure, traits=traits
    )
    op.decompose = decompose
    return Definition(op, attributes, computes, when, [*forms, *_as_fused(op, forms)])


def _as_fused(op: AnyOp, forms: Sequence[Form]) -> list[Form]:
    """Where the default passes make one core op of a function of each element, the form of that.

    A graph holds `gelu`, however its source and the engine's file have each spelt that out.
    """
    is_plain = len(forms) == len(op.inputs) == 1 and forms[0].is_fused and not op.attributes
    if not is_plain or not all(call.op.traits.elementwise for call in forms[0].root.walk()):
        return []
    assert op.decompose is not None
    try:
        graph = trace(op.decompose, TensorType(DType.FLOAT32, [2]))
    except (OperandError, UnsupportedError):
        return []
    nodes = simplify(Model(CORE, graph), default_passes()).graph.nodes
    if len(nodes) != 1 or len(nodes[0].inputs) != 1:
        return []
    params = {name: ast.Constant(plain(value)) for name, value in nodes[0].params.items()}
    return [Form(Call(nodes[0].op, [Input(op.inputs[0].name)], params), ())]


def names_of(
    signature: Signature, operands: Sequence[Value | None], params: Mapping[str, Any]
) -> dict[str, Any]:
    """What the names in an op's formulas stand for, in one node of it."""
    names = dict(params)
    for index, formal in enumerate(signature.operands):
        names[formal.name] = tuple(operands[index:]) if formal.variadic else operands[index]
    return names


def _outside(type_: Type, own: set[str]) -> Type:
    """`type_`, in which a size that only the op's own work tells is unknown."""

    def shown_outside(dim: Dim | None) -> Dim | None:
        return None if isinstance(dim, Expr) and not own.isdisjoint(dim.symbols) else dim

    return map_dims(type_, shown_outside) if own else type_


def _is_view(form: Form, inputs: Sequence[OperandDef]) -> bool:
    root = form.root
    return root.op.traits.view and root.operands[0] == Input(inputs[0].name)


def spelt_out(op: AnyOp, inputs: Sequence[OperandDef], attributes: Sequence[str]) -> str:
    """The call of `op` on `inputs` in order, and on those `attributes` that it has too."""
    operands = ["*" * formal.variadic + formal.name for formal in inputs]
    keywords = [f"{name}={name}" for name in attributes if name in op.signature.parameters]
    return f"{op.name}({', '.join([*operands, *keywords])})"


def usual_attributes(op: AnyOp) -> dict[str, Unknown]:
    """The parameters of `op`, less those that make it another operation or serve training."""
    special = {*op.traits.variants, *op.traits.training}
    return {
        name: Unknown(attrs.evolve(parameter, is_axis=False), None, parameter.choices)
        for name, parameter in op.signature.parameters.items()
        if name not in special
    }
