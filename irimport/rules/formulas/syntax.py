"""Parsing a formula, and refusing all of Python that is not part of the language."""

from __future__ import annotations

import ast
import textwrap
import warnings
from collections.abc import Collection, Iterator, Mapping

import attrs

from irimport.core.op import CORE_OPS
from irimport.core.signature import REQUIRED
from irimport.ir import DType
from irimport.ir.errors import RuleError
from irimport.ir.quotes import printable, suggestion
from irimport.rules.formulas.values import FUNCTIONS, PROPERTIES

MAX_LENGTH, MAX_PARTS, MAX_DEPTH = 10_000, 2_000, 40
"""The limits of a formula: its characters, and its parts once each local name is written out."""

_ALLOWED = (
    *(ast.Constant, ast.Name, ast.List, ast.Tuple, ast.Dict, ast.Starred, ast.keyword),
    *(ast.Attribute, ast.Subscript, ast.Slice, ast.Call, ast.IfExp, ast.expr_context),
    *(ast.ListComp, ast.GeneratorExp, ast.comprehension),
    *(ast.BoolOp, ast.boolop, ast.Compare, ast.cmpop, ast.UnaryOp, ast.Not, ast.USub, ast.BinOp),
    *(ast.Add, ast.Sub, ast.Mult, ast.Div, ast.FloorDiv, ast.Mod, ast.Pow, ast.MatMult),
)


@attrs.frozen
class Formula:
    """An expression over attributes and inputs. Make one with `formula`."""

    text: str
    tree: ast.expr = attrs.field(eq=False, repr=False)

    def __str__(self) -> str:
        return printable(" ".join(self.text.split()))


def formula(text: str) -> Formula:
    """What a rule computes from a node's attributes and inputs, such as "strides[0]".

    It is parsed and checked here, and never run as Python.
    """
    return parse(text)


def parse(text: str, records: Mapping[str, Collection[str]] | None = None) -> Formula:
    """The formula in `text`. Each of `records` has fields, and `record.field` is then one name."""
    if not isinstance(text, str):
        raise RuleError(f"a formula is a string, not a {type(text).__name__}")
    if len(text) > MAX_LENGTH:
        raise RuleError(f"a formula has at most {MAX_LENGTH:,} characters")
    *steps, last = _statements(textwrap.dedent(text).strip())
    reader = _Reader(records or {})
    for step in steps:
        match step:
            case ast.Assign([ast.Name(name)], value):
                reader.locals[name] = reader.read(value)
    assert isinstance(last, ast.Expr)
    return Formula(text, reader.read(last.value))


def _statements(text: str) -> list[ast.stmt]:
    """Assignments to names, and then an expression. One that stands alone may span lines."""
    problem = "it must be an expression, after any lines like `name = expression`"
    for candidate in (text, f"(\n{text}\n)") if text else ():
        try:
            with warnings.catch_warnings(action="ignore"):
                *steps, last = ast.parse(candidate).body or [ast.Pass()]
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            if candidate is text:
                problem = getattr(error, "msg", "it nests too deeply")
            continue
        if isinstance(last, ast.Expr) and all(map(_is_assignment, steps)):
            return [*steps, last]
    raise RuleError(f"`{Formula(text, ast.Constant(None))}` cannot be read: {problem}")


def _is_assignment(step: ast.stmt) -> bool:
    return isinstance(step, ast.Assign) and [type(each) for each in step.targets] == [ast.Name]


class _Reader(ast.NodeTransformer):
    """Checks each part, and writes out the local names."""

    def __init__(self, records: Mapping[str, Collection[str]]) -> None:
        self.locals: dict[str, ast.expr] = {}
        self._records = records

    def read(self, tree: ast.expr) -> ast.expr:
        _check_size(tree)
        read: ast.expr = self.visit(tree)
        _check_size(read)
        return read

    def generic_visit(self, node: ast.AST) -> ast.AST:
        for part in (node, *ast.iter_child_nodes(node)):
            if not isinstance(part, _ALLOWED) or _is_malformed(part):
                whole = part if isinstance(part, ast.expr) else node
                raise RuleError(f"a formula cannot hold `{shown(whole)}`")
        return super().generic_visit(node)

    def visit_Constant(self, node: ast.Constant) -> ast.AST:
        return self.generic_visit(node)

    def visit_Name(self, node: ast.Name) -> ast.expr:
        if node.id in self.locals and not isinstance(node.ctx, ast.Load):
            raise RuleError(f"{node.id} is both a local name and the variable of a loop")
        return self.locals.get(node.id, node)

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        known: Collection[str] = [*PROPERTIES, "T"]
        if isinstance(node.value, ast.Name) and node.value.id in self._records:
            known = self._records[node.value.id]
            if node.attr in known:
                return ast.Name(f"{node.value.id}.{node.attr}", ast.Load())
        if isinstance(node.value, ast.Constant | ast.List | ast.Tuple) or is_property(node.value):
            raise RuleError(f"there is no `{shown(node)}`, since only a tensor has {node.attr}")
        if node.attr not in known:
            raise RuleError(f"there is no `{shown(node)}`{suggestion(node.attr, known, 12)}")
        return self.generic_visit(node)

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        """A misspelt type would only make its condition false."""
        sides = [node.left, *node.comparators]
        if any(isinstance(side, ast.Attribute) and side.attr == "dtype" for side in sides):
            names = [dtype.value for dtype in DType]
            for item in (item for side in sides for item in getattr(side, "elts", [side])):
                if isinstance(item, ast.Constant) and item.value not in names:
                    hint = suggestion(str(item.value), names)
                    raise RuleError(f"there is no type {shown(item)}{hint}")
        return self.generic_visit(node)

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        match node:
            case ast.Subscript(ast.Name("inputs"), ast.Constant(int(position))):
                return ast.Name(f"inputs[{position}]", ast.Load())
        return self.generic_visit(node)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        known = [*FUNCTIONS, *CORE_OPS]
        if not isinstance(node.func, ast.Name) or node.func.id not in known:
            name = shown(node.func)
            raise RuleError(f"there is no core op or function {name}{suggestion(name, known)}")
        if node.func.id in CORE_OPS:
            _check_call(node, node.func.id)
        elif node.keywords:
            raise RuleError(f"{node.func.id} takes no keyword")
        node.args = [self.visit(each) for each in node.args]
        node.keywords = [self.visit(each) for each in node.keywords]
        return node


