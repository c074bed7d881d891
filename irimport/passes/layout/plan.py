"""Choosing the layout of each site, so that the fewest transposes are needed.

A value and its transposes are one tensor. It costs a transpose for each further order of elements
in which it is wanted, and a reshape for each further place of its axes of size 1. From each layout
that is wanted somewhere, a proposal spreads over the sites around, and a minimum cut picks those
that take it. So a transpose passes a residual block as a whole, or not at all.
"""

from __future__ import annotations

import collections
from collections.abc import Iterable, Iterator, Mapping
from typing import TypeAlias

import attrs

from irimport import ops
from irimport.core.graph import Value
from irimport.passes.layout.minimum_cut import best_choice
from irimport.passes.layout.perms import Perm, composed, inverse, unmoved
from irimport.passes.layout.sites import Port, Site

_TRANSPOSE, _RESHAPE = 1 << 24, 1

_PASSES = 8
"""How often a loop is taken to run."""

_ROUNDS = 3
"""One change may make way for another, which a further round then finds."""

_MAX_PROPOSALS = 8
"""For one site in one round. It keeps the work linear in a graph with many different layouts."""

_Form: TypeAlias = tuple[int, Perm]
"""A cost, and the order of axes that all who share it want."""


@attrs.define(eq=False)
class _Tensor:
    """A value that no transpose made, and who wants it. The layouts are all of that value."""

    units: frozenset[int]
    runs: int
    fixed: dict[Perm, None] = attrs.field(factory=dict)
    ports: list[tuple[Site, Port, Perm]] = attrs.field(factory=list)

    def forms(self, layout: Perm, reshapes: bool = False) -> list[_Form]:
        order = (_TRANSPOSE * self.runs, tuple([axis for axis in layout if axis not in self.units]))
        return [order] if reshapes else [order, (_RESHAPE, layout)]


class Planner:
    """Is told what is wanted of each value, and then gives the layouts.

    Args:
        free: The values that can be had in any layout at no cost.
        repeated: Those that a loop makes anew in each iteration.
    """

    def __init__(self, free: set[Value], repeated: set[Value]) -> None:
        self._free, self._repeated = free, repeated
        self._origins: dict[Value, tuple[_Tensor, Perm]] = {}
        self._anchors: list[tuple[_Tensor, Perm]] = []
        self._layouts: dict[Site, Perm] = {}
        self._tensors_at: dict[Site, list[tuple[_Tensor, Port, Perm]]] = {}
        self._proposed: dict[Site, set[Perm]] = collections.defaultdict(set)

    def fix(self, value: Value, layout: Perm, *, is_anchor: bool = False) -> None:
        """`value` is made or read in `layout`. An anchor's spreads wherever that is free."""
        if value not in self._free:
            tensor, view = self._origin(value)
            tensor.fixed[composed(view, layout)] = None
            if is_anchor:
                self._anchors.append((tensor, composed(view, layout)))

    def add(self, site: Site) -> None:
        """`site` is free to choose."""
        self._layouts[site], self._tensors_at[site] = unmoved(site.rank), []
        for port in (*site.operands, *site.results):
            if port is not None and port.value.rank > 1 and port.value not in self._free:
                tensor, view = self._origin(port.value)
                tensor.ports.append((site, port, view))
                self._tensors_at[site].append((tensor, port, view))

    def plan(self) -> dict[Site, Perm]:
        """The layout of each site that is to have another."""
        for tensor, layout in self._anchors:
            self._improve(tensor, layout, on_ties=True)
        tensors = dict.fromkeys(tensor for tensor, _ in self._origins.values())
        for _ in range(_ROUNDS):
            self._proposed.clear()
            seeds = (seed for tensor in tensors for seed in self._disputed(tensor))
            if not sum(self._improve(*seed, on_ties=False) for seed in seeds):
                break
        return {site: perm for site, perm in self._layouts.items() if perm != unmoved(site.rank)}

    def _origin(self, value: Value) -> tuple[_Tensor, Perm]:
        """The tensor, and the transpose of it that `value` is."""
        views = []
        while value not in self._origins and value.producer and value.producer.op is ops.transpose:
            views.append(value.producer)
            value = value.producer.inputs[0]  # type: ignore[assignment]
        if value not in self._origins:
            units = frozenset(axis for axis, size in enumerate(value.shape) if size == 1)
            runs = _PASSES if value in self._repeated else 1
            self._origins[value] = _Tensor(units, runs), unmoved(value.rank)
        tensor, view = self._origins[value]
        for node in reversed(views):
            view = composed(view, node.params["perm"])
            self._origins[node.outputs[0]] = tensor, view
        return tensor, view

    def _disputed(self, tensor: _Tensor) -> list[tuple[_Tensor, Perm]]:
        chosen = (composed(v, port.layout(self._layouts[site])) for site, port, v in tensor.ports)
        wanted = dict.fromkeys([*tensor.fixed, *chosen])
        return [(tensor, layout) for layout in wanted] if len(wanted) > 1 else []

    def _improve(self, tensor: _Tensor, layout: Perm, *, on_ties: bool) -> bool:
        """Offer the sites around `tensor` to work with it in `layout`. Tell whether any did."""
        proposal = self._spread(tensor, layout)
        touched = dict.fromkeys(row[0] for site in proposal for row in self._tensors_at[site])
        gains: list[tuple[int, Iterable[Site]]] = []
        losses: list[tuple[int, Iterable[Site]]] = []
        for each in touched:
            left, taken = self._changes(each, proposal)
            gains += left
            losses += taken
        chosen = best_choice(proposal, gains, losses, largest=on_ties)
        self._layouts.update((site, proposal[site]) for site in chosen)
        return bool(chosen)

    def _spread(self, first: _Tensor, wanted: Perm) -> dict[Site, Perm]:
        proposal: dict[Site, Perm] = {}
        queue, seen = [(first, wanted)], {first}
        for tensor, layout in queue:
            for site, port, view in tensor.ports:
                if site in proposal or len(self._proposed[site]) >= _MAX_PROPOSALS:
                    continue
                perm = site.perm_for(port, composed(inverse(view), layout))
                if perm is None or perm == self._layouts[site] or perm in self._proposed[site]:
                    continue
                proposal[site] = perm
                self._proposed[site].add(perm)
                for other, other_port, other_view in self._tensors_at[site]:
                    if other not in seen:
                        seen.add(other)
                        queue.append((other, composed(other_view, other_port.layout(perm))))
        return proposal

    def _changes(
        self, tensor: _Tensor, proposal: Mapping[Site, Perm]
    ) -> tuple[Iterator[tuple[int, list[Site]]], ...]:
        """The costs that go if all of some sites move, and those that come if any of some does."""
        staying = {form for layout in tensor.fixed for form in tensor.forms(layout)}
        left: dict[_Form, list[Site]] = collections.defaultdict(list)
        taken: dict[_Form, list[Site]] = collections.defaultdict(list)
        for site, port, view in tensor.ports:
            perms = self._layouts[site], proposal.get(site, self._layouts[site])
            forms = (tensor.forms(composed(view, port.layout(p)), site.reshapes) for p in perms)
            for before, after in zip(*forms, strict=True):
                if before == after:
                    staying.add(before)
                else:
                    left[before].append(site)
                    taken[after].append(site)
        return tuple(
            ((form[0], sites) for form, sites in changed.items() if form not in staying)
            for changed in (left, taken)
        )
