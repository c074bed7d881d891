"""Naming the variables of a function. A name is free again once its variable is last read."""

from __future__ import annotations

import ast
import builtins
import collections
import itertools
import keyword
import math
import re
from collections.abc import Collection, Mapping, Sequence

from irimport import ops
from irimport.core.graph import CoreGraph, Value, all_nodes, all_uses
from irimport.core.roles import operand_names
from irimport.ir import DType, TensorType
from irimport.ir.names import ascii_word, identifier, snake_case
from irimport.targets.torch.source import syntax
from irimport.targets.torch.source.code import Code

_NEVER = frozenset([*keyword.kwlist, "self", "torch", "nn", "F", "l", "O", "I"])
_BUILTINS = frozenset(dir(builtins))
_MAX_LENGTH = 27
_RESULTS = {
    **dict.fromkeys(["Add", "sum", "addcmul"], "total"),
    **dict.fromkeys(["Mult", "MatMult", "linear"], "product"),
    **dict.fromkeys(["Div", "div", "FloorDiv"], "quotient"),
    **dict.fromkeys(["cat", "stack"], "joined"),
    **dict.fromkeys(["narrow", "split", "Subscript", "select"], "part"),
    **dict.fromkeys(["reshape", "view", "flatten"], "reshaped"),
    **dict.fromkeys(["BitAnd", "BitOr", "Invert", "Compare", "bool"], "mask"),
    **dict.fromkeys(["permute", "transpose"], "transposed"),
    **dict.fromkeys(["to", "type_as"], "converted"),
    "Sub": "difference",
    "USub": "negated",
    "arange": "positions",
    "where": "chosen",
    "float_on_cpu": "wide",
    "sizes_in": "sizes",
    "scaled_dot_product_attention": "attended",
}
"""What the result of a function or an operator is called, if its own name would not say."""


def value_hints(graph: CoreGraph) -> Mapping[Value, Sequence[str]]:
    """For each value: what the ops that read it call it, or else what kind of value it is."""
    uses, names = collections.Counter(all_uses(graph)), operand_names(graph)
    added = {value for node in all_nodes(graph) if node.op is ops.add for value in node.inputs}
    hints = collections.defaultdict(list, {v: [v.name] for v in (*graph.inputs, *graph.outputs)})
    for value in filter(None, uses):
        if value in names:
            hints[value].append(names[value])
        elif not isinstance(value.type, TensorType):
            hints[value].append("items")
        elif value.initializer is not None:
            continue
        elif value.dtype.is_float:
            hints[value] += ["hidden", *["residual"] * (value in added and uses[value] > 1)]
        elif value.dtype is DType.BOOL:
            hints[value].append("mask")
        else:
            hints[value].append("quantized" if value.dtype.bits <= 8 else "indices")
    return dict(hints)


def with_names(code: Code, taken: Collection[str], *, is_model: bool, is_shared: bool) -> ast.stmt:
    """`code` as a `forward`, in which no variable has a name that is `taken`.

    The parameters of the model keep their names as far as Python allows. A class that
    `is_shared` by several modules leaves out the number of the first.
    """
    statements = list(syntax.walk(code.body))
    lines = {variable: [0] for variable in code.parameters}
    busy = dict.fromkeys([*_NEVER, *taken], math.inf)
    for line, statement in enumerate(statements, 1):
        for variable in (*syntax.reads(statement), *syntax.writes(statement)):
            if variable in code.hints:
                lines.setdefault(variable, []).append(line)
            else:
                busy[variable.id] = math.inf
        if isinstance(statement, ast.Assign):
            code.suggest(statement.targets[0], [_result_word(statement.value)])
    ends: dict[ast.Name, float] = {variable: found[-1] for variable, found in lines.items()}
    for first, statement in enumerate(statements, 1):
        if isinstance(statement, ast.For | ast.While):
            last = first + len(list(syntax.walk(statement.body)))
            ends |= {v: last + 0.5 for v, at in lines.items() if at[0] < first <= ends[v] <= last}
    counts: collections.Counter[str] = collections.Counter()
    for variable, (start, *later) in lines.items():
        if start and not later:
            variable.id = "_"
            continue
        hints = code.hints[variable]
        if is_model and not start:
            words = [identifier(hints[0], "input_")]
        else:
            words = _words([re.sub(r"[._]\d+[._]", "_", h) for h in hints] if is_shared else hints)
        # A few numbers are reused. Beyond those the search would take long.
        numbers = itertools.chain(range(2, 10), itertools.count(10 + counts[words[0]]))
        wishes = itertools.chain(words, (f"{words[0]}_{number}" for number in numbers))
        variable.id = next(word for word in wishes if busy.get(word, 0) <= start)
        counts[words[0]] += bool(re.search(r"_\d\d+$", variable.id))
        busy[variable.id] = max(ends[variable], start + 0.5)
    _drop_idle(code.body)
    return syntax.function("forward", ["self", *(each.id for each in code.parameters)], code.body)


def _result_word(value: ast.expr) -> str:
    if isinstance(value, ast.Call):
        word = getattr(value.func, "attr", None) or getattr(value.func, "id", "output")
        return _RESULTS.get(word, word)
    return _RESULTS.get(type(getattr(value, "op", value)).__name__, "")


def _words(hints: Sequence[str]) -> list[str]:
    words = [ascii_word(hint) for hint in hints if re.search("[A-Za-z]", hint)]
    words = [re.sub("_+", "_", snake_case(word)).strip("_") for word in words]
    fitting = [word for word in words if word[0].isalpha() and len(word) <= _MAX_LENGTH]
    return [word for word in fitting if word not in _BUILTINS] or ["result"]


def _drop_idle(block: list[ast.stmt]) -> None:
    """Remove each `x = x`, and give an empty block its `pass`."""

    def is_idle(s: ast.stmt) -> bool:
        is_copy = isinstance(s, ast.Assign) and isinstance(s.value, ast.Name)
        return is_copy and s.value.id == getattr(s.targets[0], "id", None)  # type: ignore[attr-defined]

    block[:] = itertools.filterfalse(is_idle, block)
    for statement in block:
        for inner in syntax.blocks_of(statement):
            _drop_idle(inner)
        if syntax.blocks_of(statement) and not statement.body:  # type: ignore[attr-defined]
            statement.body.append(ast.Pass())  # type: ignore[attr-defined]
