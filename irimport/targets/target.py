"""What a framework tells irimport about itself."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, TypeVar, overload

import attrs
import numpy as np

from irimport.core.graph import CoreModel, CoreNode
from irimport.core.op import AnyOp, Op
from irimport.core.signature import REQUIRED
from irimport.ir import Array, DType
from irimport.ir.errors import PluginError
from irimport.passes.legalization import store_refused
from irimport.passes.pipeline import PassLike
from irimport.passes.rewrite.pattern import Pattern
from irimport.rules import RuleSet
from irimport.targets.program import Program
from irimport.targets.state import Stateful
from irimport.targets.walker import STRUCTURAL

F = TypeVar("F", bound=Callable[..., Any])


@attrs.frozen
class _Implementation:
    """A function for some nodes of an op. `fixed` has the defaults that those nodes must have."""

    function: Callable[..., Any] | None
    when: Callable[[CoreNode], bool] | None
    fixed: Mapping[str, Any]

    def fits(self, node: CoreNode) -> bool:
        for name, default in self.fixed.items():
            if node.params[name] != default:
                return False
        return self.when is None or self.when(node)

    def condition(self) -> str:
        """What `fits` asks, in words. A function is told by its docstring, or else its place."""
        parts = [f"{name} is {default}" for name, default in sorted(self.fixed.items())]
        if self.when is not None:
            code = getattr(self.when, "__code__", None)
            place = f" at {code.co_filename}:{code.co_firstlineno}" if code else ""
            doc = inspect.getdoc(self.when) if code else None
            parts.append(doc.splitlines()[0].rstrip(".") if doc else f"the test{place} holds")
        return " and ".join(parts)


def _implementation(op: AnyOp, function: Callable[..., Any], when: Any) -> _Implementation:
    """A function gets only the parameters that it names, and nodes with defaults for the others."""
    parameters = op.signature.parameters
    optional = [name for name, each in parameters.items() if each.default is not REQUIRED]
    try:
        formals = inspect.signature(function).parameters if optional else {}
    except ValueError:  # A built-in function may have no signature.
        formals = inspect.signature(lambda **_: None).parameters
    takes_rest = any(formal.kind is formal.VAR_KEYWORD for formal in formals.values())
    special = (*op.traits.variants, *op.traits.training)
    unnamed = [n for n in optional if n not in formals and (n in special or not takes_rest)]
    fixed = {name: parameters[name].default for name in unnamed if name not in op.traits.training}
    return _Implementation(_Without(function, unnamed) if unnamed else function, when, fixed)


@attrs.frozen
class _Without:
    """`function`, which is not passed the parameters in `names`."""

    function: Callable[..., Any]
    names: Collection[str]

    def __call__(self, /, *operands: Any, **params: Any) -> Any:
        for name in self.names:
            params.pop(name, None)
        return self.function(*operands, **params)


class Target:
    """A framework: the ops that it takes, and a kernel for each. The rest is decomposed for it.

    Args:
        name: What messages call it.
        from_numpy: Makes one of the framework's tensors from an array.
        to_numpy: The reverse.
        rules: Rules of its own, which win over the built-in ones.
        patterns: Rewrites of its own, tried after all passes, and after each step of decomposing.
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
        self.patterns: Sequence[Pattern] = tuple(patterns)
        self.passes = (passes,) if isinstance(passes, str) else tuple(passes)
        self.ops: dict[str, AnyOp] = {}
        self._implementations: dict[str, list[_Implementation]] = {}
        self._lowerings: dict[str, list[_Implementation]] = {}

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
        Of several kernels that apply to a node, the last one added runs. A kernel that does not
        name a parameter gets only the nodes where it has its default.
        """
        if kernel is None:
            return lambda function: self.implement(op, function, when=when)
        self._taking(op).insert(0, _implementation(op, kernel, when))
        return kernel

    def declare(
        self,
        *taken: AnyOp,
        when: Callable[[CoreNode], bool] | None = None,
        parameters: Iterable[str] = (),
    ) -> None:
        """Take ops without giving kernels, for a framework that walks the converted graph.

        A kernel wins over a declaration, whichever came first. `parameters` names those of the
        ops' `variants`, such as "channels_last", that the framework has too.
        """
        known = set(parameters)
        for op in taken:
            implementations = self._taking(op)
            unknown = set(op.traits.variants) - known
            fixed = {name: op.signature.parameters[name].default for name in unknown}
            implementations.append(_Implementation(None, when, fixed))

    def lower(
        self, op: AnyOp, *, when: Callable[[CoreNode], bool] | None = None
    ) -> Callable[[F], F]:
        """Decorate a decomposition of your own, for the nodes of `op` that are not accepted.

        It comes before the op's own, and may be that of a primitive. It names parameters as a
        kernel does.
        """

        def enter(function: F) -> F:
            entered = self._lowerings.setdefault(op.full_name, [])
            entered.insert(0, _implementation(op, function, when))
            return function

        return enter

    def lowering(self, node: CoreNode) -> Callable[..., Any] | None:
        """The function that `lower` has for `node`, if there is one."""
        fitting = (each for each in self._lowerings.get(node.op.full_name, ()) if each.fits(node))
        return next((each.function for each in fitting), None)

    def takes(self, op: AnyOp) -> bool:
        """Whether the target takes at least some nodes of `op`."""
        return op in STRUCTURAL or op.full_name in self._implementations

    def conditions(self, op: AnyOp) -> list[str]:
        """In words, each condition under which nodes of `op` are taken; none if all are."""
        texts = [each.condition() for each in self._implementations.get(op.full_name, ())]
        return list(dict.fromkeys(texts)) if all(texts) else []

    def objections(self, node: CoreNode) -> list[str]:  # noqa: ARG002
        """Why `node` is not accepted although its op is taken, for the message that refuses it."""
        return []

    def finish(self, model: CoreModel) -> CoreModel:
        """The last step of converting, once nothing more can be lowered."""
        # Its own rules pass over the nodes on constants, so it need not have their core ops.
        return model if self.rules is None else store_refused(model, self)

    def kernel(self, node: CoreNode) -> Callable[..., Any] | None:
        """The kernel that runs `node`, if there is one."""
        implementation = self._implementation(node)
        return implementation.function if implementation else None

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

    def with_state(self, built: Callable[..., Any], model: CoreModel) -> Callable[..., Any]:
        """What `build` gave for a model that has state, inside something that keeps that state."""
        is_plain = type(self).call is Target.call and "call" not in vars(self)
        return Stateful(built, model, self.from_numpy, None if is_plain else self.call)

    def call(self, built: Callable[..., Any], inputs: Sequence[Any]) -> Any:
        """Run what `build` gave, for inference: one output bare, and several as a sequence.

        `inputs` are the framework's tensors, in the order of the graph's inputs.
        """
        return built(*inputs)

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
