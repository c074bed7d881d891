"""From a model to a smaller one in ONNX."""

from __future__ import annotations

import collections
from typing import Any

from irimport.api.convert import converted_with
from irimport.api.extensions import load_with_rules, passes_of
from irimport.api.load import ModelSource
from irimport.api.save import exported
from irimport.formats.onnx.exporter import FOLDING_EXPORTER
from irimport.formats.onnx.format import ONNX
from irimport.ir import IRGraph, IRModel
from irimport.ir.quotes import qualified
from irimport.passes.definition import unasked
from irimport.passes.pipeline import FUSION, find_passes
from irimport.passes.weights import FOLD_WEIGHTS

_CHANGING = ("dims", "shapes", "values", "as_inputs", "passes")
"""The options of `convert` that ask for a model unlike the source."""


def simplify(
    source: ModelSource,
    *,
    opset: int | None = None,
    exact: bool = False,
    value_info: bool = True,
    **options: Any,
) -> IRModel:
    """A model in ONNX with as few nodes as can be found, for `save` or `to_onnx`.

    Operators that have no rule, that would only grow, or that onnxruntime may compute otherwise are
    kept as they are. An initializer that is also an input becomes a constant, unless `as_inputs`
    names it.

    Args:
        source: What `load` takes, or a loaded or converted model.
        opset: By default that of an ONNX source, or 13 if it is older; for any other as in `save`.
        exact: As in `save`. An ONNX source keeps its quantized operators either way.
        value_info: Whether the file declares the types and shapes of inner values.
        **options: Those of `convert`, but for the target.
    """
    # These import onnx.
    from irimport.formats.onnx.export.model import as_onnx, check_opset
    from irimport.formats.onnx.export.old_opsets import FIRST_USUAL_OPSET
    from irimport.formats.onnx.export.signedness import with_matching_products
    from irimport.formats.onnx.simplifier import declarations, keeper

    check_opset(opset)
    model, rules = load_with_rules(source, options.pop("rules", ()))
    is_changed = any(options.get(name) for name in _CHANGING)
    asked = find_passes(options.get("passes", ()), passes_of(rules))
    options["passes"] = [*asked, *unasked([FOLD_WEIGHTS])]
    if model.format != ONNX.name:
        given = {"opset": opset, "exact": exact, "value_info": value_info}
        return exported(FOLDING_EXPORTER, model, given, rules=rules, **options)
    own = model.opsets.get("", 0)
    chosen = opset or max(own, FIRST_USUAL_OPSET)
    check_opset(chosen)
    skip = options.pop("skip", ())
    skip = [skip] if isinstance(skip, str) else list(skip)

    def attempt(*skipped: str) -> IRModel:
        kept = keeper.NodeKeeper(model, chosen)
        converted = converted_with(kept, model, rules=rules, skip=[*skip, *skipped], **options)
        converted = with_matching_products(converted) if is_changed else converted
        written = as_onnx(converted, chosen, value_info=value_info, folds=True)
        return declarations.with_declarations(written, model, is_changed)

    before, candidates = operator_counts(model), [attempt()]
    after = operator_counts(candidates[0])
    # A fused op that the opset lacks is decomposed with care, and in 16 bits that takes casts.
    if (
        after.total() > before.total() or after["Cast"] > before["Cast"]
    ) and FUSION.name not in skip:
        candidates.append(attempt(FUSION.name))
    if not is_changed and own in (chosen, 0) and not _is_ahead_of(model, own):
        candidates.append(model if value_info else declarations.without_value_info(model))
    return min(candidates, key=lambda each: operator_counts(each).total())


def _is_ahead_of(model: IRModel, opset: int) -> bool:
    """Whether it has an operator that ONNX defines only from a later opset on."""
    standard = (name for name in operator_counts(model) if ONNX.definitions("", name))
    return any(ONNX.definition("", name, opset) is None for name in standard)


def operator_counts(model: IRModel) -> collections.Counter[str]:
    """The nodes of each operator but Constant, with subgraphs, and with functions at each call."""
    functions = {(f.domain, f.name, f.overload): f.body for f in model.functions}
    counted: dict[IRGraph, collections.Counter[str]] = {}

    def counts_in(graph: IRGraph) -> collections.Counter[str]:
        if graph not in counted:
            counts = counted[graph] = collections.Counter()
            for node in graph.walk():
                if functions and (
                    body := functions.get((node.domain, node.op_type, node.overload))
                ):
                    counts.update(counts_in(body))
                elif node.op_type != "Constant":
                    counts[qualified(node.domain, node.op_type)] += 1
        return counted[graph]

    return counts_in(model.graph)
