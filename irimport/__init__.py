"""Take ONNX, TFLite and PyTorch models to a framework, an engine, or another format.

The public API is the names here, and those of `ops`, `dims`, `patterns`, `queries`, `modules`,
`kit`, `backend` and `testing`.
"""

import importlib
from typing import TYPE_CHECKING, Any

from irimport import moved, ops, patterns  # noqa: F401
from irimport.api import (
    build,
    convert,
    draw,
    extract,
    generate,
    load,
    merge,
    partition,
    queries,
    save,
    simplify,
    to_onnx,
    upgrade,
    weight_report,
)
from irimport.api.devices import Device
from irimport.api.partition import Partition
from irimport.core.graph import CoreGraph, CoreModel, CoreNode, Value
from irimport.core.rebuild import Rebuilder
from irimport.core.sizes import SizeReader
from irimport.exporter import Exporter
from irimport.files import replacing
from irimport.ir import (
    Array,
    Attribute,
    AttributeDef,
    Dim,
    DType,
    Expr,
    Folding,
    Graph,
    GraphValue,
    IRAttribute,
    IRFunction,
    IRGraph,
    IRModel,
    IRNode,
    IROpDef,
    IRTensor,
    IRValue,
    Kind,
    MapType,
    Metadata,
    Model,
    Node,
    OperandDef,
    OptionalType,
    Provenance,
    Quantization,
    Role,
    Scope,
    SequenceType,
    SourceFormat,
    SparseTensorType,
    State,
    Tensor,
    TensorType,
    Type,
    dims,
)
from irimport.ir.errors import (
    FileError,
    InputError,
    InvalidModelError,
    IRImportError,
    LimitError,
    OperandError,
    PluginError,
    RuleError,
    RunError,
    UnsupportedError,
)
from irimport.ir.names import Names
from irimport.passes.definition import Pass, rebuild
from irimport.rules import (
    NodeContext,
    RuleSet,
    Subgraph,
    attr,
    attr_or_input,
    formula,
    load_rules,
    operand,
    save_rules,
)
from irimport.surgery.partition import Part
from irimport.targets import Program, Target
from irimport.targets.files import load_target

if TYPE_CHECKING:
    from irimport import kit, modules
    from irimport.api.quantize import quantize
    from irimport.formats.onnx.builder import OnnxBuilder
    from irimport.quantizer.report import QuantizationReport
    from irimport.testing import compare

__all__ = [
    "Array",
    "Attribute",
    "AttributeDef",
    "CoreGraph",
    "CoreModel",
    "CoreNode",
    "DType",
    "Device",
    "Dim",
    "Exporter",
    "Expr",
    "FileError",
    "Folding",
    "Graph",
    "GraphValue",
    "IRAttribute",
    "IRFunction",
    "IRGraph",
    "IRImportError",
    "IRModel",
    "IRNode",
    "IROpDef",
    "IRTensor",
    "IRValue",
    "InputError",
    "InvalidModelError",
    "Kind",
    "LimitError",
    "MapType",
    "Metadata",
    "Model",
    "Names",
    "Node",
    "NodeContext",
    "OnnxBuilder",
    "OperandDef",
    "OperandError",
    "OptionalType",
    "Part",
    "Partition",
    "Pass",
    "PluginError",
    "Program",
    "Provenance",
    "Quantization",
    "QuantizationReport",
    "Rebuilder",
    "Role",
    "RuleError",
    "RuleSet",
    "RunError",
    "Scope",
    "SequenceType",
    "SizeReader",
    "SourceFormat",
    "SparseTensorType",
    "State",
    "Subgraph",
    "Target",
    "Tensor",
    "TensorType",
    "Type",
    "UnsupportedError",
    "Value",
    "attr",
    "attr_or_input",
    "build",
    "compare",
    "convert",
    "dims",
    "draw",
    "extract",
    "formula",
    "generate",
    "kit",
    "load",
    "load_rules",
    "load_target",
    "merge",
    "modules",
    "operand",
    "ops",
    "partition",
    "patterns",
    "quantize",
    "queries",
    "rebuild",
    "replacing",
    "save",
    "save_rules",
    "simplify",
    "to_onnx",
    "upgrade",
    "weight_report",
]

_HOMES = {
    "OnnxBuilder": "formats.onnx.builder",
    "QuantizationReport": "quantizer.report",
    "compare": "testing",
    "quantize": "api.quantize",
}


def __getattr__(name: str) -> Any:
    """What is slow to import, or seldom needed, loads on first use."""
    if name in ("backend", "kit", "modules", "testing"):
        return importlib.import_module(f"{__name__}.{name}")
    if name in _HOMES:
        return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
