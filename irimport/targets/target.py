"""What a framework tells irimport about itself."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Callable, Iterable
from typing import Any, TypeVar, overload

import attrs
import numpy as np

from irimport.core.graph import CoreModel, CoreNode
from irimport.core.op import AnyOp, Op
from irimport.ir import Array, DType
from irimport.ir.errors import PluginError
from irimport.passes.pipeline import PassLike
from irimport.passes.rewrite.pattern import Pattern
from irimport.rules import RuleSet
from irimport.rules.importer import Importer
from irimport.targets.program import STRUCTURAL, Program
from irimport.targets.stateful import Stateful

F = TypeVar("F", bound=Callable[..., Any])


@attrs.frozen
class _Implementation:
    kernel: Callable[..., Any] | None
    when: Callable[[CoreNode], bool] | None
    unknown: frozenset[str]
    """The op's later parameters that it was not written for."""

    def fits(self, node: CoreNode) -> bool:
        return self.unknown.isdisjoint(node.params) and (self.when is None or self.when(node))


def _not_named_by(kernel: Callable[..., Any], names: frozenset[str]) -> frozenset[str]:
    """Those of `names` that are not among the parameters of `kernel`."""
    try:
        return names.difference(inspect.signature(kernel).parameters) if names else names
    except ValueError:  # A built-in function may have no signature.
        return names


class Target:
    """A framework: the ops that it takes, and a kernel for each. The rest is decomposed for it.

    Args:
        name: What messages call it.
        from_numpy: Makes one of the framework's tensors from an array.
        to_numpy: The reverse.
        rules: Rules of its own, which win over the built-in ones.
        patterns: Rewrites of its own, applied after all passes and before decomposing.
        passes: Passes, or their names, that every model is to go through for it.

    Attributes:
        ops: The ops that it has implemented or declared, by full name.
    """

    def __init__(
        self,
        name: str,
        *,
        from_numpy: Callable[[Array], Any] = np.asarray,
        to_numpy: Callable[[Any], Array] = np.asarray,
        rules: RuleSet | None = None,
        patterns: Iterable[Pattern] = (),
        passes: Iterable[PassLike] = (),
    ) -> None:
        self.name = name
        self.from_numpy = from_numpy
        self.to_numpy = to_numpy
        self.rules = rules
        self.patterns = tuple(patterns)
        self._passes = (passes,) if isinstance(passes, str) else tuple(passes)
        self._importer: Callable[..., Importer] = Importer
        self.ops: dict[str, AnyOp] = {}
        self._implementations: dict[str, list[_Implementation]] = {}

    @overload
    def implement(
        self, op: AnyOp, *, when: Callable[[CoreNode], bool] | None = None
    ) -> Callable[[F], F]: ...
    @overload
    def implement(
        self, op: AnyOp, kernel: F, *, when: Callable[[CoreNode], bool] | None = None
    ) -> F: ...
    def implement(
        self, op: AnyOp, kernel: Any = None, *, when: Callable[[CoreNode], bool] | None = None
    ) -> Any:
        """Take `op`, for the nodes that satisfy `when`. Without `kernel` this is a decorator.

        The kernel gets tensors by position and parameters by keyword, with dimensions as ints.
        A graph among the parameters is a function from its inputs to the list of its outputs.
        Of several kernels that apply to a node, the last one added runs. A node that sets a
        parameter which the op has gained since its release goes only to a kernel that names it.
        """
        if kernel is None:
            return lambda function: self.implement(op, function, when=when)
        implementations = self._taking(op)
        unknown = _not_named_by(kernel, op.later_parameters)
        implementations.insert(0, _Implementation(kernel, when, unknown))
        return kernel

    def declare(
        self,
        *taken: AnyOp,
        when: Callable[[CoreNode], bool] | None = None,
        parameters: Iterable[str] = (),
    ) -> None:
        """Take ops without giving kernels, for a framework that walks the converted graph.

        A kernel wins over a declaration, whichever came first. `parameters` names those that the
        ops have gained since their release, and that the framework knows.
        """
        known = frozenset(parameters)
        for op in taken:
            self._taking(op).append(_Implementation(None, when, op.later_parameters - known))

    def takes(self, op: AnyOp) -> bool:
        """Whether the target takes at least some nodes of `op`."""
        return op in STRUCTURAL or op.full_name in self._implementations

    def kernel(self, node: CoreNode) -> Callable[..., Any] | None:
        """The kernel that runs `node`, if there is one."""
        implementation = self._implementation(node)
        return implementation.kernel if implementation else None

    def accepts(self, node: CoreNode) -> bool:
        """Whether the target takes `node` as it is."""
        if node.op.full_name not in self._implementations:
            return node.op in STRUCTURAL
        return self._implementation(node) is not None

    def dtype_of(self, tensor: Any) -> DType:
        """The element type of one of the framework's tensors."""
        return DType.from_numpy(tensor.dtype)

    def carrier(self, dtype: DType) -> DType:
        """The element type of the tensors that hold `dtype`: another, if the framework lacks it."""
        return dtype

    def build(self, model: CoreModel) -> Callable[..., Any]:
        """A callable for a model whose nodes are all accepted. Override it to emit code instead."""
        return Program(model.graph, self)

    def _callable(self, model: CoreModel) -> Callable[..., Any]:
        """What `build` gives, inside something that keeps the model's state if it has any."""
        built = self.build(model)
        return self._keeping_state(built, model) if model.state and callable(built) else built

    def _keeping_state(self, built: Callable[..., Any], model: CoreModel) -> Callable[..., Any]:
        return Stateful(built, model, self.from_numpy)

    def _is_legal(self, node: CoreNode) -> bool:
        """`accepts`, which a subclass may have written before the node's op gained a parameter."""
        is_known = node.op.later_parameters.isdisjoint(node.params) or self._implementation(node)
        return bool(is_known) and self.accepts(node)

    def _without_gradients(self) -> contextlib.AbstractContextManager[Any]:
        """The context for a call whose results become arrays at once."""
        return contextlib.nullcontext()

    def _taking(self, op: AnyOp) -> list[_Implementation]:
        if not isinstance(op, Op):
            raise PluginError(f'target "{self.name}" cannot take {op!r}, which is not an op')
        self.ops[op.full_name] = op
        return self._implementations.setdefault(op.full_name, [])

    def _implementation(self, node: CoreNode) -> _Implementation | None:
        candidates = self._implementations.get(node.op.full_name, ())
        return next((each for each in candidates if each.fits(node)), None)

    def __repr__(self) -> str:
        return f"<target {self.name}>"
