"""Bringing a `state_dict` of an earlier release into today's layout."""

from __future__ import annotations

from collections.abc import Collection, Mapping

import torch

from irimport.ir.errors import InputError
from irimport.ir.quotes import listed, quoted
from irimport.targets.torch.checkpoints.forms import Form, Tensors, is_equal, leaves_of
from irimport.targets.torch.checkpoints.recognition import State, is_derived
from irimport.targets.torch.checkpoints.tables import Released, Table

_COUNTER, _MEAN = "num_batches_tracked", "running_mean"


def tensors_in(released: Released, given: State, apart: Collection[str] = ()) -> Tensors:
    """Those of `given`, which has the expected keys. Only those `apart` may differ from a twin."""
    firsts: dict[Form, str] = {}
    for key, (form, _) in released["entries"].items():
        first = firsts.setdefault(form, key) if key in given else key
        if (
            first != key
            and not {first, key} <= set(apart)
            and not is_equal(given[first], given[key])
        ):
            raise InputError(
                f"{quoted(first)} and {quoted(key)} are now one tensor, as they are in the file, "
                "but differ in this state_dict. Give both one value, such as their mean"
            )
    return Tensors((form, given[key]) for form, key in firsts.items())


def migrated(table: Table, given: State, own: State) -> dict[str, torch.Tensor]:
    """`given`, which has the expected keys, for a module with the state `own`.

    Constants and the neutral weights of norms are among the result if they were trained.
    """
    released, new = table["released"], table["entries"]
    old = released["entries"]
    if lost := [
        k for k, t in table["placeless"].items() if k in given and not is_equal(given[k], t)
    ]:
        raise InputError(
            f"training has changed {listed(lost)}, which the module now has as part of its code. "
            "Build or generate irimport.upgrade(source, state_dict)"
        )
    same = {key for key in old.keys() & new.keys() if old[key] == new[key]}
    tensors = tensors_in(released, given, same)
    known = {leaf for form, _ in old.values() for leaf in leaves_of(form)}
    state = {
        key: tensor
        for key, tensor in given.items()
        if key not in old and (key in own or not is_derived(released, key, tensor))
    }
    for key, (form, _) in (table["constants"] | new).items():
        if key in same and key in given:
            state[key] = given[key]
        elif key in own and known.isdisjoint(leaves_of(form)):  # No checkpoint had it.
            state.setdefault(key, own[key])
        elif (tensor := tensors.get(form, own.get(key))) is not None:
            state[key] = tensor
    state |= _counters(table, given, own)
    for path, forms in table["norms"].items():
        state |= _affine(path, {name: tensors.get(form) for name, form in forms.items()}, state)
    return state


def _counters(table: Table, given: State, own: State) -> dict[str, torch.Tensor]:
    """A batch normalization's count of steps goes with its mean."""
    means = {entry: key for key, entry in table["released"]["entries"].items()}
    counters = {}
    for key in own:
        mean = key.removesuffix(_COUNTER) + _MEAN
        if key.endswith(_COUNTER) and mean in table["entries"]:
            before = means.get(table["entries"][mean], "").removesuffix(_MEAN) + _COUNTER
            counters[key] = given.get(before, own[key])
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
