"""ONNX's Backend API, for any target: NumPy in, NumPy out."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import onnx
from onnx.backend.base import BackendRep, namedtupledict

from irimport.api.loading import ModelSource
from irimport.api.running import ArrayRunner
from irimport.ir.errors import InputError
from irimport.ir.tensors import as_array
from irimport.sources.onnx.format import ONNX
from irimport.sources.onnx.single_node import single_node_model
from irimport.targets import Target

__all__ = ["PreparedModel", "prepare", "run_model", "run_node", "supports_device"]


class PreparedModel(BackendRep):
    """A model that is ready to run any number of times."""

    def __init__(self, runner: ArrayRunner) -> None:
        self._runner = runner
        self._outputs = namedtupledict("Outputs", [value.name for value in runner.graph.outputs])

    def run(self, inputs: Any, **options: Any) -> tuple[Any, ...]:
        """The outputs, by position or name, for a list of inputs, a dict of them, or one array."""
        if options:
            raise InputError(f"run takes no option {min(options)}")
        given = inputs if isinstance(inputs, Sequence | Mapping) else [inputs]
        return self._outputs(*self._runner(given))


def supports_device(device: str) -> bool:
    """Whether models can be prepared for `device`; only "CPU" is."""
    return device.partition(":")[0] == "CPU"


def prepare(
    model: ModelSource, device: str = "CPU", *, target: str | Target = "numpy", **options: Any
) -> PreparedModel:
    """Convert and build a model, given as a path or a `ModelProto`. `options` go to `convert`."""
    if not supports_device(device):
        raise InputError(f"the backend runs on the CPU, not on {device}; a target goes in target=")
    return PreparedModel(ArrayRunner(model, target, **options))


def run_model(
    model: ModelSource, inputs: Any, device: str = "CPU", **options: Any
) -> tuple[Any, ...]:
    """Prepare a model and run it once."""
    return prepare(model, device, **options).run(inputs)


def run_node(
    node: onnx.NodeProto,
    inputs: Sequence[Any],
    device: str = "CPU",
    outputs_info: object = None,  # noqa: ARG001 (part of the Backend API; types are inferred)
    *,
    opset_version: int | None = None,
    **options: Any,
) -> tuple[Any, ...]:
    """Run one node on arrays, at `opset_version` or else the newest."""
    given = dict(zip(filter(None, node.input), map(as_array, inputs), strict=True))
    model = single_node_model(node, given, opset_version or ONNX.newest_opset(node.domain) or 1)
    return run_model(model, given, device, **options)
