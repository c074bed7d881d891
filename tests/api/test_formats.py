"""A format that is not installed, and is not ONNX, gets all that ONNX gets."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import irimport
from irimport import (
    Attribute,
    Device,
    DType,
    Graph,
    GraphValue,
    InvalidModelError,
    Kind,
    Model,
    Node,
    PluginError,
    Quantization,
    RuleSet,
    TensorType,
    attr,
    ops,
)
from irimport.testing import check_rule, verify
from tests.support import steps_format
from tests.support.commands import command
from tests.support.simplifying import op_types
from tests.support.steps_format import RULES, STEPS, Steps

X = np.float32([1, -4])


@pytest.fixture
def path(tmp_path):
    (tmp_path / "model.steps").write_text("shift 2 1\nleak 0.25\n")
    return tmp_path / "model.steps"


def chain(*steps, format="steps", dtype=DType.FLOAT32, quantization=None):
    values = [
        GraphValue(f"v{i}", TensorType(dtype, [2]), quantization=quantization)
        for i in range(len(steps) + 1)
    ]
    nodes = [
        Node(op_type, [values[i]], [values[i + 1]], **more)
        for i, (op_type, more) in enumerate(steps)
    ]
    return Model(format, Graph(values[:1], values[-1:], nodes), {"": 1})


def test_each_format_numbers_its_own_element_types():
    class Coded(Steps):
        dtype_codes = {2: DType.INT32}  # noqa: RUF012

    model = chain(("cast", {"attributes": {"to": Attribute("to", Kind.INT, 2)}}))
    coded, uncoded = RuleSet(Coded()), RuleSet(STEPS)
    for rules in (coded, uncoded):
        rules.map("cast", to=ops.cast, dtype=attr("to"))
    assert irimport.convert(model, rules=coded).graph.outputs[0].dtype is DType.INT32
    with pytest.raises(PluginError, match="has no `dtype_codes`"):
        irimport.convert(model, rules=uncoded)


def test_rules_bring_their_format_and_onnx_is_not_imported(path):
    code = (
        "import sys, irimport, irimport.testing\n"
        "from tests.support.steps_format import RULES\n"
        f"irimport.build({str(path)!r}, rules=RULES)\n"
        "assert not {'onnx', 'irimport_mappings.onnx'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True, cwd=Path(__file__).parents[2])


def test_bytes_and_unknown_suffixes_are_offered_to_every_format(path):
    class Signed(Steps):
        def recognizes(self, data):
            return data[:5] == b"shift"

        def adapt(self, source):
            return self.read(path) if self.recognizes(source) else None

    rules, copy = RuleSet(Signed()).merged(RULES), path.with_suffix(".bin")
    copy.write_bytes(path.read_bytes())
    for source in (copy, copy.read_bytes()):
        assert op_types(irimport.convert(source, rules=[RuleSet(), rules])) == ["add", "leaky_relu"]


def test_partition_draw_and_toml_need_no_entry_point(path, tmp_path):
    parts = irimport.partition(path, [Device("A", ["shift"]), Device("B")], rules=RULES)
    assert [part.device for part in parts.parts] == ["A", "B"]
    parts.draw(tmp_path / "parts.dot")
    irimport.draw(path, tmp_path / "whole.dot", rules=RULES)
    assert "float32[2]" in (tmp_path / "whole.dot").read_text()
    (tmp_path / "r.toml").write_text('format = "steps"\n[[rule]]\noperator = "flip"\nto = "neg"')
    model = irimport.convert(chain(("flip", {})), rules=[tmp_path / "r.toml", RULES])
    assert op_types(model) == ["neg"]


def test_a_format_brings_its_oracle(path):
    assert verify(path, {"x": X}, rules=RULES).explanation.startswith("matches the step machine")
    check_rule("leak", [X], {"slope": 0.5}, rules=RULES)
    wrong = RuleSet(STEPS)
    wrong.map("shift", to=ops.add)
    wrong.map("leak", to=ops.elu, alpha=attr("slope"))
    assert verify(path, {"x": X}, rules=wrong).divergence.op_type == "leak"
    with pytest.raises(AssertionError, match="1 of 2 elements differ"):
        check_rule("leak", [X], {"slope": 0.5}, rules=wrong)


def test_the_command_ops_shows_another_formats_operator():
    shown = command("ops", "leak", "--rules", steps_format.__file__, "--json")
    assert json.loads(shown.out)["versions"][0]["attributes"] == {"slope": {"kind": "float"}}


def test_each_node_may_have_its_own_version():
    rules = RuleSet(STEPS)
    rules.map("step", to=ops.sin, until=1)
    rules.map("step", to=ops.cos, since=2)
    model = chain(("step", {"version": 2}), ("step", {"version": 1}), ("step", {}))
    copy = irimport.extract(model, rules=rules)
    assert op_types(irimport.convert(copy, rules=rules)) == ["cos", "sin", "sin"]


def test_quantization_is_kept_by_surgery_conversion_and_a_file(tmp_path):
    rules, meaning = RuleSet(STEPS), Quantization([0.5], [-3])
    rules.map("flip", to=ops.neg)
    model = chain(*[("flip", {})] * 3, dtype=DType.INT8, quantization=meaning)
    halves = [
        irimport.extract(model, rules=rules, **end) for end in ({"outputs": "v1"}, {"inputs": "v1"})
    ]
    merged = irimport.merge(halves)
    irimport.save(irimport.convert(merged, "primitives", rules=rules), tmp_path / "m.irm")
    for each in (*halves, merged, irimport.load(tmp_path / "m.irm")):
        assert [v.quantization for v in (*each.graph.inputs, *each.graph.outputs)] == [meaning] * 2


@pytest.mark.parametrize("is_read", [True, False])
def test_a_value_that_nothing_provides_is_named(is_read):
    ghost, y = GraphValue("ghost"), GraphValue("y")
    nodes = [Node("shift", [ghost, ghost], [y])] if is_read else []
    model = Model("steps", Graph([], [y if is_read else ghost], nodes), {"": 1})
    with pytest.raises(InvalidModelError, match='undefined value "ghost"'):
        irimport.convert(model, rules=RULES)
