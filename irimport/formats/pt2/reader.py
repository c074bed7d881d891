"""A program's JSON and its tensors as a model."""

from __future__ import annotations

import collections
import contextlib
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import attrs

from irimport.diagnosis import EXPORT_ADVICE, diagnose
from irimport.formats.pt2 import trees
from irimport.formats.pt2.archive import Archive, MemberTensor, damaged
from irimport.formats.pt2.decoder import MALFORMED, Decoder, dtype_of, typed, variant
from irimport.formats.pt2.functionalization import functional
from irimport.formats.pt2.graphs import graph_of
from irimport.formats.pt2.guards import Sizes, conditions_of, source_resolver
from irimport.formats.pt2.program import Body, Call, Program, Stored, Variable
from irimport.ir import (
    Array,
    Dim,
    Expr,
    Graph,
    GraphValue,
    IRFunction,
    IRModel,
    IRTensor,
    Metadata,
    Node,
    Provenance,
    Role,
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

Placed: TypeAlias = tuple[IRTensor, object, object]
"""A tensor, what tells its storage from others, and what tells its place in that."""

_SAVE_AGAIN = "Load it with torch.export.load, and save it again with PyTorch 2.9 or later"
_MUTATIONS = {
    "buffer_mutation": "buffer_name",
    "parameter_mutation": "parameter_name",
    "user_input_mutation": "user_input_name",
}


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
    program = _program(document, placed)
    body, written = functional(program.body, program.overlapping)
    body = attrs.evolve(body, outputs=[*body.outputs, *written.values()])
    names = [*program.output_names, *(f"{each.name}_next" for each in written)]
    graph = graph_of(body, program.stored, names, name)
    for value in graph.inputs:  # An input binds its symbols, so each of its sizes must be one.
        value.type = value.type and map_dims(value.type, _as_symbol)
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


def _as_symbol(dim: int | Expr | None) -> int | Expr | None:
    return dims.symbol(str(dim)) if isinstance(dim, Expr) and dim.name is None else dim


def _program(document: Any, placed: Callable[[str], Placed]) -> Program:
    module = document["graph_module"]
    graph, signature = module["graph"], module["signature"]
    decoder, leaves, kept = Decoder(graph), [], []
    for argument, spec in zip(graph["inputs"], signature["input_specs"], strict=True):
        (kind, details), variable = variant(spec), decoder.define(argument)
        if kind in ("user_input", "constant_input"):
            leaves.append(variable)
        elif kind in ("parameter", "buffer", "tensor_constant"):
            key = typed(str, details[f"{kind}_name"])
            is_saved = kind == "parameter" or details.get("persistent")
            role = Role(kind) if is_saved else Role.CONSTANT
            name = details["arg"]["name"]
            is_frozen = kind == "parameter" and not graph["tensor_values"][name]["requires_grad"]
            kept.append((name, Provenance(role, key, bool(is_saved), frozen=is_frozen)))
    stored, overlapping = _stored(decoder, kept, placed)
    inputs = [each for each in leaves if each]
    nesting = module["module_call_graph"][0]["signature"]
    fields = module.get("treespec_namedtuple_fields", {})
    paths = trees.input_paths(nesting["in_spec"], nesting.get("forward_arg_names") or (), fields)
    decoder.calls += _checks(document, leaves, paths, decoder.examples)
    decoder.read_nodes()

    by_key = {each.name: each for each in inputs}
    by_key |= {provenance.key: decoder.variables[name] for name, provenance in kept}
    names, outputs = iter(trees.output_paths(nesting["out_spec"], fields)), []
    for argument, spec in zip(graph["outputs"], signature["output_specs"], strict=True):
        (kind, details), value = variant(spec), decoder.argument(argument)
        if kind in _MUTATIONS:  # A program that was decomposed returns what it would write.
            arguments = {"self": by_key[details[_MUTATIONS[kind]]], "src": value}
            decoder.calls.append(Call("aten::copy_", arguments, name=value.name))
        elif kind != "token":
            name = next(names, "output") if kind == "user_output" else value.name
            if isinstance(value, Variable | int | float):
                outputs.append((name, decoder.held(value)))
    body = Body(inputs, decoder.calls, [value for _, value in outputs])
    return Program(body, stored, [name for name, _ in outputs], overlapping)


def _stored(
    decoder: Decoder, kept: Sequence[tuple[str, Provenance]], placed: Callable[[str], Placed]
) -> tuple[dict[Variable, Stored], frozenset[Variable]]:
    """One variable for all the keys of a tied tensor; and those that only overlap."""
    stored: dict[Variable, Stored] = {}
    storages: dict[object, dict[object, Variable]] = collections.defaultdict(dict)
    for name, provenance in kept:
        (tensor, storage, place), variable = placed(provenance.key), decoder.variables[name]
        if variable.type != tensor.type:
            raise ValueError(f"{quoted(tensor.name)} is {tensor.type}, and read as {variable.type}")
        first = storages[storage if tensor.size else name].setdefault(place, variable)
        decoder.variables[name] = first
        if first is variable:
            variable.name, stored[variable] = provenance.key, Stored(tensor, provenance)
        else:
            stored[first] = Stored(tensor, _tied(stored[first].provenance, provenance))
    shared = (places.values() for places in storages.values() if len(places) > 1)
    return stored, frozenset(variable for variables in shared for variable in variables)


def _tied(first: Provenance, other: Provenance) -> Provenance:
    if first.verbatim and other.verbatim:
        return attrs.evolve(first, aliases=(*first.aliases, other.key))
    return first if first.verbatim else other


def _checks(
    document: Any,
    leaves: Sequence[Variable | None],
    paths: Sequence[str],
    examples: Mapping[Dim, int],
) -> list[Call]:
    by_path = dict(zip(paths, leaves, strict=False))
    by_path |= {f"flat_args_{index}": leaf for index, leaf in enumerate(leaves)}
    resolve = source_resolver({path: leaf for path, leaf in by_path.items() if leaf})
    guards = (typed(str, text) for text in document.get("guards_code", ()))
    ranges = {
        name: (typed(int, ends["min_val"] or 0), ends["max_val"] and typed(int, ends["max_val"]))
        for name, ends in document["range_constraints"].items()
    }
    conditions = [each for text in guards for each in conditions_of(text, resolve, examples)]
    return Sizes([leaf for leaf in leaves if leaf]).checks(ranges, conditions)
