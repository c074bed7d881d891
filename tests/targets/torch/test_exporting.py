"""A built module exports again, with open sizes, wherever its original does."""

import runpy

import numpy as np
import pytest

import irimport
from tests.support import sixteen_bits, zoo
from tests.support.cases import FAULTS, read_case
from tests.support.corpus import needs
from tests.support.models import assert_same, default_session, parse, random_array

torch = pytest.importorskip("torch")

pytestmark = pytest.mark.filterwarnings("ignore")
each_target = pytest.mark.parametrize("target", ["torch", "torch.nn"])
each_exporter = pytest.mark.parametrize(
    "dynamo", [False, pytest.param(True, marks=pytest.mark.exhaustive)]
)

RECURRENT = ("lstm", "gru", "encodec")
"""`torch.export` fixes the length that `nn.LSTM` and `nn.GRU` see, in the originals too."""


def through_onnx(module, example, inputs, path, open_axes=(), *, dynamo=False):
    """What onnxruntime gives for `inputs`, on the file that was exported with `example`."""
    if dynamo:
        needs("onnxscript")
    names = [f"input_{index}" for index in range(len(inputs))]
    axes = dict(zip(names, open_axes, strict=False))
    options = {} if dynamo else {"dynamic_axes": axes, "output_names": ["first"]}
    tensors = tuple(torch.from_numpy(np.array(x)) for x in example)
    torch.onnx.export(module, tensors, path, input_names=names, dynamo=dynamo, **options)
    read = {value.name for value in irimport.load(path).graph.inputs}
    return default_session(path, {k: x for k, x in zip(names, inputs, strict=True) if k in read})


@each_target
@each_exporter
@pytest.mark.parametrize("name", ["topk_not_exportable", "rms_norm_no_torchscript_export"])
def test_a_fault_exports_to_onnx(name, dynamo, target, tmp_path):
    case = read_case(FAULTS / name)
    (inputs, expected), module = case.data_sets[0], irimport.build(case.model, target)
    assert_same(through_onnx(module, inputs, inputs, tmp_path / "m.onnx", dynamo=dynamo), expected)


@each_target
def test_grouped_attention_exports_with_torchscript(target, tmp_path):
    text = "net (float[1, 4, n, 8] q, float[1, 2, n, 8] k) => (y) { y = Attention (q, k, k) }"
    model = parse(text, 23)
    example, inputs = ([random_array((1, h, n, 8)) for h in (4, 2)] for n in (3, 5))
    module, axes = irimport.build(model, target), [{2: "n"}] * 2
    (y,) = through_onnx(module, example, inputs, tmp_path / "m.onnx", axes)
    assert_same(y, irimport.build(model)(*inputs))


@each_target
def test_ops_that_become_rare_calls_export_with_torchscript(target, tmp_path):
    model = parse("""net (float[3] x, bool[3] a, bool[3] b) => (y) {
        either = Xor (a, b)
        smooth = Celu <alpha = 2.0> (x)
        gated = Gelu (x)
        y = Where (either, smooth, gated)
    }""")
    inputs = [np.float32([-1, -2, 1]), np.array([True, True, False]), np.array([False, True, True])]
    (y,) = through_onnx(irimport.build(model, target), inputs, inputs, tmp_path / "m.onnx")
    assert_same(y, irimport.build(model)(*inputs))


@each_target
@pytest.mark.exhaustive
def test_attention_with_a_trained_mask_exports(target, tmp_path):
    case = zoo.zoo_case("deberta_v2")
    (inputs, expected), module = case.data_sets[0], irimport.build(case.model, target)
    results = through_onnx(module, inputs, inputs, tmp_path / "m.onnx", dynamo=True)
    assert_same(results, expected, rtol=1e-3, atol=1e-3)


def test_generated_top_k_exports_and_keeps_equal_elements_in_order(tmp_path):
    model = parse("""net (float[40] x) => (y, places) {
        k = Constant <value_ints = [20]> ()
        y, places = TopK (x, k)
    }""")
    irimport.generate(model, tmp_path)
    module, x = runpy.run_path(tmp_path / "model.py")["load"](), np.ones(40, np.float32)
    assert module(torch.from_numpy(x))[1].tolist() == list(range(20))
    assert through_onnx(module, [x], [x], tmp_path / "m.onnx")[1].tolist() == list(range(20))


@each_target
@pytest.mark.parametrize(
    "make",
    [sixteen_bits.rotary_angles, sixteen_bits.left_padded_attention, sixteen_bits.integer_product],
)
def test_the_casts_for_16_bits_can_be_traced(make, target, tmp_path):
    model, inputs = make()
    module, expected = irimport.build(model, target), irimport.build(model)(*inputs)
    (y,) = through_onnx(module, inputs, inputs, tmp_path / "m.onnx")
    assert sixteen_bits.error_of(y, expected) < 1e-3


@each_target
@pytest.mark.exhaustive
@pytest.mark.parametrize("name", zoo.NAMES)
def test_the_zoo_exports(name, target, tmp_path):
    case, found = zoo.zoo_case(name), zoo.architecture(name)
    (example, _), (inputs, expected) = case.data_sets
    module, names = irimport.build(case.model, target), irimport.load(case.model).graph.inputs
    axes = [found.open_axes()[value.name.removesuffix(".1")] for value in names]
    results = through_onnx(module, example, inputs, tmp_path / "m.onnx", axes)
    assert_same(results, expected, rtol=1e-3, atol=1e-3)

    inputs, expected = case.data_sets[name not in RECURRENT]
    shapes = tuple(dict.fromkeys(each, torch.export.Dim.AUTO) for each in axes)
    program = torch.export.export(module, tuple(map(torch.tensor, example)), dynamic_shapes=shapes)
    results = program.module()(*map(torch.tensor, inputs))
    results = results if isinstance(results, tuple) else [results]
    assert_same([y.detach().numpy() for y in results], expected, rtol=1e-3, atol=1e-3)
