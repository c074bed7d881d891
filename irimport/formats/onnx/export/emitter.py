"""Collecting ONNX nodes. An equal node is made only once, and each fits its operator's schema."""

from __future__ import annotations

import collections
import contextlib
import functools
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from irimport.formats.onnx.constraints import constraints_of, first_opset_with
from irimport.formats.onnx.dtypes import DTYPE_CODES
from irimport.formats.onnx.export.carriers import carrier
from irimport.formats.onnx.format import ONNX
from irimport.ir import (
    Array,
    Dim,
    DType,
    GraphValue,
    IRAttribute,
    IROpDef,
    Kind,
    Node,
    Tensor,
    TensorType,
    Type,
)
from irimport.ir.attributes import attribute_of
from irimport.ir.errors import UnsupportedError
from irimport.ir.tensors import as_array

ML, ML_OPSET = "ai.onnx.ml", 2

_SMALL = 1024
"""Constants of up to so many elements are shared, and rearranged without a node."""


class NeedsOpsetError(UnsupportedError):
    """ONNX can express something, but only from `opset` on."""

    def __init__(self, what: str, opset: int) -> None:
        super().__init__(f"ONNX has {what} from opset {opset} on")
        self.opset = opset


class Term(GraphValue):
    """A value of the graph that is being written. Its `name` is only a wish until the end."""

    __slots__ = ("is_weight",)
    is_weight: bool

    @property
    def dtype(self) -> DType:
        """The type of a tensor's elements."""
        assert isinstance(self.type, TensorType)
        return self.type.dtype

    @property
    def has_rank(self) -> bool:
        """Whether this is a tensor of known rank."""
        return isinstance(self.type, TensorType) and self.type.shape is not None

    @property
    def shape(self) -> tuple[Dim, ...]:
        """A tensor's dimensions."""
        return self.type.shape  # type: ignore[union-attr,return-value]

    @property
    def rank(self) -> int:
        """The number of a tensor's dimensions."""
        return len(self.shape)

    @property
    def known(self) -> Array | None:
        """The elements of a small constant. A weight does not count, so that it keeps its name."""
        tensor = self.initializer
        if tensor is None or tensor.size > _SMALL or self.is_weight:
            return None
        return tensor.numpy()

    def made_by(self, *op_types: str) -> Any:
        """The node that gives this value, if it is of one of ONNX's own `op_types`."""
        node = self.producer
        return node if node is not None and node.op_type in op_types and not node.domain else None

    def as_type(self, dtype: DType) -> TensorType:
        """The type of a tensor like this one, but of `dtype`."""
        return TensorType(dtype, self.shape)


def stored_term(tensor: Any, name: str = "", *, is_weight: bool = False) -> Term:
    """A value that holds `tensor`."""
    term = Term(name, tensor.type, tensor)
    term.is_weight = is_weight
    return term


