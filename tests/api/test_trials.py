"""A target gets the nodes that it takes only together, as its patterns and passes fuse them."""

import pytest

import irimport
from irimport import Device, Target, ops
from irimport.patterns import call, rewrite, var
from tests.support.models import assert_same, parse, random_array, with_weights
from tests.support.partitions import chained_in_numpy, layout

X = {"x": random_array((2, 4, 6, 6))}
SCALE = "s = Constant<value = float {0.0625}>()  z = Constant<value = int8 {0}>()"


@ops.define("chip")
def layer(x: irimport.Value, weight: irimport.Value) -> irimport.TensorType:
    return x.tensor_type


@rewrite(
    call(
        ops.quantize,
        call(ops.matmul, call(ops.dequantize, var("x"), var(), var()), var("weight")),
        var(),
        var(),
        dtype=var(),
    ),
    shared=True,
)
def fused(x, weight):
    return layer(x, weight)


CHIP = Target("chip", patterns=[fused])
CHIP.declare(layer, ops.quantize)


def quantized_layers(rest, outputs="y", **domains):
    """Two layers, with `rest` between them to make q of the codes p."""
    text = f"""g (float[N, 4, 6, 6] x) => ({outputs}) {{ {SCALE}
        a = QuantizeLinear(x, s, z)  b = DequantizeLinear(a, s, z)
        c = MatMul(b, w)  p = QuantizeLinear(c, s, z)
        {rest}
        d = DequantizeLinear(q, s, z)  e = MatMul(d, w)  y = QuantizeLinear(e, s, z) }}"""
    model = with_weights(text, w=(6, 6))
    model.opset_import.extend(parse("g () => () {}", **domains).opset_import[1:])
    return model


def partitioned(source, target, **limits):
    partition = irimport.partition(source, [Device("NPU", target, **limits), Device("CPU")])
    for part in partition.parts:
        if part.device == "NPU":
            irimport.convert(part.model, target)
    expected = irimport.backend.prepare(source).run(X)
    assert_same(chained_in_numpy(partition, X), list(expected))
    return partition


def short(partition):
    """The layout, spelt alike for a source and for its converted model."""
    return [text.lower().replace("linear", "") for text in layout(partition)]


@pytest.fixture(params=[irimport.load, irimport.convert], ids=["source", "converted"])
def opened(request):
    return request.param


def test_a_model_that_converts_is_one_part(opened):
    partition = partitioned(opened(quantized_layers("q = Identity(p)")), CHIP)
    assert [part.device for part in partition.parts] == ["NPU"]


def test_fused_nodes_stay_together(opened):
    assert short(partitioned(opened(quantized_layers("q = Neg(p)")), CHIP)) == [
        "npu: quantize dequantize matmul quantize",
        "cpu: neg",
        "npu: dequantize matmul quantize",
    ]


def test_a_node_that_is_fused_for_one_reader_runs_again_for_another(opened):
    source = quantized_layers("q = Identity(p)  other = Tanh(b)", "y, other")
    partition = partitioned(opened(source), CHIP)
    assert short(partition)[1:] == ["cpu: dequantize tanh"]
    assert partition.parts[1].inputs == ["a"]


def test_a_limit_on_weights_cuts_between_fused_nodes(opened):
    source = quantized_layers(
        "h = DequantizeLinear(p, s, z)  m = MatMul(h, v)  q = QuantizeLinear(m, s, z)"
    )
    source.graph.initializer.extend(with_weights("g () => () {}", v=(6, 6)).graph.initializer)
    partition = partitioned(opened(source), CHIP, max_weight_bytes=200)
    assert [part.device for part in partition.parts] == ["NPU"] * 3


def test_an_operator_without_a_rule_does_not_hide_the_fusions():
    source = quantized_layers("q = com.acme.Mystery(p)", com_acme=1)
    types = {"q": irimport.TensorType(irimport.DType.INT8, [None, 4, 6, 6])}
    partition = irimport.partition(source, [Device("NPU", CHIP), Device("CPU")], types=types)
    assert short(partition)[1:] == ["cpu: mystery", "npu: dequantize matmul quantize"]


def test_what_a_target_s_passes_remove_goes_with_the_layer(opened):
    target = Target("folding", passes=["fold_weights", "channels_last"])
    target.declare(ops.conv, ops.transpose, ops.reshape, parameters=["channels_last"])
    text = """g (float[N, 4, 6, 6] x) => (y) {
        a = Conv(x, w)  b = BatchNormalization(a, c, c, c, c)  t = Tanh(b)
        d = Conv(t, w)  y = BatchNormalization(d, c, c, c, c) }"""
    partition = partitioned(opened(with_weights(text, w=(4, 4, 1, 1), c=(4,))), target)
    assert [(part.device, len(part.nodes)) for part in partition.parts] == [
        ("NPU", 2),
        ("CPU", 1),
        ("NPU", 2),
    ]


def test_shape_arithmetic_goes_with_the_reshape_that_it_dissolves_into():
    target = Target("shaping")
    target.declare(ops.reshape, ops.relu)
    source = parse("""g (float[N, 4, 6, 6] x) => (y) {
        a = Relu(x)  shape = Shape<end=1>(a)  rest = Constant<value_ints = [-1]>()
        both = Concat<axis=0>(shape, rest)  b = Reshape(a, both)  y = Tanh(b) }""")
    assert layout(partitioned(source, target)) == ["NPU: Relu Shape Concat Reshape", "CPU: Tanh"]
