"""Declarative rule sets as TOML, and back. docs/mappings.md describes the form."""

from __future__ import annotations

import re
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
from irimport.ir.quotes import quoted, suggestion
from irimport.ir.tensors import as_array
from irimport.plugins import DEFAULT_FORMAT
from irimport.rules.bindings import Binding
from irimport.rules.conversions import standard_conversions
from irimport.rules.formulas.syntax import Formula, parse
from irimport.rules.registry import RuleSet
from irimport.rules.rule import Rule, SameAs

TOP_KEYS = {"format": str, "written_for": dict, "rule": list}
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
    "when": str,
    "partial": bool,
    "bind": dict,
}
_BINDING_KEYS = {
    "attr": str,
    "operand": int | str,
    "attr_or_input": str,
    "formula": str,
    "default": object,
}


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
        "when": rule.when and rule.when.text,
        "partial": rule.partial and not rule.when,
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
        case Formula(text):
            return {"formula": text}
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
    document = read_document(text, where)
    if "op" in document:
        raise RuleError(f"{where}: defines ops, so it is a target: pass it as --target, or target=")
    check_keys(document, TOP_KEYS, where)
    if not document.get("rule"):
        raise RuleError(f"{where}: has no [[rule]] table")
    return rules_in(document, where, {op.full_name: op for op in own_ops}, formats)


def read_document(text: str, where: str) -> dict[str, Any]:
    """The tables of a TOML file."""
    try:
        return tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        number = re.search(r"at line (\d+)", str(error))
        line = text.split("\n")[int(number[1]) - 1].strip(" \r") if number else ""
        shown = f" in {quoted(line[:80])}" if line else ""  # Invisible characters are escaped.
        raise RuleError(f"{where}: not valid TOML: {error}{shown}") from error


def rules_in(
    document: Mapping[str, Any],
    where: str,
    own_ops: Mapping[str, AnyOp],
    formats: Iterable[SourceFormat] = (),
) -> RuleSet:
    """The rules of a document whose top-level keys are checked."""
    format = document.get("format", DEFAULT_FORMAT)
    format = next((each for each in formats if each.name == format), format)
    rules = RuleSet(format, written_for=document.get("written_for"))
    known: Mapping[str, Op[..., Any]] = {**ops.core_ops(), **own_ops}
    for number, table in enumerate(document["rule"], 1):
        location = f"{where}, rule {number}"
        check_keys(table, _RULE_KEYS, location)
        if missing := {"operator", "same_as" if "same_as" in table else "to"} - table.keys():
            raise RuleError(f"{location}: lacks the key {quoted(min(missing))}")
        options = dict(table)
        if "same_as" in table:
            if clash := {"to", "bind", "ignore", "when", "partial"} & table.keys():
                raise RuleError(f"{location}: a rule with same_as has no {min(clash)}")
            other = SameAs(options.pop("same_as"), options.pop("opset", None))
            rules._add(options.pop("operator"), other, {}, location, **options)
            continue
        if "opset" in table:
            raise RuleError(f"{location}: opset goes with same_as. Use since and until")
        name = options.pop("to")
        if name not in known:
            is_operator = rules.format.definitions(*name.rpartition("::")[::2])
            hint = "; for an operator, write same_as" if is_operator else suggestion(name, known)
            raise RuleError(f"{location}: there is no op {quoted(name)}{hint}")
        subject, given = f"{location} ({table['operator']})", options.pop("bind", {})
        bindings = {key: _decode(data, f"{subject}, bind.{key}") for key, data in given.items()}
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


def _decode_binding(table: Mapping[str, Any], where: str) -> Binding | Formula:
    check_keys(table, _BINDING_KEYS, where)
    if len(table.keys() - {"default"}) != 1:
        raise RuleError(f"{where}: a binding has one of attr, operand, attr_or_input and formula")
    if "formula" in table:
        if "default" in table:
            raise RuleError(f"{where}: a formula has no default. Write `a if a is not None else b`")
        try:
            return parse(table["formula"])
        except RuleError as error:
            raise RuleError(f"{where}: {error}") from error
    either = table.get("attr_or_input")
    default = _decode(table["default"], where) if "default" in table else REQUIRED
    return Binding(table.get("attr", either), table.get("operand", either), default)


def check_keys(table: Any, expected: Mapping[str, Any], where: str) -> None:
    """Raise `RuleError` unless `table` has only the keys in `expected`, each of its type there."""
    if not isinstance(table, dict):
        raise RuleError(f"{where}: must be a table")
    for key, value in table.items():
        if key not in expected:
            hint = suggestion(key, expected) or f"; the keys here are {', '.join(expected)}"
            raise RuleError(f"{where}: unknown key {quoted(key)}{hint}")
        if not isinstance(value, expected[key]):
            hint = ": begin each rule with [[rule]]" if key == "rule" else ""
            raise RuleError(f"{where}: {key} cannot be a {type(value).__name__}{hint}")
