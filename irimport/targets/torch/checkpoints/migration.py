"""Bringing a `state_dict` of an earlier release into today's layout."""

from __future__ import annotations

from collections.abc import Container, Mapping

import torch

from irimport.ir.errors import InputError
from irimport.ir.quotes import listed, quoted
from irimport.targets.torch.checkpoints.forms import Form, Tensors, digest, is_equal, leaves_of
from irimport.targets.torch.checkpoints.matching import State, absent, is_derived
from irimport.targets.torch.checkpoints.recognition import is_nearer
from irimport.targets.torch.checkpoints.tables import Entries, Table

_COUNTER, _MEAN = "num_batches_tracked", "running_mean"
_FEW = 16
"""So few elements can resemble their transpose by chance."""


def tensors_in(entries: Entries, given: State, apart: Container[str] = ()) -> Tensors:
    """Those of `given`. Two keys of one form must be equal, unless both are `apart`."""
    firsts: dict[Form, str] = {}
    for key, (form, _) in entries.items():
        first = firsts.setdefault(form, key) if key in given else key
        may_differ = first == key or (first in apart and key in apart)
        if not (may_differ or is_equal(given[first], given[key])):
            raise InputError(
                f"{quoted(first)} and {quoted(key)} are now one tensor, as they are in the file, "
                "but differ in this state_dict. Give both one value, such as their mean"
            )
    return Tensors((form, given[key]) for form, key in firsts.items())


def migrated(table: Table, old: Entries, given: State, own: State) -> dict[str, torch.Tensor]:
    """`given`, which has the layout `old`, for a module with the state `own`.

    The constants are among the result, and the neutral weights of norms if they were trained.
    """
    new, fixed = table["entries"], table["placeless"]
    placeless = (key for key, (form, _) in old.items() if key in given and form in fixed)
    if lost := [key for key in placeless if digest(given[key]) != fixed[old[key][0]]]:
        raise InputError(
            f"training has changed {listed(lost)}, which the module now shares, or has as part "
            "of its code. Build or generate irimport.upgrade(source, state_dict)"
        )
    same = {key for key in old.keys() & new.keys() if old[key] == new[key]}
    tensors = tensors_in(old, given, same)
    known = {leaf for form, _ in old.values() for leaf in leaves_of(form)}
    lacking = {leaf for key in absent(old, given) for leaf in leaves_of(old[key][0])}
    state = {
        key: tensor
        for key, tensor in given.items()
        if key not in old and (key in own or not is_derived(table["released"], key, tensor))
    }
    for key, (form, _) in (table["constants"] | new).items():
        # The parts of a weight that no node read were not saved.
        rest = own.get(key) if lacking.isdisjoint(leaves_of(form)) else None
        if key in same and key in given:
            state[key] = given[key]
        elif key in own and known.isdisjoint(leaves_of(form)):  # No checkpoint had it.
            state.setdefault(key, own[key])
        elif (tensor := tensors.get(form, rest)) is not None:
            state[key] = tensor
    state |= _counters(old, new, given, own)
    for path, forms in table["norms"].items():
        state |= _affine(path, {name: tensors.get(form) for name, form in forms.items()}, state)
    _check_not_transposed(state, own)
    return state


def _check_not_transposed(state: State, own: State) -> None:
    """The earlier layout is worked out, and no shape would show a mistake about a square."""
    squares = [
        (k, t) for k, t in state.items() if k in own and t.ndim == 2 and t.shape == t.T.shape
    ]
    if turned := [k for k, t in squares if t.numel() > _FEW and is_nearer([(t.T, t, own[k])])]:
        raise InputError(
            f"this state_dict has the keys of an earlier release, but {listed(turned)} would be "
            "the transpose of what the model has. Was it transposed after it was saved?"
        )


def _counters(old: Entries, new: Entries, given: State, own: State) -> dict[str, torch.Tensor]:
    """A batch normalization's count of steps goes with its mean."""
    means = {entry: key for key, entry in old.items() if key.endswith(_MEAN)}
    counters = {}
    for key in own:
        mean = key.removesuffix(_COUNTER) + _MEAN
        if key.endswith(_COUNTER) and mean in new:
            before = mean if mean in old else means.get(new[mean], mean)
            counters[key] = given.get(before.removesuffix(_MEAN) + _COUNTER, own[key])
    return counters


def _affine(
    path: str, inner: Mapping[str, torch.Tensor | None], state: State
) -> dict[str, torch.Tensor]:
    """The weights of a norm in which the exporter's ones and zeros, `inner`, were trained."""
    scale, shift = inner.get("weight"), inner.get("bias")
    keys = f"{path}.weight", f"{path}.bias"
    gain, offset = map(state.get, keys)
    found = {}
    if scale is not None and (scale != 1).any():
        found[keys[0]] = scale if gain is None else spread(scale, gain.shape) * gain
    if shift is not None and shift.any():
        is_inner = gain is not None and offset is not None
        found[keys[1]] = spread(shift, gain.shape) * gain + offset if is_inner else shift  # type: ignore[union-attr]
    return found


def spread(vector: torch.Tensor, shape: torch.Size) -> torch.Tensor:
    """One number for each channel, from one for each group."""
    return vector.flatten().repeat_interleave(shape.numel() // vector.numel()).reshape(shape)
