"""Targets in files."""

from __future__ import annotations

import os
from pathlib import Path

from irimport.ir.errors import PluginError
from irimport.rules.files import run_file
from irimport.targets.target import Target

SUFFIXES = (".py", ".toml")


def load_target(path: str | os.PathLike[str]) -> Target:
    """The engine that a .toml file describes, or the `Target` that a .py file defines.

    A .py file is run, so it must be one that you trust. Of several, it calls one `target`.
    """
    path = Path(path)
    if path.suffix.lower() not in SUFFIXES:
        raise PluginError(f"{path}: the name of a target's file ends in .py or .toml")
    if path.suffix.lower() == ".toml":
        from irimport.targets.engine.toml import read_engine  # Others start sooner without it.

        return read_engine(path)
    found = {name: value for name, value in run_file(path).items() if isinstance(value, Target)}
    chosen = [found[name] for name in ("target", "TARGET") if name in found]
    if chosen or len(set(found.values())) == 1:
        return [*chosen, *found.values()][0]
    if found:
        raise PluginError(f"{path}: has the targets {', '.join(found)}. Call one of them `target`")
    raise PluginError(f'{path}: defines no target. Write `target = irimport.Target("name")`')
