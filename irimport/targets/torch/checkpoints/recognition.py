"""Telling a `state_dict` of an earlier release from a current one, or from the original's."""

from __future__ import annotations

from collections.abc import Iterable

import torch

from irimport.ir.errors import InputError
from irimport.ir.quotes import listed
from irimport.targets.torch.checkpoints.forms import Tensors, is_equal
from irimport.targets.torch.checkpoints.matching import State, absent
from irimport.targets.torch.checkpoints.tables import Entries, Table

_CERTAIN = 5.0
"""By how many standard deviations of chance one reading must be nearer than the other."""


def is_released(table: Table, old: Entries, given: State, own: State) -> bool:
    """Whether `given` has the earlier layout, `old`. `own` is the module's state.

    Raises:
        InputError: If that matters and nothing tells.
    """
    new = table["entries"]
    fits_old, fits_new = (
        {key for key in given.keys() & entries.keys() if given[key].shape == entries[key][1]}
        for entries in (old, new)
    )
    if fits_new - fits_old:
        return False
    tensors = Tensors((old[key][0], given[key]) for key in fits_old)
    readings = {k: tensors.get(new[k][0]) for k in sorted(fits_new) if old[k] != new[k]}
    unclear = {k: t for k, t in readings.items() if t is not None and not is_equal(t, given[k])}
    trios = ((t, given[k], own[k]) for k, t in unclear.items() if k in own)
    if (verdict := is_nearer(trios)) is not None:
        return verdict
    gained = {f"{path}.{name}" for path, names in table["norms"].items() for name in names}
    if fits_old - fits_new - gained - table["constants"].keys():
        return True
    is_whole = not absent(old, given)
    if unclear and (is_whole or absent(new, given)):
        raise InputError(
            f"{listed(unclear)} had another layout in earlier releases of irimport, and this "
            "state_dict does not tell which it has. If one of them saved it, build or generate "
            "irimport.upgrade(source, state_dict). If not, update the module's own state_dict() "
            "with it, and load that"
        )
    return is_whole


def is_nearer(trios: Iterable[tuple[torch.Tensor, torch.Tensor, torch.Tensor]]) -> bool | None:
    """Whether the first tensors are nearer than the second to the third. None if chance may tell.

    Weights that were fine-tuned stay near those of the file.
    """
    distances, count = torch.zeros(2, dtype=torch.float64, device="cpu"), 0
    for *readings, near in trios:
        if not any(each.is_meta or each.shape != near.shape for each in (*readings, near)):
            *wide, goal = (each.detach().to("cpu", torch.float32) for each in (*readings, near))
            distances += torch.stack([torch.dist(each, goal) for each in wide]).double().square()
            count += near.numel()
    first, second = distances.tolist()
    gap, total = abs(first - second), first + second
    return first < second if gap > total / 2 or gap * count**0.5 > _CERTAIN * total else None
