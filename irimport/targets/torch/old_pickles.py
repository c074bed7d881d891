"""Migrating the modules that were pickled before `pickles.restore`. `irimport.moved` leads here."""

from __future__ import annotations

from typing import Any, NamedTuple

import attrs
from torch import fx, nn

from irimport import ops
from irimport.targets.torch.flat.module import FlatModule, FxModule
from irimport.targets.torch.state import Stateful


@attrs.frozen
class Reference:
    """A node as an argument of another."""

    name: str


class Node(NamedTuple):
    """A node of an fx graph."""

    op: str
    target: Any
    arguments: Any
    name: str
    origin: str


class _Graph:
    """Takes the old state of an fx module, and turns into the module that it describes."""

    new_class: type[FxModule]

    def __setstate__(self, pickled: tuple[dict[str, Any], list[Node]]) -> None:
        def plain(each: Any) -> Any:
            return {each.name} if isinstance(each, Reference) else each

        state, nodes = pickled
        nodes = [n._replace(arguments=fx.node.map_aggregate(n.arguments, plain)) for n in nodes]
        module = self.new_class()
        module.__setstate__(state | {"_nodes": nodes})
        self.__class__, self.__dict__ = type(module), vars(module)  # type: ignore[assignment]
        self._graph.owning_module = self  # type: ignore[attr-defined]


class Block(_Graph, nn.Module):  # type: ignore[misc]
    """A branch, or the body of a loop."""

    new_class = FxModule


class WholeModel(_Graph, nn.Module):  # type: ignore[misc]
    """A flat module."""

    new_class = FlatModule


class StatefulModel(nn.Module):  # type: ignore[misc]
    """A model with state, which passed that by position."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        inputs, count = state["_modules"]["model"]._inputs, state.pop("_count")
        del state["_inputs"]
        self.__class__ = Stateful
        self.__setstate__(state | {"names": [value.name for value in inputs[-count:]]})


def container_op(name: str, /, *operands: Any, **params: Any) -> Any:
    """Run an op's reference kernel."""
    return getattr(ops, name).compute(*operands, **params)
