"""Dimensions in other arithmetics than that of Python's ints, and as code."""

import itertools
import math
import operator
import shutil
import subprocess

import numpy as np
import pytest
from hypothesis import given, settings

from irimport import Expr, dims
from tests.ir.test_dims import SIZES, TREES, a, b, both, s
from tests.support.corpus import needs, unavailable

NAMES = {"a": "a", "b": "b", "s": "s"}
HARD = [
    dims.minimum(a, 5) * b - 3,
    dims.maximum(a, b, s),
    dims.minimum(a + 1, b, 4),
    -(s // 2),
    -(a // 2) * b,
    (s - 3) // (b + 1),
    s // (-1 - b),
    a * (b // 3) - s % 4,
    dims.if_zero(b, a, a // b) + 1,
    dims.if_negative(s, s + a, dims.if_zero(s, 7, 9 // s)) * 2,
    dims.broadcast(dims.minimum(a, 1) * b + dims.if_zero(a, 1, 0), b),
]
GRID = [dict(zip("abs", each, strict=True)) for each in itertools.product([0, 1, 7], repeat=3)]
GRID += [sizes | {"s": -sizes["s"]} for sizes in GRID]


def by_parts(dim, sizes):
    if not isinstance(dim, Expr):
        return dim
    function, arguments = dims.parts(dim)
    if function == "symbol":
        return sizes[arguments[0]]
    values = (by_parts(argument, sizes) for argument in arguments)
    if function.startswith("if_"):
        test = next(values)
        return by_parts(
            arguments[2 - (test < 0 if function == "if_negative" else test == 0)], sizes
        )
    if function in ("sub", "floordiv"):
        return getattr(operator, function)(*values)
    return {"add": sum, "mul": math.prod, "min": min, "max": max}[function](values)


@settings(max_examples=200)
@given(TREES, SIZES)
def test_arrays_code_and_parts_give_the_value(tree, sizes):
    dim, value = both(tree, sizes)
    arrays = {name: np.array([size, size]) for name, size in sizes.items()}
    with np.errstate(all="raise"):
        assert np.all(dims.evaluate(dim, arrays) == value)
        assert np.all(dims.evaluate(dim, sizes | {"a": arrays["a"]}) == value)
    assert eval(dims.code(dim, NAMES), dict(sizes)) == by_parts(dim, sizes) == value


@pytest.mark.parametrize("dim", HARD, ids=str)
def test_an_arm_that_is_not_taken_never_divides_by_zero(dim):
    expected = [dims.evaluate(dim, sizes) for sizes in GRID]
    with np.errstate(all="raise"):
        columns = {name: np.array([sizes[name] for sizes in GRID]) for name in NAMES}
        assert dims.evaluate(dim, columns).tolist() == expected
    assert [eval(dims.code(dim, NAMES), dict(sizes)) for sizes in GRID] == expected


def test_c_rounds_down_too(tmp_path):
    if not shutil.which("cc"):
        unavailable("there is no C compiler")
    prints = "".join(f'printf("%ld ", (long)({dims.code(d, NAMES, "c")}));' for d in HARD)
    calls = "".join("show({a}, {b}, {s});".format(**sizes) for sizes in GRID)
    source = f"void show(long a, long b, long s) {{{prints}}} int main(void) {{{calls}}}"
    (tmp_path / "m.c").write_text(f"#include <stdio.h>\n{source}")
    subprocess.run(["cc", "m.c", "-o", "m"], cwd=tmp_path, check=True)
    printed = subprocess.check_output([tmp_path / "m"]).split()
    assert list(map(int, printed)) == [dims.evaluate(d, sizes) for sizes in GRID for d in HARD]


def test_code_has_only_the_parentheses_that_it_needs():
    names = {"a": "x.shape[0]", "b": "n + 1"}
    assert dims.code(2 * a + dims.minimum(b, 512), names) == "2 * x.shape[0] + min((n + 1), 512)"
    assert dims.code((a + 1) // 2, NAMES, "c") == "(a + 1) / 2"


def test_a_framework_s_own_functions():
    functions = {"min": "Min({}, {})".format, "mul": "Mul({}, {})".format}
    assert dims.evaluate(2 * dims.minimum(a, 512), {"a": "n"}, functions) == "Mul(2, Min(n, 512))"
    assert dims.evaluate(dims.minimum(a, 512) * b, {"a": 600, "b": "n"}, functions) == "Mul(n, 512)"


def test_tracers():
    jax = needs("jax")
    traced = jax.jit(lambda sizes: [dims.evaluate(dim, sizes) for dim in HARD])
    for sizes in GRID:
        assert list(map(int, traced(sizes))) == [dims.evaluate(dim, sizes) for dim in HARD]