def _is_malformed(part: ast.AST) -> bool:
    match part:
        case ast.Constant(value):
            return not isinstance(value, int | float | str | None)
        case ast.Dict(keys):
            return None in keys
        case ast.keyword(name):
            return name is None
        case ast.ListComp(_, loops) | ast.GeneratorExp(_, loops):
            return len(loops) > 1 or not isinstance(loops[0].target, ast.Name)
    return False


def _check_size(tree: ast.AST) -> None:
    level, count = [tree], 0
    for _ in range(MAX_DEPTH):
        count += len(level)
        if count > MAX_PARTS:
            raise RuleError(f"a formula has at most {MAX_PARTS:,} parts")
        level = [part for each in level for part in ast.iter_child_nodes(each)]
    if level:
        raise RuleError(f"a formula nests at most {MAX_DEPTH} deep")


def _check_call(call: ast.Call, name: str) -> None:
    signature = CORE_OPS[name].signature
    formals, parameters = signature.operands, signature.parameters
    given = [each.arg for each in call.keywords if each.arg]
    # An operand may be named too. It is put in its place, where all else looks for it.
    for position, formal in enumerate(formals):
        if formal.name in given and position >= len(call.args) and not formal.variadic:
            call.args += [ast.Constant(None)] * (position - len(call.args))
            call.args.append(call.keywords.pop(given.index(formal.name)).value)
            given.remove(formal.name)
    for key in given:
        if key not in parameters:
            raise RuleError(f"{name} has no parameter {key}{suggestion(key, parameters, 12)}")
    least = sum(not (formal.optional or formal.variadic) for formal in formals)
    is_counted = not signature.is_variadic and ast.Starred not in map(type, call.args)
    if is_counted and not least <= len(call.args) <= len(formals):
        names = ", ".join(formal.name + "?" * formal.optional for formal in formals)
        keywords = f". Give {', '.join(parameters)} by keyword" if parameters else ""
        raise RuleError(f"{name}({names}) gets {len(call.args)} operands{keywords}")
    required = [each.name for each in parameters.values() if each.default is REQUIRED]
    if lacking := [f"{key}=" for key in required if key not in given]:
        raise RuleError(f"{name} needs {', '.join(lacking)}")


def shown(tree: ast.AST) -> str:
    """A part of a formula as text, for a message."""
    return printable(ast.unparse(tree))


def mentions(tree: ast.AST, parent: ast.AST | None = None) -> Iterator[tuple[str, ast.AST | None]]:
    """Each name that `tree` needs a value for, with the expression around it."""
    match tree:
        case ast.Name(name):
            yield name, parent
        case ast.ListComp(item, [loop]) | ast.GeneratorExp(item, [loop]):
            yield from mentions(loop.iter, tree)
            inside = (each for part in (item, *loop.ifs) for each in mentions(part, tree))
            yield from (each for each in inside if each[0] != shown(loop.target))
        case _:
            for part in ast.iter_child_nodes(tree):
                if part is not getattr(tree, "func", None):
                    yield from mentions(part, tree)


def is_property(around: ast.AST | None) -> bool:
    """Whether a mention asks only for a tensor's shape or type."""
    return isinstance(around, ast.Attribute) and around.attr != "T"


def is_presence(around: ast.AST | None) -> bool:
    """Whether a mention asks only if something is absent."""
    return isinstance(around, ast.Compare) and isinstance(around.ops[0], ast.Is | ast.IsNot)


def names_in(tree: ast.AST) -> set[str]:
    """The names that `tree` needs a value for."""
    return {name for name, _ in mentions(tree)}


def check_plain(tree: ast.AST) -> None:
    """Raise `RuleError` if `tree`, which must be worked out ahead of time, would emit an op."""
    for part in ast.walk(tree):
        match part:
            case ast.Call(ast.Name(name)) if name in FUNCTIONS:
                pass
            case ast.Call() | ast.Attribute(_, "T") | ast.BinOp(_, ast.MatMult()):
                raise RuleError(f"`{shown(part)}` is a tensor, where a plain value is needed")
