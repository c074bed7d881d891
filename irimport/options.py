"""The options of a pass or an exporter, which are the keyword-only parameters of a function."""

from __future__ import annotations

import inspect
import re
import types
import typing
from collections.abc import Callable, Mapping
from typing import Any

from irimport.ir.errors import InputError
from irimport.ir.quotes import quoted

_FLAGS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


def split_options(text: str) -> dict[str, str]:
    """`"a=1,b=2,3"` as `{"a": "1", "b": "2,3"}`."""
    options: dict[str, str] = {}
    for item in filter(None, re.split(r",(?=[^,=]*=)", text)):
        key, is_pair, value = (part.strip() for part in item.partition("="))
        if not (key and is_pair) or options.setdefault(key, value) != value:
            raise InputError(f"{quoted(item)} must be KEY=VALUE, and each key given once")
    return options


def option_names(function: Callable[..., Any]) -> list[str]:
    """The options that `function` names."""
    formals = inspect.signature(function).parameters.values()
    return [formal.name for formal in formals if formal.kind is formal.KEYWORD_ONLY]


def checked_options(
    given: Mapping[str, Any], owner: str, *functions: Callable[..., Any], is_open: bool = False
) -> dict[str, Any]:
    """`given`, with text read as the annotations of `functions` say.

    Raises `InputError` for an option that none of them names, unless the options are open.
    """
    hints: dict[str, Any] = {}
    for function in functions:
        names = option_names(function)
        annotations = typing.get_type_hints(function) if set(names) & given.keys() else {}
        defaults = inspect.signature(function).parameters
        hints |= {name: annotations.get(name, type(defaults[name].default)) for name in names}
    options = {}
    for name, value in given.items():
        if name not in hints and not is_open:
            known = ", ".join(each for each in hints if each != "progress")
            raise InputError(f"{owner} has no option {quoted(name)}: it has {known or 'none'}")
        try:
            options[name] = _read(value, hints.get(name)) if isinstance(value, str) else value
        except ValueError as error:
            raise InputError(
                f"option {name} of {owner} cannot be {quoted(value)}: {error}"
            ) from None
    return options


def _read(text: str, hint: Any) -> Any:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin in (typing.Union, types.UnionType):
        return _read(text, arguments[0])
    if origin is typing.Literal:
        if text not in (choices := {str(each): each for each in arguments}):
            raise ValueError(f"it must be one of {', '.join(choices)}")
        return choices[text]
    if origin is not None and arguments:
        return tuple(_read(item.strip(), arguments[0]) for item in text.split(",") if item)
    if hint is bool and text.lower() not in _FLAGS:
        raise ValueError("it must be true or false")
    return _FLAGS[text.lower()] if hint is bool else hint(text) if hint in (int, float) else text
