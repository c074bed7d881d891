"""What the names and notes of ONNX's exporters tell of a stored tensor."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from irimport.ir import Folding, IRModel, IRNode, IRValue, Provenance, Role
from irimport.ir.provenance import CONSTANT

_MADE_UP = re.compile(r"(val|_v|constant)(_\d+)?|ortshared_.*")
_FOLDED = re.compile(r"onnx::[A-Z]\w*_\d+|_v_\d+")
_LIFTED = re.compile(r"(.*/)?Constant(_\d+)?_output_0")
"""An optimizer has made an initializer of one of PyTorch's Constant nodes."""
_DERIVED = re.compile(r"_(folded|quantized|transposed)")
_OPERATOR = re.compile(r"\.(MatMul|Add)(NBits)?(?=\.\w+$)")
"""Some builders put the operator into a weight's name: "q_proj.MatMul.weight"."""
_BUFFER = re.compile(r"(.*\.)?(running_(mean|var)|(cos|sin)_cached|final_logits_bias)")
"""PyTorch's older exporter does not tell buffers from parameters, but these names are customary."""

_SIGNATURE = "pkg.torch.export.ExportedProgram.graph_signature"
_FOLDED_FROM = "pkg.onnxscript.optimizer.folded_from"
_INPUT = re.compile(r"^(\w+): (PARAMETER|BUFFER|CONSTANT_TENSOR) target='(.*)'(.*)$", re.MULTILINE)
_TRANSPOSE = re.compile(r"(val|t|transpose|permute|numpy_t)(_\d+)?")
_VIEW = re.compile(r"(val|view|reshape|unsqueeze|squeeze|transpose|permute|slice|select)(_\d+)?")
_LOOKUP = re.compile(r"aten\.index\.Tensor\]\(args = \(%\w+, \[%\w+(, %\w+)*\]")


def of_name(name: str) -> Provenance:
    """What a name tells, whoever wrote the file."""
    if _FOLDED.fullmatch(name):
        return Provenance(folding=Folding.UNKNOWN)
    if _LIFTED.fullmatch(name):
        return CONSTANT
    if _MADE_UP.fullmatch(name):
        return Provenance()
    key = _OPERATOR.sub("", name)
    return Provenance.of_name(name) if key == name else Provenance.of_name(key).derived()


class TorchExport:
    """Tells the provenance of the values of a file that PyTorch has written.

    There every tensor of the `state_dict` is an initializer, so a Constant node is a constant.

    Attributes:
        roles: By key, those that the newer exporter has noted.
        placeholders: The key of each tensor, by what the notes on the nodes call it.
    """

    def __init__(self, model: IRModel) -> None:
        graph, self._graph = _proto_of(model), model.graph
        notes = _entries(graph.metadata_props) if graph else {}
        self._has_signature = _SIGNATURE in notes
        inputs = _INPUT.findall(notes.get(_SIGNATURE, ""))
        self.placeholders = {placeholder: key for placeholder, _, key, _ in inputs}
        self.roles = {
            key: Role.CONSTANT if "False" in rest else Role.__members__.get(kind, Role.CONSTANT)
            for _, kind, key, rest in inputs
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
        return CONSTANT if value.initializer is None else self.of_stored(value.name, value)

    def of_stored(self, name: str, value: IRValue) -> Provenance:
        """That of the initializer `value`, if it were called `name`."""
        named = of_name(name)
        if self._has_signature and self._has_norm_inside(value):
            return Provenance(Role.PARAMETER, named.key, folding=Folding.UNKNOWN)
        if name in self.roles:
            return Provenance(self.roles[name], name, True)
        if (origins := self._notes.get(name, {}).get(_FOLDED_FROM)) is not None:
            return self._folded(value, re.findall("'(.*?)'", origins))
        key = named.key or (name if re.fullmatch(r"[A-Za-z_][\w.]*\.\d+", name) else "")
        if not (self._has_signature or named.role) and re.fullmatch(r"/.*_output_\d+", name):
            return Provenance(folding=Folding.UNKNOWN)
        if named.folding and self._is_logits_bias(value):
            return Provenance(Role.BUFFER, "final_logits_bias", True)
        if self._has_signature or key != name or _DERIVED.search(name):
            return named
        if _BUFFER.fullmatch(key):
            return Provenance(Role.BUFFER, key, True)
        is_scale = f"{name.removesuffix('scale')}zero_point" in self._names
        is_learned = "." in name or self._are_scalars_trained
        is_scalar = value.initializer is not None and not value.initializer.shape
        return Provenance(
            Role.PARAMETER if is_scalar and is_learned and not is_scale else None, key, True
        )

    def _folded(self, value: IRValue, origins: Sequence[str]) -> Provenance:
        """`origins` are all values that went into `value`, which is named for its last call."""
        roles = {self.roles.get(origin) for origin in origins}
        role = next((each for each in Role if each in roles), Role.CONSTANT)
        if role is Role.CONSTANT:
            return Provenance(role, of_name(value.name).key)
        keys = [origin for origin in origins if self.roles.get(origin) in (Role.PARAMETER, role)]
        readers = self._readers.get(value, [])
        if len(origins) == 1 and _TRANSPOSE.fullmatch(value.name):
            # The exporter transposes what it indexes, also if no axis moves.
            if all(_LOOKUP.search(n.metadata.get("pkg.torch.onnx.fx_node", "")) for n in readers):
                return Provenance(role, keys[0], True)
            if all(node.op_type in ("MatMul", "Gemm") for node in readers):
                return Provenance(role, keys[0], folding=Folding.TRANSPOSED)
        if all(_VIEW.fullmatch(name) or name in keys for name in (value.name, *origins)):
            return Provenance(role, folding=Folding.UNKNOWN)
        return Provenance(role, keys[0] if len(keys) == 1 else "", folding=Folding.COMPUTED)

    def _is_logits_bias(self, value: IRValue) -> bool:
        """The encoder-decoders of transformers add a buffer [1, n] to what `lm_head` gives.

        They move it to the device first, and so it loses its name.
        """
        if value.initializer is None or value.initializer.shape[:-1] != (1,):
            return False
        readers = self._readers.get(value, [])
        if len(readers) != 1 or readers[0].op_type != "Add" or readers[0].scope:
            return False
        head = logits.producer if (logits := readers[0].inputs[0]) else None
        return head is not None and head.name == "/lm_head/MatMul"

    def _has_norm_inside(self, value: IRValue) -> bool:
        """The optimizer folds batch normalization into a weight, which keeps its name."""
        rules = (
            node.metadata.get("pkg.onnxscript.rewriter.rule_name", "")
            for node in self._readers.get(value, ())
            if node.op_type in ("Conv", "ConvTranspose", "Gemm")
        )
        return any("FuseBatchNorm" in each for each in rules)

    @functools.cached_property
    def _readers(self) -> Mapping[IRValue, list[IRNode]]:
        readers: dict[IRValue, list[IRNode]] = {}
        for node in self._graph.nodes:
            for value in node.inputs:
                if value is not None and value.initializer is not None:
                    readers.setdefault(value, []).append(node)
        return readers


def _proto_of(model: Any) -> Any:
    """The `GraphProto` that `model` was read from, or that what it was made from was."""
    while not hasattr(model, "proto") and getattr(model, "origins", None):
        model = model.origins[0]
    return getattr(getattr(model, "proto", None), "graph", None)


def _entries(properties: Iterable[Any]) -> Mapping[str, str]:
    return {each.key: each.value for each in properties if isinstance(each.value, str)}
