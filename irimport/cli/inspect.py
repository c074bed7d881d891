"""The command `inspect`."""

import collections
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import attrs
import typer
from rich.filesize import decimal

from irimport import api
from irimport.api import queries
from irimport.api.convert import as_core
from irimport.api.extensions import Rules, load_with_rules
from irimport.cli.costs import counted
from irimport.cli.options import (
    Dims,
    Json,
    ModelPath,
    RuleFiles,
    Shapes,
    SignatureName,
    pinned_sizes,
)
from irimport.cli.terminal import show, show_table
from irimport.core.state import as_called
from irimport.files import check_not_input
from irimport.hub import hub_file
from irimport.ir import IRModel, IRValue, SparseTensorType, TensorType, Type
from irimport.ir.dims import is_anonymous
from irimport.ir.errors import IRImportError
from irimport.ir.quotes import qualified, quoted
from irimport.ir.text import graph_text
from irimport.surgery.queries import is_constant
from irimport.surgery.queries import weights as stored_bytes


def inspect(
    model: ModelPath,
    as_json: Json = False,
    graph: Annotated[bool, typer.Option("--graph", help="Print every node.")] = False,
    draw: Annotated[
        Path | None,
        typer.Option(metavar="OUT.svg", help="Draw the graph: .svg, .png, .pdf, or .dot."),
    ] = None,
    depth: Annotated[
        int | None, typer.Option(metavar="N", min=0, help="List modules down to this level.")
    ] = None,
    dims: Dims = None,
    shapes: Shapes = None,
    rules: RuleFiles = None,
    signature: SignatureName = None,
) -> None:
    """Show a model's inputs, outputs and operators, and what its modules cost."""
    loaded, sets = load_with_rules(model, rules or ())
    loaded = api.load(loaded, signature=signature)
    if draw is not None:
        check_not_input(draw)
        api.draw(loaded, draw, rules=sets)
    text = graph_text(loaded.graph, _inferred(loaded, sets)) if graph else None
    if text is not None and not as_json:
        show(text)
        return
    costs = counted(loaded, sets, pinned_sizes(dims, shapes))
    if as_json:
        summary = _summary(loaded) | costs.as_json() | ({"graph": text} if graph else {})
        print(json.dumps(summary, indent=2))
    else:
        _show_summary(str(hub_file(model) or model), loaded)
        show()
        costs.show(depth)


def _inferred(model: IRModel, rules: Rules) -> Mapping[IRValue, Type]:
    """A model that is too broken for that is still worth a look."""
    try:
        return queries.types(model, rules=rules)
    except IRImportError:
        return {}


def _summary(model: IRModel) -> dict[str, Any]:
    graph, nodes = model.graph, list(model.graph.walk())
    counts = collections.Counter(qualified(n.domain, n.op_type) for n in nodes)
    graphs = [graph, *(subgraph for node in nodes for subgraph in node.subgraphs)]
    weights = [v.initializer for each in graphs for v in each.initializers if v.initializer]
    constants = [stored_bytes(node, {}) for node in nodes if is_constant(node)]
    return {
        "format": model.format,
        "producer": f"{model.metadata.producer} {model.metadata.producer_version}".strip(),
        "opsets": dict(model.opsets),
        "nodes": len(nodes),
        "ops": dict(counts.most_common()),
        "inputs": [_described(value) for value in graph.inputs if value.initializer is None],
        "outputs": [_described(value) for value in graph.outputs],
        "initializers": len(weights),
        "initializer_bytes": sum(tensor.nbytes for tensor in weights),
        "constants": len(constants),
        "constant_bytes": sum(sum(each.values()) for each in constants),
        "signatures": list(model.signatures),
        "state": [_described(graph.value(each.before)) for each in model.state],
    }


def _described(value: IRValue) -> dict[str, Any]:
    more = {"quantization": attrs.asdict(value.quantization)} if value.quantization else {}
    return _typed(value) | more


def _typed(value: IRValue) -> dict[str, Any]:
    type_ = value.type
    text = None if type_ is None else str(type_)
    if not isinstance(type_, TensorType | SparseTensorType):
        return {"name": value.name, "dtype": text, "shape": None, "type": text}
    shape = type_.shape and [
        None if is_anonymous(dim) else dim if isinstance(dim, int) else str(dim)
        for dim in type_.shape
    ]
    return {"name": value.name, "dtype": str(type_.dtype), "shape": shape, "type": text}


def _show_summary(path: str, model: IRModel) -> None:
    summary = _summary(model)
    facts = [
        summary["format"],
        *(f"{domain or 'opset'} {version}" for domain, version in summary["opsets"].items()),
        *([f"from {summary['producer']}"] if summary["producer"] else []),
        f"{summary['nodes']} nodes",
    ]
    for kind in ("initializer", "constant"):
        if count := summary[f"{kind}s"]:
            facts.append(f"{count} {kind}{'s' * (count > 1)} ({decimal(summary[f'{kind}_bytes'])})")
    show(f"{path}: {', '.join(facts)}")
    if model.signatures:
        show(f"signatures: {', '.join(map(quoted, model.signatures))}")
    show()
    _show_ends(model)
    show()
    show_table(["Op", "Nodes"], summary["ops"].items())


def _show_ends(model: IRModel) -> None:
    graph = as_called(core) if (core := as_core(model)) else model.graph
    ends = [
        *(("input", v) for v in graph.inputs if v.initializer is None),
        *(("output", v) for v in graph.outputs),
        *(("state", model.graph.value(each.before)) for each in model.state),
    ]
    rows = [(role, v.name, v.type or "?", v.quantization or "") for role, v in ends]
    count = 4 if any(value.quantization for _, value in ends) else 3
    show_table(["", "Name", "Type", "Quantization"][:count], [row[:count] for row in rows])
