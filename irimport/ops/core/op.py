"""The definition of an op: signature, type inference, NumPy kernel and decomposition."""

from __future__ import annotations

import enum
import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Generic, ParamSpec, TypeAlias, TypeVar, overload

from irimport.ir import AttributeDef, IROpDef, Kind, OperandDef, Type
from irimport.ir.quoting import qualified
from irimport.ops.core.builder import current_builder
from irimport.ops.core.graph import Value
from irimport.ops.core.signature import REQUIRED, Signature, read_signature

P = ParamSpec("P")
R = TypeVar("R")
F = TypeVar("F", bound=Callable[..., Any])

_UNFIT_AS_KEYS = frozenset({Kind.GRAPH, Kind.TENSOR, Kind.TYPE, Kind.DIM, Kind.DIMS})
"""Parameters that cannot be hashed, or of which equal ones may differ in their bounds."""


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
    """

    domain: str = ""
    name: str = ""
    doc: str = ""
    version = 1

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
    ) -> None:
        self.domain, self.name, self.doc = domain, name, doc
        self.tier = tier
        self.signature = signature
        self.pure = pure
        self.infer = infer
        self.compute: Callable[..., Any] | None = None
        self.decompose: Callable[..., Any] | None = None
        self.shorten: Callable[..., Any] | None = None
        self.symbolic_result: Callable[..., Any] | None = None
        kinds = [(p.name, p.kind) for p in signature.parameters.values()]
        self.graph_parameters = tuple(name for name, kind in kinds if kind is Kind.GRAPH)
        self.dim_parameters = tuple(name for name, kind in kinds if kind in (Kind.DIM, Kind.DIMS))
        are_plain = _UNFIT_AS_KEYS.isdisjoint(kind for _, kind in kinds)
        self.is_inference_reusable = are_plain and tier is not Tier.CUSTOM

    def __call__(self, *operands: P.args, **params: P.kwargs) -> R:
        """Emit the op."""
        results = current_builder().apply(self, operands, params)
        return results if self.signature.returns_tuple else results[0]  # type: ignore[return-value]

    def kernel(self, function: F) -> F:
        """Attach the NumPy reference. Its result is cast to the inferred dtype."""
        self.compute = function
        return function

    def decomposition(self, function: F) -> F:
        """Attach the op's meaning in simpler ops."""
        self.decompose = function
        return function

    def shortcut(self, function: F) -> F:
        """Attach a function that returns the result where no node is needed, and else None."""
        self.shorten = function
        return function

    def content(self, function: F) -> F:
        """Attach a function that gives the result's elements as dimensions; None is a new one."""
        self.symbolic_result = function
        return function

    @property
    def inputs(self) -> Sequence[OperandDef]:
        """The operands."""
        return self.signature.operands

    @functools.cached_property
    def attributes(self) -> Mapping[str, AttributeDef]:
        """The parameters."""
        return {
            p.name: AttributeDef(
                p.name,
                p.kind,
                required=p.default is REQUIRED,
                default=None if p.default is REQUIRED else p.default,
                choices=p.choices,
            )
            for p in self.signature.parameters.values()
        }

    @functools.cached_property
    def full_name(self) -> str:
        """The name, after the domain if there is one. It identifies the op in files and targets."""
        return qualified(self.domain, self.name)

    def __repr__(self) -> str:
        return f"<op {self.full_name}>"


AnyOp: TypeAlias = Op[..., Any]


class Declarer:
    """A decorator that turns an inference function into an op of that name."""

    def __init__(self, tier: Tier, *, domain: str = "", pure: bool = True) -> None:
        self.tier, self.domain, self.pure = tier, domain, pure

    @overload
    def __call__(self, infer: Callable[P, Type]) -> Op[P, Value]: ...
    @overload
    def __call__(self, infer: Callable[P, tuple[Type, ...]]) -> Op[P, tuple[Value, ...]]: ...
    def __call__(self, infer: Callable[..., Any]) -> AnyOp:
        """The op. A trailing underscore, as in `if_`, is not part of its name."""
        return Op(
            infer.__name__.rstrip("_"),
            self.tier,
            read_signature(infer),
            infer,
            doc=inspect.getdoc(infer) or "",
            domain=self.domain,
            pure=self.pure,
        )


primitive = Declarer(Tier.PRIMITIVE)
composite = Declarer(Tier.COMPOSITE)
extension = Declarer(Tier.EXTENSION)


def define(domain: str, *, pure: bool = True) -> Declarer:
    """A decorator that declares an op of your own in `domain`, by its inference function."""
    if not domain:
        raise ValueError("an op of your own needs a domain, such as your framework's name")
    return Declarer(Tier.CUSTOM, domain=domain, pure=pure)
