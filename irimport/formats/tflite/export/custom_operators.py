"""Passing the custom operators of a .tflite on to the one that is written of it."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

from irimport import ops
from irimport.core.graph import Value
from irimport.formats.tflite.custom_options import encode_custom_options
from irimport.formats.tflite.export.graph import Term
from irimport.formats.tflite.export.graph_writer import Writer
from irimport.formats.tflite.export.table import writes
from irimport.formats.tflite.format import TFLITE
from irimport.formats.tflite.schema import numbers
from irimport.ir import DType, IRModel, IRNode, Quantization, TensorType
from irimport.ir.errors import UnsupportedError
from irimport.ir.quotes import qualified
from irimport.rules import NodeContext, RuleSet
from irimport.targets.target import Target

_AS_BUILTINS = ("Convolution2DTransposeBias",)
"""Only a delegate has it, and TRANSPOSE_CONV does the same."""


@ops.define("tflite", pure=False)
def custom(*xs: Value, operator: str) -> tuple[TensorType, ...]:  # noqa: ARG001
    """A node that only the user's runtime knows. `operator` is JSON: all that its file said."""
    results = json.loads(operator)["results"]
    return tuple(TensorType(DType(each["dtype"]), each["shape"]) for each in results)


@writes(custom)
def _(out: Writer, *xs: Term, operator: str) -> Sequence[Term]:
    said = json.loads(operator)

    def grid(given: Any) -> Quantization | None:
        return Quantization(*given) if given else None

    inputs = [out.on_grid(x, grid(each)) for x, each in zip(xs, said["grids"], strict=True)]
    pairs = zip(out.node.outputs, said["results"], strict=True)
    outputs = [Term(y.type, "", grid(each["grid"])) for y, each in pairs]
    options = {name: said[name] for name in ("domain", "code", "version", "data")}
    return out.append("CUSTOM", inputs, outputs, options, is_effect=True)


def _kept(*xs: Value, node: NodeContext) -> Sequence[Value]:
    source: Any = node.source
    if None in (*xs, *source.outputs) or not all(y.type for y in source.outputs):
        raise UnsupportedError("a custom operator is kept only if all its tensors are plain ones")
    # The shapes that the file declares hold only for the sizes that it declares.
    holds = all(x.type == old.type for x, old in zip(xs, source.inputs, strict=True))

    def grid(value: Any) -> Any:
        found = value.quantization
        return found and [found.scales, found.zero_points, found.axis]

    def result(y: Any) -> dict[str, Any]:
        shape = [size if holds else None for size in y.type.shape] or None
        return {"dtype": y.type.dtype.value, "shape": shape, "grid": grid(y)}

    said = {
        "domain": source.domain,
        "code": source.op_type,
        "version": source.version,
        "data": encode_custom_options(source.attributes).hex(),
        "grids": [*map(grid, source.inputs)],
        "results": [*map(result, source.outputs)],
    }
    return custom(*xs, operator=json.dumps(said))


def _is_kept(node: IRNode) -> bool:
    is_builtin = node.op_type in numbers("BuiltinOperator")
    is_custom = bool(node.domain) or not (is_builtin or node.op_type.startswith("BUILTIN_"))
    return is_custom and node.op_type not in _AS_BUILTINS


def keeping_custom_operators(model: IRModel) -> Target | None:
    """If `model` has custom operators, a target that takes any op and has a rule for each."""
    options: dict[str, set[str]] = {}
    for node in filter(_is_kept, model.graph.walk()):
        options.setdefault(qualified(node.domain, node.op_type), set()).update(node.attributes)
    if not options:
        return None
    rules = RuleSet(TFLITE)
    for operator, names in options.items():
        rules.lower(operator, ignore=names, schemaless=True)(_kept)
    target, every = Target(TFLITE.name, rules=rules), ops.core_ops().values()
    target.declare(custom, *every, parameters=[n for op in every for n in op.traits.variants])
    return target
