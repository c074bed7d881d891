"""A program's JSON and its tensors as a model."""

from __future__ import annotations

import contextlib
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import attrs

from irimport.diagnosis import EXPORT_ADVICE, diagnose
from irimport.formats.pt2.archive import Archive, MemberTensor, damaged
from irimport.formats.pt2.decoder import MALFORMED, dtype_of, typed
from irimport.formats.pt2.functionalization import functional
from irimport.formats.pt2.graphs import graph_of
from irimport.formats.pt2.program import Program
from irimport.formats.pt2.signature import Placed, program_of
from irimport.ir import (
    Array,
    Dim,
    Expr,
    Graph,
    GraphValue,
    IRFunction,
    IRModel,
    Metadata,
    Node,
    Provenance,
    State,
    dims,
)
from irimport.ir.errors import FileError, InvalidModelError, LimitError, UnsupportedError
from irimport.ir.quotes import printable, quoted
from irimport.ir.tensors import checked_shape
from irimport.ir.types import map_dims

SCHEMA_MAJOR = 8
MAX_EXPANDED_ELEMENTS = 2**27
"""How large a stored tensor may be that repeats its elements, as `expand` makes it."""

_SAVE_AGAIN = "Load it with torch.export.load, and save it again with PyTorch 2.9 or later"


@attrs.frozen(eq=False, repr=False)
class Pt2Model(IRModel):
    """An exported program. `graph` computes what `program` does, and writes nothing in place."""

    program: Program
    graph: Graph[Node, GraphValue]
    opsets: Mapping[str, int]
    metadata: Metadata
    state: Sequence[State]
    provenances: Mapping[str, Provenance]
    archive: Archive | None = None
    format: str = "pt2"
    functions: Sequence[IRFunction] = ()

    @property
    def signatures(self) -> Sequence[str]:
        """The programs of an archive that has several."""
        names = _program_names(self.archive) if self.archive else []
        return names if len(names) > 1 else ()

    def select(self, signature: str) -> IRModel:
        """One of those."""
        assert self.archive is not None
        return _read_program(self.archive, signature)


def read_model(data: Array, where: str) -> Pt2Model:
    """The program in the bytes of a file; of several, the first."""
    if bytes(data[:2]) != b"PK":
        verdict = diagnose(data.data) or f"this is not a zip archive, as a .pt2 is. {EXPORT_ADVICE}"
        raise FileError(f"{where}: {verdict}")
    archive = Archive(data, where)
    names = archive.names
    if programs := _program_names(archive):
        if "byteorder" in names and archive.member("byteorder").data[:3].tobytes() == b"big":
            raise FileError(f"{where}: the archive was written on a big-endian machine")
        return _read_program(archive, programs[0])
    if any(name.startswith("data/aotinductor/") for name in names):
        raise FileError(f"{where}: this package holds compiled code, and no graph. {EXPORT_ADVICE}")
    if "serialized_exported_program.json" in names:
        raise FileError(f"{where}: the archive is from PyTorch 2.7 or earlier. {_SAVE_AGAIN}")
    if "archive_format" in names:
        raise damaged(where, "it holds no program")
    raise FileError(f"{where}: {diagnose(data.data)}")


def _program_names(archive: Archive) -> list[str]:
    return [m[1] for name in archive.names if (m := re.fullmatch(r"models/([^/]+)\.json", name))]


@contextlib.contextmanager
def _reading(where: str) -> Iterator[None]:
    try:
        yield
    except MALFORMED as error:
        cause = f"lacks {error}" if isinstance(error, KeyError) else f"is malformed ({error})"
        raise damaged(where, f"its program {printable(cause[:200])}") from error
    except (InvalidModelError, UnsupportedError, LimitError) as error:
        raise type(error)(f"{where}: {str(error).removeprefix(f'{where}: ')}") from error


