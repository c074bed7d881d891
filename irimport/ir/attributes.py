"""Attributes: the named, typed constants of a node."""

from __future__ import annotations

import abc
import enum
from typing import TYPE_CHECKING, Any, cast

import attrs

from irimport.ir.errors import InvalidModelError
from irimport.ir.quoting import quoted
from irimport.ir.tensors import IRTensor, encode_text

if TYPE_CHECKING:
    from irimport.ir.interfaces import IRGraph


class Kind(enum.Enum):
    """What an attribute or a parameter holds. A plural kind holds a tuple.

    ONNX has the first fourteen; the last four occur in core ops only.
    """

    FLOAT = "float"
    INT = "int"
    STRING = "string"
    TENSOR = "tensor"
    SPARSE_TENSOR = "sparse_tensor"
    GRAPH = "graph"
    TYPE = "type"
    FLOATS = "floats"
    INTS = "ints"
    STRINGS = "strings"
    TENSORS = "tensors"
    SPARSE_TENSORS = "sparse_tensors"
    GRAPHS = "graphs"
    TYPES = "types"
    BOOL = "bool"
    DTYPE = "dtype"
    DIM = "dim"
    DIMS = "dims"

    __hash__ = object.__hash__

    def __str__(self) -> str:
        return self.value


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


@attrs.frozen
class Attribute(IRAttribute):
    """An attribute that holds its value."""

    name: str
    kind: Kind
    value: Any
    reference: str | None = None
    origins: tuple[IRAttribute, ...] = attrs.field(default=(), eq=False, repr=False)
