"""From a converted model to one of TFLite's operators."""

from __future__ import annotations

import collections
from collections.abc import Sequence
from typing import Any

from irimport.core.graph import CoreGraph, CoreModel, SourceNode, Value
from irimport.core.state import as_called
from irimport.formats.tflite.export import custom_operators, writers  # noqa: F401 (they fill the table)
from irimport.formats.tflite.export.emitter import RUNTIMES
from irimport.formats.tflite.export.floats import in_float32, needing_float64, with_float16_weights
from irimport.formats.tflite.export.graph import Subgraph, Term, stored_term
from irimport.formats.tflite.export.graph_writer import Writer
from irimport.formats.tflite.export.input_factors import fold_input_factors
from irimport.formats.tflite.export.kernels import Profile
from irimport.formats.tflite.export.quantized_models import has_uint8_layers, quantization_passes
from irimport.formats.tflite.export.sizes import starting_sizes
from irimport.formats.tflite.export.table import TARGETS
from irimport.formats.tflite.export.writers.control import fail_unless_zero
from irimport.formats.tflite.writer import WrittenModel
from irimport.ir import DType, Expr, Quantization, TensorType
from irimport.ir.errors import InputError, UnsupportedError
from irimport.ir.names import Names
from irimport.ir.quotes import quoted
from irimport.passes.definition import Pass
from irimport.passes.layout import CHANNELS_LAST
from irimport.passes.legalization import legalize
from irimport.passes.pipeline import CLEANUP, default_passes, run_passes, simplify
from irimport.passes.training import for_inference
from irimport.passes.weights import FOLD_WEIGHTS
from irimport.targets.ties import unchecked_ties

_FLOAT16, _FLOAT32 = Pass("tflite", with_float16_weights), Pass("tflite", in_float32)
_INPUT_FACTORS = Pass("tflite", fold_input_factors)


def as_tflite(model: CoreModel, profile: Profile) -> WrittenModel:
    """Raises `UnsupportedError` with all that the profile's runtime cannot express."""
    if profile == "micro":
        _check_fixed(model.graph)
    if (plain := for_inference(model)) is not model:
        model = simplify(plain, default_passes())
    keeps_uint8 = profile != "micro" and has_uint8_layers(model.graph)
    ties = {
        str(dim): [(model.graph.inputs.index(value), axis) for value, axis in places]
        for dim, places in unchecked_ties(model.graph).items()
    }
    model = run_passes(model, quantization_passes(model, keeps_uint8=keeps_uint8), CLEANUP)
    doubles = needing_float64(model.graph)
    model = _lowered(model, profile)
    out = Writer(model.graph, profile, keeps_uint8=keeps_uint8)
    for node in doubles:
        source = node.sources[-1] if node.sources else SourceNode(node.label, node.op_type, "", 1)
        out.refusals.add(source, "it makes whole numbers of float64, which TFLite does not compute")
    _write_main_graph(out, model, ties)
    if refused := out.refusals.summary():
        count = "1 operator" if len(refused) == 1 else f"{len(refused)} operators"
        raise UnsupportedError(f"{count} cannot be written for {RUNTIMES[profile]}", refused)
    graph = out.graph.closed("main")
    return WrittenModel(graph, model.metadata, starting_sizes(model.graph), profile)


def _check_fixed(graph: CoreGraph) -> None:
    tensors = [value for value in graph.inputs if isinstance(value.type, TensorType)]
    loose = [v for v in tensors if not v.has_rank or any(isinstance(n, Expr) for n in v.shape)]
    if loose:
        shapes = ", ".join(f"{quoted(value.name)} is {value.type}" for value in loose[:4])
        raise InputError(
            f"{RUNTIMES['micro']} needs fixed sizes, and {shapes}. "
            "Fix them with --dim NAME=SIZE or --shape, or with dims= or shapes="
        )


def _lowered(model: CoreModel, profile: Profile) -> CoreModel:
    """`model` in the ops that have writers. Lowering leaves more to fold, and more transposes."""
    first = [] if profile == "micro" else [_FLOAT16]
    model = run_passes(model, [*first, FOLD_WEIGHTS, CHANNELS_LAST, _FLOAT32], CLEANUP)
    model = legalize(model, TARGETS[profile], CLEANUP)
    folded = run_passes(model, [_FLOAT32, _INPUT_FACTORS, FOLD_WEIGHTS], CLEANUP)
    return model if folded is model else legalize(folded, TARGETS[profile], CLEANUP)


