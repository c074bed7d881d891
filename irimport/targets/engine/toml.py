"""Reading an engine from its TOML file, and telling all that is wrong with that at once."""

from __future__ import annotations

import contextlib
import keyword
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import attrs

from irimport.core.annotations import ANNOTATIONS
from irimport.core.op import CORE_OPS
from irimport.core.signature import REQUIRED, Parameter
from irimport.ir import DType, Kind, OperandDef
from irimport.ir.errors import IRImportError, RuleError
from irimport.ir.quotes import printable, quoted, quoted_if_odd, suggestion
from irimport.passes.pipeline import find_passes
from irimport.rules.files import read_toml
from irimport.rules.formulas.syntax import Formula, check_plain, parse
from irimport.rules.formulas.values import as_parameter
from irimport.rules.toml import TOP_KEYS, check_keys, read_document, rules_in
from irimport.targets.engine import checks
from irimport.targets.engine.definitions import Definition, define, spelt_out, usual_attributes
from irimport.targets.engine.equations import Unknown
from irimport.targets.engine.forms import check_usable, forms_of
from irimport.targets.engine.target import Engine

T = TypeVar("T")

_TOP_KEYS = {
    "name": str,
    "dtypes": list,
    "core_ops": list,
    "passes": list,
    "check_sizes": bool,
    "op": dict,
    **TOP_KEYS,
}
_OP_KEYS = {"doc": str, "inputs": list, "attributes": dict, "computes": str, "when": str}
_ATTRIBUTE_KEYS = {"type": str, "choices": list, "default": object, "value": str}
_TYPES = {
    kind.value: (kind, canonical)
    for kind, canonical in ANNOTATIONS.values()
    if kind not in (Kind.TYPE, Kind.TENSOR, Kind.GRAPH)
}
_HEADER = re.compile(r"""^[ \t]*(?=\[+[\w."' -]+\]+\s*(?:#|$))""", re.MULTILINE)
_NAME = re.compile(r"\w[\w.-]*")


def read_engine(path: Path) -> Engine:
    """The target that a TOML file describes. Raises `RuleError` with every fault in it."""
    text = read_toml(path)
    document, faults = _document(path, text), _Faults(path, text)
    if not document.keys() & {"op", "core_ops"} and document.keys() <= _TOP_KEYS.keys():
        advice = "Rules alone go to --rules" if "rule" in document else "See docs/engines.md"
        raise RuleError(f"{path}: has no [op.NAME] table, so it is not a target. {advice}")
    if isinstance(document.get("op"), list):
        raise RuleError(f"{path}: begin each op with [op.NAME], and not with [[op]]")
    faults.check_keys(document, _TOP_KEYS)
    faults.raise_any()
    name = document.get("name", re.sub(r"\W", "_", path.stem))
    with faults.at("name"):
        _check_name(name)
    dtypes = faults.each(
        document, "dtypes", lambda x: _among(x, {d.value: d for d in DType}, "type")
    )
    core_ops = faults.each(document, "core_ops", lambda x: _among(x, CORE_OPS, "core op"))
    passes = faults.each(document, "passes", lambda x: find_passes(x, {})[0])
    tables = document.get("op", {}).items()
    read = [_definition(name, key, table, attrs.evolve(faults, op=key)) for key, table in tables]
    faults.raise_any()
    definitions = list(filter(None, read))
    own = {key: each.op for each in definitions for key in (each.op.name, each.op.full_name)}
    return Engine(
        name,
        definitions,
        core_ops=core_ops,
        dtypes=dtypes if "dtypes" in document else None,
        rules=rules_in(document, str(path), own) if document.get("rule") else None,
        passes=passes,
        check_sizes=document.get("check_sizes", True),
    )


