"""A target's own ops: mapped straight from ONNX, and carried through an .irm file."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
import pytest

import irimport
from irimport import (
    Array,
    Dim,
    DType,
    OperandError,
    RuleSet,
    Target,
    TensorType,
    UnsupportedError,
    Value,
    attr,
    ops,
)
from tests.support.models import parse

X = np.float32([[-2, 4]])


@ops.define("acme")
def leak(x: Value, *, slope: float) -> TensorType:
    return x.tensor_type


@ops.define("acme")
def probe(
    x: Value,
    skipped: Value | None = None,
    *,
    rows: Dim,
    axis: ops.Axis,
    dtype: DType,
    mode: Literal["a", "b"],
    table: Array,
    sizes: Sequence[int] = (),
    limit: float | None = None,
    cleared: int | None = 7,
) -> tuple[TensorType, ...]:
    return (x.tensor_type,)


@ops.define("acme")
def positives(x: Value) -> TensorType:
    return TensorType(x.dtype, [None])


def acme(calls=None):
    rules = RuleSet()
    rules.map("LeakyRelu", to=leak, slope=attr("alpha"))
    rules.map("com.acme::Positives", to=positives)

    @rules.lower("com.acme::Probe")
    def _(x):
        fixed = {"dtype": DType.INT8, "mode": "b", "table": np.int8([5]), "cleared": None}
        return probe(x, rows=x.shape[0] * 2, axis=-1, **fixed)

    target = Target("acme", rules=rules)
    target.implement(ops.add, np.add)
    target.implement(ops.reshape, ops.reshape.compute)
    target.implement(leak, lambda x, *, slope: np.where(x < 0, x * slope, x))
    target.implement(positives, lambda x: x[x > 0])

    @target.implement(probe, when=lambda node: node.params["limit"] is None)
    def _(x, skipped, **params):
        calls.append({"skipped": skipped, **params, "table": params["table"].tolist()})
        return (x * 10,)

    return target


def model(nodes):
    return parse(f"g (float[n, 2] x) => (y) {{ {nodes} }}", com_acme=1)


LEAKING = model("v = LeakyRelu <alpha = 0.5> (x)  y = Add (v, x)")


@pytest.fixture
def saved(tmp_path):
    def saved(source):
        irimport.save(irimport.convert(source, acme()), tmp_path / "model.irm")
        return tmp_path / "model.irm"

    return saved


def test_its_rules_win_and_the_rest_arrives_as_core_ops(saved):
    for converted in (irimport.convert(LEAKING, acme()), irimport.load(saved(LEAKING))):
        assert [(n.domain, n.op_type, dict(n.params)) for n in converted.graph.nodes] == [
            ("acme", "leak", {"slope": 0.5}),
            ("", "add", {}),
        ]
        assert irimport.build(converted, acme())(X).tolist() == [[-3, 8]]
    assert irimport.convert(LEAKING).graph.nodes[0].op is ops.leaky_relu


def test_a_file_gives_the_kernel_what_the_source_does(saved):
    source, calls = model("y = com.acme.Probe (x)"), []
    for each in (source, saved(source)):
        assert irimport.build(each, acme(calls))(X).tolist() == [[-20, 40]]
    given = {"rows": 2, "axis": 1, "dtype": DType.INT8, "mode": "b", "table": [5], "sizes": ()}
    assert calls == [given | {"skipped": None, "limit": None, "cleared": None}] * 2


def test_a_file_gets_its_definitions_back_and_can_be_pinned(saved):
    converted = irimport.convert(saved(model("y = com.acme.Probe (x)")), acme(), dims={"n": 3})
    (node,) = converted.graph.nodes
    assert (node.op, node.params["rows"], node.outputs[0].shape) == (probe, 6, (3, 2))


def test_a_size_that_only_the_kernel_knows(saved):
    source = model("v = com.acme.Positives (x)  y = Shape (v)")
    for each in (source, saved(source)):
        assert irimport.build(each, acme())(np.float32([[1, -1], [2, 3]])).tolist() == [3]


def test_another_target_refuses_the_file(saved):
    with pytest.raises(UnsupportedError, match="LeakyRelu .* the target has no acme::leak"):
        irimport.build(saved(LEAKING))


def test_a_definition_that_has_changed_is_reported(saved):
    def renamed(x: Value, *, alpha: float) -> TensorType:
        return x.tensor_type

    def retyped(x: Value, *, slope: float) -> TensorType:
        return TensorType(DType.INT8, x.shape)

    for infer in (renamed, retyped):
        infer.__name__ = "leak"
        target = Target("later")
        target.declare(ops.add, ops.define("acme")(infer))
        with pytest.raises(OperandError, match="acme::leak was defined otherwise"):
            irimport.convert(saved(LEAKING), target)