def _read_program(archive: Archive, name: str) -> Pt2Model:
    where, document = archive.where, archive.json(f"models/{name}.json")
    with _reading(where):
        major = typed(int, document["schema_version"]["major"])
        if major > SCHEMA_MAJOR:
            raise FileError(
                f"{where}: the archive has schema version {major}, and the newest known is "
                f"{SCHEMA_MAJOR}. Upgrade irimport, or export with an older PyTorch"
            )
        if major < SCHEMA_MAJOR or f"data/weights/{name}.pt" in archive.names:
            raise FileError(f"{where}: the archive is from before PyTorch 2.9. {_SAVE_AGAIN}")
        entries = {
            key: (folder, entry)
            for folder in ("weights", "constants")
            for key, entry in archive.json(f"data/{folder}/{name}_{folder}_config.json")[
                "config"
            ].items()
        }
        if pickled := [key for key, (_, entry) in entries.items() if entry["use_pickle"]]:
            raise FileError(
                f"{where}: {quoted(pickled[0])} is pickled, and nothing is ever unpickled. It is a "
                "tensor subclass or a custom object: replace it with plain tensors before exporting"
            )
        model = model_of(document, lambda key: _placed(archive, key, *entries[key]), name)
    return attrs.evolve(model, archive=archive)


def _placed(archive: Archive, key: str, folder: str, entry: Any) -> Placed:
    member, meta = archive.member(f"data/{folder}/{entry['path_name']}"), entry["tensor_meta"]
    sizes, strides = (
        [typed(int, n["as_int"]) for n in meta[part]] for part in ("sizes", "strides")
    )
    dtype, shape = dtype_of(meta["dtype"]), checked_shape(sizes, key)
    offset, count = typed(int, meta["storage_offset"]["as_int"]), math.prod(shape)
    last = offset + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    capacity = member.info.file_size // dtype.numpy.itemsize
    if count and not capacity:
        raise FileError(
            f"{archive.where}: the archive has no data for {quoted(key)}. "
            "Export a model whose weights are loaded, not one of fake or meta tensors"
        )
    if count and (min([offset, *strides]) < 0 or last >= capacity):
        raise damaged(archive.where, f"{quoted(key)} reaches beyond {member}")
    if count > max(capacity, MAX_EXPANDED_ELEMENTS):
        raise LimitError(f"{quoted(key)} expands to more than {MAX_EXPANDED_ELEMENTS:,} elements")
    tensor = MemberTensor(member, key, dtype, shape, strides, offset)
    return tensor, member, (dtype, shape, *strides, offset)


def model_of(document: Any, placed: Callable[[str], Placed], name: str) -> Pt2Model:
    """The model of a program's JSON. `placed` gives the stored tensor of each key."""
    program = program_of(document, placed)
    body, written = functional(program.body, program.overlapping)
    body = attrs.evolve(body, outputs=[*body.outputs, *written.values()])
    names = [*program.output_names, *(f"{each.name}_next" for each in written)]
    graph = graph_of(body, program.stored, names, name)
    for value in graph.inputs:
        value.type = value.type and map_dims(value.type, lambda dim: _named(dim, program.derived))
    held = dict(zip(program.stored, graph.initializers, strict=False))
    count = len(program.output_names)
    state = [
        State(held[before].name, after.name, program.stored[before].tensor)
        for before, after in zip(written, graph.outputs[count:], strict=True)
    ]
    return Pt2Model(
        program,
        attrs.evolve(graph, outputs=graph.outputs[:count]),
        dict.fromkeys(sorted({node.domain for node in graph.walk()}), 1),
        Metadata("pytorch", typed(str, document.get("torch_version", ""))),
        state,
        {value.name: program.stored[variable].provenance for variable, value in held.items()},
    )


def _named(dim: Dim | None, derived: Mapping[str, Dim]) -> Dim | None:
    """An input binds its sizes, so each must be a symbol. A formula becomes the name of one."""
    dim = None if dim is None else dims.substitute(dim, derived)
    return dims.symbol(str(dim)) if isinstance(dim, Expr) and dim.name is None else dim
