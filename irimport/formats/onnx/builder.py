"""Building an ONNX model, with each node checked against its schema as it is added."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

from irimport.formats.onnx.dtypes import DTYPE_CODES
from irimport.formats.onnx.format import ONNX
from irimport.formats.onnx.shape_inference import result_types
from irimport.ir import (
    Attribute,
    Dim,
    DType,
    Expr,
    Graph,
    GraphValue,
    IRModel,
    IRTensor,
    IRValue,
    Metadata,
    Model,
    Node,
    TensorType,
    Type,
    dims,
)
from irimport.ir.attributes import as_tensor, attribute_of
from irimport.ir.errors import InvalidModelError
from irimport.ir.names import Names
from irimport.ir.quotes import quoted
from irimport.ir.types import contradicts

TypeLike: TypeAlias = Type | DType | npt.DTypeLike | None
ShapeLike: TypeAlias = Sequence[Dim | str | None] | None


class OnnxBuilder:
    """Collects the inputs, nodes and outputs of an ONNX graph.

    Args:
        opset: The version of the standard operators.
        name: The graph's name.
        domains: The version of each other domain that nodes use.
        doc: The graph's doc string.
    """

    def __init__(
        self,
        opset: int = 21,
        *,
        name: str = "main",
        domains: Mapping[str, int] | None = None,
        doc: str = "",
    ) -> None:
        self._opsets = {"": opset, **(domains or {})}
        for domain, version in self._opsets.items():
            if not 1 <= version <= (newest := ONNX.newest_opset(domain) or version):
                raise InvalidModelError(f"opset {version} is not one of 1 to {newest}")
        self._name, self._doc = name, doc
        self._outer: OnnxBuilder | None = None
        self._names, self._node_names = Names(), Names()
        self._own: set[IRValue] = set()
        self._inputs: list[GraphValue] = []
        self._outputs: list[GraphValue] = []
        self._stored: list[GraphValue] = []
        self._nodes: list[Node] = []

    def input(
        self, name: str, dtype: TypeLike, shape: ShapeLike = None, *, doc: str = ""
    ) -> IRValue:
        """Add an input. A dimension is a size, a name, or None; `dtype` may be a whole type."""
        self._inputs.append(self._define(GraphValue(name, _type(dtype, shape), doc=doc), "input"))
        return self._inputs[-1]

    def initializer(
        self, data: npt.ArrayLike | IRTensor, name: str = "", *, doc: str = ""
    ) -> IRValue:
        """Add a stored value. An array is not copied."""
        tensor = _valid(as_tensor, data)
        self._stored.append(self._define(GraphValue(name, tensor.type, tensor, doc), "weight"))
        return self._stored[-1]

    def node(
        self,
        op_type: str,
        /,
        *inputs: IRValue | npt.ArrayLike | None,
        outputs: int | str | Sequence[str] = 1,
        name: str = "",
        doc: str = "",
        **attributes: Any,
    ) -> Any:
        """Add a node, and return its one result, or a tuple of several.

        Args:
            op_type: The operator, after its domain if it has one: `"com.acme::Scale"`.
            inputs: Values; arrays, which become initializers; None for one that is skipped.
            outputs: How many results there are, or their names; "" skips one.
            name: The node's name.
            doc: The node's doc string.
            attributes: Numbers, strings, arrays, dtypes, types, subgraphs, or lists of them.

        Raises:
            InvalidModelError: If the node breaks its schema. The graph is then as it was.
        """
        domain, _, op_type = op_type.rpartition("::")
        try:
            operands = [self._operand(given, index) for index, given in enumerate(inputs)]
            names = [outputs] if isinstance(outputs, str) else outputs
            wanted = [None] * names if isinstance(names, int) else names
            results = [
                None if n == "" else GraphValue(f"<result {i}>") for i, n in enumerate(wanted)
            ]
            held = self._attributes(domain, op_type, attributes)
            node = Node(op_type, operands, results, held, domain, name, doc=doc)
            types = result_types(node, self._opsets)
            chosen = [each for each in wanted if each]
            for each in chosen:
                if each in self._names or chosen.count(each) > 1:
                    raise InvalidModelError(f"there is a value called {quoted(each)} already")
            if name and not self._node_names.claim(name):
                raise InvalidModelError("there is a node of this name already")
        except InvalidModelError as error:
            where = f"{op_type} node {quoted(name)}" if name else f"{op_type} node"
            raise InvalidModelError(f"{where}: {error}") from error
        for operand, given in zip(operands, inputs, strict=True):
            if isinstance(operand, GraphValue) and operand is not given:
                operand.name = ""
                self._stored.append(self._define(operand, "weight"))
        for result, result_name, type_ in zip(results, wanted, types, strict=True):
            if result is not None:
                result.name, result.type = result_name or "", type_
                self._define(result, op_type.lower())
        self._nodes.append(node)
        return results[0] if len(results) == 1 else tuple(results)

    def declare(
        self, value: IRValue, dtype: TypeLike = None, shape: ShapeLike = None, *, doc: str = ""
    ) -> IRValue:
        """Say what inference cannot of a node's result, such as a custom operator's."""
        if value not in self._own or value.producer is None:
            raise InvalidModelError(f"{quoted(value.name)} is not a result of this graph's nodes")
        assert isinstance(value, GraphValue)
        known = value.type
        if dtype is not None or shape is not None:
            if dtype is None and isinstance(known, TensorType):
                dtype = known.dtype
            value.type = _refined(value, _type(dtype, shape))
        value.doc = doc or value.doc
        return value

    def output(
        self,
        value: IRValue,
        name: str = "",
        dtype: TypeLike = None,
        shape: ShapeLike = None,
        *,
        doc: str = "",
    ) -> IRValue:
        """Return `value` from the graph as `name`. `dtype` and `shape` are as for `declare`."""
        self._operand(value, 0)
        if value not in self._own or value.producer is None or value in self._outputs:
            value = self.node("Identity", value)  # Runtimes want each output computed here.
        assert isinstance(value, GraphValue)
        self.declare(value, dtype, shape, doc=doc)
        if name and name != value.name:
            value.name = self._claim(name)
        self._outputs.append(value)
        return value

    def subgraph(self, name: str = "body", *, doc: str = "") -> OnnxBuilder:
        """A builder that also sees this one's values. Pass it as an attribute when it is done."""
        inner = OnnxBuilder(name=name, doc=doc)
        inner._opsets, inner._names, inner._outer = self._opsets, self._names, self
        return inner

    def model(self, *, doc: str = "", properties: Mapping[str, str] | None = None) -> IRModel:
        """The model, for `save`, `convert`, `to_onnx` and the rest."""
        if self._outer is not None:
            raise InvalidModelError("a subgraph is not a model: pass it to a node as an attribute")
        for value in (*self._inputs, *self._outputs):
            if value.type is None or getattr(value.type, "shape", ()) is None:
                raise InvalidModelError(
                    f"ONNX needs the dtype and the rank of {quoted(value.name)}: give it a dtype "
                    "and a shape, with None for each size that is unknown"
                )
        metadata = Metadata("irimport", doc=doc, properties=dict(properties or {}))
        return Model(ONNX.name, self._graph(), self._opsets, metadata=metadata)

    def _graph(self) -> Graph[Node, GraphValue]:
        if not self._outputs:
            raise InvalidModelError(f"graph {quoted(self._name)} has no output")
        lists = [*self._inputs], [*self._outputs], [*self._nodes], [*self._stored]
        return Graph(*lists, self._name, self._doc)

    def _claim(self, name: str) -> str:
        if not self._names.claim(name):
            raise InvalidModelError(f"there is a value called {quoted(name)} already")
        return name

    def _define(self, value: GraphValue, stem: str) -> GraphValue:
        value.name = self._claim(value.name) if value.name else self._names.fresh(f"_{stem}")
        self._own.add(value)
        return value

    def _sees(self, value: IRValue) -> bool:
        return value in self._own or (self._outer is not None and self._outer._sees(value))

    def _operand(self, given: IRValue | npt.ArrayLike | None, index: int) -> IRValue | None:
        if isinstance(given, IRValue) and not self._sees(given):
            raise InvalidModelError(f"value {quoted(given.name)} belongs to another graph")
        if given is None or isinstance(given, IRValue):
            return given
        tensor = _valid(as_tensor, given)
        return GraphValue(f"<input {index}>", tensor.type, tensor)

    def _attributes(
        self, domain: str, op_type: str, given: Mapping[str, Any]
    ) -> dict[str, Attribute]:
        if domain not in self._opsets:
            raise InvalidModelError(f"give domain {quoted(domain)} a version, in `domains`")
        definition = ONNX.definition(domain, op_type, self._opsets[domain])
        if definition is None and ONNX.newest_opset(domain) is not None:
            raise InvalidModelError(f"opset {self._opsets[domain]} has no such operator")
        attributes = {}
        for name, value in given.items():
            if definition and name not in definition.attributes:
                known = ", ".join(definition.attributes) or "none"
                raise InvalidModelError(f"unknown attribute {quoted(name)}; it has {known}")
            if value is not None:
                kind = definition.attributes[name].kind if definition else None
                is_list = isinstance(value, list | tuple)
                held = [*map(self._item, value)] if is_list else self._item(value)
                attributes[name] = _valid(attribute_of, name, held, kind)
        return attributes

    def _item(self, item: Any) -> Any:
        if isinstance(item, OnnxBuilder):
            graph = item._graph()
            for value in graph.captures:
                self._operand(value, 0)
            return graph
        if isinstance(item, DType | np.dtype | type):
            return DTYPE_CODES[_dtype(item)]
        return item


