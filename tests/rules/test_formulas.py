"""The language of formulas."""

import math

import pytest

from irimport import DType, RuleError, TensorType, Value, dims, formula
from irimport.rules.formulas.evaluation import evaluate
from irimport.rules.formulas.values import NoValueError

BATCH = dims.symbol("batch")
NAMES = {
    "pads": (1, 2, 3, 4),
    "mode": "edge",
    "flag": 0,
    "alpha": 0.20000000298023224,
    "absent": None,
    "x": Value(TensorType(DType.FLOAT32, [BATCH, 3, 8])),
}


def value(text):
    return evaluate(formula(text).tree, NAMES)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("pads[0] + pads[-1]", 5),
        ("pads[2:] + pads[:2]", (3, 4, 1, 2)),
        ("[pads[0], *pads[:1:-1], 9]", (1, 4, 3, 9)),
        ("[pads[i] for i in [0, 2, 1, 3]]", (1, 3, 2, 4)),
        ("[p for p in pads if p % 2 == 0]", (2, 4)),
        ("{'constant': 0, 'edge': 2}[mode]", 2),
        ("not flag", True),
        ("(absent or [1, 1])[0]", 1),
        ("7 if absent is None else absent", 7),
        ("x.shape[1] * x.rank", 9),
        ("x.shape[0] * 2", 2 * BATCH),
        ("prod(x.shape[1:])", 24),
        ("x.dtype == float32 and x.rank == 3", True),
        ("x.dtype in [float16, 'int8']", False),
        ("alpha == 0.2 and alpha <= 0.2 and not alpha > 0.2", True),
        ("alpha == 0.2001", False),
        ("all(p > 0 for p in pads) and not any(p > 4 for p in pads)", True),
        ("1 / sqrt(x.shape[-1])", 1 / math.sqrt(8)),
        ("[1] * (x.rank - 1)", (1, 1)),
        ("reversed(range(x.rank))", (2, 1, 0)),
        ("0 < len(pads) <= max(pads) != min(1, 2)", True),
        ("x.is_constant", False),
        ("x.shape[0] == 1 or flag == 0", True),
        ("x.shape[0] == 1 and flag == 1", False),
        ("x.shape[0] + 1 > 0", True),
        ("half = len(pads) // 2\npads[:half]", (1, 2)),
        ("flag == 0\nand mode == 'edge'  # Why.", True),
    ],
)
def test_a_value(text, expected):
    found = value(text)
    assert (found, type(found)) == (expected, type(expected))


@pytest.mark.parametrize(
    "text",
    [
        "pads[4]",
        "absent[0]",
        "absent + 1",
        "{'wrap': 1}[mode]",
        "1 // flag",
        "x.shape[0] == 1",
        "not x.shape[0] == 1",
        "x.shape[0] != 1",
        "x.shape[0] < 4",
        "sqrt(x.shape[0])",
        "x == 0",
        "[0] * 10 ** 9",
        "range(10 ** 9)",
        "9 ** 9 ** 9",
    ],
)
def test_what_has_no_value_or_depends_on_the_run(text):
    with pytest.raises(NoValueError):
        value(text)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("open('file')", "no core op or function open"),
        ("x.__class__", "no `x.__class__`"),
        ("x.shap", "did you mean shape"),
        ("lambda: 1", "cannot hold"),
        ("(y := 1)", "cannot hold"),
        ("f'{x}'", "cannot hold"),
        ("b'x'", "cannot hold"),
        ("x & 1", "cannot hold `x & 1`"),
        ("[a for a in pads for b in pads]", "cannot hold"),
        ("import os", "must be an expression"),
        ("", "must be an expression"),
        ("pads[", "cannot be read"),
        ("softmax(x)", "softmax needs axis="),
        ("softmax(x, 1)", "gets 2 operands. Give axis by keyword"),
        ("softmax(x, axes=1)", "did you mean axis"),
        ("-" * 100 + "1", "nests at most"),
        ("1 + " * 5000 + "1", "at most 10,000 characters"),
        ("a = x\n" + "a = a + a\n" * 30 + "a", "at most 2,000 parts"),
    ],
    ids=lambda text: text[:20],
)
def test_all_else_is_refused_as_it_is_read(text, message):
    with pytest.raises(RuleError, match=message):
        formula(text)


def test_the_work_is_limited(monkeypatch):
    monkeypatch.setattr("irimport.rules.formulas.evaluation._MAX_STEPS", 1000)
    with pytest.raises(RuleError, match="steps"):
        value("[[0 for a in range(99)] for b in range(99)]")
