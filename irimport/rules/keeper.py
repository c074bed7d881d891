"""Letting a caller decide, node by node, whether a source node is imported or stays itself."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Protocol

import attrs

from irimport.core.graph import Value
from irimport.ir import IRAttribute, IRGraph, IRNode, IRValue
from irimport.rules.hooks import Values
from irimport.rules.lookup import Handler


@attrs.frozen
class Site:
    """A source node that is about to be imported.

    Attributes:
        version: That of its operator, or the opset of its domain.
        graph: The source graph that holds it.
        attributes: Its own, with references to a function's attributes resolved.
        emit: Imports it on the given operands.
        value_of: What a source value that the node can see has become.
        handler_of: The handler and the version of a node in one of its subgraphs.
    """

    node: IRNode
    handler: Handler
    version: int
    inputs: Values
    graph: IRGraph | None
    attributes: Mapping[str, IRAttribute]
    emit: Callable[[Values], Values]
    value_of: Callable[[IRValue], Value | None]
    handler_of: Callable[[IRNode], tuple[Handler, int]]


class Keeper(Protocol):
    """What the importer hands each node to."""

    def results(self, site: Site) -> Values:
        """Emit the node, by `site.emit` or as an opaque op."""

    def check_subgraph(self, results: Values) -> None:
        """Raise `UnsupportedError` if a rule cannot be given these results of a subgraph."""
