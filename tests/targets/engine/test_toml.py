"""An engine's file is checked as it is loaded."""

import pytest

import irimport
from irimport import PluginError, RuleError
from tests.support.models import parse

FILE = """name = "acme"

[op.Relu]
computes = "relu"

[op.Pool]
inputs = ["x"]
computes = "max_pool(x, window=[k, k], strides=s, dilations=[1, 1], before=[0, 0], after=[0, 0])"
when = "x.rank == 4"

[op.Pool.attributes]
k = "int"
s = "ints"
"""
RELU = parse("g (float[2] x) => (y) { y = Relu (x) }")


def fault(tmp_path, text):
    (tmp_path / "e.toml").write_text(text)
    with pytest.raises(RuleError) as error:
        irimport.load_target(tmp_path / "e.toml")
    return str(error.value).replace(str(tmp_path / "e.toml"), "")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"relu"', '"rellu"', ':4: op Relu, key computes: there is no core op "rellu"; did you'),
        ("max_pool", "maxpool", ":8: op Pool, key computes: there is no core op or function"),
        ("strides=", "stride=", ":8: op Pool, key computes: max_pool has no parameter stride;"),
        (", dilations=[1, 1]", "", ":8: op Pool, key computes: max_pool needs dilations="),
        ("[k, k]", "[k, j]", ":8: op Pool, key computes: j is neither an input nor an attribute"),
        ("[k, k]", "k", ":8: op Pool, key computes: window of max_pool is ints, but the attribute"),
        ("[k, k]", "[s, k]", ":8: op Pool, key computes: an item of window of max_pool is int"),
        ("[1, 1]", "'one'", ":8: op Pool, key computes: dilations is ints, and cannot be 'one'"),
        ("[k, k]", "[k, x]", ":8: op Pool, key computes: `[k, x]` must follow from attributes"),
        ("max_pool(x,", "max_pool(max(x, 0),", ":8: op Pool, key computes: `max(x, 0)` is not a"),
        ('0])"', '0]"', ":8: op Pool, key computes: `max_pool(x,"),
        ('["x"]', '["x", "y"]', ":8: op Pool, key computes: it does not use the input y"),
        ('["x"]', '["x", "k"]', ":7: op Pool, key inputs: k is the name of two inputs, or of an"),
        ('["x"]', '["x", "in"]', ':7: op Pool, key inputs: a formula cannot use the name "in"'),
        ('["x"]', '"x"', ":7: op Pool, key inputs: inputs cannot be a str"),
        ("when", "wen", ':9: op Pool, key wen: unknown key "wen"; did you mean when?'),
        ("x.rank", "x.rnk", ":9: op Pool, key when: there is no `x.rnk`; did you mean rank?"),
        ("x.rank", "k.rank", ":9: op Pool, key when: there is no `k.rank`, since k is an"),
        ("x.rank == 4", "x.dtype == flaot32", ":9: op Pool, key when: flaot32 is neither"),
        (
            "x.rank == 4",
            "x.dtype == 'flaot32'",
            ":9: op Pool, key when: there is no type 'flaot32'",
        ),
        ('"int"', '"integer"', ':12: op Pool, key attributes.k: there is no type "integer"; did'),
        ('"int"', "3", ":12: op Pool, key attributes.k: give its type"),
        ('"int"', '{ type = "int", default = "a" }', ":12: op Pool, key attributes.k: k is int,"),
        ('"int"', '{ type = "int", value = "z" }', ":12: op Pool, key attributes.k.value: z is"),
        ('s = "ints"', 's = "ints"\nt = "int"', ":14: op Pool, key attributes.t: nothing in"),
        ("[k, k]", "[k % 2, 1]", ":12: op Pool, key attributes.k: nothing in `computes` tells"),
        ('computes = "relu"', "", ':3: op Relu: lacks the key "computes"'),
        ('"relu"', '"while"', ":4: op Relu, key computes: while cannot be part of an op"),
        ('name = "acme"', 'name = "a b"', ':1: key name: "a b" must be one word'),
        ('name = "acme"', 'dtypes = ["float"]', ':1: key dtypes: there is no type "float"; did'),
        ('name = "acme"', 'passes = ["fold"]', ':1: key passes: there is no pass "fold"'),
        ('name = "acme"', 'core_ops = ["iff"]', ':1: key core_ops: there is no core op "iff"'),
        ("[op.Relu]", "[ops.Relu]", ':3: key ops: unknown key "ops"; did you mean op?'),
        ('= "relu"', '=\xa0"relu"', ":4: op Relu, key computes: not valid TOML"),
        ('"relu"', "relu", ":4: op Relu, key computes: not valid TOML"),
    ],
)
def test_a_fault_is_told_with_its_line_op_and_key(tmp_path, old, new, message):
    assert old in FILE
    assert fault(tmp_path, FILE.replace(old, new, 1)).startswith(message)


def test_all_faults_are_told_at_once(tmp_path):
    text = FILE.replace('"relu"', '"rellu"').replace("x.rank", "y.rank").replace("strides=", "s=")
    lines = fault(tmp_path, text).splitlines()
    assert [line.split(":")[1] for line in lines[1:]] == ["4", "8", "9"]


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n")])
def test_a_file_as_people_save_it(tmp_path, encoding, newline):
    path = tmp_path / "My engine.TOML"
    path.write_text(
        FILE.replace('name = "acme"', "").replace(
            '"x.rank == 4"', '"""\n  x.rank == 4\n  and k > 1\n"""'
        ),
        encoding,
        newline=newline,
    )
    assert irimport.convert(RELU, path).graph.nodes[0].op.full_name == "My_engine::Relu"


def test_a_file_of_the_other_kind_is_told_where_to_go(tmp_path):
    assert "go to --rules" in fault(tmp_path, '[[rule]]\noperator = "a::B"\nto = "relu"')
    (tmp_path / "e.toml").write_text(FILE)
    with pytest.raises(RuleError, match="pass it as --target"):
        irimport.convert(RELU, rules=tmp_path / "e.toml")


PYTHON = """import numpy as np
from irimport import Target, ops
mine = Target("mine")
mine.implement(ops.relu, lambda x: np.maximum(x, 0))
"""


def test_a_python_file_defines_one_target(tmp_path):
    path = tmp_path / "t.py"
    for text in (PYTHON, PYTHON + "other = Target('other')\ntarget = mine"):
        path.write_text(text)
        assert irimport.build(RELU, str(path))([-1, 2]).tolist() == [0, 2]
    for text, message in ((PYTHON + "b = Target('b')", "targets mine, b"), ("x = 1", "no target")):
        path.write_text(text)
        with pytest.raises(PluginError, match=message):
            irimport.build(RELU, path)