def _valid(make: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return make(*arguments)
    except ValueError as error:
        raise InvalidModelError(str(error)) from error


def _dtype(dtype: Any) -> DType:
    try:
        if dtype is None:
            raise TypeError
        if isinstance(dtype, DType | str):
            return DType(str(dtype))
        return DType.from_numpy(dtype)
    except (ValueError, TypeError) as error:
        raise InvalidModelError(f'{dtype!r} is not a dtype, such as "float32"') from error


def _type(dtype: TypeLike, shape: ShapeLike) -> Type:
    if isinstance(dtype, Type):
        return dtype

    def dimension(dim: Any) -> Dim | None:
        if isinstance(dim, numbers.Integral) and int(dim) >= 0:
            return int(dim)
        if dim is None or isinstance(dim, Expr):
            return dim
        if isinstance(dim, str) and dim:
            return dims.symbol(dim)
        raise InvalidModelError(f"{dim!r} is not a dimension: give a size, a name or None")

    return TensorType(_dtype(dtype), None if shape is None else map(dimension, shape))


def _refined(value: IRValue, declared: Type) -> Type:
    """`declared`, completed by what is known of `value`, which it must not contradict."""
    known = value.type
    if known is None:
        return declared
    if contradicts(known, declared):
        raise InvalidModelError(f"{quoted(value.name)} is {known}, not {declared}")
    return known if getattr(declared, "shape", ()) is None else declared
