"""Write the pages that are made from the code: `python docs/generate.py`."""

import inspect
import tomllib
from collections.abc import Iterator
from pathlib import Path

from irimport import ops
from irimport.api.coverage import coverage
from irimport.formats.onnx.format import ONNX
from irimport.formats.tflite.format import TFLITE
from irimport.formats.tflite.schema import members
from irimport_mappings import aten, onnx, tflite

DOCS = Path(__file__).parent
NOTICE = "<!-- Written by docs/generate.py. -->\n"
TIERS = {
    ops.Tier.PRIMITIVE: "Every target implements these; `Program` runs the structural ones.",
    ops.Tier.COMPOSITE: "A target takes those that it has. The rest are decomposed for it.",
    ops.Tier.EXTENSION: "Tensors cannot express these, and a target may decline them.",
}


def _paragraph(doc: str) -> str:
    return " ".join(doc.split()).replace("|", "\\|")


def _call(op: ops.Op) -> str:
    operands = [("*" * o.variadic) + o.name + ("?" * o.optional) for o in op.inputs]
    params = [
        f"{a.name}: {' / '.join(a.choices) or a.kind}" + ("" if a.required else f" = {a.default}")
        for a in op.attributes.values()
    ]
    return f"`{op.name}({', '.join(operands + params)})`"


def core_ops_page() -> Iterator[str]:
    """The lines of core-ops.md."""
    yield f"{NOTICE}\n# The core ops\n"
    yield "Operands come first; `?` marks an optional one and `*` any number. Parameters have a"
    yield "kind; a `dim` is an int or a symbolic expression. In a node, axes count from the start."
    for tier, summary in TIERS.items():
        listed = [op for op in ops.core_ops().values() if op.tier is tier]
        yield f"\n## {len(listed)} {tier.value}s\n\n{summary}\n\n| Op | Meaning |\n| --- | --- |"
        yield from (f"| {_call(op)} | {_paragraph(op.doc)} |" for op in listed)
    yield "\n## Shorthands\n\nThese functions of `irimport.ops` are not ops themselves.\n"
    yield "| Function | Meaning |\n| --- | --- |"
    for name, function in sorted(vars(ops).items()):
        if inspect.isfunction(function):
            formals = inspect.signature(function).parameters.values()
            names = ["*" * (p.kind is p.VAR_POSITIONAL) + p.name for p in formals]
            yield f"| `{name}({', '.join(names)})` | {_paragraph(function.__doc__ or '')} |"


def _left_out() -> Iterator[str]:
    listed = tomllib.loads((DOCS.parent / "tests/conformance/left_out.toml").read_text())
    yield "\n## Operators of onnxruntime that are not imported\n"
    yield f"These are the rest of `com.microsoft` in onnxruntime {listed['onnxruntime']}.\n"
    yield "| Operators | Reason |\n| --- | --- |"
    for group in listed["group"]:
        yield f"| {', '.join(group['operators'])} | {group['reason']} |"
    yield "\nNor is the domain `com.microsoft.nchwc`, whose weights are laid out for the processor"
    yield "that saved them. Save the optimized model at `ORT_ENABLE_EXTENDED` or below."


def coverage_page() -> Iterator[str]:
    """The lines of coverage.md."""
    table = coverage(ONNX, [onnx.rules])
    exceptions = tomllib.loads((DOCS.parent / "tests/conformance/exceptions.toml").read_text())
    yield f"{NOTICE}\n# Coverage\n"
    yield "`irimport ops` lists the same for what is installed, plug-ins included."
    yield "[Limits](limits.md#what-is-refused) names the features that are refused.\n"
    yield "## Node cases that do not pass\n"
    yield "All of ONNX's other node cases pass ([the counts](performance.md#conformance)).\n"
    yield "| Cases | Targets | Outcome | Reason |\n| --- | --- | --- | --- |"
    for entry in exceptions["exception"]:
        cases = ", ".join(f"`{case}`" for case in entry["cases"])
        yield f"| {cases} | {', '.join(entry['targets'])} | {entry['status']} | {entry['reason']} |"
    yield from _left_out()
    marks = {"rule": "", "function body": " (by its function body)", None: " (not imported)"}
    for domain in dict.fromkeys(name.rpartition("::")[0] for name in table):
        listed = {
            n.rpartition("::")[2]: v for n, v in table.items() if n.rpartition("::")[0] == domain
        }
        yield f"\n## {domain or 'ai.onnx'}: {len(listed)} operators\n"
        yield "| Operator | Versions |\n| --- | --- |"
        for name, versions in listed.items():
            yield f"| {name} | {', '.join(f'{v.number}{marks[v.imported_by]}' for v in versions)} |"
    yield from _tflite()
    yield from _pytorch()


def _tflite() -> Iterator[str]:
    table = coverage(TFLITE, [tflite.rules])
    yield f"\n## TensorFlow Lite: {len(table)} operators\n"
    yield "| Operator | Versions |\n| --- | --- |"
    for name, versions in table.items():
        numbers = ", ".join(str(v.number) for v in versions if v.imported_by)
        yield f"| {name} | {numbers if versions[0].definition else 'custom'} |"
    rest = set(members("BuiltinOperator").values()) - {*table, "CUSTOM"}
    named = sorted(name for name in rest if not name.startswith("STABLEHLO_"))
    yield f"\nNot imported are the other StableHLO operators, and {', '.join(named)}."
    yield "Hash tables aside, LiteRT has no kernels for these."


def _pytorch() -> Iterator[str]:
    record = tomllib.loads((DOCS.parent / "tests/conformance/op_db.toml").read_text())
    yield "\n## PyTorch\n"
    yield f"One sample of each operator that exports, from PyTorch {record['torch']}'s own tests,"
    yield "on NumPy and with [PyTorch's decompositions](pt2.md#operators) at hand. None is wrong."
    yield "Of random and uninitialized results, only types and shapes are compared. The tolerance"
    yield "is 1e-4, 1e-2 for float16 and 1e-7 for float64."
    yield "Run `pytest -m exhaustive tests/mappings/aten`.\n"
    yield "| Type | Sample | Program | Operators | Right | Random | Refused |"
    yield "| --- | --- | --- | --- | --- | --- | --- |"
    forms = {"plain": "As exported", "open": "All sizes open", "decomposed": "Core ATen"}
    for each in record["sweep"]:
        counts = [each[key] for key in ("right", "random", "refused")]
        row = [each["dtype"], each["sample"], forms[each["form"]], sum(counts), *counts]
        yield f"| {' | '.join(map(str, row))} |"
    inexact = sorted({name for each in record["sweep"] for name in each.get("inexact", ())})
    yield f"\nLeft out in float16 or bool: {', '.join(inexact)}. PyTorch leaves the order"
    yield "of equal elements open, and its own float16 kernels round further than the tolerance."
    yield f"\nRefused in the first row: {', '.join(record['refused'])}.\n"
    yield "These have rules, for some or all of their overloads, and so need no PyTorch.\n"
    yield "| Domain | Overloads | Operators |\n| --- | --- | --- |"
    for domain in sorted({rule.domain for rule in aten.rules}):
        names = [rule.op_type for rule in aten.rules if rule.domain == domain]
        bases = sorted({name.partition(".")[0] for name in names})
        yield f"| `{domain}` | {len(names)} | {', '.join(f'`{base}`' for base in bases)} |"


def pages() -> dict[Path, str]:
    """The text of each page."""
    made = {"core-ops.md": core_ops_page(), "coverage.md": coverage_page()}
    return {DOCS / name: "\n".join(lines) + "\n" for name, lines in made.items()}


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8")
