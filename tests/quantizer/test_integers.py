"""Models whose activations are quantized too."""

import numpy as np
import pytest

import irimport
from irimport import DType, InputError
from tests.support import litert
from tests.support.float_networks import blocks, images, kinds, network, snr, snr_of
from tests.support.models import default_session, oracle
from tests.support.writing import checked

UNSEEN = images(16, seed=1)


@pytest.fixture(scope="module")
def quantized():
    return irimport.quantize(blocks(), images(32))


def test_everything_between_the_ends_is_int8_with_a_scale_for_each_channel(quantized):
    found = kinds(quantized)
    assert (found["quantized_conv"], found["quantized_matmul"], found["conv"]) == (4, 1, 0)
    assert found["quantize"] == found["dequantize"] == 2  # The ends, and around hard_swish.
    first = next(node for node in quantized.graph.nodes if node.op_type == "quantized_conv")
    x, _, _, weight, scales, *_ = first.inputs
    assert (x.dtype, weight.dtype, scales.shape) == (DType.INT8, DType.INT8, (8,))
    ends = [*quantized.graph.inputs, *quantized.graph.outputs]
    assert [str(v.type) for v in ends] == ["float32[n, 3, h, w]", "float32[n, 5]"]
    assert snr_of(quantized, blocks(), UNSEEN) > 35


def test_each_file_gives_the_result_in_its_own_runtime_and_at_another_size(quantized, tmp_path):
    other = images(3, seed=2, shape=(3, 6, 10))
    expected = [oracle(blocks(), {"x": x})[0] for x in (UNSEEN, other)]
    proto, data = checked(quantized), litert.written(quantized)
    assert {"QuantizeLinear", "Conv"} <= {node.op_type for node in proto.graph.node}
    assert litert.operators(data)["DEQUANTIZE"] == 1
    irimport.save(quantized, tmp_path / "m.irm")
    for x, wanted, (in_litert,) in zip(
        (UNSEEN, other), expected, litert.run(data, [[UNSEEN], [other]]), strict=True
    ):
        assert snr(default_session(proto, {"x": x})[0], wanted) > 30
        assert snr(in_litert, wanted) > 30
        assert snr(irimport.build(tmp_path / "m.irm")(x), wanted) > 30


def test_int16_activations_are_closer(quantized):
    wide = irimport.quantize(blocks(), images(32), activations="int16")
    conv = next(node for node in wide.graph.nodes if node.op_type == "quantized_conv")
    assert (conv.inputs[0].dtype, conv.inputs[3].dtype) == (DType.INT16, DType.INT8)
    expected, bar = oracle(blocks(), {"x": UNSEEN})[0], snr_of(quantized, blocks(), UNSEEN) + 3
    assert snr(irimport.build(wide)(UNSEEN), expected) > bar
    assert snr(default_session(checked(wide), {"x": UNSEEN})[0], expected) > bar
    assert snr(litert.run(litert.written(wide), [[UNSEEN]])[0][0], expected) > bar


@pytest.mark.parametrize("how", [{"integer_ends": True}, {"passes": "quantized:ends=true"}])
def test_integer_ends_tell_their_scales(how):
    model = irimport.quantize(blocks(), images(16), **how)
    (x,), (y,) = model.graph.inputs, model.graph.outputs
    assert x.dtype is y.dtype is DType.INT8
    given = np.clip(np.rint(UNSEEN / x.quantization.scales) + x.quantization.zero_points, -128, 127)
    result = irimport.build(model)(np.int8(given)) - np.array(y.quantization.zero_points)
    assert snr(result * y.quantization.scales, irimport.build(blocks())(UNSEEN)) > 30


@pytest.mark.parametrize(("glob", "left"), [("block", 3), ("block.*wise", 1), ("/stem/Conv", 1)])
def test_excluded_layers_keep_their_floats(glob, left):
    model = irimport.quantize(blocks(), images(8), exclude=glob)
    floats = [node for node in model.graph.nodes if node.op_type == "conv"]
    assert len(floats) == left and all(node.inputs[1].initializer for node in floats)
    assert snr_of(model, blocks(), UNSEEN) > 30


def test_a_glob_that_matches_nothing_is_refused():
    with pytest.raises(InputError, match='"blok" matches no scope.* "stem"'):
        irimport.quantize(blocks(), images(2), exclude=["blok"])


def test_a_quantized_model_has_nothing_to_quantize(quantized):
    with pytest.raises(InputError, match="nothing to quantize"):
        irimport.quantize(quantized, images(2))