def _document(path: Path, text: str) -> dict[str, Any]:
    """A syntax error is told with the op and the key that come last before it."""
    try:
        return read_document(text, str(path))
    except RuleError as error:
        problem = str(error).removeprefix(f"{path}: ")
        if (line := re.search(r"at line (\d+)", problem)) is None:
            raise
        table = _HEADER.split("\n".join(text.split("\n")[: int(line[1])]))[-1]
        if (op := re.match(r"""\[ *op *\. *["']?([\w-]+)""", table)) is None:
            raise
        keys = re.findall(r"^[ \t]*([\w.-]+)\s*=", table, re.MULTILINE)
        subject = ", key ".join([f"op {op[1]}", *keys[-1:]])
        raise RuleError(f"{path}:{line[1]}: {subject}: {problem}") from error


@attrs.frozen
class _Faults:
    """The faults of a file so far. `op` is the one that is being read, if any is."""

    path: Path
    text: str
    op: str | None = None
    found: list[str] = attrs.field(factory=list)

    @contextlib.contextmanager
    def at(self, key: str) -> Iterator[None]:
        """Note an error in the block as a fault of `key`, and go on after the block."""
        try:
            yield
        except IRImportError as error:
            subject = [] if self.op is None else [f"op {quoted_if_odd(self.op)}"]
            subject += [f"key {quoted_if_odd(key)}"] if key else []
            message = str(error).removeprefix(": ")
            self.found.append(f"{self.path}{self._line(key)}: {', '.join(subject)}: {message}")

    def _line(self, key: str) -> str:
        """tomllib keeps no positions, so each part of the key is looked for after the last."""
        start = 0
        for part in [*([] if self.op is None else ["op", self.op]), *filter(None, key.split("."))]:
            word = rf"""(?<![\w-])["']?{re.escape(part)}["']?[ \t]*(?=[.=\]])"""
            line = self.text.rfind("\n", 0, start) + 1
            found = re.compile(rf"^[^#\n]*?({word})", re.MULTILINE).search(self.text, line)
            start = found.start(1) if found else start
        return f":{self.text.count(chr(10), 0, start) + 1}"

    def check_keys(self, table: Mapping[str, Any], expected: Mapping[str, Any]) -> None:
        """Note each key that is unknown, or of the wrong type."""
        for key, value in table.items():
            with self.at(key):
                check_keys({key: value}, expected, "")

    def each(self, table: Mapping[str, Any], key: str, read: Callable[[str], T]) -> list[T]:
        """What `read` makes of each string in the list under `key`."""
        items = []
        for item in table.get(key, ()):
            with self.at(key):
                if not isinstance(item, str):
                    raise RuleError(f"each item is a string, and {printable(repr(item))} is not")
                items.append(read(item.strip()))
        return items

    def raise_any(self) -> None:
        """Raise `RuleError` if there is a fault."""
        if len(self.found) == 1:
            raise RuleError(self.found[0])
        if self.found:
            raise RuleError("\n  ".join([f"{self.path} has {len(self.found)} faults", *self.found]))


def _among(name: str, known: Mapping[str, T], what: str) -> T:
    if name not in known:
        raise RuleError(f"there is no {what} {quoted(name)}{suggestion(name, known, 12)}")
    return known[name]


def _check_name(name: str) -> None:
    if not _NAME.fullmatch(name):
        raise RuleError(f"{quoted(name)} must be one word, of letters, digits and _ . -")


def _check_identifier(name: str) -> None:
    if not (name.isidentifier() and name.isascii()) or keyword.iskeyword(name) or name == "inputs":
        raise RuleError(f"a formula cannot use the name {quoted(name)}: choose another")


