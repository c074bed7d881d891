"""What PyTorch's operators take, read from a table of their schemas.

An operator is one overload, named as PyTorch prints it: `aten::add.Tensor`, `aten::relu`.

A tensor is an input, and any other argument an attribute. A size or a number may also be computed,
so it is declared as both, and a node has one of the two. Lists of tensors come last.
"""

from __future__ import annotations

import ast
import functools
import importlib.util
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import attrs
import numpy as np

from irimport.ir import (
    AttributeDef,
    DType,
    IRAttribute,
    IRFunction,
    IROpDef,
    Kind,
    OperandDef,
    Tensor,
    Type,
)

TABLE = Path(__file__).with_name("operators.txt")

LENGTHS = "list_lengths"
"""The attribute that tells where each list ends, in an operator that takes several."""

_UNARY = "neg pos abs sym_not not_ sym_int sym_float sym_sqrt _sym_sqrt trunc floor ceil round"
_BINARY = "add sub mul truediv floordiv mod pow lshift rshift and_ or_ eq ne lt le gt ge"
_UNLISTED = [
    *(f"python::{name}(Scalar a) -> Scalar" for name in _UNARY.split()),
    *(f"python::{name}(Scalar a, Scalar b) -> Scalar" for name in _BINARY.split()),
    "python::sym_max(Scalar a, Scalar b) -> Scalar",
    "python::sym_min(Scalar a, Scalar b) -> Scalar",
    "python::sym_ite(Scalar condition, Scalar a, Scalar b) -> Scalar",
    "python::sym_sum(Tensor[] items) -> SymInt",
    "python::list(Tensor[] items) -> SymInt[]",
    "higher_order::cond(Tensor pred, Graph then, Graph otherwise, Tensor[] operands) -> Tensor[]",
    "higher_order::while_loop(Graph test, Graph body, Tensor[] state, Tensor[] others) -> Tensor[]",
    "higher_order::map_impl(Graph body, Tensor[] xs, Tensor[] others) -> Tensor[]",
    "higher_order::scan(Graph body, Tensor[] state, Tensor[] xs, Tensor[] others) -> Tensor[]",
    "pt2::guard(Tensor[] sizes, str[] symbols, Dim left, str relation, Dim right, str message)"
    " -> ()",
    "pt2::unsupported(str reason) -> Tensor[]",
]
"""Python's arithmetic on sizes, control flow, and what the reader adds. PyTorch has no schemas."""

_KINDS = {
    "Scalar": Kind.TENSOR,  # Of rank 0, which keeps a bool, an int and a float apart.
    "Scalar[]": Kind.FLOATS,
    "ScalarType": Kind.DTYPE,
    "Dim": Kind.DIM,
    "Graph": Kind.GRAPH,
    "float": Kind.FLOAT,
    "float[]": Kind.FLOATS,
    "str[]": Kind.STRINGS,
    **dict.fromkeys(["int", "SymInt"], Kind.INT),
    **dict.fromkeys(["bool", "SymBool"], Kind.BOOL),
    **dict.fromkeys(["int[]", "SymInt[]", "bool[]"], Kind.INTS),
}
_COMPUTABLE = ("SymInt", "SymInt[]", "SymBool")
_ADVISORY = frozenset(
    "layout device pin_memory memory_format non_blocking copy implicit requires_grad generator "  # noqa: SIM905
    "cudnn_enable cudnn_enabled sparse sparse_grad scale_grad_by_freq compute_mode "
    "assume_unique unsafe".split()
)
"""These tell where or how a result is computed, or concern only gradients."""

_NAMED_DEFAULTS = {"long": DType.INT64, "float": DType.FLOAT32, "Mean": 1, "None": None}
_ARGUMENT = re.compile(
    r"(?P<type>\w+)(?P<alias>\([^)]*\))?\??(?P<list>\[(?P<length>\d*)\])?(?:\([^)]*\))?\??"
    r" (?P<name>\w+)(?:=(?P<default>\[[^\]]*\]|\"[^\"]*\"|[^,]*))?"
)


class Scalar(Tensor):
    """A Python number, as the value of an attribute."""

    __slots__ = ()

    def __repr__(self) -> str:
        return repr(self.numpy().item())


@attrs.frozen
class Formal:
    """One argument of a schema.

    Attributes:
        type: Its type, without `?` or a list's length: "Tensor", "int[]".
        is_required: Whether it can neither be left out nor be None.
        is_viewed: Whether a result may share its memory.
    """

    name: str
    type: str
    is_required: bool
    default: Any
    is_viewed: bool

    @property
    def kind(self) -> Kind:
        """That of its attribute. Devices, layouts and the like are strings."""
        return _KINDS.get(self.type, Kind.STRING)


