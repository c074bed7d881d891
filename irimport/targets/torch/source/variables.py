"""Naming the variables of a function. A name is free again once its variable is last read."""

from __future__ import annotations

import ast
import builtins
import collections
import itertools
import keyword
import math
import re
from collections.abc import Collection, Container, Sequence

from irimport.ir.names import ascii_word, identifier, snake_case
from irimport.targets.torch.source import syntax
from irimport.targets.torch.source.code import Code

_NEVER = frozenset([*keyword.kwlist, "self", "torch", "nn", "F", "l", "O", "I"])
_BUILTINS = frozenset(dir(builtins))
_MAX_LENGTH = 27
_NUMBERED = re.compile(r"[._]\d+[._]")
_SPARE = ("branch", "other")
"""What a float tensor is called that nothing says more about, while another is "hidden"."""

_RESULTS = {
    **dict.fromkeys(["Add", "sum", "addcmul"], "total"),
    **dict.fromkeys(["Mult", "MatMult", "linear"], "product"),
    **dict.fromkeys(["Div", "div", "FloorDiv"], "quotient"),
    **dict.fromkeys(["cat", "stack"], "joined"),
    **dict.fromkeys(["narrow", "split", "chunk", "Subscript", "select"], "part"),
    **dict.fromkeys(["reshape", "view", "flatten", "squeeze", "unsqueeze"], "reshaped"),
    **dict.fromkeys(["BitAnd", "BitOr", "Invert", "Compare", "bool"], "mask"),
    **dict.fromkeys(["permute", "transpose"], "transposed"),
    **dict.fromkeys(["to", "type_as", "long", "float"], "converted"),
    "Sub": "difference",
    "expand": "expanded",
    "clamp": "clamped",
    "interpolate": "resized",
    "pad": "padded",
    "index_put": "updated",
    "gather": "gathered",
    "USub": "negated",
    "arange": "positions",
    "where": "chosen",
    "float_on_cpu": "wide",
    "sizes_in": "sizes",
    "scaled_dot_product_attention": "attended",
}
"""What the result of a function or an operator is called, if its own name would not say."""


def with_names(
    code: Code, taken: Collection[str], inputs: Container[str], *, is_model: bool, is_shared: bool
) -> ast.FunctionDef:
    """`code` as a `forward`, in which no variable has a name that is `taken`.

    The parameters of the model keep their names as far as Python allows. A class that
    `is_shared` by several modules does not name its float tensors after the model's `inputs`.
    """
    statements = list(syntax.walk(code.body))
    parameters = [*code.parameters, *code.facts]
    lines = {variable: [0] for variable in parameters}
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
        else:  # A class serves other inputs than the model's, and other layers than the first.
            own = (
                hints[1:]
                if is_shared and hints[1:2] == ["hidden"] and hints[0] in inputs
                else hints
            )
            words = _words([_NUMBERED.sub("_", hint).replace("_key_values", "") for hint in own])
        # A few numbers are reused. Beyond those the search would take long.
        numbers = itertools.chain(range(2, 10), itertools.count(10 + counts[words[0]]))
        if "hidden" in words and not (is_model and not start):
            words = [*words, *_SPARE]
        stem = next((word for word in words if word != "hidden"), "hidden")
        wishes = itertools.chain(words, (f"{stem}_{number}" for number in numbers))
        variable.id = next(word for word in wishes if busy.get(word, 0) <= start)
        counts[words[0]] += bool(re.search(r"_\d\d+$", variable.id))
        busy[variable.id] = max(ends[variable], start + 0.5)
    _drop_idle(code.body)
    names = ["self", *(each.id for each in parameters)]
    return syntax.function("forward", names, code.body, is_starred=code.is_starred)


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
