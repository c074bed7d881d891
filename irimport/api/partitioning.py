"""Partitioning a model among devices."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import attrs

from irimport.api.converting import convert
from irimport.api.cutting import boundary_types, load_unconverted
from irimport.api.devices import Device, devices_for, listing
from irimport.api.drawing import draw
from irimport.api.extensions import Rules, load_with_rules
from irimport.api.loading import ModelSource, format_of
from irimport.api.saving import save
from irimport.ir import IRModel, IRNode, Type
from irimport.ir.errors import InputError, InvalidModelError, UnsupportedError
from irimport.rules import RuleSet
from irimport.storage import partition_folder
from irimport.surgery import partitioning
from irimport.surgery.extraction import Cutter, TypeOf
from irimport.surgery.partitioning import Host, Part
from irimport.surgery.queries import is_constant, is_stored, nested
from irimport.targets import Target


@attrs.frozen(eq=False)
class Partition:
    """A model, and its parts in running order. `path` is the model's file, if it has one."""

    model: IRModel = attrs.field(repr=False)
    parts: Sequence[Part]
    path: Path | None = None

    def save(self, folder: str | os.PathLike[str], *, external_data: bool | None = None) -> None:
        """Write each part as a file, and `manifest.json`, which lists them.

        An earlier partition in `folder` stays whole until this one is. Other files are left alone.
        """
        suffix = format_of(self.model).suffixes[0]
        write = functools.partial(save, external_data=external_data)
        partition_folder.write(Path(folder), self.model, self.path, self.parts, suffix, write)

    def draw(self, path: str | os.PathLike[str]) -> None:
        """Draw the whole model as `irimport.draw` does, with a colour for each device."""
        draw(self.model, path, parts=self.parts)


def partition(
    source: ModelSource,
    devices: Sequence[Device] | str | os.PathLike[str],
    *,
    rules: Rules = (),
    types: Mapping[str, Type] | None = None,
) -> Partition:
    """Cut a model into few parts that run one after another, sharing its weights.

    Args:
        source: What `load` takes.
        devices: The devices, the preferred first: a node goes to the first that takes it.
            Or the path of a config file of Samsung ONE's onnx-subgraph tool.
        rules: Rules of your own, which tell the types of a custom operator's results.
        types: The types of results that nothing can infer, by name.

    Raises:
        UnsupportedError: Naming each op that no device takes, or the limit that cannot be met.
    """
    path = Path(source).absolute() if isinstance(source, str | os.PathLike) else None
    if isinstance(devices, str | os.PathLike):
        model, rules = load_with_rules(source, rules)
        whole = partition(
            model,
            devices_for(load_unconverted(model), Path(devices), rules),
            rules=rules,
            types=types,
        )
        return attrs.evolve(whole, path=path)
    if not devices or len({device.name for device in devices}) < len(devices):
        raise InputError("partitioning needs at least one device, each with a name of its own")
    targets = [device.takes for device in devices if isinstance(device.takes, Target)]
    model, rules = load_with_rules(source, rules, targets)
    model = load_unconverted(model)
    type_of = boundary_types(model, [*rules, *(t.rules for t in targets if t.rules)], types)
    hosts = [
        Host(
            device.name,
            _refuser(model, device, rules, type_of),
            listing(model, device.slow),
            device.max_weight_bytes,
            device.max_parts,
        )
        for device in devices
    ]
    return Partition(model, partitioning.partition(model, hosts, type_of), path)


def _refuser(
    model: IRModel, device: Device, rules: Sequence[RuleSet], type_of: TypeOf
) -> Callable[[IRNode], IRNode | None]:
    """A function that finds what the device cannot run of a node: itself, or one inside it."""
    takes = device.takes
    if takes is None:
        return lambda _: None
    if isinstance(takes, Target):
        cutter = Cutter(model, type_of)
        return functools.cache(lambda node: None if _converts(node, cutter, takes, rules) else node)
    accepts = takes if callable(takes) else listing(model, takes)
    return lambda node: next(
        (each for each in nested([node]) if not is_constant(each) and not accepts(each)), None
    )


def _converts(node: IRNode, cutter: Cutter, target: Target, rules: Sequence[RuleSet]) -> bool:
    """Whether `node` converts all alone, so that it does wherever the cuts around it fall."""
    inputs = [value for value in dict.fromkeys(node.dependencies) if not is_stored(value)]
    try:
        alone = cutter.submodel([node], inputs, [value for value in node.outputs if value])
        convert(alone, target, rules=rules)
    except (UnsupportedError, InvalidModelError):
        return False
    return True