class Emitter:
    """Makes the nodes of a graph and of its subgraphs.

    Attributes:
        nodes: Those of the graph or subgraph that is being written, dead ones included.
        opsets: The version of each domain.
        memo: What has been worked out and can be seen from that graph.
    """

    def __init__(self, opset: int) -> None:
        self.opset = opset
        self.opsets = {"": opset}
        self.nodes: list[Node] = []
        self.memo: collections.ChainMap[Hashable, Any] = collections.ChainMap()
        self._constants: dict[Hashable, Term] = {}

    def node_name(self, op_type: str) -> str:
        """What to call the next node."""
        return op_type

    def emit(self, op_type: str, type_: Type, *inputs: Term | None, **attributes: Any) -> Term:
        """The one result of an operator, which is of `type_`."""
        return self.emit_several(op_type, [type_], inputs, attributes)[0]

    def emit_several(
        self,
        operator: str,
        types: Sequence[Type],
        inputs: Sequence[Term | None],
        attributes: Mapping[str, Any],
    ) -> Sequence[Term]:
        """The results of an operator. Where it lacks the type of an input, a wider one stands in.

        Attributes are Python values, and those that are None or the default are left out.
        """
        domain, _, op_type = operator.rpartition("::")
        definition = _definition(domain, op_type, self.opsets.setdefault(domain, ML_OPSET))
        inputs = list(inputs)
        while inputs and inputs[-1] is None:
            inputs.pop()
        carried = self._carry(definition, inputs)
        made = list(types)
        if carried:
            variables = constraints_of(domain, op_type, definition.version).outputs
            for index, type_ in enumerate(types):
                wide = carried.get(variables[min(index, len(variables) - 1)])
                if wide and isinstance(type_, TensorType):
                    made[index] = TensorType(wide, type_.shape)
        held = _attributes(definition, attributes)
        results = self.append(domain, op_type, made, inputs, held, _is_pure(op_type))
        return [
            self.cast(result, type_.dtype) if carried and isinstance(type_, TensorType) else result
            for result, type_ in zip(results, types, strict=True)
        ]

    def append(
        self,
        domain: str,
        op_type: str,
        types: Sequence[Type | None],
        inputs: Sequence[Term | None],
        attributes: Mapping[str, IRAttribute],
        is_pure: bool,
    ) -> Sequence[Term]:
        """The results of a node as it is given, or those of an equal one that came before."""
        key = None
        if is_pure and not any(attribute.graphs for attribute in attributes.values()):
            described = [(name, identity_of(a)) for name, a in attributes.items()]
            key = (domain, op_type, len(types), *inputs, *described)
            if (earlier := self.memo.get(key)) is not None:
                return earlier  # type: ignore[no-any-return]
        results = [Term("", type_) for type_ in types]
        name = self.node_name(op_type)
        self.nodes.append(Node(op_type, inputs, results, attributes, domain, name))
        if key is not None:
            self.memo[key] = results
        return results

    def _carry(self, definition: IROpDef, inputs: list[Term | None]) -> dict[str, DType]:
        """Cast the inputs whose type the operator lacks. Gives the new types by their variable."""
        operator = definition.domain, definition.name, definition.version
        variables, carried = constraints_of(*operator).inputs, {}
        for index, term in enumerate(inputs):
            if term is None or type(term.type) is not TensorType:
                continue
            variable = variables[min(index, len(variables) - 1)]
            wide = carrier(*operator, variable, term.dtype)
            if wide is None:
                raise _lacking(definition, variable, term.dtype)
            if wide is not term.dtype:
                inputs[index], carried[variable] = self.cast(term, wide), wide
        return carried

    def constant(self, data: Any, dtype: DType = DType.INT64) -> Term:
        """A constant of `dtype`."""
        with np.errstate(all="ignore"):
            array = as_array(data, dtype)
        if array.size > _SMALL or dtype is DType.STRING:
            return stored_term(Tensor(array))
        key = (dtype, array.shape, array.tobytes())
        if key not in self._constants:
            self._constants[key] = stored_term(Tensor(array))
        return self._constants[key]

    def cast(self, x: Term, dtype: DType) -> Term:
        """`x` as `dtype`. It does not saturate."""
        if x.dtype is dtype:
            return x
        self.check_dtype(dtype)
        known = x.known
        if known is not None and DType.STRING not in (x.dtype, dtype) and x.dtype.bits >= 8:
            return self.constant(known.astype(dtype.numpy), dtype)
        options = {"saturate": 0} if dtype.is_float and dtype.bits == 8 else {}
        if dtype is DType.FLOAT8_E8M0FNU:
            options["round_mode"] = "nearest"  # type: ignore[assignment]
        return self.emit("Cast", x.as_type(dtype), x, to=DTYPE_CODES[dtype], **options)

    def quotient(self, type_: TensorType, x: Term, y: Term) -> Term:
        """`x / y`. onnxruntime makes `z / y` of `z * (1 / y)`, which is wrong for integers."""
        tensor = x.initializer
        is_index = x.dtype in (DType.INT32, DType.INT64)
        if not (is_index and tensor is not None and tensor.size == 1 and tensor.numpy() == 1):
            return self.emit("Div", type_, x, y)
        minus_one = self.constant(-tensor.numpy(), x.dtype)
        return self.emit("Neg", type_, self.emit("Div", type_, minus_one, y))

    def check_dtype(self, dtype: DType) -> None:
        """Raise `NeedsOpsetError` if the opset has no tensors of `dtype`."""
        if self.opset < first_opset_with(dtype):
            raise NeedsOpsetError(str(dtype), first_opset_with(dtype))

    @contextlib.contextmanager
    def subgraph(self) -> Iterator[list[Node]]:
        """Collect the nodes of a branch or a body, which the graph around it cannot use."""
        outer = self.nodes, self.memo
        self.nodes, self.memo = [], self.memo.new_child()
        try:
            yield self.nodes
        finally:
            self.nodes, self.memo = outer


@functools.cache
def _definition(domain: str, op_type: str, opset: int) -> IROpDef:
    definition = ONNX.definition(domain, op_type, opset)
    if definition is None:
        raise NeedsOpsetError(op_type, ONNX.definitions(domain, op_type)[0].version)
    return definition


def _lacking(definition: IROpDef, variable: str, dtype: DType) -> UnsupportedError:
    domain, op_type = definition.domain, definition.name
    for later in ONNX.definitions(domain, op_type):
        dtypes = constraints_of(domain, op_type, later.version).dtypes.get(variable, ())
        if later.version > definition.version and dtype in dtypes and not domain:
            return NeedsOpsetError(f"{op_type} on {dtype}", later.version)
    return UnsupportedError(f"ONNX has no {op_type} on {dtype}")


def _is_pure(op_type: str) -> bool:
    return not op_type.startswith("Random")


def _attributes(definition: IROpDef, given: Mapping[str, Any]) -> dict[str, IRAttribute]:
    held: dict[str, IRAttribute] = {}
    for name, value in given.items():
        if value is not None:
            formal = definition.attributes[name]
            attribute = attribute_of(name, value, formal.kind)
            # Fusions of runtimes look for an `axis` or an `epsilon` even where it is the default.
            if attribute.value != formal.default or name in ("axis", "epsilon"):
                held[name] = attribute
    return held


def identity_of(attribute: IRAttribute) -> Hashable:
    """What two attributes share just if they are equal. 0.0 and -0.0 are not."""
    value = attribute.value
    if attribute.kind is Kind.TENSOR and value.size == 1 and value.dtype is not DType.STRING:
        return value.type, value.numpy().tobytes()
    return repr(value) if attribute.kind in (Kind.FLOAT, Kind.FLOATS) else value
