"""Running a model with subgraphs in each of the ways that copy or store them."""

import re
import tempfile
from pathlib import Path

import numpy as np

import irimport
from tests.support.models import NUMPY_TARGETS, assert_same, oracle


def programs(model):
    """`model` built for each NumPy target, directly and from an .irm file."""
    converted = irimport.convert(model)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        irimport.save(converted, path := Path(folder, "model.irm"))
        for source in (converted, path):
            for target in NUMPY_TARGETS:
                yield irimport.backend.prepare(source, target=target)


def assert_runs(model, *calls, expected=None):
    """Each of `calls`, a list of inputs, gives its entry in `expected` or what onnxruntime does."""
    names = [value.name for value in model.graph.input]
    feeds = [dict(zip(names, map(_as_input, call), strict=True)) for call in calls]
    expected = expected or [oracle(model, feed) for feed in feeds]
    for program in programs(model):
        assert_same([list(program.run(feed)) for feed in feeds], expected)


def _as_input(given):
    return given if given is None or isinstance(given, list) else np.asarray(given)


def op_types(model):
    """The names of the ops that `model` converts to."""
    return {node.op_type for node in irimport.convert(model).graph.walk()}


def output_types(model):
    """The inferred types of the outputs, with `?` for each size that has no name."""
    return [re.sub(r"\?\d+", "?", str(v.type)) for v in irimport.convert(model).graph.outputs]
