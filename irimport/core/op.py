"""The definition of an op: signature, type inference, NumPy kernel and decomposition."""

from __future__ import annotations

import contextvars
import enum
import pickle
import pkgutil
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Generic, ParamSpec, Self, SupportsIndex, TypeAlias, TypeVar

from irimport.core.signature import REQUIRED, Signature
from irimport.core.traits import NO_TRAITS, Traits
from irimport.ir import AttributeDef, IROpDef, Kind, OperandDef
from irimport.ir.errors import RuleError
from irimport.ir.quotes import qualified

P = ParamSpec("P")
R = TypeVar("R")
F = TypeVar("F", bound=Callable[..., Any])

_UNFIT_AS_KEYS = frozenset({Kind.GRAPH, Kind.TENSOR, Kind.TYPE})
"""Parameters that cannot be hashed, or of which equal ones may differ in their bounds."""


ACTIVE_BUILDER: contextvars.ContextVar[Any] = contextvars.ContextVar("builder")
"""The `Builder` that calls of ops emit into."""


def active_builder() -> Any:
    """That builder. Raises `RuleError` if there is none."""
    try:
        return ACTIVE_BUILDER.get()
    except LookupError:
        raise RuleError("ops can be called only inside a rule, a pass or ops.trace") from None


class Tier(enum.Enum):
    """What an op asks of a target."""

    PRIMITIVE = "primitive"
    """Every target implements it."""
    COMPOSITE = "composite"
    """A target takes it if it can; otherwise it is decomposed."""
    EXTENSION = "extension"
    """Tensors cannot express it, and a target may decline it."""
    CUSTOM = "custom"
    """It is not a core op: a target defined it."""


class Op(IROpDef, Generic[P, R]):
    """An op. Calling it adds a node to the graph that is being built, and returns the results.

    It is declared by its inference function, which takes operands by position and parameters by
    keyword, and returns the type of the result or a tuple of types. The decorators below attach
    further functions of that same signature.

    The inference of a core op reads nothing of its operands but their types.

    An op that is not `pure` is never folded, merged or evaluated ahead of time.

    Attributes:
        traits: What passes may rely on.
    """

    domain: str = ""
    name: str = ""
    doc: str = ""
    version: int = 1

    def __init__(
        self,
        name: str,
        tier: Tier,
        signature: Signature,
        infer: Callable[..., Any] | None,
        *,
        doc: str = "",
        domain: str = "",
        pure: bool = True,
        traits: Traits = NO_TRAITS,
    ) -> None:
        self.domain, self.name, self.doc = domain, name, doc
        self.tier = tier
        self.signature = signature
        self.traits = traits
        self.pure = pure and not traits.random
        self.infer = infer
        self.compute: Callable[..., Any] | None = None
        self.decompose: Callable[..., Any] | None = None
        self.simplify: Callable[..., Any] | None = None
        self.symbolic_result: Callable[..., Any] | None = None
        self.replay: Callable[..., Any] | None = None
        named = {*traits.weights, *traits.statistics, *traits.buffers}
        if unknown := named.difference(formal.name for formal in signature.operands):
            raise RuleError(f"the traits of {name} name {min(unknown)}, which is not an operand")
        optional = {p.name for p in signature.parameters.values() if p.default is not REQUIRED}
        if unknown := {*traits.variants, *traits.training} - optional:
            raise RuleError(f"{name} has no parameter {min(unknown)} with a default")
        kinds = [(p.name, p.kind) for p in signature.parameters.values()]
        self.graph_parameters = tuple(name for name, kind in kinds if kind is Kind.GRAPH)
        self.dim_parameters = tuple(name for name, kind in kinds if kind in (Kind.DIM, Kind.DIMS))
        are_plain = _UNFIT_AS_KEYS.isdisjoint(kind for _, kind in kinds)
        self.is_inference_reusable = are_plain and tier is not Tier.CUSTOM

    def __call__(self, *operands: P.args, **params: P.kwargs) -> R:
        """Emit the op."""
        results = active_builder().apply(self, operands, params)
        return results if self.signature.returns_tuple else results[0]  # type: ignore[no-any-return]

    def kernel(self, function: F) -> F:
        """Attach the NumPy reference. Its result is cast to the inferred dtype."""
        self.compute = function
        return function

    def decomposition(self, function: F) -> F:
        """Attach the op's meaning in simpler ops."""
        self.decompose = function
        return function

    def simplification(self, function: F) -> F:
        """Attach a function that returns the result where no node is needed, and else None."""
        self.simplify = function
        return function

    def content(self, function: F) -> F:
        """Attach a function that gives the result's elements as dimensions; None is a new one."""
        self.symbolic_result = function
        return function

    def replaying(self, function: F) -> F:
        """Attach, to an op with subgraphs, a function that emits an old node anew.

        It gets the `Rebuilder`, the node and the new operands.
        """
        self.replay = function
        return function

    @property
    def inputs(self) -> Sequence[OperandDef]:
        """The operands."""
        return self.signature.operands

    @property  # A cached one would slow the reading of every attribute of the op.
    def attributes(self) -> Mapping[str, AttributeDef]:
        """The parameters."""
        return {
            p.name: AttributeDef(
                p.name,
                p.kind,
                required=p.default is REQUIRED,
                default=None if p.default is REQUIRED else p.default,
                choices=p.choices,
                advisory=p.name in self.traits.training,
            )
            for p in self.signature.parameters.values()
        }

    @property
    def full_name(self) -> str:
        """The name, after the domain if there is one. It identifies the op in files and targets."""
        return qualified(self.domain, self.name)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """Ops are told apart by identity, so a copy of a graph shares them."""
        return self

    def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple[Any, ...]:
        """An op is pickled as a function is: by where it is defined."""
        if self.infer is None:
            return super().__reduce_ex__(protocol)
        if CORE_OPS.get(self.full_name) is self:
            return _core_op, (self.name,)
        module, name = self.infer.__module__, self.infer.__name__
        if getattr(sys.modules.get(module), name, None) is not self:
            raise pickle.PicklingError(f"{self} is not defined at the top level of a module")
        return pkgutil.resolve_name, (f"{module}:{name}",)

    def __repr__(self) -> str:
        return f"<op {self.full_name}>"


AnyOp: TypeAlias = Op[..., Any]


CORE_OPS: dict[str, AnyOp] = {}
"""Every core op by name, as `irimport.ops` enters them.

The ops are written in terms of this package, which finds here the few that it emits itself.
"""


def _core_op(name: str) -> AnyOp:
    return CORE_OPS[name]
