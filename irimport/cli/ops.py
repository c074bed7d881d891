"""The command `ops`."""

import collections
import difflib
import json
from collections.abc import Collection, Mapping, Sequence
from typing import Annotated, Any

import attrs
import typer

from irimport import plugins
from irimport.api.coverage import Version, coverage
from irimport.api.extensions import chosen_format, find_target, rule_layers, rule_sets
from irimport.cli.options import Json, RuleFiles, TargetName
from irimport.cli.terminal import progress_bar, show, show_table, show_wrapped
from irimport.core.op import AnyOp
from irimport.ir import AttributeDef, IROpDef, OperandDef, SourceFormat
from irimport.ir.errors import InputError
from irimport.ir.quotes import quoted
from irimport.ops import Tier, core_ops
from irimport.rules import RuleSet
from irimport.targets import Target
from irimport.targets.numpy.target import NumpyTarget

Table = Mapping[str, Sequence[Version]]

_CASES_TRIED = 3
"""For each operator in the list. One that is asked for by name has all its cases tried."""


def ops(
    op: Annotated[
        str | None, typer.Argument(metavar="[OP]", help="An operator, a core op, or a target's op.")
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

    def table_of(name: str | None) -> tuple[SourceFormat, Table]:
        source = chosen_format(name, sets)
        return source, coverage(source, rule_layers(source, sets, found).in_order())

    source, table = table_of(format)
    known = {**_own_ops(found), **core_ops()}
    if op is not None and format is None and op not in known and not _named(op, table):
        others = map(table_of, plugins.installed("sources"))
        source, table = next((each for each in others if _named(op, each[1])), (source, table))
    report = _overview(table, found) if op is None else _detail(op, table, known, found)
    if found is not None and "tier" not in report:
        names = table if op is None else [report["name"]]
        report["arrivals"] = _arrivals(source, names, found, sets)
    if as_json:
        print(json.dumps(report, indent=2, default=str))
    elif op is None:
        _show_overview(report)
    else:
        _show_detail(report)


def _own_ops(target: Target | None) -> dict[str, AnyOp]:
    """The target's ops that are not core ops, by their full names and by their short ones."""
    own = [op for op in target.ops.values() if op.tier is Tier.CUSTOM] if target else []
    return {name: op for op in own for name in (op.name, op.full_name)}


def _conditions(op: AnyOp, target: Target) -> list[str]:
    """A subclass may put a condition of its own on every op."""
    if not target.takes(op):
        return []
    owner: Any = next(each for each in type(target).__mro__ if "accepts" in vars(each))
    if owner is Target or owner is NumpyTarget or owner.conditions is not Target.conditions:
        return target.conditions(op)
    test = f"{owner.__name__}.accepts agrees"
    return [f"{each} and {test}" for each in target.conditions(op)] or [test]


def _arrivals(
    source: SourceFormat, names: Collection[str], target: Target, sets: Sequence[RuleSet]
) -> dict[str, dict[str, Any]] | None:
    """What becomes of each operator that has test cases. None if the target refuses nothing."""
    needed = (op for op in core_ops().values() if op.tier is not Tier.COMPOSITE)
    if all(target.takes(op) and not _conditions(op, target) for op in needed) and not target.rules:
        return None
    if source.name != "onnx":
        return {}
    from irimport.testing.arrivals import arrivals  # The other commands start sooner without it.

    with progress_bar("Converting ONNX's node cases") as progress:
        found = arrivals(target, sets, names, _CASES_TRIED if len(names) > 1 else None, progress)
    return {name: attrs.asdict(each) for name, each in found.items()}


def _arrival(report: Mapping[str, Any], name: str) -> tuple[str, str]:
    """Whether an operator arrives, and the ops that it lacks."""
    if (found := report["arrivals"].get(name)) is None:
        return "not tried", ""
    converted, tried = found["converted"], found["tried"]
    verdict = "yes" if converted == tried else "some" if converted else "no"
    return f"{verdict}: {converted} of {tried} cases", ", ".join(found["missing"])


def _overview(table: Table, target: Target | None) -> dict[str, Any]:
    taken = [op for op in core_ops().values() if target is None or target.takes(op)]
    tiers = (Tier.PRIMITIVE, Tier.COMPOSITE, Tier.EXTENSION)
    own = list(dict.fromkeys(_own_ops(target).values()))
    conditions = {op.full_name: _conditions(op, target) for op in (*taken, *own)} if target else {}
    limited = {name: texts for name, texts in conditions.items() if texts}
    return {
        **{f"{tier.value}s": [op.name for op in taken if op.tier is tier] for tier in tiers},
        **({"own": [op.full_name for op in own], "conditions": limited} if target else {}),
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
    if report.get("arrivals") is None:
        show_table(["Operator", "Versions (f: by its function body, !: not imported)"], rows)
    else:
        fates = [(name, *_arrival(report, name)) for name in operators]
        show_table(["Operator", "Arrives at the target", "Lacks"], fates)
    ways = collections.Counter(way for versions in operators.values() for way in versions.values())
    total = f"{ways.total() - ways[None]} of {ways.total()} versions"
    if report.get("arrivals") is not None:
        verdicts = collections.Counter(fate.partition(":")[0] for _, fate, _ in fates)
        total = ", ".join(f"{verdict}: {count}" for verdict, count in sorted(verdicts.items()))
    show(f"\n{len(operators)} operators; {total}")
    conditions = report.get("conditions", {})
    for key, title in _GROUPS.items():
        if key != "own" or report.get(key):
            names = ", ".join(name + "*" * (name in conditions) for name in report[key])
            show_wrapped(f"\n{len(report[key])} {title}: {names}")
    if conditions:
        show()
        rows = [(name, text) for name, texts in conditions.items() for text in texts]
        show_table(["* Op", "Is taken only where one of these holds"], rows)


_GROUPS = {tier: tier for tier in ("primitives", "composites", "extensions")} | {"own": "own ops"}
_MARKS = {"rule": "", "function body": "f", None: "!"}


def _named(name: str, table: Table) -> list[str]:
    return [key for key in table if key == name] or [k for k in table if k.endswith(f"::{name}")]


def _detail(
    name: str, table: Table, known: Mapping[str, AnyOp], target: Target | None
) -> dict[str, Any]:
    """An operator comes before a target's op of the same name, which has a full name too."""
    matches = _named(name, table)
    if name in core_ops() or (name in known and not matches):
        op = known[name]
        fate = {"taken": target.takes(op), "conditions": _conditions(op, target)} if target else {}
        return {
            "name": op.full_name,
            "tier": op.tier.value,
            "doc": op.doc,
            **_signature(op),
            **fate,
        }
    if not matches:
        close = difflib.get_close_matches(name, [*table, *known], n=1)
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
        **({"when": str(rule.when)} if rule and rule.when else {}),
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
            for text in entry.get("conditions", ()):
                show(f"  where: {text}")
        else:
            way = f"rule {entry['rule']} at {entry['location']}" if entry["rule"] else entry["way"]
            show(f"{call}, version {entry['version']}: {way or 'not imported'}")
            if "when" in entry:
                show(f"  when: {entry['when']}")
        for name, attribute in entry["attributes"].items():
            default = attribute.get("default")
            note = " (required)" if attribute.get("required") else ""
            show(f"    {name}: {attribute['kind']}{note if default is None else f' = {default}'}")
    if report.get("arrivals") is not None:
        verdict, lacking = _arrival(report, report["name"])
        show(f"Arrives at the target? {verdict}" + f". Lacks {lacking}" * bool(lacking))
