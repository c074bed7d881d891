"""Cutting a model into parts that run one after another, each on one device."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

import attrs

from irimport.ir import IRModel, IRNode, IRValue, Node, topological_order
from irimport.ir.errors import Refusal, UnsupportedError
from irimport.ir.quotes import listed, quoted
from irimport.surgery.extraction import Cutter
from irimport.surgery.queries import (
    function_table,
    is_stored,
    op_name,
    required_nodes,
    weights,
)
from irimport.surgery.schedule import Group, Limits, Task, schedule

Unit: TypeAlias = tuple[IRNode, ...]
"""Nodes in running order that are placed as one, for the results of the last.

The others may be in further units too, and then run in each part that has one of those.
"""


@attrs.frozen
class Host:
    """A device, as the partitioner sees it. `refused` finds what it cannot run of a unit."""

    name: str
    refused: Callable[[Unit], IRNode | None]
    is_slow: Callable[[IRNode], bool]
    max_weight_bytes: int | None
    max_parts: int | None


@attrs.frozen(eq=False)
class Part:
    """One part of a partitioned model.

    Attributes:
        device: The name of the device that runs it.
        model: The part as a model, whose values have the names that they had in the whole.
        nodes: The nodes of the whole model that it runs. Constants go wherever they are read.
        weight_bytes: The size of the weights that it holds.
    """

    device: str
    model: IRModel = attrs.field(repr=False)
    nodes: Sequence[IRNode] = attrs.field(repr=False)
    weight_bytes: int

    @property
    def inputs(self) -> list[str]:
        """The names of the values that it takes: the model's inputs, or earlier parts' outputs."""
        return [value.name for value in self.model.graph.inputs]

    @property
    def outputs(self) -> list[str]:
        """The names of the values that it gives."""
        return [value.name for value in self.model.graph.outputs]


class _Return(Node):
    """Stands for the model's returning its one input. Any device can do that."""


def partition(cutter: Cutter, hosts: Sequence[Host], fused: Mapping[IRNode, Unit]) -> list[Part]:
    """The parts of a model in running order, without the nodes that no output depends on.

    `fused` has the units of more than one node, each under its last.
    """
    graph = cutter.model.graph

    def reads(node: IRNode) -> Sequence[IRValue]:
        return _read_by(fused[node], cutter.reads) if node in fused else cutter.reads(node)

    checks = cutter.checks(graph.nodes, graph.inputs)
    required = required_nodes(graph, graph.outputs, also=checks, reads=reads)
    nodes = [n for n in required if not any(v is not None and is_stored(v) for v in n.outputs)]
    returned = dict.fromkeys(graph.outputs)
    # A stored value that the model returns is placed like a node, since it weighs as much.
    nodes += [_Return("output", [v], (), name=v.name) for v in returned if is_stored(v)]
    units = [fused.get(node, (node,)) for node in nodes]
    limits = [Limits(_or_inf(h.max_weight_bytes), _or_inf(h.max_parts)) for h in hosts]
    tasks = _tasks(cutter.model, units, reads, hosts, limits)
    groups = schedule(tasks, limits) if tasks else [Group(len(hosts) - 1)]
    places = {node: place for place, node in enumerate(topological_order(graph))}
    held = [{node for index in group.tasks for node in units[index]} for group in groups]
    members = [sorted(each & places.keys(), key=places.__getitem__) for each in held]
    for device, host in enumerate(hosts):
        _check_count(host, [m for m, g in zip(members, groups, strict=True) if g.device == device])
    # An input that the model returns goes through the last part.
    passed = [value for value in returned if value.producer is None and not is_stored(value)]
    wanted, parts = set(returned), []
    for group, own in zip(reversed(groups), reversed(members), strict=True):
        inputs = list(dict.fromkeys([*inputs_of(own), *passed]))
        outputs = [v for index in group.tasks for v in _gives(nodes[index]) if v and v in wanted]
        model = cutter.submodel(own, inputs, [*outputs, *passed])
        wanted.update(inputs, cutter.further_inputs(model, inputs))
        parts.append(Part(hosts[group.device].name, model, own, group.load))
        passed = []
    return parts[::-1]


