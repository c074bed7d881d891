"""The framework-neutral IR: interfaces, types, dimensions and one concrete graph."""

from irimport.ir.definitions import AttributeDef, IROpDef, OperandDef
from irimport.ir.dims import Dim, Expr
from irimport.ir.dtypes import Array, DType
from irimport.ir.formats import SourceFormat
from irimport.ir.graph import Attribute, Graph, GraphValue, Model, Node
from irimport.ir.interfaces import (
    IRAttribute,
    IRFunction,
    IRGraph,
    IRModel,
    IRNode,
    IRValue,
    Metadata,
)
from irimport.ir.kinds import Kind
from irimport.ir.order import topological_order
from irimport.ir.provenance import Folding, Provenance, Role
from irimport.ir.quantization import Quantization
from irimport.ir.scopes import Scope
from irimport.ir.state import State
from irimport.ir.tensors import IRTensor, SparseTensor, Tensor
from irimport.ir.types import (
    MapType,
    OptionalType,
    SequenceType,
    SparseTensorType,
    TensorType,
    Type,
)

__all__ = [
    "Array",
    "Attribute",
    "AttributeDef",
    "DType",
    "Dim",
    "Expr",
    "Folding",
    "Graph",
    "GraphValue",
    "IRAttribute",
    "IRFunction",
    "IRGraph",
    "IRModel",
    "IRNode",
    "IROpDef",
    "IRTensor",
    "IRValue",
    "Kind",
    "MapType",
    "Metadata",
    "Model",
    "Node",
    "OperandDef",
    "OptionalType",
    "Provenance",
    "Quantization",
    "Role",
    "Scope",
    "SequenceType",
    "SourceFormat",
    "SparseTensor",
    "SparseTensorType",
    "State",
    "Tensor",
    "TensorType",
    "Type",
    "topological_order",
]
