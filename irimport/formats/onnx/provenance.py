"""What the names and notes of ONNX's exporters tell of a stored tensor."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from typing import Any

from irimport.ir import IRModel, IRValue, Provenance, Role
from irimport.ir.provenance import CONSTANT

_MADE_UP = re.compile(r"(val|_v|constant)(_\d+)?|ortshared_.*")
_DERIVED = re.compile(r"_(folded|quantized|transposed)")
_OPERATOR = re.compile(r"\.(MatMul|Add)(NBits)?(?=\.\w+$)")
"""Some builders put the operator into a weight's name: "q_proj.MatMul.weight"."""
_SIGNATURE = "pkg.torch.export.ExportedProgram.graph_signature"
_FOLDED_FROM = "pkg.onnxscript.optimizer.folded_from"
_INPUT = re.compile(r"^\w+: (PARAMETER|BUFFER|CONSTANT_TENSOR) target='(.*)'(.*)$", re.MULTILINE)


def of_name(name: str) -> Provenance:
    """What a name tells, whoever wrote the file."""
    if _MADE_UP.fullmatch(name):
        return Provenance()
    key = _OPERATOR.sub("", name)
    return Provenance.of_name(name) if key == name else Provenance.of_name(key).derived()


class TorchExport:
    """Tells the provenance of the values of a file that PyTorch has written.

    There every tensor of the `state_dict` is an initializer, so a Constant node is a constant.
    """

    def __init__(self, model: IRModel) -> None:
        graph = _proto_of(model)
        notes = _entries(graph.metadata_props) if graph else {}
        self._has_signature = _SIGNATURE in notes
        self._roles = {
            name: Role.CONSTANT if "False" in rest else Role.__members__.get(kind, Role.CONSTANT)
            for kind, name, rest in _INPUT.findall(notes.get(_SIGNATURE, ""))
        }
        infos = (info for info in graph.value_info if info.metadata_props) if notes else ()
        self._notes = {info.name: _entries(info.metadata_props) for info in infos}
        stored = [value for value in model.graph.initializers if value.initializer is not None]
        self._names = {value.name for value in stored}
        scalars = (value.name for value in stored if not value.initializer.shape)  # type: ignore[union-attr]
        # The older exporter keeps its own scalars in nodes, until an optimizer moves them.
        self._are_scalars_trained = all(of_name(name).key for name in scalars)

    def __call__(self, value: IRValue) -> Provenance:
        """That of an initializer, or of the result of a Constant node."""
        name, named = value.name, of_name(value.name)
        if value.initializer is None:
            return CONSTANT
        if name in self._roles:
            return Provenance(self._roles[name], name, True)
        if (origins := self._notes.get(name, {}).get(_FOLDED_FROM)) is not None:
            roles = {self._roles.get(origin) for origin in re.findall("'(.*?)'", origins)}
            role = next((each for each in Role if each in roles), Role.CONSTANT)
            return Provenance(role, named.key)
        key = named.key or (name if re.fullmatch(r"[A-Za-z_][\w.]*\.\d+", name) else "")
        if self._has_signature or key != name or _DERIVED.search(name):
            return named
        is_scale = f"{name.removesuffix('scale')}zero_point" in self._names
        is_learned = "." in name or self._are_scalars_trained
        is_scalar = not value.initializer.shape
        return Provenance(
            Role.PARAMETER if is_scalar and is_learned and not is_scale else None, key, True
        )


def _proto_of(model: Any) -> Any:
    """The `GraphProto` that `model` was read from, or that what it was made from was."""
    while not hasattr(model, "proto") and getattr(model, "origins", None):
        model = model.origins[0]
    return getattr(getattr(model, "proto", None), "graph", None)


def _entries(properties: Iterable[Any]) -> Mapping[str, str]:
    return {each.key: each.value for each in properties if isinstance(each.value, str)}
