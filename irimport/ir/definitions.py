"""What a format says about its operators, and the format itself."""

from __future__ import annotations

import abc
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import attrs

from irimport.ir.attributes import IRAttribute, Kind
from irimport.ir.errors import FileError
from irimport.ir.interfaces import IRFunction, IRModel
from irimport.ir.types import Type


@attrs.frozen
class OperandDef:
    """An input or output of an operator. Only the last can be variadic."""

    name: str
    optional: bool = False
    variadic: bool = False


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

    def body(
        self,
        attributes: Mapping[str, IRAttribute],  # noqa: ARG002
        inputs: Sequence[Type | None],  # noqa: ARG002
        outputs: Sequence[bool],  # noqa: ARG002
    ) -> IRFunction | None:
        """That function, for a node with these attributes, input types and wanted outputs."""
        return None


class SourceFormat(abc.ABC):
    """A model format: how to read it, and which operators it has."""

    name: str
    suffixes: tuple[str, ...] = ()
    """The file endings of the format, in lower case."""

    @abc.abstractmethod
    def read(self, path: Path) -> IRModel:
        """The model in a file."""

    def adapt(self, source: object) -> IRModel | None:  # noqa: ARG002
        """The model that an object in memory holds, or None if it is not of this format."""
        return None

    def write(self, model: IRModel, path: Path, **options: Any) -> None:  # noqa: ARG002
        """Store a model whose operators are this format's."""
        raise FileError(f"{path}: models cannot be written in the {self.name} format")

    def infer_types(self, model: IRModel) -> Mapping[str, Type]:
        """The types of the main graph's values, for the nodes that no rule imports."""
        return {name: value.type for name, value in model.graph.values.items() if value.type}

    def operators(self) -> Iterable[tuple[str, str]]:
        """The domain and op type of every operator that has a definition."""
        return ()

    def definitions(self, domain: str, op_type: str) -> Sequence[IROpDef]:  # noqa: ARG002
        """Every version of an operator, oldest first; none for a custom operator."""
        return ()

    def newest_opset(self, domain: str) -> int | None:  # noqa: ARG002
        """The newest version of `domain` that the definitions describe; None for a custom one."""
        return None

    def definition(self, domain: str, op_type: str, opset: int) -> IROpDef | None:
        """The version of an operator that is in force at `opset`."""
        versions = reversed(self.definitions(domain, op_type))
        return next((version for version in versions if version.version <= opset), None)
