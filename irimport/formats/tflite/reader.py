"""From a file or its bytes to a model."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import attrs

from irimport.diagnosis import diagnose
from irimport.formats.tflite.graphs import ModelReader
from irimport.formats.tflite.metadata import read_properties
from irimport.formats.tflite.tables import Buffer, Table
from irimport.ir import Array, IRFunction, IRGraph, IRModel, Metadata, State
from irimport.ir.errors import FileError, InvalidModelError, LimitError, UnsupportedError

IDENTIFIER = b"TFL3"
SCHEMA_VERSION = 3


@attrs.frozen(eq=False, repr=False)
class TfliteModel(IRModel):
    """One subgraph of a file: the first, or that of `signature`.

    Attributes:
        data: The whole file.
        where: What messages call it.
    """

    graph: IRGraph
    state: Sequence[State]
    metadata: Metadata
    signatures: Sequence[str]
    signature: str | None
    data: Array
    where: str
    format: str = "tflite"
    opsets: Mapping[str, int] = attrs.field(factory=dict)
    functions: Sequence[IRFunction] = ()

    def select(self, signature: str) -> TfliteModel:
        """The model of a signature, with the names that this gives to inputs and outputs."""
        return read_model(self.data, self.where, signature)


def read_model(data: Array, where: str, signature: str | None = None) -> TfliteModel:
    """The model in the bytes of a file. Its weights are views of them."""
    try:
        if data[4:8].tobytes() != IDENTIFIER:
            raise FileError(diagnose(data.data) or _why_foreign(data))
        file = Buffer(data)
        root = Table(file, file.follow(0, "The root"), "Model")
        if (version := root.scalar("version")) != SCHEMA_VERSION:
            raise FileError(f"the model is corrupt, or of the unknown schema version {version}")
        signatures = {
            s.text("signature_key"): s for s in root.tables("signature_defs", "SignatureDef")
        }
        index, ends = 0, None
        if signature is not None:
            index = signatures[signature].scalar("subgraph_index")
            ends = [_by_name(signatures[signature], side) for side in ("inputs", "outputs")]
        graph, state = ModelReader(root, file).main_graph(index, ends)
        metadata = Metadata(doc=root.text("description"), properties=read_properties(root, file))
        return TfliteModel(graph, state, metadata, tuple(signatures), signature, data, where)
    except (FileError, InvalidModelError, LimitError, UnsupportedError) as error:
        raise type(error)(f"{where}: {error}") from error


def _by_name(signature: Table, side: str) -> dict[str, int]:
    return {m.text("name"): m.scalar("tensor_index") for m in signature.tables(side, "TensorMap")}


def _why_foreign(data: Array) -> str:
    if data.size < 8:
        return f"the model is truncated: it has only {data.size} bytes. Download or copy it again"
    return (
        f"not a TensorFlow Lite model, or a corrupt one: it lacks the mark {IDENTIFIER.decode()}. "
        "Download or export it again"
    )
