"""The pass `fold_weights`. It reads no large weight: each is computed when it is written or run."""

from __future__ import annotations

from irimport.core.graph import CoreModel
from irimport.passes.cleanup.dead_code import remove_dead_code
from irimport.passes.definition import Pass, with_graph
from irimport.passes.weights.constants import store_constants
from irimport.passes.weights.layers import fold_into_layers
from irimport.passes.weights.normalization import fold_into_normalizations
from irimport.passes.weights.views import hoist_views


def _fold_weights(model: CoreModel) -> CoreModel:
    graph = model.graph
    for step in (hoist_views, fold_into_normalizations, store_constants, fold_into_layers):
        if (changed := step(graph)) is not graph:
            graph = remove_dead_code(changed)
    return with_graph(model, graph)


FOLD_WEIGHTS = Pass("fold_weights", _fold_weights)
