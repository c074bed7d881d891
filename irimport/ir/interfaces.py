"""The read-only interfaces that every model is seen through, whatever its format.

Values, nodes and graphs compare by identity: one value is one object wherever it appears.
"""

from __future__ import annotations

import abc
import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, cast

import attrs

from irimport.ir.errors import InputError, InvalidModelError
from irimport.ir.kinds import Kind
from irimport.ir.quantization import Quantization
from irimport.ir.quotes import quoted
from irimport.ir.scopes import Scope
from irimport.ir.state import State
from irimport.ir.tensors import IRTensor, encode_text
from irimport.ir.text import graph_text
from irimport.ir.types import Type

MAX_DEPTH = 48
"""How deeply subgraphs and calls of functions may nest."""


class IRAttribute(abc.ABC):
    """A named value of one `Kind`. Asking for another kind raises."""

    __slots__ = ()

    @property
    @abc.abstractmethod
    def name(self) -> str:
        """The attribute's name."""

    @property
    @abc.abstractmethod
    def kind(self) -> Kind:
        """What the attribute holds."""

    @property
    @abc.abstractmethod
    def value(self) -> Any:
        """The value, as `kind` says: a string is a `str`, a tensor an `IRTensor`, and so on."""

    @property
    @abc.abstractmethod
    def reference(self) -> str | None:
        """In a function's body, the function's attribute that this one stands for."""

    @property
    def is_newer(self) -> bool:
        """Whether it, or its value, is from a newer schema than the format's definitions."""
        return False

    def expect(self, kind: Kind) -> Any:
        """The value, which must be of `kind`."""
        if self.reference is not None:
            raise InvalidModelError(
                f"attribute {quoted(self.name)} has no value of its own: "
                f"it refers to the function's attribute {quoted(self.reference)}"
            )
        if self.kind is not kind:
            raise InvalidModelError(f"attribute {quoted(self.name)} is {self.kind}, not {kind}")
        return self.value

    def as_int(self) -> int:
        """The value of an INT attribute."""
        return cast(int, self.expect(Kind.INT))

    def as_float(self) -> float:
        """The value of a FLOAT attribute."""
        return cast(float, self.expect(Kind.FLOAT))

    def as_string(self) -> str:
        """The value of a STRING attribute, with bytes that are not UTF-8 as surrogates."""
        return cast(str, self.expect(Kind.STRING))

    def as_bytes(self) -> bytes:
        """The exact bytes of a STRING attribute."""
        return encode_text(self.as_string())

    def as_tensor(self) -> IRTensor:
        """The value of a TENSOR attribute."""
        return cast(IRTensor, self.expect(Kind.TENSOR))

    @property
    def graphs(self) -> tuple[IRGraph, ...]:
        """The graphs that the attribute holds; none for most kinds."""
        if self.kind not in (Kind.GRAPH, Kind.GRAPHS) or self.reference is not None:
            return ()
        return (self.value,) if self.kind is Kind.GRAPH else tuple(self.value)


class IRValue(abc.ABC):
    """An edge of a graph: an input, an initializer, or an output of a node."""

    __slots__ = ()

    @property
    @abc.abstractmethod
    def name(self) -> str:
        """The name, unique within its graph."""

    @property
    @abc.abstractmethod
    def type(self) -> Type | None:
        """The type, or None where the model does not say."""

    @property
    @abc.abstractmethod
    def producer(self) -> IRNode | None:
        """The node that computes this value; None for an input or an initializer."""

    @property
    @abc.abstractmethod
    def initializer(self) -> IRTensor | None:
        """The data, if the model stores this value."""

    @property
    def quantization(self) -> Quantization | None:
        """The real numbers that an integer tensor stands for, if the format says."""
        return None

    @property
    def doc(self) -> str:
        """The doc string."""
        return ""


class IRNode(abc.ABC):
    """One application of an operator."""

    __slots__ = ()

    @property
    @abc.abstractmethod
    def name(self) -> str:
        """The name; may be empty, and need not be unique."""

    @property
    @abc.abstractmethod
    def domain(self) -> str:
        """The operator's namespace; empty for a format's standard operators."""

    @property
    @abc.abstractmethod
    def op_type(self) -> str:
        """The operator's name."""

    @property
    @abc.abstractmethod
    def inputs(self) -> Sequence[IRValue | None]:
        """The operands; None for one that is skipped."""

    @property
    @abc.abstractmethod
    def outputs(self) -> Sequence[IRValue | None]:
        """The results; None for one that is skipped."""

    @property
    @abc.abstractmethod
    def attributes(self) -> Mapping[str, IRAttribute]:
        """The attributes that the node sets, by name."""

    @property
    def version(self) -> int | None:
        """The operator's version, in a format that gives each its own; else the opset counts."""
        return None

    @property
    def scope(self) -> Sequence[Scope]:
        """The modules that the node came from, outermost first."""
        return ()

    @property
    def metadata(self) -> Mapping[str, str]:
        """What the exporter noted about the node."""
        return {}

    @property
    def overload(self) -> str:
        """Which of the model's functions of this name the node calls."""
        return ""

    @property
    def doc(self) -> str:
        """The doc string."""
        return ""

    @property
    def label(self) -> str:
        """What to call the node in a message: its name, or else that of its first output."""
        return self.name or next((value.name for value in self.outputs if value), "")

    @property
    def subgraphs(self) -> Sequence[IRGraph]:
        """The graphs in the node's attributes."""
        return [graph for attribute in self.attributes.values() for graph in attribute.graphs]

    @property
    def dependencies(self) -> Sequence[IRValue]:
        """Every value that the node reads: its inputs, and what its subgraphs capture."""
        values = [value for value in self.inputs if value is not None]
        for graph in self.subgraphs:
            values += graph.captures
        return values


