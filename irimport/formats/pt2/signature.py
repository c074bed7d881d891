"""A program's ends: its inputs and the sizes that they may have, its weights and its outputs."""

from __future__ import annotations

import collections
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import attrs

from irimport.formats.pt2 import trees
from irimport.formats.pt2.decoder import Decoder, typed, variant
from irimport.formats.pt2.expressions import Condition
from irimport.formats.pt2.guards import Range, Sizes, conditions_of, derived_sizes, source_resolver
from irimport.formats.pt2.program import Body, Call, Program, Stored, Variable
from irimport.ir import (
    Dim,
    IRTensor,
    Provenance,
    Role,
)
from irimport.ir.errors import LimitError
from irimport.ir.quotes import quoted

MAX_GUARDS = 2000

Placed: TypeAlias = tuple[IRTensor, object, object]
"""A tensor, what tells its storage from others, and what tells its place in that."""

_MUTATIONS = {
    "buffer_mutation": "buffer_name",
    "parameter_mutation": "parameter_name",
    "user_input_mutation": "user_input_name",
}


def program_of(document: Any, placed: Callable[[str], Placed]) -> Program:
    """`placed` gives the stored tensor of each key."""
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
    conditions = _conditions(document.get("guards_code", ()), leaves, paths, decoder.examples)
    decoder.calls += Sizes(inputs).checks(_ranges(document["range_constraints"]), conditions)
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
    return Program(
        body, stored, [name for name, _ in outputs], overlapping, derived_sizes(conditions)
    )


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


def _conditions(
    guards: Any,
    leaves: Sequence[Variable | None],
    paths: Sequence[str],
    examples: Mapping[Dim, int],
) -> list[Condition]:
    by_path = dict(zip(paths, leaves, strict=False))
    by_path |= {f"flat_args_{index}": leaf for index, leaf in enumerate(leaves)}
    resolve = source_resolver({path: leaf for path, leaf in by_path.items() if leaf})
    found = (each for text in guards for each in conditions_of(typed(str, text), resolve, examples))
    conditions = list(itertools.islice(found, MAX_GUARDS + 1))
    if len(conditions) > MAX_GUARDS:
        raise LimitError(f"the program has more than {MAX_GUARDS:,} guards")
    return conditions


def _ranges(constraints: Any) -> dict[str, Range]:
    return {
        name: (typed(int, ends["min_val"] or 0), ends["max_val"] and typed(int, ends["max_val"]))
        for name, ends in constraints.items()
    }