def test_the_report_is_measured_on_the_samples_that_were_held_back():
    samples, reports, steps = images(16), [], []
    samples[[7, 15]] *= 10  # Clipped, since no scale has seen them.
    model = irimport.quantize(
        blocks(), iter(samples), report=reports.append, progress=lambda *step: steps.append(step)
    )
    (report,) = reports
    assert (report.calibrated, report.held_back) == (14, 2)
    assert report.outputs["y"] == pytest.approx(snr_of(model, blocks(), samples[[7, 15]]), abs=0.01)
    assert report.outputs["y"] < 10 and len(report.layers) == 5
    assert steps == [(done + 1, len(steps)) for done in range(len(steps))]


def test_the_report_names_the_layer_that_loses_most():
    model = network(
        """g (float[n, 4] x) => (float[n, 4] y) {
            ["/first/Gemm"] a = Gemm (x, w1)
            ["/Sin"] b = Sin (a)
            ["/second/Gemm"] y = Gemm (b, w2)
        }""",
        w1=np.float32(np.eye(4) - 0.25),
        w2=(4, 4),
    )
    common = 100 * images(64, 1, (1,))  # The layer cancels it, but it leaves the rest few steps.
    reports, x = [], images(64, shape=(4,)) + common
    irimport.quantize(model, x, report=reports.append)
    (worst, low), (best, high) = reports[0].layers
    assert (worst, best) == ("first", "second") and low < high - 10
    assert '"first"' in str(reports[0])


def test_masks_and_normalizations_stay_in_floats():
    model = network(
        """g (int64[n, 6] ids, float[n, 1, 6] mask) => (float[n, 6, 16] y) {
            e = Gather (table, ids)
            h = LayerNormalization (e, gain)
            q = MatMul (h, w1)
            k = MatMul (h, w2)
            kt = Transpose <perm = [0, 2, 1]> (k)
            scores = MatMul (q, kt)
            masked = Add (scores, mask)
            p = Softmax (masked)
            mixed = MatMul (p, h)
            y = MatMul (mixed, w3)
        }""",
        table=(100, 16),
        gain=np.ones(16, np.float32),
        **dict.fromkeys(("w1", "w2", "w3"), (16, 16)),
    )
    rng = np.random.default_rng(0)
    ids, mask = rng.integers(0, 100, (24, 6)), np.zeros((24, 1, 6), np.float32)
    mask[:, :, 4:] = np.finfo(np.float32).min
    for skip in ((), ["fusion"]):
        result = irimport.quantize(model, zip(ids[:16], mask[:16], strict=True), skip=skip)
        assert snr_of(result, model, ids[16:], mask[16:]) > 22
        assert all(v.dtype is DType.INT8 for v in result.graph.initializers if v.size > 200)


def test_layers_in_branches_and_loops_are_quantized():
    model = network(
        """g (float[n, 8] x, bool flag) => (float[n, 8] y) <int64 count = {3}, bool go = {1}> {
            a = If (flag) <
                then_branch = t () => (float[n, 8] r) { r = MatMul (x, w1) },
                else_branch = e () => (float[n, 8] s) { s = Neg (x) }>
            y = Loop (count, go, a) <body = b (int64 i, bool c, float[n, 8] v) => (d, u) {
                d = Identity (c)
                m = MatMul (v, w2)
                u = Tanh (m)
            }>
        }""",
        w1=(8, 8),
        w2=(8, 8),
    )
    x = images(128, shape=(8,))
    result = irimport.quantize(model, [(row, index % 2 == 0) for index, row in enumerate(x)])
    assert kinds(result)["quantized_matmul"] == 2
    assert snr_of(result, model, images(8, 1, (8,)), np.array(True)) > 25
    with pytest.raises(InputError, match="no sample reaches"):
        irimport.quantize(model, [(row, False) for row in x])


def test_a_float16_model_keeps_its_ends():
    rng = np.random.default_rng(0)
    model = network(
        "g (float16[n, 8] x) => (y) { a = MatMul (x, w1) b = Relu (a) y = MatMul (b, w2) }",
        **{name: np.float16(rng.standard_normal((8, 8))) for name in ("w1", "w2")},
    )
    result = irimport.quantize(model, images(256, shape=(8,)))
    assert kinds(result).items() >= {"cast": 2, "quantize": 1, "quantized_matmul": 2}.items()
    assert snr_of(result, model, np.float16(images(8, 1, (8,)))) > 25


def test_a_dead_channel_keeps_its_bias():
    weight = np.float32([[1, 1], [1e-12, 0]])
    model = network(
        "g (float[n, 2] x) => (float[n, 2] y) { y = Gemm <transB = 1> (x, w, b) }",
        w=weight,
        b=np.float32([0, 2]),
    )
    result = irimport.quantize(model, images(8, shape=(2,)))
    assert kinds(result)["quantized_matmul"] == 1
    assert irimport.build(result)(np.float32([[0, 0]]))[0, 1] == pytest.approx(2, abs=0.03)