def _definition(domain: str, name: str, table: Any, faults: _Faults) -> Definition | None:
    """The op, or None if it has a fault. A stage is reached only if those before it have none."""
    count = len(faults.found)
    with faults.at(""):
        _check_name(name)
        if not isinstance(table, dict):
            raise RuleError("must be a table: begin it with [op.NAME]")
        faults.check_keys(table, _OP_KEYS)
        if "computes" not in table and len(faults.found) == count:
            raise RuleError('lacks the key "computes", which says what it does in core ops')
    if len(faults.found) > count:
        return None
    text, inputs = table["computes"], faults.each(table, "inputs", _input)
    attributes: dict[str, Unknown] = {}
    for key, entry in table.get("attributes", {}).items():
        with faults.at(f"attributes.{key}"):
            attributes[key] = _attribute(key, entry)
    if text.strip().isidentifier():
        with faults.at("computes"):
            op = _among(text.strip(), CORE_OPS, "core op")
            check_usable(op)
            inputs = inputs if "inputs" in table else list(op.inputs)
            attributes = attributes if "attributes" in table else usual_attributes(op)
            text = spelt_out(op, inputs, list(attributes))
    with faults.at("inputs"):
        checks.check_inputs(inputs, attributes)
    if len(faults.found) > count:
        return None
    names = [*(formal.name for formal in inputs), *attributes]
    with faults.at("computes"):
        computes = parse(text)
        checks.check_names(computes.tree, names)
        forms = forms_of(computes.tree, inputs)
        checks.check_arguments(forms, inputs, attributes)
    when = None
    with faults.at("when"):
        when = _plain(table["when"], names, inputs) if "when" in table else None
    if len(faults.found) > count:
        return None
    fields = {c.op.name: c.op.signature.parameters for form in forms for c in form.root.walk()}
    records = {key: value for key, value in fields.items() if key not in names}
    for key, entry in table.get("attributes", {}).items():
        if isinstance(entry, dict) and "value" in entry:
            with faults.at(f"attributes.{key}.value"):
                others = [each for each in names if each != key]
                value = _plain(entry["value"], others, inputs, records)
                attributes[key] = attrs.evolve(attributes[key], formula=value.tree)
    for key in attributes if len(faults.found) == count else ():
        with faults.at(f"attributes.{key}"):
            checks.check_determined(key, attributes, forms)
    if len(faults.found) > count:
        return None
    doc = table.get("doc", "").strip()
    return define(domain, name, inputs, attributes, computes, forms, when=when, doc=doc)


def _plain(
    text: str,
    names: Sequence[str],
    inputs: Sequence[OperandDef],
    records: Mapping[str, Mapping[str, Any]] | None = None,
) -> Formula:
    formula = parse(text, records)
    fields = (f"{key}.{field}" for key, record in (records or {}).items() for field in record)
    checks.check_names(formula.tree, [*names, *fields])
    check_plain(formula.tree)
    checks.check_properties(formula.tree, set(names).difference(each.name for each in inputs))
    return formula


def _input(text: str) -> OperandDef:
    name = text.removeprefix("*").removesuffix("...").removesuffix("?")
    _check_identifier(name)
    return OperandDef(name, text.endswith("?"), text.startswith("*") or text.endswith("..."))


def _attribute(name: str, entry: Any) -> Unknown:
    """Its `value` is left for later, since that may name the parameters in `computes`."""
    _check_identifier(name)
    if isinstance(entry, str | list):
        entry = {"type" if isinstance(entry, str) else "choices": entry}
    if not isinstance(entry, dict):
        raise RuleError('give its type, as in "int" or { type = "int", default = 1 }')
    check_keys(entry, _ATTRIBUTE_KEYS, "")
    choices = entry.get("choices", ())
    implied = {str: "string", int: "int"}.get(type(choices[0])) if choices else None
    if not (text := entry.get("type", implied)):
        raise RuleError('lacks the key "type"')
    kind, canonical = _among(text.strip().removesuffix("?"), _TYPES, "type")
    is_optional = text.strip().endswith("?")
    parameter = Parameter(name, kind, canonical, None if is_optional else REQUIRED, is_optional)
    choices = tuple(as_parameter(choice, parameter) for choice in choices)
    if kind is Kind.STRING:
        parameter = attrs.evolve(parameter, choices=choices)
    if "default" in entry:
        parameter = attrs.evolve(parameter, default=as_parameter(entry["default"], parameter))
    return Unknown(parameter, None, choices)
