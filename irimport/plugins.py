"""Finding source formats, rule sets, passes and targets by their entry points."""

from __future__ import annotations

import collections
import functools
import re
import sys
from collections.abc import Mapping
from importlib import metadata
from typing import Any

from irimport.ir import SourceFormat
from irimport.ir.errors import PluginError
from irimport.ir.quotes import quoted

DEFAULT_FORMAT = "onnx"
"""The format of rules that name none, and of files and bytes that no other format claims."""


class Named:
    """A pass or an exporter: a plug-in that a rules file may define beside its rules."""

    __slots__ = ()
    name: str


@functools.cache
def installed(group: str) -> Mapping[str, metadata.EntryPoint]:
    """The entry points of `irimport.<group>`, by name. None of them is loaded."""
    points = metadata.entry_points(group=f"irimport.{group}")
    return {point.name: point for point in sorted(points, key=lambda point: point.name)}


def load_plugin(group: str, name: str, expected: type) -> Any:
    """The object behind one entry point, which must be an instance of `expected`."""
    points = installed(group)
    if name not in points:
        raise PluginError(f"{quoted(name)} is not among the installed {group}: {', '.join(points)}")
    where = f"plug-in {quoted(name)} ({points[name].value}, in irimport.{group})"
    try:
        plugin = points[name].load()
    except Exception as error:
        if (owner := points[name].dist) and (advice := missing_extra(error, owner)):
            raise PluginError(f"{quoted(name)} {advice}") from error
        raise PluginError(f"{where} failed to load: {type(error).__name__}: {error}") from error
    if not isinstance(plugin, expected):
        raise PluginError(f"{where} is a {type(plugin).__name__}, not a {expected.__name__}")
    return plugin


def missing_extra(error: BaseException, distribution: metadata.Distribution) -> str | None:
    """What to install, if `error` comes from the lack of a package that an extra would bring."""
    while error.__cause__ is not None and not isinstance(error, ModuleNotFoundError):
        error = error.__cause__
    if not isinstance(error, ModuleNotFoundError) or not error.name:
        return None
    package = error.name.partition(".")[0]
    if package != error.name and sys.modules.get(package):  # It is there, and lacks a module.
        return None
    extras = collections.defaultdict(set)
    for requirement in distribution.requires or ():
        if found := re.match(r"""([\w.-]+).*;.*extra == ['"]([\w.-]+)""", requirement):
            extras[found[2]].add(found[1].lower().replace("-", "_"))
    bringing = [extra for extra, packages in extras.items() if package.lower() in packages]
    if not bringing:
        return None
    extra = min(bringing, key=lambda extra: len(extras[extra]))
    return f'needs {package}, which is not installed: pip install "{distribution.name}[{extra}]"'


def source_format(format: str | SourceFormat) -> SourceFormat:
    """The format itself, or the installed one of that name."""
    found: SourceFormat
    found = load_plugin("sources", format, SourceFormat) if isinstance(format, str) else format
    return found
