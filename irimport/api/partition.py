"""Partitioning a model among devices."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import attrs

from irimport.api import partition_folder
from irimport.api.convert import as_core
from irimport.api.devices import Device, devices_for, listing
from irimport.api.draw import draw
from irimport.api.extensions import Rules, TargetLike, find_target, load_with_rules
from irimport.api.extract import cutter_for
from irimport.api.load import IRM_SUFFIX, ModelSource, format_of, local_path
from irimport.api.save import save
from irimport.api.trials import Trial
from irimport.ir import IRModel, IRNode, SourceFormat, Type
from irimport.ir.errors import InputError, UnsupportedError
from irimport.surgery import partition as surgery
from irimport.surgery.partition import Host, Part, Unit
from irimport.surgery.queries import is_constant, nested
from irimport.targets import Target


@attrs.frozen(eq=False)
class Partition:
    """A model, and its parts in running order. `path` is the model's file, if it has one."""

    model: IRModel = attrs.field(repr=False)
    parts: Sequence[Part]
    path: Path | None = None

    def save(self, folder: str | os.PathLike[str], *, external_data: bool | None = None) -> None:
        """Write each part as a file, and `manifest.json`, which lists them.

        The parts of a converted model, or of a format that cannot be written, are .irm files.
        An earlier partition in `folder` stays whole until this one is. Other files are left alone.
        """
        format = None if as_core(self.model) else format_of(self.model)
        can_write = format is not None and type(format).write is not SourceFormat.write
        suffix = format.suffixes[0] if format and can_write else IRM_SUFFIX
        write = functools.partial(save, external_data=external_data)
        partition_folder.write(Path(folder), self.model, self.path, self.parts, suffix, write)

    def draw(self, path: str | os.PathLike[str]) -> None:
        """Draw the whole model as `irimport.draw` does, with a colour for each device."""
        draw(self.model, path, parts=self.parts)


def partition(
    source: ModelSource,
    devices: Sequence[Device] | str | os.PathLike[str] = (),
    *,
    target: TargetLike | None = None,
    rules: Rules = (),
    types: Mapping[str, Type] | None = None,
) -> Partition:
    """Cut a model into few parts that run one after another, sharing its weights.

    Args:
        source: What `load` takes, or a converted model.
        devices: The devices, the preferred first: a node goes to the first that takes it.
            Or the path of a config file of Samsung ONE's onnx-subgraph tool.
        target: In place of `devices`: a target, which gets what it can take. "CPU" gets the rest.
        rules: Rules of your own, which tell the types of a custom operator's results.
        types: The types of results that nothing can infer, by name.

    Raises:
        UnsupportedError: Naming each op that no device takes, or the limit that cannot be met.
    """
    path = local_path(source).absolute() if isinstance(source, str | os.PathLike) else None
    if target is not None:
        if devices:
            raise InputError("partitioning takes devices or a target, not both")
        found = find_target(target)
        devices = [Device(found.name, found), Device("host" if found.name == "CPU" else "CPU")]
    if isinstance(devices, str | os.PathLike):
        model, rules = load_with_rules(source, rules)
        whole = partition(model, devices_for(model, Path(devices), rules), rules=rules, types=types)
        return attrs.evolve(whole, path=path)
    if not devices or len({device.name for device in devices}) < len(devices):
        raise InputError("partitioning needs at least one device, each with a name of its own")
    targets = [device.takes for device in devices if isinstance(device.takes, Target)]
    model, rules = load_with_rules(source, rules, targets)
    if model.state and not as_core(model):
        raise UnsupportedError(
            "a model that has state cannot be partitioned as it is: convert it first, "
            "which makes the state further inputs and outputs"
        )
    cutter = cutter_for(model, [*rules, *(t.rules for t in targets if t.rules)], types)
    hosts: list[Host] = []
    fused: dict[IRNode, Unit] = {}
    for device in devices:
        trial = Trial(cutter, device.takes, rules) if isinstance(device.takes, Target) else None
        refused = trial.refused if trial else _refuser(model, device.takes)
        is_uncut = not hosts and not device.slow and device.max_weight_bytes is None
        if trial and is_uncut and trial.takes_whole():
            refused = _refuser(model, None)
        slow = listing(model, device.slow)
        hosts.append(Host(device.name, refused, slow, device.max_weight_bytes, device.max_parts))
        if trial:
            fused = trial.units(lambda node: any(not h.refused((node,)) for h in hosts)) | fused
    return Partition(model, surgery.partition(cutter, hosts, fused), path)


def _refuser(model: IRModel, takes: Any) -> Callable[[Unit], IRNode | None]:
    """A function that finds what a device cannot run of a unit: a node, or one inside that."""
    if takes is None:
        return lambda _: None
    accepts = takes if callable(takes) else listing(model, takes)
    return lambda unit: next(
        (each for each in nested(unit) if not is_constant(each) and not accepts(each)), None
    )
