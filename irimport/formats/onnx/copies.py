"""Telling apart the weights that PyTorch's exporters merge because they are equal.

A tensor that the network itself shares is read under one name, and so stays one.
"""

from __future__ import annotations

import collections
import re
from collections.abc import Callable, Iterator, Mapping

import attrs

from irimport.formats.onnx.provenance import TorchExport, of_name
from irimport.ir import IRModel, IRNode, IRValue, Provenance

_Operand = tuple[IRNode, int, Provenance]
_PRODUCTS = ("MatMul", "Gemm", "Conv", "ConvTranspose")


def merged_operands(
    model: IRModel, provenance: Callable[[IRValue], Provenance]
) -> Mapping[IRNode, Mapping[int, Provenance]]:
    """See `SourceFormat.copies`."""
    found: dict[IRNode, dict[int, Provenance]] = collections.defaultdict(dict)
    operands = list(_behind_identities(model, provenance))
    if isinstance(provenance, TorchExport) and provenance.placeholders:
        operands += _by_placeholders(model, provenance)
    for node, index, own in operands:
        found[node][index] = own
    return dict(found)


def _behind_identities(
    model: IRModel, provenance: Callable[[IRValue], Provenance]
) -> Iterator[_Operand]:
    """The older exporter gives each merged tensor its name back with an Identity node."""
    named, unnamed = set[str](), dict[IRValue, IRValue]()
    for node in model.graph.nodes:
        if node.op_type != "Identity" or node.domain or not (node.inputs and node.outputs):
            continue
        stored, copy = node.inputs[0], node.outputs[0]
        if not (stored and stored.initializer and copy) or copy in model.graph.outputs:
            continue
        is_torch = isinstance(provenance, TorchExport)
        own = provenance.of_stored(copy.name, stored) if is_torch else of_name(copy.name)  # type: ignore[attr-defined]
        if own.verbatim:
            named.add(own.key.rpartition(".")[0])
            yield node, 0, own
        elif own.folding:
            unnamed |= {stored: stored, copy: stored}
    if unnamed:
        yield from _unnamed_copies(model, provenance, unnamed, named)


def _unnamed_copies(
    model: IRModel,
    provenance: Callable[[IRValue], Provenance],
    stored: Mapping[IRValue, IRValue],
    cloned: set[str],
) -> Iterator[_Operand]:
    """A weight is folded anew for each use, so a shared one looks like equal ones.

    Two modules have their own if it is one number throughout, or if they are `cloned` anyway.
    """
    copies: dict[tuple[IRValue, object], Provenance] = {}
    firsts: dict[IRValue, object] = {}
    for node in model.graph.nodes:
        for index, value in enumerate(node.inputs if node.op_type != "Identity" else ()):
            if value is None or (weight := stored.get(value)) is None:
                continue
            # The exporter calls the second run of a module `fc_1`.
            module = tuple(re.sub(r"_\d+$", "", level.name) for level in node.scope)
            if firsts.setdefault(weight, module) == module:
                continue
            if ".".join(level.name for level in node.scope) in cloned or _is_uniform(weight):
                yield node, index, copies.setdefault((weight, module), provenance(weight))


def _is_uniform(weight: IRValue) -> bool:
    assert weight.initializer is not None
    elements = weight.initializer.numpy().ravel()
    return bool((elements == elements[:1]).all())


def _by_placeholders(model: IRModel, export: TorchExport) -> Iterator[_Operand]:
    """The newer one leaves no node, but notes the call that each node came from."""
    keys = {value: export(value) for value in model.graph.initializers}
    keys = {value: told for value, told in keys.items() if told.key in export.roles}
    absent = export.roles.keys() - {told.key for told in keys.values()}
    copies: dict[str, Provenance] = {}
    for node in model.graph.nodes if absent else ():
        held = [(i, keys[v]) for i, v in enumerate(node.inputs) if v is not None and v in keys]
        if not held:
            continue
        names = re.findall(r"%(\w+)", node.metadata.get("pkg.torch.onnx.fx_node", ""))
        called = [export.placeholders[name] for name in names if name in export.placeholders]
        if len(called) == 2 and len(held) == 1:  # A layer's bias is added apart, or was 0.
            called = called[1:] if node.op_type == "Add" else called[: node.op_type in _PRODUCTS]
        for (index, told), key in zip(held, called, strict=False):
            if len(called) == len(held) and key in absent:
                own = attrs.evolve(told, role=export.roles[key], key=key)
                yield node, index, copies.setdefault(key, own)
