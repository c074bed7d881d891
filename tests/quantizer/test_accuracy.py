"""Each way to lose less, on a model that needs it."""

import tempfile

import numpy as np
import pytest

import irimport
from irimport import DType
from irimport.quantizer.calibration import calibrate
from irimport.quantizer.compensation import compensated
from irimport.quantizer.equalization import equalized
from irimport.quantizer.placement import place
from irimport.quantizer.preparation import prepared
from irimport.quantizer.samples import spooled
from irimport.quantizer.simulation import integer_scheme
from irimport.targets.numpy.probe import Probe
from tests.support.float_networks import images, kinds, network, snr, snr_of

UNEVEN = np.float32(np.geomspace(1, 200, 8))


@pytest.fixture
def spool():
    with tempfile.TemporaryFile() as file:
        yield lambda model, given: spooled(model, given, file, lambda: None)


def uneven_channels(between):
    """A depthwise layer undoes the great differences between the channels that it gets."""
    rng = np.random.default_rng(0)
    return network(
        f"""g (float[n, 3, 8, 8] x) => (float[n, 8, 8, 8] y) <float k = {{0.5}}> {{
            a = Conv (x, w1)
            {between}
            y = Conv <group = 8, pads = [1, 1, 1, 1]> (b, w2)
        }}""",
        w1=np.float32(rng.standard_normal((8, 3, 1, 1))) * UNEVEN.reshape(8, 1, 1, 1),
        w2=np.float32(rng.standard_normal((8, 1, 3, 3))) / UNEVEN.reshape(8, 1, 1, 1),
    )


BETWEEN = [
    "b = Relu (a)",
    "c = LeakyRelu (a) b = MaxPool <kernel_shape = [3, 3], pads = [1, 1, 1, 1]> (c)",
    "c = Transpose <perm = [0, 1, 3, 2]> (a) d = Relu (c) b = Add (a, d)",
    "b = HardSwish (a)",
    "c = Sigmoid (a) b = Mul (a, c)",
    "c = HardSwish (a) d = Mul (c, k) b = Add (d, k)",
]


@pytest.mark.parametrize("between", BETWEEN)
def test_equalizing_keeps_the_function_and_saves_the_quiet_channels(between, spool):
    source, unseen = uneven_channels(between), images(8, seed=1)
    model = prepared(irimport.convert(source), ())
    even = equalized(model, place(model, (), False), spool(model, images(16)), 8)
    assert even is not model and snr_of(even, source, unseen) > 100
    assert snr_of(irimport.quantize(source, images(32)), source, unseen) > 20


@pytest.mark.parametrize(
    "between", ["b = Tanh (a)", "b = Mul (a, a)", "b = Softmax <axis = 1> (a)"]
)
def test_no_factor_passes_an_op_that_cannot_carry_it(between, spool):
    model = prepared(irimport.convert(uneven_channels(between)), ())
    assert equalized(model, place(model, (), False), spool(model, images(4)), 8) is model


@pytest.mark.parametrize(("pads", "sums"), [(0, 0), (1, 1)])
def test_numbers_after_an_activation_go_into_the_next_layer(pads, sums):
    source = network(
        f"""g (float[n, 3, 8, 8] x) => (y) <float k = {{3}}, float s = {{-0.5}}> {{
            c = Conv (x, w1)
            d = HardSwish (c)
            e = Mul (k, d)
            f = Add (e, s)
            y = Conv <pads = [{pads}, {pads}, {pads}, {pads}]> (f, w2)
        }}""",
        w1=(4, 3, 1, 1),
        w2=(4, 4, 3, 3),
    )
    model = prepared(irimport.convert(source), ())
    assert (kinds(model)["mul"], kinds(model)["add"]) == (0, sums)
    assert snr_of(model, source, images(2)) > 100


def grids_of(source, samples, spool):
    model = prepared(irimport.convert(source), ())
    placement, probe = place(model, (), False), Probe(model.graph)
    given = spool(model, samples)
    return model, placement, probe, given, calibrate(probe, placement, given, DType.INT8)


def test_a_range_leaves_out_what_the_activation_hides_and_rare_outliers(spool):
    source = network(
        "g (float[n, 4096] x) => (y) { a = MatMul (x, w1) b = HardSwish (a) y = MatMul (b, w2) }",
        w1=np.float32(np.eye(4096, 4)),
        w2=(4, 4),
    )
    x = 10 * images(256, shape=(4096,))
    x[0, -1] = 2000
    *_, grids = grids_of(source, x, spool)
    ends = {v.name: (g.scale * (-128 - g.zero), g.scale * (127 - g.zero)) for v, g in grids.items()}
    assert -3.3 < ends["a"][0] < -2.5 and ends["a"][1] > 25
    assert ends["x"][1] < 1000


def test_rounding_errors_cancel_on_correlated_inputs(spool):
    rng = np.random.default_rng(0)
    source = network("g (float[n, 64] x) => (float[n, 16] y) { y = MatMul (x, w) }", w=(64, 16))
    x = np.float32(rng.standard_normal((2, 4000, 4)) @ rng.standard_normal((4, 64)))
    model, placement, probe, given, grids = grids_of(source, np.split(x[0], 8), spool)
    nearest = integer_scheme(model, placement, grids, ())
    ((node, layer),) = placement.layers.items()
    schemes = nearest, compensated(probe, placement, nearest, given)
    before, after = (
        snr(x[1] @ s.weights[node].rounded(), x[1] @ layer.weight.constant) for s in schemes
    )
    assert after > before + 6


def test_the_mean_error_of_a_layer_goes_into_its_bias():
    weight = np.full((256, 2), 0.49 / 127, np.float32)  # All of these round to 0.
    weight[0] = 1
    source = network("g (float[n, 256] x) => (float[n, 2] y) { y = MatMul (x, w) }", w=weight)
    x = 1 + 0.01 * images(48, shape=(256,))
    errors = irimport.build(irimport.quantize(source, x[:32]))(x[32:]) - x[32:] @ weight
    assert abs(errors.mean()) < 0.01


def test_a_few_huge_features_between_float_ops_are_evened_out():
    gain = np.float32([30, *[1] * 15])
    source = network(
        """g (float[n, 16] x) => (y) {
            h = LayerNormalization (x, gain)  a = MatMul (h, w)
            b = Cast <to = 11> (a)  c = Cast <to = 11> (gain)  d = Div (b, c)  y = Sin (d) }""",
        gain=gain,
        w=np.float32(np.random.default_rng(0).standard_normal((16, 16)) / 4 * gain / gain[:, None]),
    )
    result = irimport.quantize(source, images(256, shape=(16,)))
    assert snr_of(result, source, images(16, 1, (16,))) > 25
