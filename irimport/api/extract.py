"""Taking a part out of a model, and putting models together."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

import attrs

from irimport.api import queries
from irimport.api.convert import as_core
from irimport.api.extensions import Rules, load_with_rules
from irimport.api.load import ModelSource, format_of, load
from irimport.core.graph import CORE
from irimport.ir import (
    Dim,
    Expr,
    IRModel,
    IRNode,
    IRValue,
    OptionalType,
    SequenceType,
    TensorType,
    Type,
)
from irimport.ir.errors import InputError, UnsupportedError
from irimport.ir.types import map_dims
from irimport.surgery import extraction
from irimport.surgery import merge as surgery
from irimport.surgery.converted import ConvertedCutter


def extract(
    source: ModelSource,
    inputs: str | Sequence[str] | None = None,
    outputs: str | Sequence[str] | None = None,
    *,
    rules: Rules = (),
    types: Mapping[str, Type] | None = None,
) -> IRModel:
    """The part of a model between named values or nodes, sharing its weights.

    Args:
        source: What `load` takes, or a converted model.
        inputs: The values that become inputs, or the nodes that the part begins with. By default,
            the model's own inputs that are needed.
        outputs: The values that become outputs, or the nodes that the part ends with. By default,
            the model's own outputs.
        rules: Rules of your own, which tell the types of a custom operator's results.
        types: The types of results that nothing can infer, by name.
    """
    model, rules = load_with_rules(source, rules)
    inputs, outputs = ([names] if isinstance(names, str) else names for names in (inputs, outputs))
    return extraction.extract(cutter_for(model, rules, types), inputs, outputs)


def merge(
    sources: Iterable[ModelSource],
    connect: Mapping[str, str] | None = None,
    *,
    outputs: Sequence[str] | None = None,
) -> IRModel:
    """One model that runs several in order, sharing their weights.

    Names that clash get a suffix, of values, nodes, functions and dimensions alike.

    Args:
        sources: What `load` takes, for each model.
        connect: For an input, the output of an earlier model that feeds it. By default an input
            is fed by the output of the same name, and inputs of one name become one.
        outputs: Which of the models' outputs to keep. By default, those that feed nothing.
    """
    if outputs is not None and not outputs:
        raise InputError("a model needs an output: name at least one")
    models = [load_unconverted(source) for source in sources]
    if any(model.state for model in models):
        raise UnsupportedError("a model that has state cannot be merged: save it as .onnx first")
    formats = sorted({model.format for model in models})
    if len(formats) != 1:
        raise InputError(
            f"merging needs models of one format, not {' and '.join(formats) or 'none'}"
        )
    format = format_of(models[0])

    def same_meaning(node: IRNode, older: int, newer: int) -> bool:
        definition = format.definition(node.domain, node.op_type, newer)
        is_known = newer <= (format.newest_opset(node.domain) or 0)
        return is_known and definition is not None and definition.version <= older

    return surgery.merge(models, connect, outputs, same_meaning)


def load_unconverted(source: ModelSource) -> IRModel:
    """A model as its source has it."""
    model = load(source)
    if model.format == CORE:
        raise UnsupportedError(
            "a converted model cannot be merged, or compared with an oracle: use its source"
        )
    return model


def cutter_for(model: IRModel, rules: Rules, types: Mapping[str, Type] | None) -> extraction.Cutter:
    """What makes parts of `model`."""
    if core := as_core(model):
        return ConvertedCutter(core)
    return extraction.Cutter(model, boundary_types(model, rules, types))


def boundary_types(
    model: IRModel, rules: Rules, given: Mapping[str, Type] | None
) -> extraction.TypeOf:
    """The types that a part may declare, which must hold for whatever it is fed."""
    known = queries.types(model, rules=rules, given=given)

    def type_of(value: IRValue) -> Type | None:
        if value.producer is None:
            return value.type
        return _declarable(known[value]) if value in known else None

    return type_of


def _declarable(type_: Type) -> Type:
    if isinstance(type_, SequenceType) and isinstance(type_.element, TensorType):
        return SequenceType(TensorType(type_.element.dtype))  # Its items may differ in shape.
    if isinstance(type_, OptionalType):
        return attrs.evolve(type_, element=_declarable(type_.element))
    return map_dims(type_, _if_plain)


def _if_plain(dim: Dim | None) -> Dim | None:
    """A file has names for dimensions, and no arithmetic."""
    return None if isinstance(dim, Expr) and dim.name is None else dim
