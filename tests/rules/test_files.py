import numpy as np
import pytest

import irimport
from irimport import DType, RuleError, RuleSet, attr, attr_or_input, operand, ops
from tests.support.models import parse

MODEL = parse("g (float[2] x) => (y) { y = com.acme.Scale <factor = 3.0> (x) }", com_acme=1)
TOML = """[[rule]]
operator = "com.acme::Scale"
to = "mul"
bind.y = { attr = "factor" }
"""
PYTHON = """from irimport import RuleSet, attr, ops
rules = RuleSet()
rules.map("com.acme::Scale", to=ops.mul, y=attr("factor"))
"""


@pytest.mark.parametrize(("name", "text"), [("r.toml", TOML), ("R.TOML", TOML), ("r.py", PYTHON)])
@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n")])
def test_files_as_people_save_them(tmp_path, name, text, encoding, newline):
    (tmp_path / name).write_text(text, encoding, newline=newline)
    assert irimport.build(MODEL, rules=tmp_path / name)([1, 2]).tolist() == [3, 6]


def described(rules):
    fields = "operator", "since", "until", "to", "ignore", "override", "schemaless"
    return [([getattr(r, f) for f in fields], repr(sorted(r.bindings.items()))) for r in rules]


def test_a_round_trip_loses_nothing(tmp_path):
    @ops.define("acme")
    def own(x: irimport.Value) -> irimport.TensorType:
        return x.tensor_type

    rules = RuleSet(written_for={"": 18})
    rules.map("Softmax", since=13, to=ops.softmax, axis=attr("axis"), override=True)
    rules.map("a.b::Sum", until=4, to=ops.reduce_sum, axes=attr_or_input("axes", (0, 1)), keep=True)
    rules.map("a.b::Clip", to=ops.clip, low=-np.inf, high=operand(2, None), ignore=[1, "note"])
    rules.map("a.b::Half", to=ops.cast, dtype=DType.FLOAT16)
    rules.map("a.b::Shift", to=ops.add, y=np.array([[1, 2]], np.int8))
    rules.map("Own", to=own, schemaless=True)
    irimport.save_rules(rules, tmp_path / "r.toml")
    again = irimport.load_rules(tmp_path / "r.toml", ops=[own])
    assert (described(again), again.written_for) == (described(rules), {"": 18})


def test_python_code_is_not_written_as_toml(tmp_path):
    rules = RuleSet()
    rules.lower("a.b::Op")(lambda x: x)
    with pytest.raises(RuleError, match="declarative rules only"):
        irimport.save_rules(rules, tmp_path / "r.toml")


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("r.toml", TOML.replace("operator", "opertor"), '"opertor"; did you mean operator'),
        ("r.toml", TOML.replace("attr =", "atr ="), 'Scale., bind.y: unknown key "atr"'),
        ("r.toml", TOML.replace("[[rule]]", "[[rules]]"), '"rules"; did you mean rule'),
        ("r.toml", TOML.replace("[[rule]]", "[rule]"), r"begin each rule with \[\[rule"),
        ("r.toml", TOML.replace("mul", "mull"), 'no op "mull"; did you mean mul'),
        ("r.toml", TOML.replace("bind.y", "bind.z"), "the op has no z"),
        ("r.toml", TOML + "since = 'one'", "since cannot be a str"),
        ("r.toml", TOML + "=", "not valid TOML.*line 5"),
        ("r.py", PYTHON + "1 / 0", r"r.py:4: ZeroDivisionError"),
        ("r.py", "", "defines no rules"),
        ("r.yaml", "", "ends in .py or .toml"),
    ],
)
def test_a_fault_is_named(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(RuleError, match=message):
        irimport.load_rules(tmp_path / name)
