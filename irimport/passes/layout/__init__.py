"""The passes `channels_last` and `move_transposes`.

`sites` tells which nodes can work on transposed operands, `plan` chooses a layout for each so
that few transposes are left, and `transposes` emits the graph anew in those.
"""

from __future__ import annotations

from irimport.core.graph import CoreModel
from irimport.passes.definition import Pass, with_graph
from irimport.passes.layout.images import with_images_last
from irimport.passes.layout.transposes import rearranged


def _channels_last(model: CoreModel, *, ends: bool = False) -> CoreModel:
    model = with_images_last(model) if ends else model
    return with_graph(model, rearranged(model.graph, channels_last=True))


CHANNELS_LAST = Pass("channels_last", _channels_last)
MOVE_TRANSPOSES = Pass(
    "move_transposes", lambda model: with_graph(model, rearranged(model.graph, channels_last=False))
)
