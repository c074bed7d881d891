"""Import ONNX models into any deep-learning framework.

The names here, those of `ops`, `dims`, `backend` and `testing`, are the public API.
"""

import importlib
from typing import Any

from irimport import ops
from irimport.api import build, convert, load, save
from irimport.ir import (
    Array,
    AttributeDef,
    Dim,
    DType,
    Expr,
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
    OperandDef,
    OptionalType,
    SequenceType,
    SourceFormat,
    SparseTensorType,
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
from irimport.ops.core.graph import CoreGraph, CoreModel, CoreNode, Value
from irimport.rules import (
    NodeContext,
    RuleSet,
    Subgraph,
    attr,
    attr_or_input,
    load_rules,
    operand,
    save_rules,
)
from irimport.targets import Program, Target

__all__ = [
    "Array",
    "AttributeDef",
    "CoreGraph",
    "CoreModel",
    "CoreNode",
    "DType",
    "Dim",
    "Expr",
    "FileError",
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
    "NodeContext",
    "OperandDef",
    "OperandError",
    "OptionalType",
    "PluginError",
    "Program",
    "RuleError",
    "RuleSet",
    "RunError",
    "SequenceType",
    "SourceFormat",
    "SparseTensorType",
    "Subgraph",
    "Target",
    "TensorType",
    "Type",
    "UnsupportedError",
    "Value",
    "attr",
    "attr_or_input",
    "build",
    "convert",
    "dims",
    "load",
    "load_rules",
    "operand",
    "ops",
    "save",
    "save_rules",
]


def __getattr__(name: str) -> Any:
    """`backend` and `testing` import onnx, which is slow, so they load on first use."""
    if name in ("backend", "testing"):
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
