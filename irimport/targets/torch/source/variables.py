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
_KINDS = ("mask", "masked_rows", "cos", "sin", "indices", "positions", "angles", "weights", "shape")
"""A second variable of these kinds is the "other" one."""

_SPARE = ("branch", "other")
"""What a float tensor is called that nothing says more about, while another is "hidden"."""

_RESULTS = {
    **dict.fromkeys(["Add", "sum", "addcmul"], "total"),
    **dict.fromkeys(["Mult", "MatMult", "linear"], "product"),
    **dict.fromkeys(["Div", "div", "FloorDiv"], "quotient"),
    **dict.fromkeys(["cat", "stack"], "joined"),
    **dict.fromkeys(["narrow", "split", "chunk", "Subscript", "select"], "part"),
    **dict.fromkeys(["reshape", "view", "flatten", "squeeze", "unsqueeze"], "reshaped"),
    **dict.fromkeys(["BitAnd", "BitOr", "Invert", "Compare", "bool", "all", "any"], "mask"),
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


def name_variables(
    code: Code, taken: Collection[str], inputs: Container[str], *, is_model: bool, is_shared: bool
) -> None:
    """Give each variable of `code` a name that is not `taken`.

    The parameters of the model keep their names as far as Python allows. A class that
    `is_shared` by several modules does not name its float tensors after the model's `inputs`.
    """
    statements = list(syntax.walk(code.body))
    parameters = [*code.parameters, *code.facts]
    lines = {variable: [0] for variable in parameters}
    made: dict[ast.expr, str] = {}
    busy = dict.fromkeys([*_NEVER, *taken], math.inf)
    for line, statement in enumerate(statements, 1):
        for variable in (*syntax.reads(statement), *syntax.writes(statement)):
            if variable in code.hints:
                lines.setdefault(variable, []).append(line)
            else:
                busy[variable.id] = math.inf
        if isinstance(statement, ast.Assign):
            made[statement.targets[0]] = _result_word(statement.value)
    ends: dict[ast.Name, float] = {variable: found[-1] for variable, found in lines.items()}
    for first, statement in enumerate(statements, 1):
        if isinstance(statement, ast.For | ast.While):
            last = first + len(list(syntax.walk(statement.body)))
            ends |= {v: last + 0.5 for v, at in lines.items() if at[0] < first <= ends[v] <= last}
    items = {v for each in statements if isinstance(each, ast.For) for v in syntax.writes(each)}
    counts: collections.Counter[str] = collections.Counter()
    for variable, (start, *later) in lines.items():
        if start and not later:
            variable.id = "_"
            continue
        hints = [*code.hints[variable], made.get(variable, "")]
        if is_model and not start:
            words = [identifier(hints[0], "input_")]
        else:  # A class serves other inputs than the model's, and other layers than the first.
            own = (
                hints[1:]
                if is_shared
                and variable in parameters[:1]
                and hints[1:2] == ["hidden"]
                and hints[0] in inputs
                else hints
            )
            words = _words([_NUMBERED.sub("_", hint).replace("_key_values", "") for hint in own])
        if not is_model and variable in parameters[1:] and words[0] == "hidden":
            words = [*words[1:], "hidden"]  # That is the first, or what is made of it.
        # A few numbers are reused. Beyond those the search would take long.
        numbers = itertools.chain(range(2, 10), itertools.count(10 + counts[words[0]]))
        if words[0] != "hidden" and words[0] in _KINDS:
            words = [words[0], f"other_{words[0]}", *words[1:]]
        words = [*words, *_SPARE] if "hidden" in words else words
        stem = next((word for word in words if word != "hidden"), "hidden")
        wishes = itertools.chain(words, (f"{stem}_{number}" for number in numbers))
        shadowed = [each.id for each in parameters] if variable in items else []
        variable.id = next(w for w in wishes if busy.get(w, 0) <= start and w not in shadowed)
        counts[words[0]] += bool(re.search(r"_\d\d+$", variable.id))
        busy[variable.id] = max(ends[variable], start + 0.5)


def _result_word(value: ast.expr) -> str:
    if isinstance(value, ast.Call):
        word = syntax.callee_of(value) or "output"
        return _RESULTS.get(word, word)
    return _RESULTS.get(type(getattr(value, "op", value)).__name__, "")


def _words(hints: Sequence[str]) -> list[str]:
    words = [ascii_word(hint) for hint in hints if re.search("[A-Za-z]", hint)]
    words = [re.sub("_+", "_", snake_case(word)).strip("_") for word in words]
    fitting = [word for word in words if word[0].isalpha() and len(word) <= _MAX_LENGTH]
    return [word for word in fitting if word not in _BUILTINS] or ["result"]
