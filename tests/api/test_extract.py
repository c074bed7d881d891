import numpy as np
import onnx
import pytest

import irimport
from irimport import InputError, UnsupportedError
from tests.support.models import assert_gives, assert_same, parse, run_written

X = np.float32([[1, -2], [-3, 4]])
WHOLE = parse("""m (float[n, 2] x, bool c) => (float[n, 2] y) <float[2] w = {10, 20}> {
    a = Relu(x)
    b = Add(a, w)
    left, right = Split <axis = 1, num_outputs = 2> (b)
    d = Concat <axis = 1> (right, left)
    y = If(c) <
        then_branch = yes () => (float[n, 2] t) { t = Sub(d, a) },
        else_branch = no () => (float[n, 2] e) { e = Neg(w) }>
}""")


def assert_runs(model, feeds, expected):
    proto = irimport.to_onnx(model)
    onnx.checker.check_model(proto, full_check=True)
    assert [value.name for value in proto.graph.input] == list(feeds)
    assert_same(run_written(proto, feeds), expected)
    assert_gives(model, feeds, expected, targets=["numpy"])


def scaler(factor, opset=21):
    """Everything in it has the same name whatever the factor."""
    model = parse(
        f"""m (float[n, 2] x, bool c) => (float[n, 2] y) <float w = {{{factor}}}> {{
            a = local.Outer(x)
            y = If(c) <
                then_branch = yes () => (float[n, 2] a_1) {{ a_1 = Mul(a, w) }},
                else_branch = no () => (float[n, 2] e) {{ e = Neg(a) }}>
        }}
        <domain: "local", opset_import: ["": {opset}]>
        Inner (v) => (r) {{ k = Constant <value_float = {factor}.0> ()  r = Add(v, k) }}
        <domain: "local", opset_import: ["local": 1]> Outer (v) => (r) {{ r = local.Inner(v) }}
        """,
        opset,
        local=1,
    )
    model.graph.node[0].name = "call"
    return model


def test_a_submodel_has_typed_ends_and_shares_weights():
    whole = irimport.load(WHOLE)
    part = irimport.extract(whole, "a", ["right", "b"])
    assert [str(value.type) for value in part.graph.outputs] == ["float32[n, 1]", "float32[n, 2]"]
    assert part.graph.initializers[0].initializer is whole.graph.initializers[0].initializer
    assert_runs(part, {"a": X}, [X[:, 1:] + 20, X + np.float32([10, 20])])


def test_ends_default_to_those_of_the_model():
    assert_runs(irimport.extract(WHOLE, outputs="a"), {"x": X}, [np.maximum(X, 0)])


def test_what_a_subgraph_captures_is_needed():
    with pytest.raises(InputError, match='also depend on "x"'):
        irimport.extract(WHOLE, ["d", "c"])
    part = irimport.extract(WHOLE, ["d", "a", "c"])
    assert_same(
        run_written(irimport.to_onnx(part), {"d": 3 * X, "a": X, "c": np.array(True)}), [2 * X]
    )


def test_a_weight_or_one_result_of_a_node_can_become_an_input():
    feeds = {"left": np.float32([[7], [8]]), "a": X, "w": np.float32([0, 1])}
    assert_runs(irimport.extract(WHOLE, list(feeds), "d"), feeds, [np.float32([[-1, 7], [5, 8]])])


def test_wrong_names_and_merging_converted_models_are_refused():
    with pytest.raises(InputError, match='no value called "rihgt". Did you mean "right"'):
        irimport.extract(WHOLE, outputs="rihgt")
    with pytest.raises(InputError, match="needs an output"):
        irimport.extract(WHOLE, outputs=[])
    with pytest.raises(UnsupportedError, match="a converted model cannot be merged"):
        irimport.merge([irimport.convert(scaler(2))])


def test_merging_resolves_every_kind_of_clash():
    merged = irimport.merge([scaler(2), scaler(3)], {"x": "y"})
    assert [value.name for value in merged.graph.outputs] == ["y"]
    feeds = {"x": X, "c": np.array(True), "c_1": np.array(True)}
    assert_runs(merged, feeds, [((X + 2) * 2 + 3) * 3])
    assert_runs(merged, feeds | {"c_1": np.array(False)}, [-((X + 2) * 2 + 3)])


def test_a_model_merges_with_itself():
    model, yes = irimport.load(scaler(2)), np.array(True)
    merged = irimport.merge([model, model], {"x": "y"})
    assert (len(merged.functions), len(merged.graph.initializers)) == (2, 1)
    assert_runs(merged, {"x": X, "c": yes, "c_1": yes}, [((X + 2) * 2 + 2) * 2])


def test_by_default_inputs_of_one_name_are_one():
    merged = irimport.merge([scaler(2), scaler(3)])
    assert_runs(merged, {"x": X, "c": np.array(True)}, [(X + 2) * 2, (X + 3) * 3])


def test_models_that_are_not_joined_keep_their_sizes_apart():
    merged, yes = irimport.merge([scaler(2), scaler(3)], {}), np.array(True)
    feeds = {"x": X, "c": yes, "x_1": X[:1], "c_1": yes}
    assert_runs(merged, feeds, [(X + 2) * 2, (X[:1] + 3) * 3])


def test_opsets_may_differ_where_the_ops_do_not():
    def unary(op_type, opset):
        return parse(f"m (float[n, 2] x) => (float[n, 2] y) {{ y = {op_type}(x) }}", opset)

    merged = irimport.merge([unary("Relu", 14), unary("Neg", 18)], {"x": "y"})
    assert_runs(merged, {"x": X}, [-np.maximum(X, 0)])
    with pytest.raises(UnsupportedError, match='opset 11 and another of 18, and "Softmax"'):
        irimport.merge([unary("Softmax", 11), unary("Neg", 18)], {"x": "y"})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"connect": {"c": "y"}}, r'"y" is float32\[n, 2\], and cannot be joined to input "c"'),
        ({"connect": {"y": "x"}}, 'output "x" cannot be joined to input "y"'),
        ({"outputs": ["a"]}, 'has an output called "a"'),
        ({"outputs": []}, "needs an output"),
    ],
)
def test_a_wrong_join_is_named(options, message):
    with pytest.raises(InputError, match=message):
        irimport.merge([scaler(2), scaler(3)], **options)
