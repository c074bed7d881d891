"""Where the matches of a set of patterns overlap, the larger wins."""

import collections
import itertools

import numpy as np
import pytest

import irimport
from irimport import Pass, Target, TensorType, Value, ops
from irimport.patterns import call, rewrite, var
from tests.support.exports import resnet18
from tests.support.graphs import traced
from tests.support.simplifying import op_types

X = var("x")
ARRAY = np.float32([[1, -2, 3]])


def marker(name):
    def infer(*operands: Value) -> TensorType:
        return operands[0].type

    infer.__name__ = name
    return ops.define("test")(infer)


class Patterns:
    """Makes patterns that count their calls."""

    def __init__(self):
        self.calls = collections.Counter()

    def __call__(self, name, expression, *, declines=False):
        op = marker(name)

        def replace(x):
            self.calls[name] += 1
            return None if declines else op(x)

        return rewrite(expression)(replace)


def applied(patterns, function):
    return op_types(Pass.from_patterns("test", patterns)(traced(function, ARRAY)))


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_the_larger_wins_in_any_order_and_each_function_runs_once(order):
    make = Patterns()
    patterns = [
        make("big", call(ops.relu, call(ops.exp, X))),
        make("small", call(ops.exp, X)),
        make("outer", call(ops.relu, X)),
    ]
    left = applied([patterns[i] for i in order], lambda x: ops.exp(ops.relu(ops.exp(x))))
    assert (left, make.calls) == (["big", "small"], {"big": 1, "small": 1})


def test_a_pattern_that_declines_gives_the_next_largest_its_turn():
    make, inner = Patterns(), call(ops.relu, call(ops.exp, X))
    patterns = [
        make("small", call(ops.exp, X)),
        make("middle", inner),
        make("big", call(ops.sin, inner), declines=True),
    ]
    assert applied(patterns, lambda x: ops.sin(ops.relu(ops.exp(x)))) == ["middle", "sin"]
    assert make.calls == {"big": 1, "middle": 1}


def test_the_small_one_applies_where_its_result_is_read_elsewhere():
    make = Patterns()
    patterns = [make("big", call(ops.relu, call(ops.exp, X))), make("small", call(ops.exp, X))]
    assert applied(patterns, lambda x: ops.relu(y := ops.exp(x)) + y) == ["small", "relu", "add"]


def test_a_large_pattern_may_build_on_what_a_small_one_emits():
    make, step = Patterns(), marker("step")
    patterns = [
        rewrite(call(ops.exp, X))(lambda x: step(x)),
        make("small", call(ops.sin, X)),
        make("big", call(ops.relu, call(ops.sin, call(step, X)))),
    ]
    assert applied(patterns, lambda x: ops.relu(ops.sin(ops.exp(x)))) == ["big"]


def test_a_further_sweep_does_not_apply_a_pattern_to_its_own_result():
    make = Patterns()
    patterns = [
        rewrite(call(ops.sin, X))(lambda x: ops.sin(-x)),
        make("big", call(ops.relu, call(ops.exp, X)), declines=True),
        make("small", call(ops.exp, X)),
    ]
    left = applied(patterns, lambda x: ops.relu(ops.exp(ops.sin(x))))
    assert left == ["neg", "sin", "small", "relu"]


def test_every_convolution_of_resnet18_that_a_relu_follows_is_fused():
    def fusing(name, around):
        @ops.define("test")
        def layer(x: Value, *, like: irimport.Type) -> TensorType:
            return like

        layer.name = name
        params = dict.fromkeys(ops.conv.attributes, var())
        expression = around(call(ops.conv, X, var(), var(), **params)).named("y")
        return layer, rewrite(expression)(lambda x, y: layer(x, like=y.type))

    own, patterns = zip(
        fusing("plain", lambda conv: conv),
        fusing("paired", lambda conv: call(ops.relu, conv)),
        strict=True,
    )
    target = Target("test", patterns=patterns)
    target.declare(*own, *ops.core_ops().values())
    counts = collections.Counter(op_types(irimport.convert(resnet18(False), target)))
    assert (counts["paired"], counts["plain"], counts["conv"]) == (9, 11, 0)


def test_what_a_targets_patterns_leave_is_cleaned_up():
    @rewrite(call(ops.exp, X) | call(ops.sin, X))
    def turned(x):
        return ops.transpose(own(ops.transpose(x, perm=(1, 0))), perm=(1, 0))

    own, target = marker("own"), Target("test", patterns=[turned])
    target.declare(own, ops.transpose)
    model = irimport.convert(traced(lambda x: ops.sin(ops.exp(x)), ARRAY), target)
    assert op_types(model) == ["transpose", "own", "own", "transpose"]
