"""Making a written model fail where input axes that the core graph takes for one size differ.

A name in an ONNX file binds no runtime, so only an operator can.
"""

from __future__ import annotations

import collections
from collections.abc import Sequence
from typing import Any

import attrs

from irimport import ops
from irimport.core.graph import CoreGraph, Value
from irimport.formats.onnx.export.cleanup import CHECK
from irimport.formats.onnx.export.emitter import Emitter, Term
from irimport.formats.onnx.export.sizes import Sizes
from irimport.ir import Dim, DType, Expr, Graph, Node, TensorType, dims
from irimport.ir.names import Names
from irimport.ir.polynomial import declared_name
from irimport.ir.quotes import listed
from irimport.ir.types import map_dims
from irimport.targets.ties import Place


def write_guard(
    out: Emitter, sizes: Sizes, ties: dict[Dim, list[Place]], terms: dict[Value, Term]
) -> None:
    """Emit a Gather that is out of range unless the axes in each of `ties` are of one size."""
    # Symbols that the same inputs share are compared together, as vectors.
    groups: dict[tuple[Value, ...], list[Dim]] = collections.defaultdict(list)
    for dim, places in ties.items():
        groups[tuple(value for value, _ in places)].append(dim)
    for values, symbols in groups.items():
        vectors = [
            sizes.axes_of(terms[value], [ties[dim][index][1] for dim in symbols])
            for index, value in enumerate(values)
        ]
        type_ = TensorType(DType.INT64, [len(symbols)])
        if len(vectors) == 2:
            spread = out.emit("Abs", type_, out.emit("Sub", type_, *vectors))
        else:
            spread = out.emit("Sub", type_, *(out.emit(f, type_, *vectors) for f in ("Max", "Min")))
        out.append("", "Gather", [type_], [out.constant([0]), spread], {}, False)
        name = f"the inputs must agree on {listed(map(str, symbols))}"
        out.nodes[-1] = attrs.evolve(out.nodes[-1], name=name, doc=f"{CHECK} its indices are 0")


def name_apart(nodes: Sequence[Node], inputs: Sequence[Value]) -> None:
    """Give the sizes that only share a name different ones in the types of inner values.

    onnxruntime lets two values share a buffer if their dimensions have the same names.
    """
    found: list[Dim | None] = []
    for value in inputs:
        map_dims(value.type, found.append)
    symbols = [*dict.fromkeys(dim.name for dim in found if isinstance(dim, Expr) and dim.name)]
    names = Names()
    for declared in dict.fromkeys(map(declared_name, symbols)):
        names.fresh(declared)
    renamed: dict[str, Dim] = {
        name: dims.symbol(names.fresh(declared_name(name)))
        for name in symbols
        if name != declared_name(name)
    }
    whole: Graph[Any, Any] = Graph((), (), nodes)
    for node in whole.walk() if renamed else ():
        for term in (*node.outputs, *(x for body in node.subgraphs for x in body.inputs)):
            if isinstance(term, Term) and term.type is not None:
                term.type = map_dims(
                    term.type, lambda dim: None if dim is None else dims.substitute(dim, renamed)
                )


def positive_sizes(graph: CoreGraph) -> set[Dim]:
    """The dimensions that `graph` checks to be positive whenever it runs."""
    found: set[Dim] = set()
    for node in graph.nodes:
        condition = node.inputs[0] if node.op is ops.check else None
        if condition and condition.producer and condition.producer.op is ops.less:
            low, size = condition.producer.inputs
            assert low is not None and size is not None
            if low.known is not None and low.known.tolist() == 0 and size.symbolic is not None:
                found.add(size.symbolic.item())
    return found
