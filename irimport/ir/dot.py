"""Any graph in Graphviz's DOT language. What comes from the model appears only in labels."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Mapping

from irimport.ir.interfaces import IRGraph, IRNode, IRValue
from irimport.ir.order import topological_order
from irimport.ir.quotes import printable, qualified
from irimport.ir.types import Type

_COLOURS = ("#a6d8a8", "#a9cdf2", "#f9cf8f", "#e3b8e6", "#f4aaa4", "#9fe0dc", "#e8e48f", "#d3c0ae")
_PLAIN, _PORT = "#eef1f5", "#ffffff"
_MAX_LINE, _MAX_STORED = 60, 6
_LARGE_NODES, _LONG_EDGE = 1000, 40
"""Graphviz takes minutes over many long edges. In a large graph they give way to their names."""
_HEADER = """digraph model {
graph [fontname="Helvetica", fontsize=11, ranksep=0.25, nodesep=0.3, compound=true, labeljust=l]
node [fontname="Helvetica", fontsize=11, shape=box, style="rounded,filled", color="#667085"]
edge [fontname="Helvetica", fontsize=9, color="#667085", fontcolor="#344054", arrowsize=0.7]"""


def dot_text(
    graph: IRGraph, types: Mapping[IRValue, Type], places: Mapping[IRNode, tuple[str, int]]
) -> str:
    """`graph` with `types` on its edges. `places` gives nodes a device and a part."""
    is_large = sum(1 for _ in graph.walk()) > _LARGE_NODES
    drawing = _Drawing(types, places, _LONG_EDGE if is_large else math.inf)
    drawing.graph(graph, None)
    lines = [_HEADER, *drawing.lines, *drawing.edges, "}\n"]
    if is_large:
        lines.insert(1, "graph [nslimit=0.01, nslimit1=2, mclimit=0.2, splines=line]")
    return "\n".join(lines)


def _label(*lines: str) -> str:
    """Lines as a DOT string. Graphviz reads backslashes and entities even between quotes."""
    shown = (printable(line) for line in lines if line)
    cut = (line if len(line) <= _MAX_LINE else f"...{line[3 - _MAX_LINE :]}" for line in shown)
    escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})
    return '"' + "\\n".join(line.translate(escapes) for line in cut) + '"'


class _Drawing:
    def __init__(
        self,
        types: Mapping[IRValue, Type],
        places: Mapping[IRNode, tuple[str, int]],
        longest: float,
    ) -> None:
        self.lines: list[str] = []
        self.edges: list[str] = []  # They come last: an edge inside a box would pull its ends in.
        self._types, self._places, self._longest = types, places, longest
        self._depths: dict[str, int] = {}
        devices = sorted({device for device, _ in places.values()}, reverse=True)
        self._colours = dict(zip(devices, itertools.cycle(_COLOURS)))
        self._sources: dict[IRValue, str] = {}
        self._ids = (f"n{number}" for number in itertools.count())

    def graph(self, graph: IRGraph, colour: str | None) -> list[str]:
        """Draw the nodes, and return the shapes of the outputs."""
        for value in graph.inputs:
            if value.initializer is None:
                self._sources[value] = self._shape([value.name], _PORT, "ellipse")
        for node in topological_order(graph):
            if node.op_type != "Constant" or node.domain:
                self._node(node, colour)
        return [self._output(value) for value in graph.outputs]

    def _output(self, value: IRValue) -> str:
        stored = "" if value in self._sources else self._type(value)
        shape = self._shape([value.name, stored], _PORT, "ellipse")
        self._edge(value, shape)
        return shape

    def _node(self, node: IRNode, colour: str | None) -> None:
        lines = [qualified(node.domain, node.op_type), node.name]
        if node in self._places:
            device, part = self._places[node]
            colour = self._colours[device]
            lines.append(f"{device}, part {part}")
        # Weights and constants are listed in their readers: as shapes they would swamp the rest.
        operands = [value for value in node.inputs if value is not None]
        stored = [self._type(value) for value in operands if value not in self._sources]
        lines += [f"+ {text}" for text in stored[:_MAX_STORED]]
        shape = self._shape([*lines, "..." * (len(stored) > _MAX_STORED)], colour or _PLAIN, "box")
        tails = [self._sources[value] for value in operands if value in self._sources]
        self._depths[shape] = 1 + max((self._depths.get(tail, 0) for tail in tails), default=0)
        for value in dict.fromkeys(operands):
            self._edge(value, shape)
        for attribute in node.attributes.values():
            for graph in attribute.graphs:
                box = f"cluster_{next(self._ids)}"
                self.lines.append(f"subgraph {box} {{")
                self.lines.append(f'graph [label={_label(attribute.name)}, style="rounded,dashed"]')
                ends = self.graph(graph, colour)
                self.lines.append("}")
                self.edges += [f"{end} -> {shape} [style=dashed, ltail={box}]" for end in ends[:1]]
        self._sources.update((value, shape) for value in node.outputs if value is not None)

    def _shape(self, lines: Iterable[str], colour: str, form: str) -> str:
        name = next(self._ids)
        self.lines.append(f'{name} [label={_label(*lines)}, fillcolor="{colour}", shape={form}]')
        return name

    def _edge(self, value: IRValue, head: str) -> None:
        if (tail := self._sources.get(value)) is not None:
            if self._depths.get(head, 0) - self._depths.get(tail, 0) > self._longest:
                origin = value.producer.name if value.producer else ""
                tail = self._shape([f"from {origin or value.name}"], _PORT, "plain")
            self.edges.append(f"{tail} -> {head} [label={_label(f' {self._type(value)}')}]")

    def _type(self, value: IRValue) -> str:
        return str(self._types.get(value, "?"))
