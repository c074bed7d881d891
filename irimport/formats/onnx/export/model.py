"""Which nodes ONNX takes at an opset, and the model that they make."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from typing import Any

from irimport.core.graph import CoreGraph, CoreModel, CoreNode, SourceNode, Value
from irimport.formats.onnx.export import (
    lowerings,  # noqa: F401 (they fill the tables)
    writers,  # noqa: F401 (they fill the tables)
)
from irimport.formats.onnx.export.cleanup import finished
from irimport.formats.onnx.export.emitter import Term
from irimport.formats.onnx.export.graph_writer import Writer
from irimport.formats.onnx.export.narrow_types import (
    opset_for_quantization,
    refuser_of,
    with_byte_weights,
)
from irimport.formats.onnx.export.table import LOWERINGS, WRITERS, Entry
from irimport.formats.onnx.export.transposed_weights import with_matmul_weights
from irimport.formats.onnx.format import ONNX
from irimport.formats.onnx.simplifier import kept_nodes  # noqa: F401 (it fills the tables)
from irimport.ir import Graph, Model, TensorType
from irimport.ir.errors import InputError, UnsupportedError
from irimport.passes.cleanup.dead_code import remove_dead_code
from irimport.passes.legalization import legalize
from irimport.passes.pipeline import CLEANUP
from irimport.passes.weights.constants import store_constants
from irimport.targets.target import Target

OLDEST_OPSET = 11
USUAL_OPSET = 18


class OpsetTooOldError(UnsupportedError):
    """A model cannot be written at one opset, and may be at `needed`."""

    needed: int


def check_opset(opset: object) -> None:
    """Raise `InputError` unless models can be written at `opset`."""
    newest = ONNX.newest_opset("") or OLDEST_OPSET
    if opset is not None and not (type(opset) is int and OLDEST_OPSET <= opset <= newest):
        raise InputError(f"the opset must be from {OLDEST_OPSET} to {newest}, and is {opset!r}")


def as_onnx(
    model: CoreModel, opset: int | None = None, *, value_info: bool = True, folds: bool = False
) -> Model[Any]:
    """A converted model in ONNX's operators. By default the opset is 18, or as new as it needs.

    If it `folds`, what a decomposition does to a weight is stored as a new one.
    """
    if opset is not None:
        return _written(model, opset, value_info, folds)
    opset = opset_for_quantization(model, USUAL_OPSET)
    while True:
        try:
            return _written(model, opset, value_info, folds)
        except OpsetTooOldError as error:
            opset = error.needed


class _OpsetTarget(Target):
    """Its kernels write nodes. It leaves no structural op to a `Program`."""

    def accepts(self, node: CoreNode) -> bool:
        return self.kernel(node) is not None


@functools.cache
def _target(opset: int) -> Target:
    def at_opset(entry: Entry) -> Callable[[CoreNode], bool] | None:
        return (when := entry.when) and (lambda node: when(node, opset))

    target = _OpsetTarget(f"onnx {opset}")
    for entry in WRITERS:
        if entry.since <= opset:
            target.implement(entry.op, entry.function, when=at_opset(entry))
    for entry in LOWERINGS:
        target.lower(entry.op, when=at_opset(entry))(entry.function)
    return target


def writer_of(node: CoreNode, opset: int) -> Callable[..., Any] | None:
    """The function that writes `node` as it is, if there is one."""
    return _target(opset).kernel(node)


def _written(model: CoreModel, opset: int, value_info: bool, folds: bool) -> Model[Any]:
    lowered = legalize(with_byte_weights(model, opset), _target(opset), CLEANUP).graph
    if folds and lowered is not model.graph:
        lowered = remove_dead_code(store_constants(lowered))
    lowered = with_matmul_weights(lowered, opset)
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
