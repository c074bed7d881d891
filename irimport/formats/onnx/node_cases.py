"""The test cases that come with `onnx`."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases


def read_node_cases() -> Iterator[dict[str, Any]]:
    """The fields of a `Case` for each node case, by name."""
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        every: Any = None  # In place of an op type.
        tests: dict[str, Any] = {test.name: test for test in collect_testcases(every)}
    for name, test in sorted(tests.items()):
        # An "expanded" case holds the function body of the operator that its namesake tests.
        node = tests.get(name.partition("_expanded")[0], test).model.graph.node[-1]
        yield {
            "name": name,
            "model": test.model,
            "data_sets": [(_plain(inputs), _plain(outputs)) for inputs, outputs in test.data_sets],
            "rtol": test.rtol,
            "atol": test.atol,
            "operator": node.op_type,
        }


def _plain(values: Sequence[Any]) -> list[Any]:
    return [numpy_helper.to_array(v) if isinstance(v, onnx.TensorProto) else v for v in values]
