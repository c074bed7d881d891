"""What `load_state_dict` does on a built module before PyTorch copies the tensors."""

from __future__ import annotations

import collections
import warnings
from collections.abc import Mapping
from typing import Any

import torch
from torch import nn

from irimport.ir.quotes import listed
from irimport.targets.torch.checkpoints.forms import is_equal
from irimport.targets.torch.checkpoints.matching import State, entries_in
from irimport.targets.torch.checkpoints.migration import migrated, spread
from irimport.targets.torch.checkpoints.recognition import is_released
from irimport.targets.torch.checkpoints.tables import Table

_VERSION = 2
"""A `state_dict` notes this for the model. Earlier releases left it at 1, as most modules do."""


class Migrating(nn.Module):  # type: ignore[misc]
    """A base for a model that also loads what earlier releases saved.

    Those trained tensors that are now constant or tied. Where a `state_dict` has changed them,
    the module makes room for them, so that it computes what the one that was saved did.
    """

    _checkpoints: Table | None = None

    def _migrate_with(self, table: Table) -> None:
        self._checkpoints, self._version = table, _VERSION

    def _load_from_state_dict(
        self, state: dict[str, Any], prefix: str, metadata: Mapping[str, Any], *rest: Any
    ) -> None:
        if (table := self._checkpoints) is not None:
            inside = (key for key in state if isinstance(key, str) and key.startswith(prefix))
            given = {k.removeprefix(prefix): state[k] for k in inside if torch.is_tensor(state[k])}
            own = self.state_dict(keep_vars=True)
            loaded = dict(given)
            if metadata.get("version") != _VERSION:
                old = entries_in(table["released"], given, table["entries"])
                if is_released(table, old, given, own):
                    loaded = migrated(table, old, given, own)
            if added := [*_add_weights(self, table, loaded), *_untie(self, loaded, own)]:
                warnings.warn(
                    f"this state_dict has trained {listed(added)}, which the module had as "
                    "constant or tied, and now has on their own. Make the optimizer after loading",
                    stacklevel=4,
                )
            for key in given:
                del state[prefix + key]
            state.update((prefix + key, tensor) for key, tensor in loaded.items())
        super()._load_from_state_dict(state, prefix, metadata, *rest)


def _holder(model: nn.Module, key: str) -> tuple[Any, str]:
    """None for a module that has been taken out."""
    path, _, name = key.rpartition(".")
    try:
        return model.get_submodule(path), name
    except AttributeError:
        return None, name


def _add_weights(model: nn.Module, table: Table, loaded: dict[str, torch.Tensor]) -> list[str]:
    """A constant joins the `state_dict` if it is changed. A norm gets the weights that it lacks."""
    added = []
    for key in table["constants"].keys() & loaded.keys():
        module, name = _holder(model, key)
        if name in getattr(module, "_non_persistent_buffers_set", ()):
            if is_equal(loaded[key], constant := getattr(module, name)):
                del loaded[key]
            else:
                module.register_buffer(name, constant.clone())
                added.append(key)
    for path in table["norms"]:
        for key in filter(loaded.__contains__, (f"{path}.weight", f"{path}.bias")):
            norm, name = _holder(model, key)
            if getattr(norm, name, False) is None:
                like = next((p for p in model.parameters() if p.is_floating_point()), loaded[key])
                loaded[key] = spread(loaded[key], _affine_shape(norm))
                norm.register_parameter(name, nn.Parameter(like.new_empty(loaded[key].shape)))
                added.append(key)
    return sorted(added)


def _affine_shape(norm: Any) -> torch.Size:
    channels = getattr(norm, "num_channels", None) or getattr(norm, "num_features", None)
    return torch.Size([channels] if channels else norm.normalized_shape)


def _untie(model: nn.Module, loaded: State, own: State) -> list[str]:
    """PyTorch would load different tensors into one parameter, and keep the last."""
    tied = collections.defaultdict(list)
    for key, tensor in own.items():
        if key in loaded and isinstance(tensor, nn.Parameter) and tensor.shape == loaded[key].shape:
            tied[tensor].append(key)
    added = []
    for parameter, (first, *others) in tied.items():
        kept = {first: parameter}
        for key in others:
            twin = next((each for each in kept if is_equal(loaded[each], loaded[key])), key)
            if twin == key:
                kept[key] = nn.Parameter(parameter.detach().clone(), parameter.requires_grad)
                added.append(key)
            if twin != first:
                setattr(*_holder(model, key), kept[twin])
    return added
