"""Quantized models as ONNX files, in onnxruntime with and without its optimizations."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper

import irimport
from irimport import UnsupportedError
from irimport.formats.tflite.format import TFLITE
from tests.support.cases import FAULTS, read_case
from tests.support.commands import command
from tests.support.models import default_session, oracle, parse, random_array
from tests.support.quantizing import qdq_model
from tests.support.tflite_files import (
    Net,
    Op,
    T,
    assert_close,
    coded,
    coded_result,
    drawn,
    file_of,
    one,
    result,
    stored,
)
from tests.support.writing import assert_runs, checked, counts, written

CONVOLUTION = FAULTS / "int8_tflite_onnx_size"


def tensor_in(path):
    return numpy_helper.to_array(onnx.load_tensor(path))


def assert_within(steps, proto, feeds, expected):
    for session in (oracle, default_session):
        assert_close(session(proto, feeds), expected, steps)


def assert_like_litert(net, opset=None):
    model = irimport.load(file_of(net))
    feeds = {value.name: x.data for value, x in zip(model.graph.inputs, net.inputs, strict=True)}
    proto = checked(model, opset)
    assert_within(1, proto, feeds, TFLITE.oracle(model)(feeds))
    return proto


def with_arrays(text, opset=18, **arrays):
    model = parse(text, opset=opset)
    model.graph.initializer.extend(numpy_helper.from_array(a, name) for name, a in arrays.items())
    return model


@pytest.mark.parametrize("exact", [False, True])
def test_a_convolution_is_qdq_unless_it_is_to_be_exact(exact, tmp_path):
    path, flags = tmp_path / "m.onnx", ["--exact"] * exact
    assert command("convert", CONVOLUTION / "model.tflite", "-o", path, *flags).code == 0
    proto, data = onnx.load(path), CONVOLUTION / "test_data_set_0"
    feeds = {proto.graph.input[0].name: tensor_in(data / "input_0.pb")}
    assert_within(0 if exact else 1, proto, feeds, [tensor_in(data / "output_0.pb")])
    if exact:
        assert "ConvInteger" in counts(proto)
    else:
        expected = {"Transpose": 2, "DequantizeLinear": 2, "Conv": 1, "QuantizeLinear": 1}
        assert counts(proto) == expected
        (weight,) = (each for each in proto.graph.initializer if len(each.dims) == 4)
        assert weight.data_type == onnx.TensorProto.INT8


@pytest.mark.parametrize("exact", [False, True])
def test_the_file_has_the_scales_of_its_inputs_and_outputs(exact):
    model = irimport.load(CONVOLUTION / "model.tflite")
    graph = irimport.to_onnx(model, exact=exact).graph
    numbers = {each.name: numpy_helper.to_array(each) for each in graph.initializer}
    notes = {
        note.tensor_name: {p.key: numbers[p.value] for p in note.quant_parameter_tensor_names}
        for note in graph.quantization_annotation
    }
    assert notes == {
        x.name: {
            "SCALE_TENSOR": x.quantization.scales[0],
            "ZERO_POINT_TENSOR": x.quantization.zero_points[0],
        }
        for x in (*model.graph.inputs, *model.graph.outputs)
    }


@pytest.mark.parametrize("opset", [13, 18, 21])
def test_int8_layers_run_as_integers_and_do_not_saturate(opset, tmp_path):
    """The greatest data meets the greatest weights, and two readers share a tensor."""
    x = T(drawn("float32", 1, 4, 4, 16, low=0.8, high=1))
    q, y, total, out = (result("int8", reach / 255, -128) for reach in (1, 17, 18, 18))
    weight = stored(drawn("int8", 16, 1, 1, 16, low=100), np.full(16, 1 / 127))
    bias = stored(np.zeros(16, np.int32), np.full(16, 1 / 127 / 255))
    nodes = [
        Op("QUANTIZE", [x], [q]),
        Op("CONV_2D", [q, weight, bias], [y], {"stride_h": 1, "stride_w": 1}),
        Op("ADD", [y, q], [total]),
        Op("RESHAPE", [total, [-1]], [out]),
    ]
    proto = assert_like_litert(Net([x], [out], nodes), opset)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(tmp_path / "optimized.onnx")
    onnxruntime.InferenceSession(proto.SerializeToString(), options)
    assert "QLinearConv" in counts(tmp_path / "optimized.onnx")


def test_a_product_of_two_computed_tensors_does_not_saturate():
    x, other = T(np.ones((8, 32), np.float32)), T(drawn("int8", 32, 8, low=100), 1 / 127)
    q, y = result("int8", 1 / 255, -128), result("int8", 32 / 255, -128)
    nodes = [Op("QUANTIZE", [x], [q]), Op("BATCH_MATMUL", [q, other], [y])]
    out = result("int8", 40 / 255, -128)
    assert_like_litert(Net([x, other], [out], [*nodes, Op("QUANTIZE", [y], [out])]))


@pytest.mark.parametrize(
    ("op_type", "dtype", "others", "options"),
    [
        ("ABS", "int8", [], {}),
        ("LEAKY_RELU", "int8", [], {"alpha": 0.2}),
        ("PRELU", "int8", [stored(drawn("int8", 8), 0.01, 3)], {}),
        ("SQUARED_DIFFERENCE", "int8", [coded("int8", 8)], {}),
        ("SUM", "int8", [[1]], {}),
        ("HARD_SWISH", "uint8", [], {}),
        ("RELU6", "int16", [], {}),
        ("EXP", "int16", [], {}),
    ],
)
def test_integer_arithmetic_takes_at_most_six_nodes(op_type, dtype, others, options):
    case = one(op_type, [coded(dtype, 5, 8), *others], coded_result(dtype, 12), **options)
    assert len(assert_like_litert(case.net).graph.node) <= 6


@pytest.mark.parametrize("exact", [False, True])
@pytest.mark.parametrize("is_stored", [False, True])
@pytest.mark.parametrize("dtypes", [("uint8", "int8"), ("int8", "uint8")])
@pytest.mark.parametrize(
    ("op_type", "shape"), [("MatMulInteger", (16, 16)), ("ConvInteger", (16, 16, 1, 1))]
)
def test_mixed_integer_products_are_exact(op_type, shape, dtypes, is_stored, exact):
    a, b = (drawn(dtype, *shape, low=np.iinfo(dtype).max - 20) for dtype in dtypes)
    inputs = f"{a.dtype}{list(shape)} a" + ("" if is_stored else f", {b.dtype}{list(shape)} b")
    text = f"g ({inputs}) => (int32{list(shape)} y) {{ y = {op_type}(a, b) }}"
    source = with_arrays(text, **({"b": b} if is_stored else {}))
    wide = [x.astype(np.int32).reshape(16, 16) for x in (a, b)]
    expected = wide[0] @ (wide[1].T if op_type == "ConvInteger" else wide[1])
    proto = irimport.to_onnx(irimport.convert(source), exact=exact)
    feeds = {"a": a} if is_stored else {"a": a, "b": b}
    assert_runs(proto, feeds, [expected.reshape(shape)])


@pytest.mark.parametrize("exact", [False, True])
@pytest.mark.parametrize("last", ["y = MatMul(d, w)", "y = Gemm(d, w, b)"])
def test_what_the_pass_quantized_makes_does_not_saturate(last, exact):
    source = with_arrays(
        f"""g (uint8[4, 32] x) => (uint8[4, 8] z) <float s = {{0.01}}, float t = {{1.5}}> {{
            d = DequantizeLinear(x, s)
            w = DequantizeLinear(weight, s)
            {last}
            z = QuantizeLinear(y, t)
        }}""",
        weight=drawn("int8", 32, 8, low=100),
        b=random_array(8),
    )
    feeds = {"x": drawn("uint8", 4, 32, low=200)}
    proto = irimport.to_onnx(irimport.convert(source, passes="quantized"), exact=exact)
    assert_within(1, proto, feeds, [irimport.build(source)(**feeds)])


def weight_only(dtype, rank, scale):
    x, weight = T(drawn("float32", *[2, 3, 64][-rank:])), stored(drawn(dtype, 32, 64), scale)
    floats, y = result("float32", shape=(32, 64)), result("float32")
    nodes = [
        Op("DEQUANTIZE", [weight], [floats]),
        Op("FULLY_CONNECTED", [x, floats, None], [y], {"keep_num_dims": True}),
    ]
    expected = x.data @ (weight.data.astype(np.float32) * np.reshape(scale, (-1, 1))).T
    return irimport.load(file_of(Net([x], [y], nodes))), x.data, expected.astype(np.float32)


@pytest.mark.parametrize("opset", [None, 17, 21])
@pytest.mark.parametrize("scale", [0.01, np.linspace(0.01, 0.02, 32)], ids=["tensor", "channel"])
@pytest.mark.parametrize("rank", [2, 3])
@pytest.mark.parametrize("dtype", ["int8", "int4", "int2"])
def test_a_weight_only_layer_is_computed_in_floats(dtype, rank, scale, opset):
    model, x, expected = weight_only(dtype, rank, scale)
    proto = checked(model, opset)
    assert_runs(proto, {model.graph.inputs[0].name: x}, [expected])
    assert proto.opset_import[0].version == (opset or (21 if dtype == "int4" else 18))


@pytest.mark.parametrize("rank", [2, 3])
@pytest.mark.parametrize("has_bias", [False, True])
def test_int16_activations_are_not_rounded_to_bytes(rank, has_bias):
    x, weight = coded("int16", *[2, 3, 64][-rank:]), stored(drawn("int8", 32, 64), 0.002)
    bias = stored(drawn("int64", 32), x.scale * 0.002) if has_bias else None
    case = one("FULLY_CONNECTED", [x, weight, bias], coded_result("int16", 8), keep_num_dims=True)
    assert assert_like_litert(case.net).opset_import[0].version == 21


def test_narrow_activations_ask_for_their_opset():
    source = parse("""g (float[4] x) => (float[4] y) <float s = {0.5}, int4 z = {1}> {
        q = QuantizeLinear(x, s, z)
        y = DequantizeLinear(q, s, z)
    }""")
    assert written(source, {"x": random_array(4)}).opset_import[0].version == 21
    with pytest.raises(UnsupportedError, match="ONNX has int4 from opset 21 on"):
        irimport.to_onnx(irimport.convert(source), opset=17)


@pytest.mark.parametrize("opset", [None, 21, 23])
def test_a_pool_of_dequantized_int8_loads(opset):
    case = read_case(FAULTS / "int8_dequantize_default_session")
    proto = checked(irimport.convert(case.model), opset)
    for (x,), expected in case.data_sets:
        assert_runs(proto, {"x": x}, expected)


@pytest.mark.parametrize(
    "nodes",
    [
        "e = Transpose(d)",
        "e = Reshape(d, flat)",
        "e = Slice(d, zero, one, one)",
        "e = Squeeze(d, zero)",
        "e = Unsqueeze(d, one)",
        "e, i = MaxPool<kernel_shape = [2, 2]>(d)",
        "t = Transpose(d) e = Reshape(t, flat)",
        "t = Transpose(d) r = QuantizeLinear(t, s, z) u = DequantizeLinear(r, s, z) e = Add(t, u)",
    ],
)
def test_no_movement_of_dequantized_int8_fails_at_opset_21(nodes):
    source = parse(f"""g (float[1, 2, 4, 4] x) => (float[] y) <float s = {{0.1}}, int8 z = {{-3}},
        int64[1] flat = {{-1}}, int64[1] zero = {{0}}, int64[1] one = {{1}}> {{
        q = QuantizeLinear(x, s, z)
        d = DequantizeLinear(q, s, z)
        {nodes}
        y = Tanh(e)
    }}""")
    written(source, {"x": random_array((1, 2, 4, 4))}, opset=21)


def test_the_pass_qdq_keeps_the_types_of_the_source():
    x, weight = T(drawn("float32", 2, 16)), stored(drawn("int8", 8, 16), 0.01)
    q, y = result("int8", 0.03), result("int8", 0.1)
    nodes = [Op("QUANTIZE", [x], [q]), Op("FULLY_CONNECTED", [q, weight, None], [y])]
    data = file_of(Net([x], [y], nodes))
    lowered = irimport.convert(data, passes="qdq")
    assert {node.op_type for node in lowered.graph.nodes} == {"quantize", "dequantize", "linear"}
    ours, exact = (irimport.build(model)(x.data) for model in (lowered, data))
    assert np.abs(ours.astype(int) - exact).max() <= 1
    dtypes = {each.data_type for each in checked(lowered).graph.initializer}
    assert dtypes == {onnx.TensorProto.FLOAT, onnx.TensorProto.INT8}


@pytest.mark.parametrize(
    ("body", "opset"),
    [
        ("y = Conv (x, w, b)", 11),
        ("y = Conv (x, floats)", None),
        ("y = ConvTranspose (x, floats)", None),
        ("p = MaxPool <kernel_shape = [2, 2]> (x)  y = Conv (p, floats)", None),
        ("p = Flatten <axis = 3> (x)  y = Gemm (p, rows, float_b)", None),
        ("p = Flatten <axis = 3> (x)  q = MatMul (p, rows)  y = Add (q, float_b)", None),
    ],
)
def test_a_float_weight_between_integers_is_not_rounded(body, opset):
    """One large element leaves the others no step of an int8 weight."""
    model = qdq_model(body, dtype=np.uint8, y_scale=0.01, y_zero=128)
    for name, shape in (("floats", (4, 4, 3, 3)), ("rows", (4, 4))):
        weight = random_array(shape) / 20
        weight.flat[0] = 100
        model.graph.initializer.append(numpy_helper.from_array(weight, name))
    x = np.random.default_rng(0).integers(0, 30, (2, 4, 4, 4), np.uint8)
    proto = checked(irimport.convert(model), opset)
    assert_within(1, proto, {"codes": x}, [irimport.build(model)(x)])
