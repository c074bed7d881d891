"""Gathering the rules of a package, each of whose modules is a family of operators."""

import importlib
import pkgutil
from collections.abc import Iterable

from irimport import RuleSet


def families_in(package: str, path: Iterable[str]) -> list[RuleSet]:
    """The `rules` of every module below `package` that has them."""
    found = pkgutil.walk_packages(path, f"{package}.")
    modules = [importlib.import_module(module.name) for module in found]
    return [module.rules for module in modules if hasattr(module, "rules")]