@attrs.frozen(eq=False)
class Schema(IROpDef):
    """One overload."""

    domain: str
    name: str
    doc: str
    formals: Mapping[str, Formal]
    inputs: Sequence[OperandDef]
    attributes: Mapping[str, AttributeDef]
    lists: Sequence[str]
    version: int = 1

    @property
    def operator(self) -> str:
        """The name, after the domain."""
        return f"{self.domain}::{self.name}"

    @property
    def has_body(self) -> bool:
        """Whether PyTorch is installed, and can decompose the operator."""
        return _has_pytorch() and _decompositions().decomposition_of(self.operator) is not None

    @property
    def advice(self) -> str:
        """Without PyTorch, nothing tells whether it could."""
        return "" if _has_pytorch() else "Or install PyTorch, which can decompose most operators"

    def body(
        self,
        attributes: Mapping[str, IRAttribute],
        inputs: Sequence[Type | None],
        outputs: Sequence[bool],  # noqa: ARG002
    ) -> IRFunction:
        """PyTorch's decomposition of one node."""
        function: IRFunction = _decompositions().decompose(self, attributes, inputs)
        return function


def _has_pytorch() -> bool:
    try:
        return importlib.util.find_spec("torch") is not None
    except (ImportError, ValueError):  # An import hook may forbid it.
        return False


def _decompositions() -> Any:
    """The module that needs PyTorch, and that makes graphs of the operators here."""
    return importlib.import_module("irimport.formats.pt2.decompositions")


@functools.cache
def _lines() -> dict[str, str]:
    lines = [*TABLE.read_text().splitlines()[1:], *_UNLISTED]
    return {line.partition("(")[0]: line for line in lines}


def operators() -> Sequence[str]:
    """The name of every operator that has a schema."""
    return list(_lines())


@functools.cache
def _overloads() -> Mapping[str, Sequence[str]]:
    found: dict[str, list[str]] = {}
    for operator in _lines():
        found.setdefault(operator.partition(".")[0], []).append(operator)
    return found


def overloads(base: str) -> list[Schema]:
    """Those of an operator such as `aten::add`."""
    return [_parsed(operator) for operator in _overloads().get(base, ())]


def schema_of(operator: str) -> Schema | None:
    """None for a custom operator, and for one that writes in place."""
    return _parsed(operator) if operator in _lines() else None


@functools.cache
def _parsed(operator: str) -> Schema:
    line = _lines()[operator]
    arguments = line[len(operator) + 1 : line.rindex(") -> ")]
    formals = [_formal(match) for match in _ARGUMENT.finditer(arguments)]
    lists = [each.name for each in formals if each.type == "Tensor[]"]
    computable = _COMPUTABLE if lists else (*_COMPUTABLE, "float")
    inputs = [
        OperandDef(each.name, optional=each.type != "Tensor" or not each.is_required)
        for types in (("Tensor", "Scalar"), computable)
        for each in formals
        if each.type in types and each.name not in _ADVISORY
    ]
    attributes = {
        each.name: AttributeDef(
            each.name, each.kind, each.is_required, each.default, advisory=each.name in _ADVISORY
        )
        for each in formals
        if not each.type.startswith("Tensor")
    }
    if lists:
        inputs.append(OperandDef(lists[0] if len(lists) == 1 else "lists", variadic=True))
    if len(lists) > 1:
        attributes[LENGTHS] = AttributeDef(LENGTHS, Kind.INTS, required=True)
    domain, _, name = operator.partition("::")
    return Schema(domain, name, line, {f.name: f for f in formals}, inputs, attributes, lists)


def _formal(match: re.Match[str]) -> Formal:
    type_, text = match["type"] + "[]" * bool(match["list"]), match["default"]
    is_nullable = match.string[match.start("name") - 2] == "?"
    default = None if text is None else _default(text, type_)
    if match["list"] and isinstance(default, int):
        default = (default,) * int(match["length"] or 1)
    is_viewed = bool(match["alias"]) and "!" not in match["alias"]
    return Formal(match["name"], type_, text is None and not is_nullable, default, is_viewed)


def _default(text: str, type_: str) -> Any:
    if text in _NAMED_DEFAULTS:
        return _NAMED_DEFAULTS[text]
    if type_ in ("MemoryFormat", "Layout"):
        return None
    value = ast.literal_eval(text)
    if type_ == "ScalarType":
        return {4: DType.INT64, 6: DType.FLOAT32}[value]
    if type_ == "Scalar":
        return Scalar(np.array(value))
    return tuple(value) if isinstance(value, list) else float(value) if type_ == "float" else value
