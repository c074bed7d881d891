"""The decorators that turn an inference function into an op."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any, ParamSpec, overload

import attrs

from irimport.core.annotations import read_signature
from irimport.core.graph import Value
from irimport.core.op import AnyOp, Op, Tier
from irimport.core.traits import NO_TRAITS, Traits
from irimport.ir import Type

P = ParamSpec("P")


@attrs.frozen
class Declarer:
    """A decorator that turns an inference function into an op of that name."""

    tier: Tier
    domain: str = ""
    pure: bool = True
    traits: Traits = NO_TRAITS

    def having(self, **traits: Any) -> Declarer:
        """The same, for an op with these `Traits`."""
        return attrs.evolve(self, traits=Traits(**traits))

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
            traits=self.traits,
        )


primitive = Declarer(Tier.PRIMITIVE)
composite = Declarer(Tier.COMPOSITE)
extension = Declarer(Tier.EXTENSION)


def define(domain: str, *, pure: bool = True, traits: Traits = NO_TRAITS) -> Declarer:
    """A decorator that declares an op of your own in `domain`, by its inference function."""
    if not domain:
        raise ValueError("an op of your own needs a domain, such as your framework's name")
    return Declarer(Tier.CUSTOM, domain, pure, traits)
