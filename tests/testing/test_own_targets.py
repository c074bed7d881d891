"""`verify` and `conformance` on a target that is called in its own way, or that is broken."""

import typing

import numpy as np
import pytest

import irimport
from irimport import Kind, RunError, Target, TensorType, Value, ops
from irimport.testing import conformance, verify
from tests.mappings.tflite.cases.stateful import accumulator
from tests.support.models import parse
from tests.support.tflite_files import file_of

TWO = parse("g (float[n] a, float[n] b) => (c, d) { c = Sub (a, b)  d = Sin (a) }")


class Listed(Target):
    """What it builds takes one list, and returns a dict."""

    def __init__(self):
        super().__init__("listed")
        for op in (ops.add, ops.sub, ops.sin, ops.cos):
            self.implement(op, op.compute)

    def build(self, model):
        program = super().build(model)
        return lambda inputs: {"results": program(*inputs)}

    def call(self, built, inputs):
        return built(list(inputs))["results"]


def test_a_target_says_how_its_model_is_called():
    assert verify(TWO, target=Listed(), each_node=True).passed
    assert conformance(Listed(), operators=["Sub"]).by_operator()["Sub"].keys() == {"passed"}


def test_so_is_a_model_with_state():
    x, source = np.float32([1, 2, 3]), file_of(accumulator())
    ours, reference = irimport.build(source, Listed()), irimport.build(source)
    assert [ours(x).tolist() for _ in range(3)] == [reference(x).tolist() for _ in range(3)]
    assert irimport.backend.run_model(source, [x], target=Listed())[0].shape == (3,)


def broken_for_sin(method):
    def fail(place, nodes):
        if place == method and any(node.op is ops.sin for node in nodes):
            raise KeyError("no sine")

    class Broken(Listed):
        def accepts(self, node):
            fail("accepts", [node])
            return super().accepts(node)

        def build(self, model):
            fail("build", model.graph.nodes)
            built = super().build(model)
            return lambda inputs: fail("call", model.graph.nodes) or built(inputs)

    return Broken()


@pytest.mark.parametrize("method", ["accepts", "build", "call"])
def test_an_exception_fails_one_case(method):
    report = conformance(broken_for_sin(method), operators=["Sin", "Cos"])
    assert report.by_operator() == {"Cos": {"passed": 2}, "Sin": {"wrong": 2}}
    first = report.having("wrong")[0]
    assert first.case.name == "test_sin"
    assert f"KeyError: 'no sine' ({__file__}:" in first.detail


def test_verify_names_the_node_or_the_target():
    assert verify(TWO, target=broken_for_sin("call")).divergence.op_type == "Sin"
    with pytest.raises(RunError, match='target "listed" failed to build the model: KeyError'):
        verify(TWO, target=broken_for_sin("build"))


def test_the_sequence_of_typing():
    @ops.define("acme")
    def pool(
        x: Value, *, window: typing.Sequence[int], scales: typing.Sequence[float] | None = None
    ) -> TensorType:
        return x.tensor_type

    assert [each.kind for each in pool.attributes.values()] == [Kind.INTS, Kind.FLOATS]
