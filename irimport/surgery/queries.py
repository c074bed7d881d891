"""Questions about sets of nodes."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from irimport.ir import IRFunction, IRGraph, IRModel, IRNode, IRTensor, IRValue, topological_order
from irimport.ir.quoting import qualified

FunctionKey: TypeAlias = tuple[str, str, str]
"""A domain, a name and an overload."""


class Boundary(NamedTuple):
    """What crosses the edge of a set of nodes.

    Attributes:
        inputs: The values that the nodes read, and that are computed elsewhere or passed in.
        outputs: Their results that other nodes read, or that the graph returns.
        initializers: The stored values that they read.
    """

    inputs: Sequence[IRValue]
    outputs: Sequence[IRValue]
    initializers: Sequence[IRValue]


def boundary(
    graph: IRGraph, nodes: Collection[IRNode], reads: Callable[[IRNode], Iterable[IRValue]]
) -> Boundary:
    """The boundary of some of the nodes of `graph`, given what each node `reads`."""
    inside = set(nodes)
    needed = {value for node in graph.nodes if node not in inside for value in reads(node)}
    needed.update(graph.outputs)
    ordered = [node for node in graph.nodes if node in inside]
    read = dict.fromkeys(v for node in ordered for v in reads(node) if v.producer not in inside)
    return Boundary(
        [value for value in read if value.initializer is None],
        [value for node in ordered for value in node.outputs if value and value in needed],
        [value for value in read if value.initializer is not None],
    )


def required_nodes(
    graph: IRGraph, outputs: Iterable[IRValue], given: Collection[IRValue] = ()
) -> list[IRNode]:
    """The nodes that compute `outputs` from the `given` values, in running order."""
    needed, nodes = set(outputs), []
    for node in reversed(topological_order(graph)):
        if any(value in needed and value not in given for value in node.outputs):
            nodes.append(node)
            needed.update(node.dependencies)
    return nodes[::-1]


def is_constant(node: IRNode) -> bool:
    """Whether `node` only holds data, as an initializer does."""
    return node.op_type == "Constant" and not node.domain and not node.inputs


def is_stored(value: IRValue) -> bool:
    """Whether the model holds `value`, so that each part that reads it can have it too."""
    return is_constant(value.producer) if value.producer else value.initializer is not None


def op_name(node: IRNode) -> str:
    """The op type, after its domain if it has one: `Relu`, `com.acme::Scale`."""
    return qualified(node.domain, node.op_type)


def nested(nodes: Iterable[IRNode]) -> Iterator[IRNode]:
    """Each node, followed by those of its subgraphs."""
    for node in nodes:
        yield node
        for graph in node.subgraphs:
            yield from graph.walk()


def function_table(model: IRModel) -> dict[FunctionKey, IRFunction]:
    """The model's functions, by what a node calls them."""
    return {(f.domain, f.name, f.overload): f for f in model.functions}


def called_functions(
    nodes: Iterable[IRNode], table: Mapping[FunctionKey, IRFunction]
) -> list[IRFunction]:
    """The functions that `nodes` call, directly or through others."""
    found: dict[IRFunction, None] = {}
    waiting = list(nested(nodes)) if table else []
    while waiting:
        node = waiting.pop()
        function = table.get((node.domain, node.op_type, node.overload))
        if function is not None and function not in found:
            found[function] = None
            waiting += function.body.walk()
            defaults = [a for a in function.attributes.values() if a is not None]
            waiting += [inner for a in defaults for graph in a.graphs for inner in graph.walk()]
    return [function for function in table.values() if function in found] if found else []


def weights(node: IRNode, table: Mapping[FunctionKey, IRFunction]) -> dict[object, int]:
    """The bytes of each tensor that a part has to hold for `node`, by something that tells it."""
    sizes: dict[object, int] = {}
    holders = [node]
    for value in node.dependencies:
        if value.initializer is not None:
            sizes[value] = value.initializer.nbytes
        elif value.producer is not None and is_constant(value.producer):
            holders.append(value.producer)
    holders += [inner for f in called_functions([node], table) for inner in f.body.nodes]
    for holder in nested(holders):
        for attribute in holder.attributes.values():
            held = attribute.value
            for index, item in enumerate(held if isinstance(held, tuple) else (held,)):
                if isinstance(item, IRTensor):
                    sizes[holder, attribute.name, index] = item.nbytes
                elif isinstance(item, IRGraph):
                    sizes.update(
                        (v, v.initializer.nbytes) for v in item.initializers if v.initializer
                    )
                elif is_constant(holder) and item is not None:  # Numbers, or strings.
                    size = len(item) if isinstance(item, str) else 8 if type(item) is int else 4
                    sizes[holder] = size + (sizes[holder] if index else 0)
                else:
                    break
    return sizes