def _write_main_graph(
    out: Writer, model: CoreModel, ties: dict[str, list[tuple[int, int]]]
) -> None:
    graph, called = model.graph, as_called(model)
    for value in graph.inputs:
        if _check_end(out, value, "input"):
            out.input(value)
        else:
            out[value] = out.stand_in(value)
    out.graph.inputs = [out[value] for value in called.inputs]
    handles = _read_state(out, model)
    for value in graph.inputs:
        if isinstance(value.type, TensorType):
            out.sizes.offer_input(value)
    for name, places in ties.items():
        first, *others = (out.sizes.measure(graph.inputs[index], axis) for index, axis in places)
        for other in others:
            fail_unless_zero(out, out.binary("SUB", other, first), f"inputs must agree on {name}")
    results = out.inline(graph)
    for (handle, grid), content in zip(handles, results[len(called.outputs) :], strict=True):
        out.append("ASSIGN_VARIABLE", [handle, out.on_grid(content, grid)], [], {}, is_effect=True)
    for value in called.outputs:
        _check_end(out, value, "output")
    if not out.refusals.summary():
        pairs = zip(results, called.outputs, strict=False)
        out.finish([out.on_grid(y, v.quantization or y.quantization) for y, v in pairs])
        _name_ends(out.graph, called.inputs, called.outputs)


def _check_end(out: Writer, value: Value, role: str) -> bool:
    """Whether an input or an output can be written. If not, it is noted as refused."""
    runtime = RUNTIMES[out.profile]
    if not isinstance(value.type, TensorType):
        problem = f"TFLite has only tensors, and no {value.type}"
    elif value.dtype is DType.INT64 and out.profile == "micro":
        problem = f'{runtime} has no int64. Add the pass "int32"'
    elif out.profile == "micro" and value.has_rank and 0 in value.shape:
        problem = f"{runtime} has no tensors that are empty"
    elif value.dtype is DType.FLOAT64 or not out.has("RESHAPE", value.dtype):
        problem = f"{runtime} does not compute with {value.dtype}"
    else:
        return True
    out.refusals.add(SourceNode(value.name, role, "", 1), problem)
    return False


def _read_state(out: Writer, model: CoreModel) -> list[tuple[Term, Quantization | None]]:
    """Make each tensor of the state a variable. Returns its handle, and the grid of its content."""
    values = model.graph.inputs[len(model.graph.inputs) - len(model.state) :]
    if not values:
        return []

    def handle(name: str) -> Term:
        return out.append("VAR_HANDLE", [], [Term(None, name)], {"shared_name": name})[0]

    with out.inside(Subgraph()) as start:
        for each, value in zip(model.state, values, strict=True):
            initial = stored_term(each.initial, each.before, out[value].quantization)
            inputs = [handle(each.before), out.cast(initial, out[value].dtype)]
            out.append("ASSIGN_VARIABLE", inputs, [], {}, is_effect=True)
    out.append("CALL_ONCE", [], [], {"init_subgraph": start.closed("start")}, is_effect=True)
    for each, value in zip(model.state, values, strict=True):
        out.append("READ_VARIABLE", [handle(each.before)], [out[value]], {})
    return [
        (handle(s.before), out[v].quantization) for s, v in zip(model.state, values, strict=True)
    ]


def _name_ends(graph: Subgraph, inputs: Sequence[Value], outputs: Sequence[Value]) -> None:
    """The ends get the model's names and types, and all other tensors names that differ."""
    names = Names()
    for term, value in zip((*graph.inputs, *graph.outputs), (*inputs, *outputs), strict=True):
        term.name, term.type = value.name, value.tensor_type
        names.claim(value.name)
    named, nodes = {*graph.inputs, *graph.outputs, None}, collections.deque[Any](graph.nodes)
    while nodes:
        node = nodes.popleft()
        inner = [x for each in node.subgraphs for x in each.inputs]
        for x in (*node.inputs, *inner, *node.outputs):
            if x not in named:
                x.name = names.fresh(
                    x.name or ("constant" if x.initializer else node.op_type.lower())
                )
                named.add(x)
        nodes.extend(each for subgraph in node.subgraphs for each in subgraph.nodes)
