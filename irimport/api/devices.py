"""The devices that a model is partitioned among, and the config file that describes two."""

from __future__ import annotations

import difflib
import json
import warnings
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, cast

import attrs

from irimport import plugins
from irimport.api.extensions import Rules, rule_layers
from irimport.api.load import format_of
from irimport.core.graph import CORE, CoreNode
from irimport.core.op import CORE_OPS
from irimport.files import map_file
from irimport.ir import IRModel, IRNode, SourceFormat
from irimport.ir.errors import FileError, InputError
from irimport.ir.quotes import qualified, quoted
from irimport.surgery.queries import op_name
from irimport.targets import Target


def _names(names: Iterable[str]) -> frozenset[str]:
    if isinstance(names, str):
        raise InputError(f"{quoted(names)} is one string: give a list of op types, or a Target")
    return frozenset(names)


def _acceptance(
    takes: Iterable[str] | Target | Callable[[IRNode], bool] | None,
) -> frozenset[str] | Target | Callable[[IRNode], bool] | None:
    return _names(takes) if isinstance(takes, Iterable) else takes


@attrs.frozen
class Device:
    """Something that runs parts of a model.

    Attributes:
        name: What the manifest calls it.
        takes: Op types (`"Relu"`, `"com.acme::Scale"`), a test of a node, or a `Target`, which
            takes the nodes that convert for it, alone or fused. None takes anything.
        slow: Op types that a later device runs faster. They join a part here where that saves a
            cut, and never get one of their own.
        max_weight_bytes: The most weights that one part may hold.
        max_parts: The most parts. Beyond it, the smallest go to the next device that takes them.
    """

    name: str
    takes: frozenset[str] | Target | Callable[[IRNode], bool] | None = attrs.field(
        default=None, converter=_acceptance
    )
    slow: frozenset[str] = attrs.field(default=frozenset(), converter=_names, kw_only=True)
    max_weight_bytes: int | None = attrs.field(default=None, kw_only=True)
    max_parts: int | None = attrs.field(default=None, kw_only=True)

    def __attrs_post_init__(self) -> None:
        if min(self.max_weight_bytes or 0, self.max_parts or 0) < 0:
            raise InputError(f"device {quoted(self.name)} has a negative limit")


def _came_from(node: CoreNode, names: frozenset[str]) -> bool:
    forms = [(each.op_type, qualified(each.domain, each.op_type)) for each in node.sources]
    return bool(forms) and not any(map(names.isdisjoint, forms))


def read_devices(path: Path) -> list[Device]:
    """The NPU and the CPU of a config file of Samsung ONE's onnx-subgraph tool."""
    try:
        return _devices(json.loads(map_file(path).tobytes(), object_pairs_hook=_without_repeats))
    except (json.JSONDecodeError, UnicodeDecodeError, RecursionError) as error:
        raise FileError(f"{path}: not valid JSON: {error}") from error
    except ValueError as error:
        raise FileError(f"{path}: {error}") from error


def devices_for(model: IRModel, path: Path, rules: Rules) -> list[Device]:
    """The devices of a config file. As in that tool, the CPU also takes what no list names."""
    npu, cpu = read_devices(path)
    on_npu, on_cpu = (cast(frozenset[str], device.takes or frozenset()) for device in (npu, cpu))
    nodes = list(model.graph.walk())
    operators = [(node.domain, node.op_type) for node in nodes]
    if model.format == CORE:
        operators += [("", name) for name in CORE_OPS]
    for format in _formats_behind(model):
        ruled = (rule for each in rule_layers(format, rules, None).in_order() for rule in each)
        operators += [*format.operators(), *((rule.domain, rule.op_type) for rule in ruled)]
    known = {name for each in operators for name in (each[1], qualified(*each))}
    for name in sorted((on_npu | on_cpu | npu.slow) - known):
        close = [each for each in known if each.lower() == name.lower()]
        close += difflib.get_close_matches(name, sorted(known), n=1)
        hint = f". Did you mean {quoted(close[0])}?" if close else ""
        warnings.warn(f"{path}: there is no operator {quoted(name)}{hint}", stacklevel=3)
    is_on_npu = listing(model, on_npu)
    unlisted = {op_name(node) for node in nodes if not is_on_npu(node)}
    return [npu, attrs.evolve(cpu, takes=on_cpu | unlisted) if on_cpu else cpu]


