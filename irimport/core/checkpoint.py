"""Keeping a network's checkpoint whole, although its graph needs only a part of it."""

from __future__ import annotations

from collections.abc import Callable, Iterable

import attrs

from irimport.core.builder import stored
from irimport.core.graph import CoreModel
from irimport.ir import IRValue, Provenance


def with_unread(
    model: CoreModel, sources: Iterable[IRValue], provenance: Callable[[IRValue], Provenance]
) -> CoreModel:
    """`model` with those of a source's stored values that a checkpoint has, and it has not.

    No node reads them, as none reads a batch normalization's count, or they are indices and masks
    that have become constants.
    """
    held = {value.provenance.key for value in model.graph.initializers if value.is_weight}
    held.update(value.name for value in model.graph.inputs)
    unread = [
        stored(value.initializer, value.name, told)
        for value in sources
        if value.initializer and (told := provenance(value)).verbatim and told.key not in held
    ]
    return attrs.evolve(model, unread=unread)