class IRGraph(abc.ABC):
    """Nodes between inputs and outputs. A subgraph may also read values of the graphs around it."""

    @property
    @abc.abstractmethod
    def name(self) -> str:
        """The name; may be empty."""

    @property
    @abc.abstractmethod
    def inputs(self) -> Sequence[IRValue]:
        """The inputs. One that has an `initializer` need not be given."""

    @property
    @abc.abstractmethod
    def outputs(self) -> Sequence[IRValue]:
        """The outputs."""

    @property
    @abc.abstractmethod
    def initializers(self) -> Sequence[IRValue]:
        """The values that the graph stores."""

    @property
    @abc.abstractmethod
    def nodes(self) -> Sequence[IRNode]:
        """The nodes as the source lists them, which need not be an order that they can run in."""

    @property
    def doc(self) -> str:
        """The doc string."""
        return ""

    @property
    def is_sorted(self) -> bool:
        """Whether the nodes are known to be listed in an order that they can run in."""
        return False

    @functools.cached_property
    def values(self) -> Mapping[str, IRValue]:
        """The values that this graph defines, by name."""
        results = (value for node in self.nodes for value in node.outputs if value is not None)
        return {value.name: value for value in (*self.inputs, *self.initializers, *results)}

    @functools.cached_property
    def captures(self) -> Sequence[IRValue]:
        """The values of enclosing graphs that this graph reads, at any depth."""
        own: set[IRValue | None] = {*self.inputs, *self.initializers}
        own.update(value for node in self.nodes for value in node.outputs)
        read = [value for node in self.nodes for value in node.dependencies]
        return tuple(v for v in dict.fromkeys([*read, *self.outputs]) if v not in own)

    def value(self, name: str) -> IRValue:
        """The value called `name` that this graph defines."""
        if name not in self.values:
            raise InputError(f"the graph has no value called {quoted(name)}")
        return self.values[name]

    def node(self, name: str) -> IRNode:
        """The first node called `name` in this graph."""
        if name not in self._nodes_by_name:
            raise InputError(f"the graph has no node called {quoted(name)}")
        return self._nodes_by_name[name]

    def consumers(self, value: IRValue) -> Sequence[IRNode]:
        """The nodes of this graph that read `value`, directly or in a subgraph."""
        return self._consumers.get(value, ())

    def walk(self) -> Iterator[IRNode]:
        """Every node, each followed by those of its subgraphs."""
        for node in self.nodes:
            yield node
            for graph in node.subgraphs:
                yield from graph.walk()

    @functools.cached_property
    def _nodes_by_name(self) -> Mapping[str, IRNode]:
        return {node.name: node for node in reversed(self.nodes)}

    @functools.cached_property
    def _consumers(self) -> Mapping[IRValue, Sequence[IRNode]]:
        consumers: dict[IRValue, list[IRNode]] = {}
        for node in self.nodes:
            for value in dict.fromkeys(node.dependencies):
                consumers.setdefault(value, []).append(node)
        return consumers

    def __str__(self) -> str:
        return graph_text(self)


@attrs.frozen(eq=False)
class IRFunction:
    """An operator that is defined by a graph. `attributes` maps each to its default, or None."""

    domain: str
    name: str
    overload: str
    body: IRGraph
    attributes: Mapping[str, IRAttribute | None]
    opsets: Mapping[str, int]


@attrs.frozen
class Metadata:
    """What a model says about itself."""

    producer: str = ""
    producer_version: str = ""
    domain: str = ""
    version: int = 0
    doc: str = ""
    properties: Mapping[str, str] = attrs.field(factory=dict)


class IRModel(abc.ABC):
    """A graph, with all that is needed to understand it."""

    _source_format: Any = None
    """The `SourceFormat` that opened it, which need not be installed. `load` sets this."""

    @property
    @abc.abstractmethod
    def format(self) -> str:
        """Whose operators the nodes are: a source format's name, or "core" once converted."""

    @property
    @abc.abstractmethod
    def graph(self) -> IRGraph:
        """The main graph."""

    @property
    @abc.abstractmethod
    def opsets(self) -> Mapping[str, int]:
        """The version of each operator domain."""

    @property
    @abc.abstractmethod
    def functions(self) -> Sequence[IRFunction]:
        """The operators that the model defines for itself."""

    @property
    @abc.abstractmethod
    def metadata(self) -> Metadata:
        """The producer, the doc string and the like."""

    @property
    def state(self) -> Sequence[State]:
        """The tensors that the model keeps from one call to the next."""
        return ()

    @property
    def signatures(self) -> Sequence[str]:
        """The names of the file's entry points, in a format that can have several."""
        return ()

    def select(self, signature: str) -> IRModel:
        """The model that one of `signatures` stands for."""
        raise NotImplementedError

    def __str__(self) -> str:
        return str(self.graph)
