"""A source format: all that the neutral layers ever learn about one."""

from __future__ import annotations

import abc
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import Any, TypeAlias

from irimport.ir.attributes import attribute_of
from irimport.ir.definitions import IROpDef
from irimport.ir.dtypes import Array, DType
from irimport.ir.errors import FileError, InputError, InvalidModelError, PluginError
from irimport.ir.graph import Graph, GraphValue, Model, Node
from irimport.ir.interfaces import IRModel, IRNode, IRValue
from irimport.ir.provenance import Provenance
from irimport.ir.tensors import Tensor
from irimport.ir.types import Type

Oracle: TypeAlias = Callable[[Mapping[str, Any]], list[Any]]
"""A model in its format's own runtime: from inputs by name to every output, or a `RunError`.

If it has a `remark`, `verify` adds that to its verdict.
"""


class SourceFormat(abc.ABC):
    """A model format: how to read it, and which operators it has."""

    name: str
    suffixes: tuple[str, ...] = ()
    """The file endings of the format, in lower case."""
    dtype_codes: Mapping[int, DType | None] = MappingProxyType({})
    """The numbers by which the format's attributes name element types."""
    oracle_name: str = "the oracle"
    """What messages call the runtime that `oracle` uses."""
    passes: Sequence[str] = ()
    """The names of installed passes that its models go through, after the default ones."""
    resizes_inputs: bool = False
    """Whether an input whose sizes are all fixed may be given another shape."""
    holds_checkpoint: bool = False
    """Whether its files have a network's whole checkpoint, which converting then keeps whole."""

    @abc.abstractmethod
    def read(self, path: Path) -> IRModel:
        """The model in a file."""

    def recognizes(self, data: memoryview) -> bool:  # noqa: ARG002
        """Whether a file has the format's signature. It is asked where the suffix does not tell."""
        return False

    def adapt(self, source: object) -> IRModel | None:  # noqa: ARG002
        """The model that an object in memory holds, or None if it is not of this format."""
        return None

    def external_files(self, model: IRModel) -> Iterable[str]:  # noqa: ARG002
        """The further files that a model which `read` gave needs, relative to its own folder."""
        return ()

    def write(self, model: IRModel, path: Path, **options: Any) -> None:  # noqa: ARG002
        """Store a model whose operators are this format's."""
        raise FileError(f"{path}: models cannot be written in the {self.name} format")

    def infer_types(self, model: IRModel) -> Mapping[str, Type]:
        """The types of the main graph's values, for the nodes that no rule imports."""
        return {name: value.type for name, value in model.graph.values.items() if value.type}

    def provenance(self, model: IRModel) -> Callable[[IRValue], Provenance]:  # noqa: ARG002
        """A function that tells what a stored value of `model` was to the original network."""
        return lambda value: Provenance.of_name(value.name)

    def copies(self, model: IRModel) -> Mapping[IRNode, Mapping[int, Provenance]]:  # noqa: ARG002
        """The operands that were weights of their own until an exporter merged equal tensors.

        Each node has them by position. Those with the same `Provenance` object are one weight.
        """
        return {}

    def operators(self) -> Iterable[tuple[str, str]]:
        """The domain and op type of every operator that has a definition."""
        return ()

    def definitions(self, domain: str, op_type: str) -> Sequence[IROpDef]:  # noqa: ARG002
        """Every version of an operator, oldest first; none for a custom operator."""
        return ()

    def newest_opset(self, domain: str) -> int | None:  # noqa: ARG002
        """The newest version of `domain` that the definitions describe; None for a custom one."""
        return None

    def newest_version(self, domain: str, op_type: str) -> int | None:  # noqa: ARG002
        """The newest version that a node may have, in a format that gives each its own."""
        return None

    def definition(self, domain: str, op_type: str, opset: int) -> IROpDef | None:
        """The version of an operator that is in force at `opset`."""
        versions = reversed(self.definitions(domain, op_type))
        return next((version for version in versions if version.version <= opset), None)

    def dtype_from_code(self, code: int) -> DType | None:
        """The element type that an int attribute names; None for the code that means no type."""
        if not self.dtype_codes:
            raise PluginError(
                f"a rule reads the number {code} as an element type, and the format "
                f"{self.name} has no `dtype_codes`"
            )
        if code not in self.dtype_codes:
            raise InvalidModelError(
                f"unknown element type {code}: the model is damaged, or needs a newer irimport"
            )
        return self.dtype_codes[code]

    def oracle(self, model: IRModel) -> Oracle:  # noqa: ARG002
        """`model` in the format's own runtime, for `verify` and `check_rule` to compare with."""
        raise PluginError(f"the format {self.name} has no oracle to compare with")

    def single_node(
        self,
        operator: str,
        inputs: Sequence[Array | None],
        attributes: Mapping[str, Any],
        *,
        outputs: int,
        version: int,
    ) -> IRModel:
        """A model of one node, with an input `x0`, `x1` and so on like each array that is given."""
        domain, _, op_type = operator.rpartition("::")
        definition = self.definition(domain, op_type, version)
        kinds = {name: a.kind for name, a in definition.attributes.items()} if definition else {}
        operands = [
            None if x is None else GraphValue(f"x{index}", Tensor(x).type)
            for index, x in enumerate(inputs)
        ]
        results = [GraphValue(f"y{index}") for index in range(outputs)]
        try:
            held = {name: attribute_of(name, v, kinds.get(name)) for name, v in attributes.items()}
        except ValueError as error:
            raise InputError(str(error)) from error
        node = Node(op_type, operands, results, held, domain)
        graph = Graph([x for x in operands if x is not None], results, [node], name=op_type)
        return Model(self.name, graph, {domain: version})
