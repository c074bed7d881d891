"""Memory plans, tried by running models inside their arenas."""

import numpy as np
import pytest

import irimport
from irimport import InputError, dims, queries
from tests.support.corpus import corpus_inputs, corpus_model
from tests.support.exports import resnet18
from tests.support.models import SAMPLE, assert_same, oracle, parse, random_array


def run_in_arena(model, plan, feeds):
    """The outputs of an engine that keeps every value where `plan` says, and skips the views."""
    arena, graph = np.full(plan.size, 255, np.uint8), model.graph
    pairs = (pair for v in graph.inputs for pair in zip(v.shape, feeds[v.name].shape, strict=True))
    sizes = {dim.name: size for dim, size in pairs if not isinstance(dim, int)}

    def sized(dim):
        if isinstance(dim, tuple):
            return tuple(map(sized, dim))
        return dims.evaluate(dim, sizes) if isinstance(dim, irimport.Expr) else dim

    def at(value):
        if value in plan.offsets:
            return np.ndarray(sized(value.shape), value.dtype.numpy, arena, plan.offsets[value])
        return compute(value.producer)[0] if value.producer else value.constant

    def compute(node):
        params = {name: sized(each) for name, each in node.params.items()}
        results = node.op.compute(*(v and at(v) for v in node.inputs), **params)
        return results if node.op.signature.returns_tuple else [results]

    for value in graph.inputs:
        at(value)[...] = feeds[value.name]
    for node in graph.nodes:
        own = [value for value in node.outputs if value not in plan.views]
        for value in own:  # A result that overlaps an operand would spoil it here.
            at(value)[...] = 99
        for value, result in zip(node.outputs, compute(node), strict=True):
            if value in own:
                at(value)[...] = result
    return [at(value) for value in graph.outputs]


def check(source, feeds, sizes=None, **options):
    model = irimport.convert(source)
    plan = queries.memory_plan(model, sizes, **options)
    assert not any(offset % options.get("alignment", 64) for offset in plan.offsets.values())
    assert_same(run_in_arena(model, plan, feeds), oracle(source, feeds), atol=1e-4)
    return plan


VIEWS = """m (float[4, 16] x) => (float[] flat, float[] rows, float[] columns, float[] t, float[] b)
    <int64[1] all = {64}, int64[1] zero = {0}, int64[1] one = {1}, int64[1] three = {3}> {
    y = Exp(x)
    flat = Reshape(y, all)
    rows = Slice(y, one, three, zero)
    columns = Slice(y, one, three, one)
    t = Transpose(y)
    a, b = Split <num_outputs = 2> (y)
}"""


@pytest.mark.parametrize(
    ("alignment", "shared"),
    [(64, {"flat", "rows", "b"}), (128, {"flat", "b"}), (256, {"flat"})],
)
def test_a_view_shares_memory_if_it_is_consecutive_and_aligned(alignment, shared):
    plan = check(parse(VIEWS), {"x": random_array((4, 16))}, alignment=alignment)
    assert {value.name for value in plan.views} - {"a"} == shared


def test_a_view_keeps_its_memory_in_use():
    text = """m (float[4, 16] x) => (float[64] z) <int64[1] all = {64}> {
        y = Exp(x)
        flat = Reshape(y, all)
        a = Sin(flat)
        b = Cos(a)
        z = Add(b, flat)
    }"""
    plan = check(parse(text), {"x": random_array((4, 16))})
    assert plan.size == plan.peak == 3 * 256


def test_what_a_loop_reads_lasts_through_it():
    text = """m (float[16] x, int64 n) => (float[16] z) {
        y = Exp(x)
        z = Loop(n, "", x) <body = g (int64 i, bool go, float[16] s) => (bool on, float[16] r) {
            on = Identity(go)
            a = Add(s, y)
            b = Sin(a)
            r = Cos(b)
        }>
    }"""
    model = irimport.convert(parse(text))
    offsets = queries.memory_plan(model).offsets
    (body,) = next(node.subgraphs for node in model.graph.nodes if node.subgraphs)
    inner = {offsets[value] for node in body.nodes for value in node.outputs}
    assert offsets[model.graph.value("y")] not in inner
    assert offsets[body.inputs[-1]] != offsets[body.outputs[-1]]


def test_open_sizes_are_given_by_name():
    for model in (irimport.load(SAMPLE), irimport.convert(SAMPLE)):
        one, four = (queries.memory_plan(model, {"batch": n}) for n in (1, 4))
        assert four.peak == 4 * one.peak > 0
        with pytest.raises(InputError, match='needs the size of dimension "batch"'):
            queries.memory_plan(model)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("m (float[4] x) => (int64[] y) { y = NonZero(x) }", "known only at run time"),
        ("m (float[?] x) => (float[] y) { y = Exp(x) }", "pin its shape"),
        ("m (string[2] x) => (string[2] y) { y = Identity(x) }", "cannot hold"),
    ],
)
def test_a_value_of_unknown_size_is_refused(text, message):
    with pytest.raises(InputError, match=message):
        queries.memory_plan(irimport.convert(parse(text)))


@pytest.mark.slow
def test_resnet18_needs_little_more_than_its_peak():
    feeds = {"image": random_array((1, 3, 224, 224))}
    plan = check(resnet18(dynamo=False), feeds, {"batch": 1, "height": 224, "width": 224})
    assert plan.peak == 2 * 64 * 112 * 112 * 4
    assert plan.size <= 1.1 * plan.peak


@pytest.mark.slow
def test_minilm_needs_little_more_than_its_peak():
    for feeds in corpus_inputs("minilm"):
        batch, length = feeds["input_ids"].shape
        sizes = {"batch_size": batch, "sequence_length": length}
        plan = check(corpus_model("minilm"), feeds, sizes)
        assert plan.size <= 1.1 * plan.peak
