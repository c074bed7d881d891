"""What a module must know to load a `state_dict` of an earlier release, as plain data."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias, TypedDict

from irimport import ops
from irimport.core.graph import CoreGraph, Value, all_nodes
from irimport.core.roles import operand_names
from irimport.core.views import viewed
from irimport.ir import Role
from irimport.modules import Layer, ModuleTree
from irimport.modules.layers import NORMS
from irimport.targets.torch.checkpoints.forms import Form, Forms, digest, leaves_of
from irimport.targets.torch.checkpoints.released_keys import ReleasedKeys, released_keys
from irimport.targets.torch.checkpoints.released_layers import released_weights
from irimport.targets.torch.tensors import copy_of

Entries: TypeAlias = dict[str, tuple[Form, tuple[int, ...]]]
"""The form and the shape of each tensor, by key."""


class Released(TypedDict):
    """The `state_dict` of an earlier release.

    Attributes:
        unnamed: See `ReleasedKeys`.
        names: For a tensor of the file whose name was a key, that key.
        derived: What it may call the tables that were worked out, and were never trained.
    """

    entries: Entries
    unnamed: list[str]
    names: dict[Form, str]
    derived: list[str]


class Table(TypedDict):
    """Both layouts of a module.

    Attributes:
        constants: The buffers outside the `state_dict` that were in it.
        norms: For a layer whose constant ones or zeros were weights: their forms, by name.
        placeless: The `digest` that the tensor of a form must have, as the module has no place.
    """

    released: Released
    entries: Entries
    constants: Entries
    norms: dict[str, dict[str, Form]]
    placeless: dict[Form, bytes]


def _entries(weights: Mapping[str, Value], forms: Forms) -> Entries:
    return {key: (forms(weight), weight.shape) for key, weight in weights.items()}  # type: ignore[misc]


def released_tree(graph: CoreGraph, keys: ReleasedKeys, forms: Forms) -> Released:
    """That of the tree of `graph`, which is converted for PyTorch."""
    hints = operand_names(graph)
    tables = [value for value in graph.initializers if not value.is_weight]
    derived = {"table", "mask", *(word for v in tables for word in (hints.get(v), v.name) if word)}
    entries = _entries(keys.weights, forms)
    names = {forms(value): key for value, key in keys.named.items()}
    return Released(entries=entries, unnamed=[*keys.unnamed], names=names, derived=sorted(derived))


def tree_table(graph: CoreGraph, tree: ModuleTree, buffers: Mapping[Value, Sequence[str]]) -> Table:
    """For the `tree` of a converted `graph`, whose constants lie in `buffers`."""
    forms, old = Forms(), released_keys(graph)
    weights = {".".join(path): weight for weight, paths in tree.paths.items() for path in paths}
    layers = [each for each in tree.modules.values() if isinstance(each, Layer)]
    heads = {s: held for n, held in old.layers.items() if n.op is ops.linear for s in n.sources}
    for layer in layers:
        # A head had its own weight, whatever it is tied to now.
        held = heads.get(layer.node.sources[0]) if layer.node.sources else None
        is_linear = layer.node.op is ops.linear and layer.node.params["transposed"]
        if held and is_linear and tree.paths[layer.weights["weight"]][1:]:
            weights[".".join((*layer.path, "weight"))] = held["weight"]
    constants = {path: v for v, paths in buffers.items() if v.is_weight for path in paths}
    return _table(
        released_tree(graph, old, forms),
        old.weights,
        _entries(weights, forms),
        _entries(constants, forms),
        _neutral_operands(graph, layers, forms),
    )


def flat_table(graph: CoreGraph, paths: Mapping[Value, str]) -> Table:
    """For a flat module, whose stored values lie at `paths`."""
    forms, merged = Forms(), released_weights(graph)
    old = {paths[value]: value for value, first in merged.items() if value is first}
    # Weights of one name got numbers, which depended on the other values of that name.
    numbered = [key for key in old if key.rpartition(".")[2].isdigit()]
    return _table(
        Released(entries=_entries(old, forms), unnamed=numbered, names={}, derived=[]),
        old,
        _entries({path: value for value, path in paths.items() if value.in_checkpoint}, forms),
        _entries({paths[value]: value for value in merged if not value.in_checkpoint}, forms),
        {},
    )


def _table(
    released: Released,
    weights: Mapping[str, Value],
    entries: Entries,
    constants: Entries,
    norms: dict[str, dict[str, Form]],
) -> Table:
    held = [form for form, _ in (*entries.values(), *constants.values())]
    held += [form for each in norms.values() for form in each.values()]
    placed = {leaf for form in held for leaf in leaves_of(form)}
    placeless = {
        form: digest(copy_of(weights[key]))
        for key, (form, _) in released["entries"].items()
        if weights[key].role is Role.PARAMETER and not placed.issuperset(leaves_of(form))
    }
    return Table(
        released=released, entries=entries, constants=constants, norms=norms, placeless=placeless
    )


def _neutral_operands(
    graph: CoreGraph, layers: Sequence[Layer], forms: Forms
) -> dict[str, dict[str, Form]]:
    paths = {s: layer for layer in layers if layer.node.op in NORMS for s in layer.node.sources}
    found: dict[str, dict[str, Any]] = {}
    for node in all_nodes(graph):
        layer = paths.get(node.sources[-1]) if node.op in NORMS and node.sources else None
        if layer is None:
            continue
        held = {leaf for weight in layer.weights.values() for leaf in leaves_of(forms(weight))}
        for name, value in zip(("weight", "bias"), node.inputs[1:], strict=False):
            if value and viewed(value).is_weight and forms(viewed(value)) not in held:
                found.setdefault(".".join(layer.path), {})[name] = forms(viewed(value))
    return found
