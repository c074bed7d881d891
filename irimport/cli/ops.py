"""The command `ops`."""

import collections
import difflib
import json
from collections.abc import Mapping, Sequence
from typing import Annotated, Any

import typer

from irimport import plugins
from irimport.api.coverage import Version, coverage
from irimport.api.extensions import chosen_format, find_target, rule_layers, rule_sets
from irimport.cli.options import Json, RuleFiles, TargetName
from irimport.cli.terminal import show, show_table, show_wrapped
from irimport.ir import AttributeDef, IROpDef, OperandDef
from irimport.ir.errors import InputError
from irimport.ir.quotes import quoted
from irimport.ops import Tier, core_ops
from irimport.targets import Target

Table = Mapping[str, Sequence[Version]]


def ops(
    op: Annotated[
        str | None, typer.Argument(metavar="[OP]", help="An operator, or a core op.")
    ] = None,
    target: TargetName = None,
    rules: RuleFiles = None,
    as_json: Json = False,
    format: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Whose operators. By default that of --rules, or onnx."),
    ] = None,
) -> None:
    """List the core ops and the operators that can be imported, or show one in detail."""
    found = find_target(target) if target else None
    sets = rule_sets(rules or ())

    def table_of(name: str | None) -> Table:
        source = chosen_format(name, sets)
        return coverage(source, rule_layers(source, sets, found).in_order())

    table = table_of(format)
    if op is not None and format is None and op not in core_ops() and not _named(op, table):
        others = map(table_of, plugins.installed("sources"))
        table = next((other for other in others if _named(op, other)), table)
    report = _overview(table, found) if op is None else _detail(op, table, found)
    if as_json:
        print(json.dumps(report, indent=2, default=str))
    elif op is None:
        _show_overview(report)
    else:
        _show_detail(report)


def _overview(table: Table, target: Target | None) -> dict[str, Any]:
    taken = [op for op in core_ops().values() if target is None or target.takes(op)]
    tiers = (Tier.PRIMITIVE, Tier.COMPOSITE, Tier.EXTENSION)
    return {
        **{f"{tier.value}s": [op.name for op in taken if op.tier is tier] for tier in tiers},
        "operators": {
            name: {v.number: v.imported_by for v in versions} for name, versions in table.items()
        },
    }


def _show_overview(report: Mapping[str, Any]) -> None:
    operators = report["operators"]
    rows = [
        (name, ", ".join(f"{number}{_MARKS[way]}" for number, way in versions.items()))
        for name, versions in operators.items()
    ]
    show_table(["Operator", "Versions (f: by its function body, !: not imported)"], rows)
    ways = collections.Counter(way for versions in operators.values() for way in versions.values())
    show(f"\n{len(operators)} operators; {ways.total() - ways[None]} of {ways.total()} versions")
    for tier in ("primitives", "composites", "extensions"):
        show_wrapped(f"\n{len(report[tier])} {tier}: {', '.join(report[tier])}")


_MARKS = {"rule": "", "function body": "f", None: "!"}


def _named(name: str, table: Table) -> list[str]:
    return [key for key in table if key == name] or [k for k in table if k.endswith(f"::{name}")]


def _detail(name: str, table: Table, target: Target | None) -> dict[str, Any]:
    if name in core_ops():
        op = core_ops()[name]
        fate = {"taken": target.takes(op)} if target else {}
        return {"name": name, "tier": op.tier.value, "doc": op.doc, **_signature(op), **fate}
    matches = _named(name, table)
    if not matches:
        close = difflib.get_close_matches(name, [*table, *core_ops()], n=1)
        hint = f"Did you mean {close[0]}?" if close else "`irimport ops` lists them"
        raise InputError(f"there is no operator or core op {quoted(name)}. {hint}")
    return {"name": matches[0], "versions": [_version(version) for version in table[matches[0]]]}


def _version(version: Version) -> dict[str, Any]:
    rule = version.rule
    if version.definition is not None:
        signature = _signature(version.definition)
    else:
        assert rule is not None
        signature = {
            "inputs": list(map(_operand, rule.signature.operands)),
            "attributes": {
                p.name: {"kind": p.kind.value} for p in rule.signature.parameters.values()
            },
        }
    return {
        "version": version.number,
        **signature,
        "way": version.imported_by,
        "rule": rule and rule.name,
        "location": rule and rule.location,
    }


def _signature(definition: IROpDef) -> dict[str, Any]:
    return {
        "inputs": list(map(_operand, definition.inputs)),
        "attributes": {name: _attribute(a) for name, a in definition.attributes.items()},
    }


def _operand(formal: OperandDef) -> str:
    return formal.name + ("..." if formal.variadic else "?" if formal.optional else "")


def _attribute(formal: AttributeDef) -> dict[str, Any]:
    return {"kind": formal.kind.value, "required": formal.required, "default": formal.default}


def _show_detail(report: Mapping[str, Any]) -> None:
    for entry in report.get("versions", [report]):
        call = f"{report['name']}({', '.join(entry['inputs'])})"
        if "tier" in entry:
            taken = {True: ", taken by the target", False: ", not taken by the target", None: ""}
            show(f"{call}: {entry['tier']}{taken[entry.get('taken')]}\n{entry['doc']}")
        else:
            way = f"rule {entry['rule']} at {entry['location']}" if entry["rule"] else entry["way"]
            show(f"{call}, version {entry['version']}: {way or 'not imported'}")
        for name, attribute in entry["attributes"].items():
            default = attribute.get("default")
            note = " (required)" if attribute.get("required") else ""
            show(f"    {name}: {attribute['kind']}{note if default is None else f' = {default}'}")
