"""What a format says about its operators."""

from __future__ import annotations

import abc
from collections.abc import Mapping, Sequence
from typing import Any

import attrs

from irimport.ir.dtypes import DType
from irimport.ir.interfaces import IRAttribute, IRFunction
from irimport.ir.kinds import Kind
from irimport.ir.types import Type


@attrs.frozen
class OperandDef:
    """An input or output of an operator. Only the last can be variadic.

    `dtypes` has the element types that it allows, or is None if that is not declared.
    """

    name: str
    optional: bool = False
    variadic: bool = False
    dtypes: frozenset[DType] | None = None


@attrs.frozen
class AttributeDef:
    """An attribute of an operator.

    `default` is None where there is none. `choices` lists the values of an enumeration. An
    `advisory` attribute is a hint that cannot change a result, so no rule has to read it.
    """

    name: str
    kind: Kind
    required: bool = False
    default: Any = None
    choices: tuple[str, ...] = ()
    advisory: bool = False


class IROpDef(abc.ABC):
    """One version of an operator."""

    __slots__ = ()

    @property
    @abc.abstractmethod
    def domain(self) -> str:
        """The operator's namespace; empty for a format's standard operators."""

    @property
    @abc.abstractmethod
    def name(self) -> str:
        """The op type."""

    @property
    @abc.abstractmethod
    def version(self) -> int:
        """The opset that introduced this version."""

    @property
    @abc.abstractmethod
    def inputs(self) -> Sequence[OperandDef]:
        """The inputs, in order."""

    @property
    @abc.abstractmethod
    def attributes(self) -> Mapping[str, AttributeDef]:
        """The attributes, by name."""

    @property
    @abc.abstractmethod
    def doc(self) -> str:
        """The specification."""

    @property
    def outputs(self) -> Sequence[OperandDef]:
        """The outputs, in order."""
        return (OperandDef("results", variadic=True),)

    @property
    def has_body(self) -> bool:
        """Whether the format defines this operator as a function of others."""
        return False

    @property
    def advice(self) -> str:
        """What would give the operator such a function, for the message that it has no rule."""
        return ""

    def body(
        self,
        attributes: Mapping[str, IRAttribute],  # noqa: ARG002
        inputs: Sequence[Type | None],  # noqa: ARG002
        outputs: Sequence[bool],  # noqa: ARG002
    ) -> IRFunction | None:
        """That function, for a node with these attributes, input types and wanted outputs."""
        return None
