"""Rule sets in files."""

from __future__ import annotations

import os
import runpy
import traceback
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from irimport.core.op import AnyOp
from irimport.files import map_file, replacing
from irimport.ir import SourceFormat
from irimport.ir.errors import RuleError
from irimport.plugins import Named
from irimport.rules.registry import RuleSet
from irimport.rules.toml import from_toml, to_toml


def load_rules(
    path: str | os.PathLike[str], *, ops: Iterable[AnyOp] = (), formats: Iterable[SourceFormat] = ()
) -> RuleSet:
    """The rules in a .toml file, or in every `RuleSet` that a .py file defines.

    A .py file is run, so it must be one that you trust. `ops` are ops of your own, which a .toml
    file may then name as "domain::name". `formats` are those that it may name although they are
    not installed.
    """
    path = Path(path)
    if path.suffix.lower() == ".py":
        return _defined_in(path)
    map_file(path)
    if path.suffix.lower() != ".toml":
        raise RuleError(f"{path}: the name of a rule file ends in .py or .toml")
    return from_toml(read_toml(path), str(path), ops, formats)


def read_toml(path: Path) -> str:
    """The text of a TOML file."""
    try:
        return str(map_file(path).data, "utf-8-sig")
    except UnicodeDecodeError as error:
        raise RuleError(
            f"{path}: a TOML file is UTF-8, and this is not. Save it as UTF-8"
        ) from error


def save_rules(rules: RuleSet, path: str | os.PathLike[str]) -> None:
    """Write a set of declarative rules as TOML, which `load_rules` reads back without loss."""
    text = to_toml(rules)
    with replacing(Path(path)) as file:
        file.write(text.encode())


def run_file(path: Path) -> dict[str, Any]:
    """The names that a Python file defines. An error in it is told with its line."""
    map_file(path)
    try:
        return runpy.run_path(str(path))
    except RuleError:
        raise
    except Exception as error:
        frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename == str(path)]
        line = f":{frames[-1].lineno}" if frames else ""
        raise RuleError(f"{path}{line}: {type(error).__name__}: {error}") from error


def _defined_in(path: Path) -> RuleSet:
    names = run_file(path)
    sets = list(dict.fromkeys(value for value in names.values() if isinstance(value, RuleSet)))
    plugins = [value for value in names.values() if isinstance(value, Named)]
    if not sets and not plugins:
        raise RuleError(f"{path}: defines no rules. Begin it with `rules = irimport.RuleSet()`")
    rules = sets[0].merged(*sets[1:]) if sets else RuleSet()
    rules._plugins += plugins
    return rules
