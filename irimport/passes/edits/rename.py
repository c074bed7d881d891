"""The pass `rename`."""

from __future__ import annotations

from irimport.core.graph import CoreModel
from irimport.core.state import as_called
from irimport.ir.errors import InputError
from irimport.ir.quotes import listed, quoted
from irimport.passes.definition import Pass
from irimport.passes.ends import End, with_ends


def rename(model: CoreModel, /, **names: str) -> CoreModel:
    """Give inputs and outputs new names, all at once, so that two can be swapped."""
    called, graph = as_called(model), model.graph
    known = dict.fromkeys(value.name for value in (*called.inputs, *called.outputs))
    for old, new in names.items():
        if old not in known:
            raise InputError(
                f"there is no input or output {quoted(old)}: there are {listed(known)}"
            )
        if not (isinstance(new, str) and new):
            raise InputError(f"{quoted(old)} needs a new name. Write it like rename:x=image")
    taken: dict[str, str] = {}
    for old in (value.name for value in (*graph.inputs, *graph.outputs)):
        if (other := taken.setdefault(new := names.get(old, old), old)) != old:
            raise InputError(f"{quoted(other)} and {quoted(old)} would both be {quoted(new)}")
    inputs, outputs = (
        {v: End(name=names[v.name]) for v in ends if names.get(v.name, v.name) != v.name}
        for ends in (called.inputs, called.outputs)
    )
    return with_ends(model, inputs, outputs)


RENAME = Pass("rename", rename, needs="names, as in rename:OLD=NEW")
