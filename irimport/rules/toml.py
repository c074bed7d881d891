"""Declarative rule sets as TOML, and back. docs/mappings.md describes the form."""

from __future__ import annotations

import difflib
import tomllib
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import tomli_w

from irimport import ops
from irimport.core.op import AnyOp, Op
from irimport.core.signature import REQUIRED
from irimport.ir import DType, SourceFormat
from irimport.ir.errors import RuleError
from irimport.ir.quotes import quoted
from irimport.ir.tensors import as_array
from irimport.plugins import DEFAULT_FORMAT
from irimport.rules.bindings import Binding
from irimport.rules.conversions import standard_conversions
from irimport.rules.registry import RuleSet
from irimport.rules.rule import Rule, SameAs

_TOP_KEYS = {"format": str, "written_for": dict, "rule": list}
_RULE_KEYS = {
    "operator": str,
    "to": str,
    "same_as": str,
    "opset": int,
    "since": int,
    "until": int,
    "ignore": list,
    "override": bool,
    "schemaless": bool,
    "bind": dict,
}
_BINDING_KEYS = {"attr": str, "operand": int | str, "attr_or_input": str, "default": object}


def to_toml(rules: RuleSet) -> str:
    """`rules` as TOML. Raises `RuleError` if it holds anything that is Python code."""
    code: list[object] = [rule for rule in rules if not isinstance(rule.to, Op | SameAs)]
    standard = standard_conversions(rules.format)
    code += [f"the conversions of {rule}" for rule in rules if rule.conversions != standard]
    if code := [*code, *rules.hooks]:
        raise RuleError(f"TOML holds declarative rules only, and cannot hold {code[0]}")
    document: dict[str, Any] = {"format": rules.format.name}
    if rules.written_for:
        document["written_for"] = rules.written_for
    chunks = [tomli_w.dumps(document)]
    for rule in rules:
        table = tomli_w.dumps({"rule": _rule_table(rule)})
        chunks.append(table.replace("[rule]", "[[rule]]", 1))
    return "\n".join(chunks)


def _rule_table(rule: Rule) -> dict[str, Any]:
    optional = {
        "since": rule.since if rule.since != 1 else None,
        "until": rule.until,
        "ignore": sorted(rule.ignore, key=str),
        "override": rule.override,
        "schemaless": rule.schemaless,
        "bind": {name: _encode(binding) for name, binding in rule.bindings.items()},
    }
    to = rule.to
    what = (
        {"same_as": to.operator, "opset": to.opset} if isinstance(to, SameAs) else {"to": rule.name}
    )
    return {k: v for k, v in ({"operator": rule.operator} | what | optional).items() if v}


def _encode(value: Any) -> Any:
    match value:
        case Binding(attribute, which, default):
            key = "attr" if which is None else "operand" if attribute is None else "attr_or_input"
            table = {key: which if attribute is None else attribute}
            return table if default is REQUIRED else {**table, "default": _encode(default)}
        case None:
            return {"absent": True}
        case DType():
            return {"dtype": value.value}
        case np.ndarray():
            dtype, elements = DType.from_numpy(value.dtype), value.reshape(-1).tolist()
            return {"dtype": dtype.value, "shape": list(value.shape), "elements": elements}
        case np.generic():
            return value.item()
        case list() | tuple() | range():
            return [_encode(item) for item in value]
        case bool() | int() | float() | str():
            return value
    raise RuleError(f"TOML cannot hold the fixed value {value!r}")


def from_toml(
    text: str, where: str, own_ops: Iterable[AnyOp] = (), formats: Iterable[SourceFormat] = ()
) -> RuleSet:
    """The rules that `text` holds. They may map to core ops and to `own_ops`.

    The format that it names is one of `formats`, or an installed one.
    """
    try:
        document = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise RuleError(f"{where}: not valid TOML: {error}") from error
    _check_keys(document, _TOP_KEYS, where)
    if not document.get("rule"):
        raise RuleError(f"{where}: has no [[rule]] table")
    format = document.get("format", DEFAULT_FORMAT)
    format = next((each for each in formats if each.name == format), format)
    rules = RuleSet(format, written_for=document.get("written_for"))
    known: Mapping[str, Op[..., Any]] = {**ops.core_ops(), **{op.full_name: op for op in own_ops}}
    for number, table in enumerate(document["rule"], 1):
        location = f"{where}, rule {number}"
        _check_keys(table, _RULE_KEYS, location)
        if missing := {"operator", "same_as" if "same_as" in table else "to"} - table.keys():
            raise RuleError(f"{location}: lacks the key {quoted(min(missing))}")
        options = dict(table)
        if "same_as" in table:
            if clash := {"to", "bind", "ignore"} & table.keys():
                raise RuleError(f"{location}: a rule with same_as has no {min(clash)}")
            other = SameAs(options.pop("same_as"), options.pop("opset", None))
            rules._add(options.pop("operator"), other, {}, location, **options)
            continue
        if "opset" in table:
            raise RuleError(f"{location}: opset goes with same_as. Use since and until")
        name = options.pop("to")
        if name not in known:
            is_operator = rules.format.definitions(*name.rpartition("::")[::2])
            hint = "; for an operator, write same_as" if is_operator else _hint(name, known)
            raise RuleError(f"{location}: there is no op {quoted(name)}{hint}")
        bindings = {k: _decode(v, location) for k, v in options.pop("bind", {}).items()}
        rules._add(options.pop("operator"), known[name], bindings, location, **options)
    return rules


def _decode(data: Any, where: str) -> Any:
    try:
        match data:
            case list():
                return tuple(_decode(item, where) for item in data)
            case {"absent": True, **rest} if not rest:
                return None
            case {"dtype": dtype, **rest} if not rest:
                return DType(dtype)
            case {"dtype": dtype, "shape": shape, "elements": elements, **rest} if not rest:
                return as_array(elements, DType(dtype)).reshape(shape)
            case dict():
                return _decode_binding(data, where)
    except (ValueError, TypeError) as error:
        raise RuleError(f"{where}: {error}") from error
    return data


def _decode_binding(table: Mapping[str, Any], where: str) -> Binding:
    _check_keys(table, _BINDING_KEYS, where)
    if len(table.keys() - {"default"}) != 1:
        raise RuleError(f"{where}: a binding has one of attr, operand and attr_or_input")
    either = table.get("attr_or_input")
    default = _decode(table["default"], where) if "default" in table else REQUIRED
    return Binding(table.get("attr", either), table.get("operand", either), default)


def _check_keys(table: Any, expected: Mapping[str, Any], where: str) -> None:
    if not isinstance(table, dict):
        raise RuleError(f"{where}: must be a table")
    for key, value in table.items():
        if key not in expected:
            hint = _hint(key, expected) or f"; the keys here are {', '.join(expected)}"
            raise RuleError(f"{where}: unknown key {quoted(key)}{hint}")
        if not isinstance(value, expected[key]):
            hint = ": begin each rule with [[rule]]" if key == "rule" else ""
            raise RuleError(f"{where}: {key} cannot be a {type(value).__name__}{hint}")


def _hint(word: str, known: Iterable[str]) -> str:
    close = difflib.get_close_matches(word.lower(), list(known), n=1)
    return f"; did you mean {close[0]}?" if close else ""
