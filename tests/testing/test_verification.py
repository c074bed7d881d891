import numpy as np
import onnx
import pytest

import irimport
from irimport import InputError, RuleSet, Value, ops
from irimport.testing import check_rule, verify
from irimport.testing.inputs import candidate_inputs
from tests.support.commands import command
from tests.support.corpus import corpus_inputs, corpus_model
from tests.support.models import SAMPLE, SAMPLE_INPUTS, parse

WRONG_IN_ONE_LAYER = """
from irimport import NodeContext, RuleSet, ops
rules = RuleSet()

@rules.lower("Erf", override=True)
def almost_erf(x, *, node: NodeContext):
    return ops.tanh(x) if "layer.3" in node.source.name else ops.erf(x)
"""


def test_a_wrong_rule_in_the_middle_of_minilm(tmp_path):
    (tmp_path / "rules.py").write_text(WRONG_IN_ONE_LAYER)
    np.savez(tmp_path / "in.npz", **corpus_inputs("minilm")[1])
    model = corpus_model("minilm")
    assert command("verify", model).code == 0
    result = command(
        "verify", model, "--inputs", tmp_path / "in.npz", "--rules", tmp_path / "rules.py"
    )
    assert result.code == 1
    assert (
        'Erf node "/encoder/layer.3/intermediate/intermediate_act_fn/Erf" is the first'
        in result.out
    )
    assert "largest error 0.08" in result.out
    assert f"rule almost_erf for Erf ({tmp_path / 'rules.py'}:5)" in result.out


def test_amplified_rounding_is_not_blamed_on_a_rule():
    model = parse("""g (float[64] x) => (float[64] y) <float big = {1e7}> {
        t = Tanh (x)  s = Mul (t, big)  [wave] y = Sin (s) }""")
    rules = RuleSet()
    rules.lower("Tanh", override=True)(lambda x: ops.tanh(x) * (1 + 2**-22))
    verdict = verify(model, rules=rules)
    assert (verdict.passed, verdict.divergence) == (True, None)
    assert verdict.errors["y"] > 0.1
    assert 'amplified rounding. The difference first exceeds 0.001 at Sin node "wave"' in str(
        verdict
    )


def test_a_rule_that_is_wrong_only_for_open_sizes():
    rules = RuleSet()
    rules.lower("Neg", override=True)(lambda x: -x if isinstance(x.shape[0], int) else x)
    model = parse("g (float[n] x) => (float[n] y) { y = Neg (x) }")
    assert verify(model, rules=rules).divergence.node == "y"


def test_a_wrong_kernel_of_a_fused_op():
    target = irimport.Target("faulty")
    for op in (ops.sigmoid, ops.mul):
        target.implement(op, op.compute)
    target.implement(ops.silu, np.tanh)
    model = parse("g (float[8] x) => (float[8] y) { [gate] s = Sigmoid (x)  y = Mul (x, s) }")
    assert 'joins the 2 nodes from "gate"' in verify(model, target=target).divergence.rule


def test_a_wrong_shape_is_traced_to_its_node():
    rules = RuleSet()
    rules.lower("Relu", override=True)(lambda x: ops.narrow(x, 0, 0, 1))
    model = parse("g (float[4] x) => (float[4] y) { r = Relu (x)  y = Neg (r) }")
    assert "shape [1] instead of [4]" in verify(model, rules=rules).divergence.detail


def test_given_inputs_are_checked():
    with pytest.raises(InputError, match='no input "picture"'):
        verify(SAMPLE, {"picture": np.zeros(3)})


def test_an_irm_is_checked_against_its_checksums(tmp_path):
    path = tmp_path / "m.irm"
    command("convert", SAMPLE, "-o", path)
    assert command("verify", path).code == 0
    weight = max(
        (v.constant.tobytes() for v in irimport.convert(SAMPLE).graph.initializers), key=len
    )
    path.write_bytes(path.read_bytes().replace(weight, weight[:-4] + b"junk"))
    assert (command("inspect", path).code, command("verify", path).code) == (0, 1)


def test_the_parts_of_a_partition_are_chained(tmp_path):
    (tmp_path / "devices.json").write_text('{"NPU_supported_ops": ["Conv", "Relu"]}')
    command("partition", SAMPLE, "--config", tmp_path / "devices.json", "-o", tmp_path / "parts")
    for target in ([], ["--target", "numpy", "--inputs", SAMPLE_INPUTS]):
        assert "the 2 parts, chained, match" in command("verify", tmp_path / "parts", *target).out
    first = min((tmp_path / "parts").glob("*.onnx"))
    part = onnx.load(first)
    next(node for node in part.graph.node if node.op_type == "Relu").op_type = "Abs"
    onnx.save(part, first)
    assert command("verify", tmp_path / "parts").code == 1


def test_check_rule():
    x, rules = np.float32([1, -2]), RuleSet()
    check_rule("LeakyRelu", [x], {"alpha": 0.5}, opset=6)

    @rules.lower("LeakyRelu", override=True)
    def wrong(x: Value, *, alpha: float) -> Value:
        return ops.elu(x, alpha=alpha)

    with pytest.raises(AssertionError, match=r"first at \[1\]"):
        check_rule("LeakyRelu", [x], {"alpha": 0.5}, rules=rules)
    with pytest.raises(AssertionError, match="dtype float32 instead of float64"):
        check_rule("Neg", [x], expected=-x.astype(float))


@pytest.mark.parametrize("total", ["past + new", "new+past", "2 * past - past + new"])
@pytest.mark.parametrize("dims", [{}, {"past": 3}])
def test_made_up_inputs_honour_a_dimension_that_is_named_by_a_formula(total, dims):
    model = parse("""g (float[b, total] mask, float[b, past] p, float[b, new] x)
        => (float[b, ?] y) { all = Concat <axis = 1> (p, x)  y = Add (all, mask) }""")
    model.graph.input[0].type.tensor_type.shape.dim[1].dim_param = total
    assert verify(model, dims=dims, each_node=True).passed
    sizes = next(candidate_inputs(irimport.load(model).graph.inputs, {}))
    assert sizes["mask"].shape == (2, 32)


def test_inputs_that_are_set_opened_or_told_apart():
    model = parse("""g (float[n] a, float[n] b, bool flag) => (float[?] y) <float[1] w = {2}> {
        joined = Concat <axis = 0> (a, b)  scaled = Mul (joined, w)
        y = Where (flag, scaled, joined) }""")
    options = {"values": {"flag": True}, "as_inputs": ["w"], "dims": {"n": None}}
    assert verify(model, each_node=True, **options).passed
    assert verify(model, {"a": [1.0], "b": [], "w": [3.0]}, each_node=True, **options).passed
    assert verify(model, values={"w": 5.0}, each_node=True).passed
