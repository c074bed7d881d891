"""The passes `channels_last` and `move_transposes`.

`sites` tells which nodes can work on transposed operands, `planning` chooses a layout for each so
that few transposes are left, and `moving` emits the graph anew in those.
"""

from __future__ import annotations

from irimport.passes.definition import Pass, with_graph
from irimport.passes.layout.transposes import rearranged

CHANNELS_LAST = Pass(
    "channels_last", lambda model: with_graph(model, rearranged(model.graph, channels_last=True))
)
MOVE_TRANSPOSES = Pass(
    "move_transposes", lambda model: with_graph(model, rearranged(model.graph, channels_last=False))
)
