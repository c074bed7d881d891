"""Putting the tensors of an earlier release's `state_dict` into a converted model."""

from __future__ import annotations

import attrs

from irimport.core.builder import stored
from irimport.core.graph import CoreModel
from irimport.ir import Role, Tensor
from irimport.ir.errors import InputError
from irimport.ir.quotes import listed
from irimport.modules.weights import replaced
from irimport.passes.definition import with_graph
from irimport.targets.torch.checkpoints.forms import Forms, is_equal
from irimport.targets.torch.checkpoints.matching import State, absent, entries_in, is_derived
from irimport.targets.torch.checkpoints.migration import tensors_in
from irimport.targets.torch.checkpoints.released_keys import released_keys
from irimport.targets.torch.checkpoints.tables import released_tree
from irimport.targets.torch.tensors import copy_of, to_numpy


def with_released_state(model: CoreModel, state: State) -> CoreModel:
    """`model`, which is converted for PyTorch, with what its released tree saved as `state`."""
    if model.state:  # The tree lay inside a module that kept the state.
        state = {k.removeprefix("model."): t for k, t in state.items() if k.startswith("model.")}
    graph, forms = model.graph, Forms()
    released = released_tree(graph, released_keys(graph), forms)
    entries = entries_in(released, state, {})
    spare = (key for key in state if key not in entries)
    problems = {
        "missing": absent(entries, state),
        "unexpected": [key for key in spare if not is_derived(released, key, state[key])],
        "of another shape": [k for k in entries if k in state and state[k].shape != entries[k][1]],
    }
    if reasons := "; ".join(f"{kind}: {listed(keys)}" for kind, keys in problems.items() if keys):
        raise InputError(f"this is not what an earlier release saved of this model. Keys {reasons}")
    tensors, weights = tensors_in(entries, state), {}
    for value in graph.initializers:
        before = copy_of(value) if value.is_weight else None
        after = None if before is None else tensors.get(forms(value), before)
        if after is not None and not is_equal(after, before):
            array = to_numpy(after.detach().to(before).contiguous())
            told = value.provenance
            told = told if value.in_checkpoint else attrs.evolve(told, role=Role.PARAMETER)
            weights[value] = stored(Tensor(array.astype(value.dtype.numpy)), value.name, told)
    return with_graph(model, replaced(graph, weights))
