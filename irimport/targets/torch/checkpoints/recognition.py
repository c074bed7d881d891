"""Telling a `state_dict` of an earlier release from a current one, or from the original's."""

from __future__ import annotations

import collections
import re
from collections.abc import Mapping, Sequence
from typing import TypeAlias

import torch

from irimport.ir.errors import InputError
from irimport.ir.quotes import listed
from irimport.targets.torch.checkpoints.forms import Tensors, is_equal
from irimport.targets.torch.checkpoints.tables import Entries, Released, Table

State: TypeAlias = Mapping[str, torch.Tensor]

_CERTAIN = 5.0
"""By how many standard deviations of chance one reading must be nearer than the other."""


def with_expected_keys(released: Released, given: State, current: Entries) -> State:
    """`given`, with each weight that had no name under the key that `released` has for it.

    It is found in the expected module, or else as the only one of its shape that is left.
    """
    entries, unnamed = released["entries"], released["unnamed"]
    spare = sorted(given.keys() - (entries.keys() - set(unnamed)), key=_numbered)
    found: dict[str, str] = {}
    for depth in (0, 1, 2):
        waiting, offered = collections.defaultdict(list), collections.defaultdict(list)
        for key in unnamed:
            if key not in found.values():
                waiting[_numbered(key)[depth:2], entries[key][1]].append(key)
        for key in spare:
            if key not in found and given[key].is_floating_point():
                offered[_numbered(key)[depth:2], tuple(given[key].shape)].append(key)
        for kind, keys in waiting.items():
            # A current key that has another weight is not an old one gone astray.
            others = [
                k
                for k in offered[kind]
                if not depth or k not in current or _is_same(current[k], entries, keys, depth)
            ]
            if len(others) == len(keys) and (not depth or len(keys) == 1):
                found.update(zip(others, keys, strict=True))
    kept = {key: tensor for key, tensor in given.items() if key not in found}
    return kept | {new: given[old] for old, new in found.items()}


def _is_same(entry: object, entries: Entries, keys: Sequence[str], depth: int) -> bool:
    return depth == 1 and entry == entries[keys[0]]


def _numbered(key: str) -> tuple[str, str, int]:
    """The module, the word and the number of a key such as "block.weight_2"."""
    owner, _, leaf = key.rpartition(".")
    word, number = re.fullmatch(r"(.*?)(?:_(\d{1,9}))?", leaf, re.DOTALL).groups("0")  # type: ignore[union-attr]
    return owner, word, int(number)


def is_derived(released: Released, key: str, tensor: torch.Tensor) -> bool:
    """Whether a key that `released` lacks is that of a table which was worked out."""
    words = {key, _numbered(key)[1]}
    return not tensor.is_floating_point() or not words.isdisjoint(released["derived"])


def is_released(table: Table, given: State, own: State) -> bool:
    """Whether `given`, with the expected keys, has the earlier layout. `own` is the module's state.

    Raises:
        InputError: If that matters and nothing tells.
    """
    old, new = table["released"]["entries"], table["entries"]
    fits_old, fits_new = (
        {key for key in given.keys() & entries.keys() if given[key].shape == entries[key][1]}
        for entries in (old, new)
    )
    if fits_new - fits_old:
        return False
    tensors = Tensors((old[key][0], given[key]) for key in fits_old)
    readings = {k: tensors.get(new[k][0]) for k in sorted(fits_old & fits_new) if old[k] != new[k]}
    unclear = {k: t for k, t in readings.items() if t is None or not is_equal(t, given[k])}
    if (verdict := _resembles(unclear, given, own)) is not None:
        return verdict
    gained = {f"{path}.{name}" for path, names in table["norms"].items() for name in names}
    if fits_old - fits_new - gained - table["constants"].keys():
        return True
    if unclear:
        raise InputError(
            f"{listed(unclear)} had another layout in earlier releases of irimport, and this "
            "state_dict does not tell which it has. If one of them saved it, build or generate "
            "irimport.upgrade(source, state_dict). If not, update the module's own state_dict() "
            "with it, and load that"
        )
    return {old[key] for key in given.keys() & old.keys()} == set(old.values())


def _resembles(others: Mapping[str, torch.Tensor | None], given: State, own: State) -> bool | None:
    """Whether `others` are clearly nearer than `given` to the module's weights, or clearly farther.

    Weights that were fine-tuned stay near those of the file.
    """
    as_it_is = migrated = 0.0
    count = 0
    for key, other in others.items():
        if other is None or key not in own or other.shape != own[key].shape or own[key].is_meta:
            continue
        first, second, near = (
            t.detach().to("cpu", torch.float64) for t in (given[key], other, own[key])
        )
        as_it_is += float((first - near).square().sum())
        migrated += float((second - near).square().sum())
        count += near.numel()
    gap, total = abs(as_it_is - migrated), as_it_is + migrated
    if not count or not (gap > total / 2 or gap * count**0.5 > _CERTAIN * total):
        return None
    return migrated < as_it_is
