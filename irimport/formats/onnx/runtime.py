"""onnxruntime, as something to compare with. No result of irimport's ever comes from it."""

from __future__ import annotations

import contextlib
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import onnx

from irimport.formats.onnx.exactness import ROUNDING_OPERATORS, make_exact
from irimport.formats.onnx.writer import write_file
from irimport.ir import IRModel
from irimport.ir.errors import PluginError, RunError
from irimport.ir.quotes import printable


class Session:
    """A model in onnxruntime, whose graph optimizations are off unless it is `optimized`.

    An optimized session has the default options, and is given the model as it is.

    Attributes:
        remark: Where onnxruntime was kept from rounding, if anywhere.
    """

    remark = ""

    def __init__(self, model: IRModel, *, optimized: bool = False) -> None:
        try:
            import onnxruntime
        except ImportError as error:
            raise PluginError('comparing needs onnxruntime: install the extra "verify"') from error
        options = onnxruntime.SessionOptions()
        if not optimized:
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.log_severity_level = 4
        # A copy of our own: the model may be in memory, or have data behind links that are refused.
        self._folder = tempfile.TemporaryDirectory()
        path = Path(self._folder.name, "model.onnx")
        write_file(model, path)
        providers = ["CPUExecutionProvider"]
        operators = ((node.domain, node.op_type) for node in model.graph.walk())
        if not optimized and any(operator in ROUNDING_OPERATORS for operator in operators):
            proto, exact = onnx.load(path, load_external_data=False), path.with_name("exact.onnx")
            if places := make_exact(proto):
                with contextlib.suppress(Exception):  # The model as it is may still load.
                    exact.write_bytes(proto.SerializeToString())
                    self._session = onnxruntime.InferenceSession(exact, options, providers)
                    self.remark = (
                        f"onnxruntime itself rounds in {' and '.join(places)}, "
                        "so it was given an exact form of the model"
                    )
                    return
        try:
            self._session = onnxruntime.InferenceSession(path, options, providers)
        except Exception as error:
            raise RunError(f"onnxruntime cannot load the model: {_text(error)}") from error

    def __call__(self, inputs: Mapping[str, Any]) -> list[Any]:
        """Every output."""
        try:
            return list(self._session.run(None, dict(inputs)))
        except Exception as error:
            raise RunError(f"onnxruntime cannot run the model: {_text(error)}") from error


def _text(error: Exception) -> str:
    return printable(" ".join(str(error).split()))[:600]
