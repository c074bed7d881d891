"""Writing models as ONNX, and holding the files against onnxruntime."""

import onnx

import irimport
from irimport.api.simplify import operator_counts
from tests.support.graphs import traced
from tests.support.models import assert_same, default_session, oracle


def checked(model, opset=None):
    """The proto of a model. It passes the full check."""
    proto = irimport.to_onnx(model, opset=opset)
    onnx.checker.check_model(proto, full_check=True)
    return proto


def counts(proto):
    return dict(operator_counts(irimport.load(proto)))


def assert_runs(written, feeds, expected, **tolerances):
    """onnxruntime gives `expected`, both with its optimizations off and in a default session."""
    assert_same(oracle(written, feeds), expected, **tolerances)
    assert_same(default_session(written, feeds), expected, **tolerances)


def assert_alike(source, written, *feeds, **tolerances):
    for each in feeds:
        assert_runs(written, each, oracle(source, each), **tolerances)


def written(source, *feeds, opset=None, **tolerances):
    """`source` converted and written. In onnxruntime it gives on `feeds` what the source does."""
    proto = checked(irimport.convert(source), opset)
    assert_alike(source, proto, *feeds, **tolerances)
    return proto


def simplified(source, *feeds, **options):
    """The same by way of `simplify`."""
    proto = checked(irimport.simplify(source, **options))
    assert_alike(source, proto, *feeds)
    return proto


def assert_writes(function, *arrays, opset, dynamic=False, **tolerances):
    """What `function` emits gives in onnxruntime what its kernels give. Returns the counts."""
    model = traced(function, *arrays, dynamic=dynamic)
    proto = checked(model, opset)
    feeds = {value.name: x for value, x in zip(model.graph.inputs, arrays, strict=True)}
    assert_runs(proto, feeds, list(irimport.backend.prepare(model).run(feeds)), **tolerances)
    return counts(proto)
