"""ONNX's Backend API, for any target: NumPy in, NumPy out."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import onnx
from onnx.backend.base import BackendRep, namedtupledict

from irimport.api.convert import convert
from irimport.api.extensions import TargetLike
from irimport.api.load import ModelSource
from irimport.api.runner import ArrayRunner
from irimport.formats.onnx.format import ONNX
from irimport.formats.onnx.graph import standard_domain
from irimport.formats.onnx.node_inputs import node_inputs
from irimport.formats.onnx.single_node import single_node_model
from irimport.ir.errors import InputError, InvalidModelError, LimitError, UnsupportedError

__all__ = ["PreparedModel", "is_compatible", "prepare", "run_model", "run_node", "supports_device"]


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


def is_compatible(
    model: ModelSource, device: str = "CPU", *, target: TargetLike = "numpy", **options: Any
) -> bool:
    """Whether the model converts for `target`, on a device that is supported."""
    if not supports_device(device):
        return False
    try:
        convert(model, target, **options)
    except (UnsupportedError, InvalidModelError, LimitError):
        return False
    return True


def prepare(
    model: ModelSource, device: str = "CPU", *, target: TargetLike = "numpy", **options: Any
) -> PreparedModel:
    """Convert and build whatever `load` takes. `options` are those of `convert`."""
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
    inputs: Sequence[Any] | Mapping[str, Any],
    device: str = "CPU",
    outputs_info: object = None,  # noqa: ARG001 (part of the Backend API; types are inferred)
    *,
    opset_version: int | None = None,
    **options: Any,
) -> tuple[Any, ...]:
    """Run one node on inputs in order or by name, at `opset_version` or else the newest."""
    opset = opset_version or ONNX.newest_opset(standard_domain(node.domain)) or 1
    given, types = node_inputs(node, inputs, opset)
    return run_model(single_node_model(node, types, opset), given, device, **options)
