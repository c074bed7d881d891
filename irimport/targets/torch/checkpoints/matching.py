"""Finding the keys that a saved `state_dict` has for the weights of an earlier release.

A weight without a name was called after the calls around it, which today's passes may have changed.
"""

from __future__ import annotations

import collections
import re
from collections.abc import Mapping
from typing import TypeAlias

import torch

from irimport.targets.torch.checkpoints.forms import leaves_of
from irimport.targets.torch.checkpoints.tables import Entries, Released

State: TypeAlias = Mapping[str, torch.Tensor]


def entries_in(released: Released, given: State, current: Entries) -> Entries:
    """The entries of `released` by the keys of `given`. One that is absent keeps its own key."""
    expected, unnamed = released["entries"], set(released["unnamed"])
    fitting = {key for key in expected if key in given and given[key].shape == expected[key][1]}
    found = {key: expected[key] for key in expected if key in fitting and key not in unnamed}
    left = _match({k: expected[k] for k in released["unnamed"]}, given, current, found)
    there = set(found.values())
    left |= {k: e for k, e in expected.items() if k not in unnamed and e not in there}
    for key, (form, shape) in list(left.items()):
        # What is a layer today was not one, so its weights lay around it as the file has them.
        parts = {
            released["names"].get(leaf) or f"{key}_{index}": (leaf, leaf[1])
            for index, leaf in enumerate(leaves_of(form))
        }
        may_be_turned = form != leaves_of(form)[0] and leaves_of(form)[0][1] == shape
        trial = dict(found)
        if not (may_be_turned or key in unnamed or _match(parts, given, current, trial)):
            found = trial
            del left[key]
    twins = {key for key in expected.keys() - unnamed if expected[key] in there}
    return {key: entry for key, entry in expected.items() if key in left or key in twins} | found


def _match(wanted: Entries, given: State, current: Entries, found: Entries) -> Entries:
    """Enter into `found` the keys that `given` has for the `wanted`, and return the others.

    Those of one shape are in order in their module. Elsewhere, a shape must tell alone.
    """
    wanted = dict(wanted)
    for kind in (lambda key: _parts(key)[:2], lambda key: _parts(key)[:1], lambda _: ()):
        waiting, offered = collections.defaultdict(list), collections.defaultdict(list)
        for key, (_, shape) in wanted.items():
            waiting[kind(key), shape].append(key)
        for key in sorted(given.keys() - found.keys(), key=_parts) if wanted else ():
            offered[kind(key), tuple(given[key].shape)].append(key)
        for (words, shape), keys in waiting.items():
            is_exact = len(words) == 2
            # A key of today's that is another weight's has not gone astray.
            others = [
                key
                for key in offered[words, shape]
                if is_exact
                or current.get(key, ((), None))[1] != shape
                or _is_own(key, keys[0], wanted, current)
            ]
            if len(others) == len(keys) and (is_exact or len(keys) == 1):
                found.update(zip(others, map(wanted.pop, keys), strict=True))
    return wanted


def _is_own(key: str, expected: str, wanted: Entries, current: Entries) -> bool:
    return current[key] == wanted[expected] and _parts(key)[1] == _parts(expected)[1]


def _parts(key: str) -> tuple[str, str, int]:
    """The module, the word and the number of a key such as "block.weight_2" or "conv.2"."""
    owner, _, leaf = key.rpartition(".")
    found = re.fullmatch(r"(.*?)(?:(?:^|_)(\d{1,9}))?", leaf, re.DOTALL)
    assert found is not None
    return owner, found[1], int(found[2] or 0)


def is_derived(released: Released, key: str, tensor: torch.Tensor) -> bool:
    """Whether a key that no weight has is that of a table which was worked out, and not trained."""
    words = {key, _parts(key)[1]}
    return not tensor.is_floating_point() or not words.isdisjoint(released["derived"])


def absent(entries: Entries, given: State) -> list[str]:
    """The keys whose tensors `given` lacks. Of tied ones, safetensors keeps only one."""
    there = {entries[key] for key in entries.keys() & given.keys()}
    return [key for key, entry in entries.items() if entry not in there]
