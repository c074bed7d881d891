"""The kinds of value that an attribute or a parameter can hold."""

import enum


class Kind(enum.Enum):
    """What an attribute or a parameter holds. A plural kind holds a tuple.

    The parameters of core ops also use the last four.
    """

    FLOAT = "float"
    INT = "int"
    STRING = "string"
    TENSOR = "tensor"
    SPARSE_TENSOR = "sparse_tensor"
    GRAPH = "graph"
    TYPE = "type"
    FLOATS = "floats"
    INTS = "ints"
    STRINGS = "strings"
    TENSORS = "tensors"
    SPARSE_TENSORS = "sparse_tensors"
    GRAPHS = "graphs"
    TYPES = "types"
    BOOL = "bool"
    DTYPE = "dtype"
    DIM = "dim"
    DIMS = "dims"

    __hash__ = object.__hash__

    def __str__(self) -> str:
        return self.value
