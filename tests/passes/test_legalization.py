"""Patterns and decompositions take turns, for targets and exporters alike."""

import numpy as np
import pytest

import irimport
from irimport import Exporter, Target, TensorType, UnsupportedError, Value, ops
from irimport.patterns import call, rewrite, var
from tests.support.graphs import traced
from tests.support.models import SAMPLE, SAMPLE_INPUTS, assert_same, random_array
from tests.support.simplifying import op_types

PRIMITIVES = [op for op in ops.core_ops().values() if op.tier is ops.Tier.PRIMITIVE]


def target_with(op, own):
    """It has the primitives but for `op`, and a pattern that turns that into `own`."""
    pattern = rewrite(call(op, var("x"), var("y")))(lambda x, y: own(x, y))
    target = Target("own", patterns=[pattern])
    for each in PRIMITIVES:
        if each is not op and each.compute and not target.takes(each):
            target.implement(each, each.compute)
    target.implement(own, op.compute)
    return target


@ops.define("own")
def product(x: Value, y: Value) -> TensorType:
    return ops.matmul.infer(x, y)


@ops.define("own")
def times(x: Value, y: Value) -> TensorType:
    return ops.mul.infer(x, y)


def test_a_pattern_sees_what_a_decomposition_gives():
    target, feeds = target_with(ops.matmul, product), dict(np.load(SAMPLE_INPUTS))
    assert "product" in op_types(irimport.convert(SAMPLE, target))
    assert_same(irimport.build(SAMPLE, target)(**feeds), irimport.build(SAMPLE)(**feeds), atol=1e-5)


@pytest.mark.parametrize("op", [ops.mish, ops.gelu, ops.silu])
def test_it_sees_inside_every_op(op):
    x = random_array((2, 3))
    built = irimport.build(traced(op, x), target_with(ops.mul, times))
    assert_same(built(x), irimport.build(traced(op, x))(x), atol=1e-6)


def test_a_lowering_of_a_primitive():
    target, x = Target("no neg"), random_array((2, 3))
    target.implement(ops.mul, np.multiply)
    target.lower(ops.neg)(lambda x: x * -1)
    assert_same(irimport.build(traced(ops.neg, x), target)(x), -x)


def test_an_exporter_refuses_all_that_it_lacks_and_writes_nothing(tmp_path):
    class Sums(Exporter):
        name, ops = "sums", (ops.add,)

        def write(self, model, path):
            path.write_text("written")

    with pytest.raises(UnsupportedError) as caught:
        irimport.save(irimport.load(SAMPLE), tmp_path / "m", exporter=Sums())
    assert {"Conv", "Softmax"} <= {refusal.op_type for refusal in caught.value.refusals}
    assert not (tmp_path / "m").exists()
