"""The target: which nodes ONNX takes at an opset, and the model that they make."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from typing import Any

from irimport.core.graph import CoreGraph, CoreModel, CoreNode, SourceNode, Value, all_nodes
from irimport.core.rebuild import Rebuilder, rebuild
from irimport.ir import Graph, Model, TensorType
from irimport.ir.errors import InputError, UnsupportedError
from irimport.passes.definition import with_graph
from irimport.passes.pipeline import CLEANUP, simplify
from irimport.sources.onnx.format import ONNX
from irimport.targets.onnx import operators, spellings, writers  # noqa: F401 (they fill the tables)
from irimport.targets.onnx.emitter import Term
from irimport.targets.onnx.finishing import finished
from irimport.targets.onnx.narrow_types import opset_for_quantization, refuser_of, with_byte_weights
from irimport.targets.onnx.table import SPELLINGS, WRITERS, Entry, channels_first
from irimport.targets.onnx.writer import Writer
from irimport.targets.target import Target

OLDEST_OPSET = 13
USUAL_OPSET = 18


class OpsetTooOldError(UnsupportedError):
    """A model cannot be written at one opset, and may be at `needed`."""

    needed: int


def check_opset(opset: object) -> None:
    """Raise `InputError` unless models can be written at `opset`."""
    newest = ONNX.newest_opset("") or OLDEST_OPSET
    if opset is not None and not (type(opset) is int and OLDEST_OPSET <= opset <= newest):
        raise InputError(f"the opset must be from {OLDEST_OPSET} to {newest}, and is {opset!r}")


def as_onnx(model: CoreModel, opset: int | None = None, *, value_info: bool = True) -> Model[Any]:
    """A converted model in ONNX's operators. By default the opset is 18, or as new as it needs."""
    if opset is not None:
        return _written(model, opset, value_info)
    opset = opset_for_quantization(model, USUAL_OPSET)
    while True:
        try:
            return _written(model, opset, value_info)
        except OpsetTooOldError as error:
            opset = error.needed


@functools.cache
def _targets(opset: int) -> tuple[Target, Target]:
    """The writers and the spellings for an opset, each as the kernels of a target."""

    def target_of(entries: Iterable[Entry]) -> Target:
        target = Target(f"onnx {opset}")
        for entry in entries:
            if entry.since <= opset:
                when = functools.partial(_holds_at, opset, entry.when) if entry.when else None
                target.implement(entry.op, entry.function, when=when)
        return target

    return target_of(WRITERS), target_of(SPELLINGS)


def _holds_at(opset: int, condition: Callable[[CoreNode, int], bool], node: CoreNode) -> bool:
    return condition(node, opset)


def writer_of(node: CoreNode, opset: int) -> Callable[..., Any] | None:
    """The function that writes `node` as it is, if there is one."""
    return _entered(0, node, opset)


def _entered(table: int, node: CoreNode, opset: int) -> Callable[..., Any] | None:
    """ONNX has its channels first."""
    return None if node.params.get("channels_last") else _targets(opset)[table].kernel(node)


def _lowered(model: CoreModel, opset: int) -> CoreModel:
    """`model` spelt and decomposed, until each node has a writer or can be broken up no further."""

    def spelling_of(node: CoreNode) -> Callable[..., Any] | None:
        return None if writer_of(node, opset) else _entered(1, node, opset)

    def may_stay(node: CoreNode) -> bool:
        return bool(writer_of(node, opset) or spelling_of(node))

    def is_done(node: CoreNode) -> bool:
        return bool(writer_of(node, opset) or not (node.op.decompose or spelling_of(node)))

    def spell(node: CoreNode, new: Rebuilder) -> Any:
        spelling = spelling_of(node)
        return spelling and spelling(*new.operands(node), **channels_first(new.params(node)))

    graph = model.graph
    while not all(map(is_done, all_nodes(graph))):
        lowered = with_graph(model, rebuild(graph, spell, accepts=may_stay))
        graph = simplify(lowered, CLEANUP).graph
    return with_graph(model, graph)


def _written(model: CoreModel, opset: int, value_info: bool) -> Model[Any]:
    lowered = _lowered(with_byte_weights(model, opset), opset).graph
    out = Writer(lowered, opset, lambda node: refuser_of(node, opset) or writer_of(node, opset))
    graph = _main_graph(out, lowered)
    if refused := out.refusals.summary():
        count = "1 operator" if len(refused) == 1 else f"{len(refused)} operators"
        problem = f"{count} cannot be written in ONNX at opset {opset}"
        if out.needed_opset == opset:
            raise UnsupportedError(problem, refused)
        error = OpsetTooOldError(problem, refused)
        error.needed = out.needed_opset
        raise error
    return Model(ONNX.name, finished(graph, opset, value_info), out.opsets, metadata=model.metadata)


def _main_graph(out: Writer, graph: CoreGraph) -> Graph[Any, Any]:
    inputs = [out.input(value) for value in graph.inputs]
    out.inline(graph)
    outputs: dict[Value, Term] = {}
    for value in dict.fromkeys([*graph.inputs, *graph.outputs]):
        try:
            if isinstance(value.type, TensorType):
                out.check_dtype(value.dtype)
            if value in graph.outputs:
                outputs[value] = _output(out, value, outputs.values())
        except UnsupportedError as error:
            role = "input" if value in graph.inputs else "output"
            out.refuse(SourceNode(value.name, role, "", out.opset), error)
    results = [outputs[value] for value in graph.outputs if value in outputs]
    return Graph(inputs, results, out.nodes, name=graph.name)


def _output(out: Writer, value: Value, earlier: Iterable[Term]) -> Term:
    """The term of an output, under its name. An input may be an output too."""
    term = out[value]
    is_input = term.producer is None and term.initializer is None and term.name == value.name
    if not is_input and (term.producer is None or term in earlier):
        term = out.copy_of(term)
    term.name, term.quantization = value.name, value.quantization
    term.type = term.type and value.type
    return term