def _or_inf(limit: int | None) -> float:
    return math.inf if limit is None else limit


def _gives(node: IRNode) -> Sequence[IRValue | None]:
    return node.inputs if type(node) is _Return else node.outputs


def inputs_of(nodes: Sequence[IRNode]) -> list[IRValue]:
    """The values that a part of `nodes` has to be given."""
    return [value for value in _read_by(nodes, lambda n: n.dependencies) if not is_stored(value)]


def _read_by(
    nodes: Sequence[IRNode], reads: Callable[[IRNode], Sequence[IRValue]]
) -> list[IRValue]:
    inside = set(nodes)
    read = dict.fromkeys(value for node in nodes for value in reads(node))
    return [value for value in read if value.producer not in inside]


def _tasks(
    model: IRModel,
    units: Sequence[Unit],
    reads: Callable[[IRNode], Sequence[IRValue]],
    hosts: Sequence[Host],
    limits: Sequence[Limits],
) -> list[Task]:
    table, tasks = function_table(model), []
    by_node: dict[IRNode | None, Task] = {}
    homeless: dict[tuple[str, str, str], list[IRNode]] = {}
    for index, unit in enumerate(units):
        node = unit[-1]
        held = {key: size for each in unit for key, size in weights(each, table).items()}
        size = sum(held.values())
        is_free = type(node) is _Return
        takers = [d for d, host in enumerate(hosts) if is_free or host.refused(unit) is None]
        able = [device for device in takers if size <= limits[device].capacity]
        if not able:
            culprit, reason = _obstacle(unit, size, hosts, takers)
            homeless.setdefault((culprit.domain, culprit.op_type, reason), []).append(culprit)
            continue
        able.sort(key=lambda device: -device if is_free else any(map(hosts[device].is_slow, unit)))
        # It may join the part of a device that is preferred for all but this op.
        allowed = [able[0], *(device for device in able if device < able[0])]
        task = by_node[node] = Task(tuple(able), tuple(allowed), held, is_static=True)
        for value in reads(node):
            if (earlier := by_node.get(value.producer)) is not None:
                earlier.successors.append(index)
                task.predecessors += 1
            task.is_static &= earlier.is_static if earlier else is_stored(value)
        tasks.append(task)
    if homeless:
        raise _unplaceable(homeless, model.opsets)
    return tasks


def _obstacle(
    unit: Unit, size: int, hosts: Sequence[Host], takers: Sequence[int]
) -> tuple[IRNode, str]:
    node = unit[-1]
    if not takers:
        culprits = [host.refused(unit) or node for host in hosts]
        for culprit in culprits:
            if all(host.refused((culprit,)) is culprit for host in hosts):
                return culprit, "no device takes it"
        names = sorted({quoted(op_name(culprit)) for culprit in culprits})
        return node, f"no one device takes all that is in it: {', '.join(names)}"
    limit = max(hosts[device].max_weight_bytes or 0 for device in takers)
    return node, (
        f"its weights are {size / 1024:,.2f} KB, and max_subgraph_size (max_weight_bytes) "
        f"allows a part {limit / 1024:,.2f} KB"
    )


def _unplaceable(
    homeless: Mapping[tuple[str, str, str], Sequence[IRNode]], opsets: Mapping[str, int]
) -> UnsupportedError:
    refusals = [
        Refusal(domain, op_type, opsets.get(domain, 1), len(nodes), nodes[0].label, reason)
        for (domain, op_type, reason), nodes in homeless.items()
    ]
    return UnsupportedError("the model cannot be partitioned for these devices", refusals)


def _check_count(host: Host, parts: Sequence[Sequence[IRNode]]) -> None:
    if host.max_parts is not None and len(parts) > host.max_parts:
        names = sorted({op_name(node) for nodes in parts for node in nodes})
        raise UnsupportedError(
            f"max_subgraphs (max_parts) allows device {quoted(host.name)} {host.max_parts}, but "
            f"the fewest parts found for it are {len(parts)}. Raise the limit, or let another "
            f"device take more of {listed(names)}"
        )
