"""What holds for the flat module and for the tree alike."""

import io
import math

import numpy as np
import onnx
import pytest

import irimport
from tests.support.corpus import corpus_inputs, corpus_model
from tests.support.models import assert_same, oracle, parse, random_array, with_weights

torch = pytest.importorskip("torch")

pytestmark = pytest.mark.parametrize("target", ["torch", "torch.nn"])


def tensors(feeds, dtype=torch.float32):
    made = {name: torch.from_numpy(np.array(x)) for name, x in feeds.items()}
    return {name: x.to(dtype) if x.is_floating_point() else x for name, x in made.items()}


def masked(kind="float", code=1, least=-3.4e38):
    return parse(f"""net ({kind}[n, 3] x, int64[n, 3] mask) => (y) {{
        one = Constant <value = {kind} {{{1.0 if code == 1 else 15360}}}> ()
        least = Constant <value = {kind} {{{least}}}> ()
        shown = Cast <to = {code}> (mask)
        hidden = Sub (one, shown)
        bias = Mul (least, hidden)
        scores = Add (x, bias)
        weights = Softmax (scores)
        square = Transpose (shown)
        y = MatMul (weights, square)
    }}""")


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("model", [masked(), masked("float16", 10, 64511)], ids=["32", "16"])
def test_casts_and_constants_follow_the_module(target, model, dtype):
    x, mask = random_array((2, 3)), np.array([[1, 0, 1], [1, 1, 0]])
    y = irimport.build(model, target).to(dtype)(**tensors({"x": x, "mask": mask}, dtype))
    assert y.dtype is dtype
    assert_same(y.float().numpy(), oracle(masked(), {"x": x, "mask": mask})[0], rtol=0, atol=0.02)


def test_a_bitcast_keeps_its_width_in_another_type(target):
    model = parse(
        """net (float[2] x) => (bits, y) {
            bits = BitCast <to = 6> (x)
            one = Constant <value = int32 {8388608}> ()
            more = Add (bits, one)
            y = BitCast <to = 1> (more)
        }""",
        26,
    )
    bits, y = irimport.build(model, target).double()(torch.tensor([1.0, -2.0]).double())
    assert bits.tolist() == [0x3F800000, -0x40000000]
    assert (y.dtype, y.tolist()) == (torch.float64, [2, -4])


@pytest.mark.slow
@pytest.mark.parametrize("name", ["minilm", "magika", "ocr_cls", "silero"])
def test_the_corpus_in_double(target, name):
    path, feeds = corpus_model(name), corpus_inputs(name)[-1]
    if "attention_mask" in feeds:
        feeds["attention_mask"][0, 3:] = 0
    with torch.no_grad():
        results = irimport.build(path, target).double()(**tensors(feeds, torch.float64))
    results = results if isinstance(results, tuple) else [results]
    assert {y.dtype for y in results} == {torch.float64}
    assert_same([y.float().numpy() for y in results], oracle(path, feeds), rtol=1e-3, atol=1e-4)


def test_a_range_of_floats_needs_no_float64(target):
    from torch.utils._python_dispatch import TorchDispatchMode

    class Without64(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            result = function(*args, **kwargs or {})
            assert getattr(result, "dtype", None) is not torch.float64, function
            return result

    model = parse("net (float a, float b, float c) => (y) { y = Range (a, b, c) }")
    feeds = {"a": np.float32(0), "b": np.float32(0.6), "c": np.float32(0.2)}
    module = irimport.build(model, target)
    with Without64():
        y = module(**tensors(feeds))
    assert_same(y.numpy(), np.array([0, 0.2, 0.4, 0.6], np.float32))
    with pytest.raises(irimport.RunError):
        module(*torch.tensor([0.0, 1.0, 0.0]))


@pytest.mark.parametrize("shape", [(600,), (1, 600), (20, 30), (2, 10, 30)])
@pytest.mark.parametrize(
    ("kind", "rtol"), [("float", 1e-3), ("float16", 1e-3), ("bfloat16", 2**-7)]
)
def test_gelu_in_the_negative_tail(target, shape, kind, rtol):
    x = torch.from_numpy(np.linspace(-5, 0, 600).reshape(shape)).to(getattr(torch, kind))
    exact = np.vectorize(lambda v: v * math.erfc(-v / math.sqrt(2)) / 2)(x.double().numpy())
    model = parse(f"net ({kind}{list(shape)} x) => (y) {{ y = Gelu (x) }}")
    y = irimport.build(model, target)(x)
    assert y.is_contiguous()
    assert y.dtype is x.dtype
    assert_same(y.double().numpy(), exact, rtol=rtol, atol=1e-7)


def test_every_output_owns_its_memory(target):
    model = with_weights(
        """net (float[2, 2] x, seq(float[2]) s, bool flag) => (a, b, c, d, e, f, g, h, i, j, s) {
            a = Identity (x)
            b = Transpose (x)
            c = Relu (x)
            d = Flatten <axis = 0> (c)
            e, f = Split <num_outputs = 2> (c)
            first = Constant <value_int = 0> ()
            g = SequenceAt (s, first)
            h = If (flag) <
                then_branch = t () => (r) { r = Identity (c) },
                else_branch = o () => (r) { r = Neg (c) }
            >
            i = Gather (x, first)
            j = Gather (w, first)
        }""",
        w=(2, 2),
    )
    module, x, item = irimport.build(model, target), torch.ones(2, 2), torch.ones(2)
    *outputs, (listed,) = module(x, [item], torch.tensor(True))
    held = [x, item, module.w, *outputs, listed]
    assert len({tensor.untyped_storage().data_ptr() for tensor in held}) == len(held)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_a_trace_leaves_sizes_open(target):
    model = parse("""net (float[n, m] x) => (y, shape) {
        start = Constant <value_ints = [0]> ()
        end = Constant <value_ints = [4]> ()
        y = Slice (x, start, end)
        shape = Shape (y)
    }""")
    traced = torch.jit.trace(irimport.build(model, target), torch.ones(3, 2))
    for rows in (2, 7):
        x = random_array((rows, 5))
        assert_same([y.numpy() for y in traced(torch.from_numpy(x))], oracle(model, {"x": x}))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("way", ["trace", "onnx"])
def test_a_trace_leaves_open_the_sizes_that_data_tells(target, way):
    model = parse("""net (float limit, int64[2] shape) => (steps, filled) {
        start = Constant <value_float = 0.0> ()
        delta = Constant <value_float = 0.5> ()
        steps = Range (start, limit, delta)
        filled = Expand (limit, shape)
    }""")
    module, example = irimport.build(model, target), (torch.tensor(1.0), torch.tensor([1, 2]))
    feeds = {"limit": np.array(2.2, np.float32), "shape": np.array([3, 4])}
    if way == "trace":
        traced = torch.jit.trace(module, example)
        actual = [y.numpy() for y in traced(*map(torch.from_numpy, feeds.values()))]
    else:
        file = io.BytesIO()
        torch.onnx.export(module, example, file, dynamo=False, input_names=list(feeds))
        actual = oracle(onnx.load_from_string(file.getvalue()), feeds)
    assert_same(actual, oracle(model, feeds))