def _formats_behind(model: IRModel) -> list[SourceFormat]:
    """A converted model does not tell what it was converted from."""
    if model.format == CORE:
        return [plugins.source_format(name) for name in plugins.installed("sources")]
    return [format_of(model)]


def listing(model: IRModel, names: frozenset[str]) -> Callable[[IRNode], bool]:
    """Whether `names` has a node's operator.

    An op of another domain may be listed without it, unless a standard one has that name.
    A converted node is also listed by the operators that it came from, if all of them are.
    """
    if model.format == CORE:
        return lambda node: op_name(node) in names or _came_from(cast(CoreNode, node), names)
    format = format_of(model)
    return lambda node: (
        op_name(node) in names
        or (node.op_type in names and not format.definitions("", node.op_type))
    )


def _devices(content: Any) -> list[Device]:
    keys = ["NPU_supported_ops", "CPU_supported_ops", "performance_data", "hardware_limits"]
    config = _object(content, "the file", keys, required=keys[:1])
    npu, cpu = ([_op(name, key) for name in _list(config, key)] for key in keys[:2])
    slow = []
    for index, item in enumerate(_list(config, "performance_data")):
        where, fields = f"performance_data[{index}]", ["name", "CPU_time", "NPU_time"]
        entry = _object(item, where, fields, required=fields)
        name = _op(entry["name"], where)
        if _number(entry, "NPU_time") > _number(entry, "CPU_time"):
            slow.append(name)
    keys = ["max_subgraph_size", "max_subgraphs"]
    limits = _object(config.get("hardware_limits", {}), "hardware_limits", keys)
    size, count = (_number(limits, key) if key in limits else None for key in keys)
    if count is not None and count != int(count):
        raise ValueError(f"max_subgraphs must be a whole number, not {count}")
    capacity = None if size is None else int(size * 1024)
    parts = None if count is None else int(count)
    return [
        Device("NPU", npu, slow=slow, max_weight_bytes=capacity, max_parts=parts),
        Device("CPU", cpu or None, max_weight_bytes=capacity),
    ]


def _without_repeats(pairs: Sequence[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found and found[key] != value:
            raise ValueError(f"the key {quoted(key)} is given twice")
        found[key] = value
    return found


def _object(
    content: Any, where: str, keys: Sequence[str], required: Sequence[str] = ()
) -> dict[str, Any]:
    """`content` without its nulls, which count as absent."""
    if not isinstance(content, dict):
        raise ValueError(f"{where} must be an object, with the keys {', '.join(keys)}")
    for key in content:
        if key not in keys:
            close = difflib.get_close_matches(key, keys, n=1)
            hint = f"Did you mean {close[0]}?" if close else f"It may have {', '.join(keys)}"
            raise ValueError(f"{where} has the unknown key {quoted(key)}. {hint}")
    for key in required:
        if content.get(key) is None:
            raise ValueError(f"{where} lacks {key}")
    return {key: value for key, value in content.items() if value is not None}


def _list(config: dict[str, Any], key: str) -> list[Any]:
    items = config.get(key, [])
    if not isinstance(items, list):
        raise ValueError(f"{key} must be a list, not {json.dumps(items)}")
    return items


def _op(name: Any, where: str) -> str:
    if not isinstance(name, str):
        raise ValueError(f"{where} has {json.dumps(name)} in place of an op type")
    return name.strip()


def _number(entry: dict[str, Any], key: str) -> float:
    number = entry[key]
    if type(number) not in (int, float) or not 0 <= number < 2**63:
        raise ValueError(f"{key} must be a number that is not negative, not {json.dumps(number)}")
    return float(number)
